"""Sharing a program's rows among CPU threads that sleep between calls.

The thread pools inside PyTorch and ONNX Runtime meet after every operator and spin while they wait, which
beside one busy process can be twenty times slower. Here each thread runs the whole program on its own rows.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

Program = Callable[..., np.ndarray]

_FEWEST_ROWS = 32


def single_threaded_workers(count: int) -> ThreadPoolExecutor:
    """Workers in which PyTorch starts no threads of its own."""
    callers, everyone = torch.get_num_threads(), threading.Barrier(count)

    def settle(_: int) -> None:
        torch.get_num_threads()  # A thread's first use takes the process's setting, and would undo its own.
        torch.set_num_threads(1)
        everyone.wait()

    workers = ThreadPoolExecutor(count, "dreamshield-rows")
    list(workers.map(settle, range(count)))
    torch.set_num_threads(callers)
    return workers


def in_chunks(program: Program, most_rows: int, threads: int = 1, workers: ThreadPoolExecutor | None = None) -> Program:
    """`program` on at most `most_rows` at a time: in `workers` if given, or else in the calling thread."""

    def run(*inputs: np.ndarray) -> np.ndarray:
        rows = len(inputs[0])
        size = min(max(-(-rows // threads), _FEWEST_ROWS), most_rows)
        if workers is None and rows <= size:
            return program(*inputs)
        chunks = ([part[start : start + size] for start in range(0, rows, size)] for part in inputs)
        return np.concatenate(list((workers.map if workers else map)(program, *chunks)))

    return run
