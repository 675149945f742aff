"""Bootstrapped returns."""

import torch
from torch import Tensor


def lambda_returns(gains: Tensor, discounts: Tensor, values: Tensor, mix: float) -> Tensor:
    """G[t] = gains[t] + discounts[t] · ((1 − mix) · values[t] + mix · G[t + 1]), and G[H] = values[H − 1].

    All are (H, ...). Step t leads into the state of `values[t]`, so G[t] belongs to the one before.
    """
    immediate, carried = gains + (1 - mix) * discounts * values, mix * discounts
    returns = [values[-1]]
    for step in reversed(range(len(gains))):
        returns.append(torch.addcmul(immediate[step], carried[step], returns[-1]))
    return torch.stack(returns[:0:-1])


def extent(returns: Tensor) -> Tensor:
    """From the 5th to the 95th percentile, along the first axis."""
    low, high = returns.quantile(torch.linspace(0.05, 0.95, 2, device=returns.device), 0)
    return high - low


def reached(stays: Tensor) -> Tensor:
    """The chance (H, ...) that each step is taken, from the chance to go on after each."""
    return torch.cat([torch.ones_like(stays[:1]), stays[:-1]]).cumprod(0)
