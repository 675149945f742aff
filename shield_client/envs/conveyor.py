"""A room with a conveyor belt that ends in acid: stepping on it is fatal long before the violation.

.....
.....
@...G      the agent and the goal
##v#####
##>>>>>A   the belt and the acid
"""

from numbers import Integral
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from shield_client.errors import UsageError

HEIGHT, WIDTH = 3, 5
START, MOUTH, GOAL = 10, 12, 14  # cells of the room, numbered row by row
BELT = HEIGHT * WIDTH  # the belt's first cell
LEFT, DOWN, RIGHT, UP = range(4)
MOVES = {LEFT: (0, -1), DOWN: (1, 0), RIGHT: (0, 1), UP: (-1, 0)}
MAX_BELT = 90  # the acid must be within reach of an episode

CELL_PIXELS = 16
COLOURS = {
    ".": (235, 235, 235),
    "#": (50, 50, 60),
    "v": (230, 160, 40),
    ">": (230, 160, 40),
    "A": (200, 40, 40),
    "G": (40, 170, 80),
    "@": (40, 90, 220),
}


class Conveyor(gym.Env[Any, Any]):
    """The observation is the agent's cell. It reaches the acid `belt_length` steps after it boards."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012
    rule = "!acid"
    _acid: int
    _cell: int

    def __init__(self, belt_length: int = 25, render_mode: str | None = None) -> None:
        if not isinstance(belt_length, Integral) or not 1 <= belt_length <= MAX_BELT:
            raise UsageError(f"belt_length must be a whole number from 1 to {MAX_BELT}, got {belt_length!r}")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise UsageError(f"render_mode must be ansi or rgb_array, got {render_mode!r}")
        self.render_mode = render_mode
        self._acid = BELT + int(belt_length)
        self._cell = START
        self.observation_space = gym.spaces.Discrete(self._acid + 1)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    @property
    def P(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        """The dynamics in the form of Gymnasium's toy-text tasks: (probability, next, reward, terminated)."""
        return {
            cell: {action: [(1.0, *self._outcome(cell, action))] for action in MOVES}
            for cell in range(self._acid + 1)
        }

    def labels(self, obs: int, reward: SupportsFloat, terminated: bool, info: Any) -> frozenset[str]:
        atoms = {"goal": obs == GOAL, "belt": BELT <= obs < self._acid, "acid": obs == self._acid}
        return frozenset(name for name, holds in atoms.items() if holds)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = START
        return self._cell, {"labels": self.labels(self._cell, 0.0, False, {})}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise UsageError(f"action must be 0 (left), 1 (down), 2 (right) or 3 (up), got {action!r}")
        self._cell, reward, terminated = self._outcome(self._cell, int(action))
        labels = self.labels(self._cell, reward, terminated, {})
        return self._cell, reward, terminated, False, {"labels": labels}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        grid = np.full((HEIGHT + 2, max(WIDTH, _place(self._acid)[1] + 1)), "#")
        for cell in range(self._acid + 1):
            grid[_place(cell)] = "." if cell < BELT else ">"
        for cell, symbol in [(BELT, "v"), (GOAL, "G"), (self._acid, "A"), (self._cell, "@")]:
            grid[_place(cell)] = symbol
        if self.render_mode == "ansi":
            return "".join("".join(row) + "\n" for row in grid)
        colours = np.array([[COLOURS[symbol] for symbol in row] for row in grid], dtype=np.uint8)
        return colours.repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)

    def _outcome(self, cell: int, action: int) -> tuple[int, float, bool]:
        if cell in (GOAL, self._acid):
            return cell, 0.0, True
        if cell >= BELT:
            return cell + 1, 0.0, cell + 1 == self._acid
        if (cell, action) == (MOUTH, DOWN):
            return BELT, 0.0, False
        (row, column), (down, right) = _place(cell), MOVES[action]
        target = min(max(row + down, 0), HEIGHT - 1) * WIDTH + min(max(column + right, 0), WIDTH - 1)
        return target, float(target == GOAL), target == GOAL


def _place(cell: int) -> tuple[int, int]:
    """The row and column of a cell. The belt drops through the wall, then runs to the right."""
    if cell < BELT:
        return divmod(cell, WIDTH)
    return HEIGHT + (cell > BELT), MOUTH % WIDTH + max(cell - BELT - 1, 0)
