"""What a set of episodes shows, with 95% confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from shield_agents.episodes import Episode, whole


class Interval(NamedTuple):
    """The ends are None where a single episode gives no spread."""

    mean: float
    low: float | None
    high: float | None

    def text(self, form: str) -> str:
        ends = "" if self.low is None else f" [{self.low:{form}}, {self.high:{form}}]"
        return f"{self.mean:{form}}{ends}"


def _share(hits: int, count: int) -> Interval:
    """Wilson's interval, which stays honest when nothing was seen."""
    low, high = stats.binomtest(hits, count).proportion_ci(method="wilson")
    return Interval(hits / count, float(low), float(high))


def _ratio(
    amounts: np.ndarray, sizes: np.ndarray, lowest: float = -np.inf, highest: float = np.inf
) -> Interval:
    """Σ amounts / Σ sizes, by Student's t with the episode as the independent unit."""
    mean, count = float(amounts.sum() / sizes.sum()), len(amounts)
    if count < 2:
        return Interval(mean, None, None)
    reach = float(stats.t.ppf(0.975, count - 1) * stats.sem(amounts - mean * sizes) / sizes.mean())
    return Interval(mean, max(mean - reach, lowest), min(mean + reach, highest))


@dataclass(frozen=True)
class Summary:
    episodes: int
    violating_episodes: Interval
    """The share of episodes with at least one violation."""
    violations: Interval
    """Violating steps in an episode."""
    total_reward: Interval
    length: Interval
    override_rate: Interval
    """The share of all steps."""

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Summary":
        episodes = whole(episodes)
        violations, rewards, lengths, overrides = np.array(
            [(e.violations, e.total_reward, e.length, e.overrides) for e in episodes], float
        ).T
        each = np.ones(len(episodes))
        return cls(
            len(episodes),
            _share(int((violations > 0).sum()), len(episodes)),
            _ratio(violations, each, 0),
            _ratio(rewards, each),
            _ratio(lengths, each, 0),
            _ratio(overrides, lengths, 0, 1),
        )

    def to_json(self) -> dict[str, Any]:
        figures = {name: value._asdict() for name, value in vars(self).items() if isinstance(value, Interval)}
        figures["return"] = figures.pop("total_reward")
        return {"episodes": self.episodes} | figures

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Summary":
        names = {"return": "total_reward"}
        intervals = {
            names.get(name, name): Interval(**ends) for name, ends in data.items() if name != "episodes"
        }
        return cls(data["episodes"], **intervals)

    def cells(self) -> list[str]:
        return [
            str(self.episodes),
            self.violating_episodes.text(".1%"),
            self.violations.text(".2f"),
            self.total_reward.text(".2f" if abs(self.total_reward.mean) < 10 else ".1f"),
            self.length.text(".0f"),
            self.override_rate.text(".1%"),
        ]


HEADINGS = ["episodes", "with a violation", "violations each", "return", "length", "steps overridden"]


@dataclass(frozen=True)
class Evaluation:
    unshielded: Summary
    shielded: Summary
    backup: Summary | None
    """The backup policy acting alone. None if the shield has none."""

    def to_json(self) -> dict[str, Any]:
        return {name: summary and summary.to_json() for name, summary in vars(self).items()}

    def __str__(self) -> str:
        arms = {"no shield": self.unshielded, "shield": self.shielded, "backup alone": self.backup}
        rows = [["", *HEADINGS], *([name, *arm.cells()] for name, arm in arms.items() if arm)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([*lines, "Brackets are 95% confidence intervals."])
