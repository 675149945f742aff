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


def in_chunks(program: Program, most_rows: int, threads: int = 0) -> Program:
    """`program` on at most `most_rows` at a time, in `threads` workers. With none, the caller works."""

    def run(*inputs: np.ndarray) -> np.ndarray:
        rows = len(inputs[0])
        if not threads and rows <= most_rows:
            return program(*inputs)
        size = min(max(math.ceil(rows / max(threads, 1)), _FEWEST_ROWS), most_rows)
        chunks = ([part[start : start + size] for start in range(0, rows, size)] for part in inputs)
        each = _workers(threads, os.getpid()).map if threads else map
        return np.concatenate(list(each(program, *chunks)))

    return run
