"""Keeping, measuring and printing the figures of the benchmarks."""

import json
import platform
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from shield_client.files import write_atomically

OUTCOMES = {
    "violating_episodes": ("Episodes with a violation", ".1%"),
    "return": ("Return", ".4g"),
    "length": ("Length", ".0f"),
    "override_rate": ("Steps overridden", ".1%"),
}
OUTCOME_HEADINGS = [heading for heading, _ in OUTCOMES.values()]


def kept(path: Path, work: Callable[[], Any]) -> Any:
    """The result of `work`, which runs only if `path` does not hold it yet."""
    if not path.exists():
        print(f"working on {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(work()).encode())
    return json.loads(path.read_bytes())


def spread(values: Sequence[float], form: str) -> str:
    """The mean, and the range where there is one."""
    mean, low, high = (f"{value:{form}}" for value in (np.mean(values), min(values), max(values)))
    return mean if low == high else f"{mean} ({low} to {high})"


def means(summaries: Sequence[Mapping[str, Any]], figure: str) -> list[float]:
    return [summary[figure]["mean"] for summary in summaries]


def outcome_cells(summaries: Sequence[Mapping[str, Any]]) -> list[str]:
    """One arm of an evaluation, over several seeds."""
    return [spread(means(summaries, figure), form) for figure, (_, form) in OUTCOMES.items()]


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (" | ".join(map(str, row)) for row in (headings, ["---"] * len(headings), *rows))
    return "\n".join(f"| {line} |" for line in lines) + "\n"


def verdict(met: object) -> str:
    return "met" if met else "MISSED"


def median_seconds(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """The contenders take turns, so that a drift in the machine's speed touches them all alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            time.sleep(0.02)  # The last contender's threads stop spinning.
            work()
            for _ in range(3):
                start = time.perf_counter()
                work()
                times[name].append(time.perf_counter() - start)
    return {name: float(np.median(seconds)) for name, seconds in times.items()}


def processor() -> str:
    about = Path("/proc/cpuinfo")
    named = about.exists() and re.search(r"model name\s*: (.*)", about.read_text())
    return named[1] if named else platform.processor()


def hardware(device: torch.device) -> str:
    on_gpu = device.type == "cuda"
    return (
        torch.cuda.get_device_name(device) if on_gpu else f"{processor()}, {torch.get_num_threads()} threads"
    )
