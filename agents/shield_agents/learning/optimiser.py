"""Gradient steps: Muon for the hidden matrices, AdamW for all else.

Muon evens out the directions of each update, so rare states are learned about as fast as common ones.
PyTorch's own treats one matrix at a time and always in bfloat16, which on a CPU can cost more than the
gradient itself. Here matrices of equal height are orthogonalised together.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shield_agents.learning import team
from shield_server.runtime import has_bfloat16

Losses = dict[str, Tensor]

_MOMENTUM, _DECAY, _MAX_NORM = 0.9, 0.02, 10.0
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value of each wide matrix (N, rows, columns) towards 1."""
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    matrices = matrices.bfloat16() if has_bfloat16(matrices.device) else matrices
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices.float()


def _wide(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


class Optimiser:
    def __init__(self, networks: Iterable[nn.Module], rate: float, bfloat16: bool) -> None:
        self._networks, self._rate, self._bfloat16 = nn.ModuleList(networks), rate, bfloat16
        self._parameters = list(self._networks.parameters())
        self._groups: dict[int, list[Tensor]] = {}
        for layer in self._networks.modules():
            if type(layer) is nn.Linear and min(layer.weight.shape) >= 16:
                self._groups.setdefault(min(layer.weight.shape), []).append(layer.weight)
        self._momenta = {
            weight: torch.zeros_like(weight) for group in self._groups.values() for weight in group
        }
        others = [weight for weight in self._parameters if weight not in self._momenta]
        self._adam = torch.optim.AdamW(others, rate, (0.9, 0.99), 1e-10, _DECAY, fused=True)

    def state(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": list(self._momenta.values())}

    def restore(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for momentum, saved in zip(self._momenta.values(), state["momenta"], strict=True):
            momentum.copy_(saved)

    def step(self, compute: Callable[[], Losses], pace: float) -> Losses:
        """Minimise the sum of the losses, at `pace` times the full learning rate."""
        with torch.autocast(self._parameters[0].device.type, torch.bfloat16, enabled=self._bfloat16):
            losses = compute()
        for weight in self._parameters:
            weight.grad = None
        torch.stack(list(losses.values())).sum().backward(inputs=self._parameters)
        team.average_gradients(self._parameters)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_NORM, foreach=True)
        self._adam.param_groups[0]["lr"] = self._rate * pace
        self._adam.step()
        for group in self._groups.values():
            self._muon([weight for weight in group if weight.grad is not None], self._rate * pace)
        return {name: loss.detach() for name, loss in losses.items()}

    @torch.no_grad()
    def _muon(self, weights: list[Tensor], rate: float) -> None:
        if not weights:
            return
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        momenta = [self._momenta[weight] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
        width = max(max(weight.shape) for weight in weights)
        padded = torch.stack([F.pad(_wide(part), (0, width - max(part.shape))) for part in gradients])
        torch._foreach_mul_(weights, 1 - rate * _DECAY)
        for weight, update in zip(weights, orthogonalise(padded), strict=True):
            columns = max(weight.shape)
            # This scale gives the update the same size as AdamW's, so one rate serves both.
            _wide(weight).sub_(update[:, :columns], alpha=0.2 * rate * columns**0.5)
