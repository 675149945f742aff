"""The processes that `torchrun` starts for one run. Without it, the team is this process alone."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Yields this process's own device."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def size() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if size() > 1 else 0


def gather[T](value: T) -> list[T]:
    """Every member's value, by rank. It also waits for them all."""
    values: list[Any] = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values


def copy_from_leader(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if size() > 1 else ():
        distributed.broadcast(tensor, 0)


def average_gradients(weights: Iterable[Tensor]) -> None:
    if size() > 1:
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / size()
        distributed.all_reduce(flat)
        for gradient, mean in zip(gradients, flat.split([part.numel() for part in gradients]), strict=True):
            gradient.copy_(mean.view_as(gradient))
