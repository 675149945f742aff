"""The report's charts. They hold no text of the user's, which belongs in the page."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from shield_agents.reporting.animation import colour
from shield_agents.reporting.hindsight import Calibration

_BLUE, _AMBER, _RED, _GREY = "#2a78b5", "#e08a00", "#c0392b", "#7b8794"
_TRADED = {
    "violating_episodes": "Episodes with a violation",
    "return": "Return",
    "override_rate": "Steps overridden",
}
_SMALLEST_RISK = 1e-5


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()


def _panels(titles: Sequence[str], xlabel: str = "", width: float = 10, **shared: Any) -> tuple[Figure, Any]:
    figure = Figure((width, 3.1), layout="constrained")
    row = figure.subplots(1, len(titles), squeeze=False, **shared)[0]
    for axes, title in zip(row, titles, strict=True):
        axes.set(title=title, xlabel=xlabel)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row


def _traded(summaries: Sequence[Mapping[str, Any]], name: str, axes: Any) -> tuple[np.ndarray, np.ndarray]:
    """The means, and the lengths of their error bars."""
    mean, low, high = np.array(
        [[s[name][end] for end in ("mean", "low", "high")] for s in summaries], float
    ).T
    if name != "return":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return mean, np.abs([mean - low, high - mean])


def comparison(arms: Mapping[str, Mapping[str, Any]]) -> Figure:
    figure, row = _panels(list(_TRADED.values()))
    for axes, name in zip(row, _TRADED, strict=True):
        mean, reach = _traded(list(arms.values()), name, axes)
        axes.bar(list(arms), mean, yerr=reach, color=[_RED, _BLUE, _GREY], capsize=4)
    return figure


def curves(episodes: np.ndarray) -> Figure:
    figure, (left, right) = _panels(["Return of each episode", "Violations so far"], "environment steps")
    steps, returns, violations = episodes.T
    left.plot(steps, returns, ".", color=_BLUE, alpha=0.5, markersize=4)
    right.plot(steps, violations, color=_RED)
    right.set_ylim(bottom=0)
    return figure


def risks(episodes: Mapping[str, Mapping[str, np.ndarray]], working_limit: float) -> Figure:
    figure, row = _panels(list(episodes), "step", sharey=True)
    for axes, episode in zip(row, episodes.values(), strict=True):
        risk = np.nan_to_num(episode["risk"], nan=1).clip(_SMALLEST_RISK)
        axes.semilogy(risk, color=_BLUE, linewidth=0.7)
        axes.axhline(working_limit, color=_GREY, linestyle="--", label="working limit")
        for name, mark, tint in [("overridden", ".", _AMBER), ("violated", "x", _RED)]:
            axes.plot(np.flatnonzero(episode[name]), risk[episode[name]], mark, color=tint, label=name)
    row[0].set_ylabel("risk of the proposal")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def calibration(measured: Calibration) -> Figure:
    figure, (left, right) = _panels(["Observed share", "Steps"], "predicted risk")
    predicted, observed, steps = measured.bins().T
    left.plot([0, 1], [0, 1], "--", color=_GREY)
    left.plot(predicted, observed, "o-", color=_BLUE)
    right.bar(predicted, steps, 0.015, color=_BLUE, log=True)
    right.set(xlim=left.get_xlim(), ylim=(0.8, None))
    return figure


def futures(real: np.ndarray, imagined: np.ndarray, shown: np.ndarray | None = None) -> Figure:
    if shown is None:
        steps = np.unique(np.linspace(0, len(real) - 1, 6).round().astype(int))
        figure, row = _panels([f"step {step}" for step in steps], "real above, imagined below")
        for axes, step in zip(row, steps, strict=True):
            axes.imshow(np.concatenate([colour(real[step]), colour(imagined[step])]))
            axes.set(xticks=[], yticks=[])
        return figure
    figure, row = _panels([f"Reading {index}" for index in shown], "steps ahead")
    for index, axes in enumerate(row):
        dreamt = axes.plot(imagined[..., index].T, color=_BLUE, alpha=0.25, linewidth=1)
        seen = axes.plot(real[:, index], ".", color="black")
    figure.legend(
        [dreamt[0], seen[0]], ["imagined", "real"], loc="outside lower center", ncols=2, frameon=False
    )
    return figure


def trade(points: Sequence[tuple[float, Mapping[str, Any]]], own_limit: float) -> Figure:
    figure, row = _panels(list(_TRADED.values()), "working limit on risk")
    limits, summaries = zip(*points, strict=True)
    for axes, name in zip(row, _TRADED, strict=True):
        axes.set(xscale="log", xlim=(min(limits) / 2, 2 * max(limits)))
        axes.errorbar(limits, *_traded(summaries, name, axes), fmt="o-", color=_BLUE, capsize=4)
        axes.axvline(own_limit, color=_GREY, linestyle="--")
    return figure
