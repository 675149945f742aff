"""Sharing a program's rows among CPU threads that sleep between calls.

The thread pools inside PyTorch and ONNX Runtime meet after every operator and spin while they wait, which
beside one busy process can be twenty times slower. Here each thread runs the whole program on its own rows.
"""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch

Program = Callable[..., np.ndarray]

_FEWEST_ROWS = 32


@cache
def _workers(count: int, process: int) -> ThreadPoolExecutor:
    """Threads in which PyTorch starts none of its own. They do not survive a fork, hence `process`."""
    callers, everyone = torch.get_num_threads(), threading.Barrier(count)

    def settle(_: int) -> None:
        torch.get_num_threads()  # A thread's first use takes the process's setting, and would undo its own.
        torch.set_num_threads(1)
        everyone.wait()

    workers = ThreadPoolExecutor(count, "dreamshield-rows")
    list(workers.map(settle, range(count)))
    torch.set_num_threads(callers)
    return workers


def in_chunks(program: Program, most_rows: int, workers: int = 0, caller_works: bool = True) -> Program:
    """`program` on at most `most_rows` at a time, with the rows shared among the workers and the caller.

    The caller must not work where PyTorch would start threads of its own for it.
    """

    def through(inputs: tuple[np.ndarray, ...], start: int, stop: int) -> list[np.ndarray]:
        return [
            program(*(part[first : min(first + most_rows, stop)] for part in inputs))
            for first in range(start, stop, most_rows)
        ]

    def run(*inputs: np.ndarray) -> np.ndarray:
        rows = len(inputs[0])
        size = max(math.ceil(rows / (workers + caller_works)), _FEWEST_ROWS)
        if caller_works and rows <= min(size, most_rows):
            return program(*inputs)
        own = size * caller_works
        shares = [
            _workers(workers, os.getpid()).submit(through, inputs, start, min(start + size, rows))
            for start in range(own, rows, size)
        ]
        outputs = through(inputs, 0, own)
        return np.concatenate(outputs + [output for share in shares for output in share.result()])

    return run
