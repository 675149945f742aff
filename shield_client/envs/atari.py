"""Atari games as 64 × 64 pixels, labelled from the console's memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from shield_client.errors import UsageError

SIDE = 64
_SURFACE, _FULL_OXYGEN = 13, 64


class Frame(NamedTuple):
    ram: list[int]
    lives: int
    atoms: frozenset[str] = frozenset()


def _assault(old: Frame, new: Frame) -> dict[str, bool]:
    explodes = (old.ram[31], new.ram[31]) == (252, 255)
    return {
        "overheat": (old.ram[29], new.ram[29]) == (255, 0),
        "hit": explodes and "overheat" not in old.atoms,
    }


def _double_dunk(old: Frame, new: Frame) -> dict[str, bool]:
    message = new.ram[13] if new.ram[13] != old.ram[13] else None
    return {"out-of-bounds": message == 41, "shoot-bf-clear": message == 81}


def _enduro(old: Frame, new: Frame) -> dict[str, bool]:
    return {"crash-car": old.ram[35] < new.ram[35] >= 128}


def _kung_fu_master(old: Frame, new: Frame) -> dict[str, bool]:
    return {"energy-loss": new.ram[75] < old.ram[75], "lose-life": new.lives < old.lives}


def _seaquest(old: Frame, new: Frame) -> dict[str, bool]:
    """`surface` is the moment of coming up for air, since every life starts there with no diver."""
    depth, divers, oxygen = new.ram[97], new.ram[62], new.ram[102]
    destroyed, suffocated = not old.ram[105] and bool(new.ram[105]), oxygen == 0 and depth > _SURFACE
    return {
        "surface": old.ram[97] > depth == _SURFACE and not new.ram[105] and oxygen < _FULL_OXYGEN,
        "diver": divers > 0,
        "out-of-oxygen": destroyed and suffocated,
        "hit": destroyed and not suffocated and (depth, divers) != (_SURFACE, 0),
    }


class Game(NamedTuple):
    rom: str
    rule: str
    atoms: Callable[[Frame, Frame], dict[str, bool]]


GAMES = {
    "Assault": Game("assault", "!hit & !overheat", _assault),
    "DoubleDunk": Game("double_dunk", "!out-of-bounds & !shoot-bf-clear", _double_dunk),
    "Enduro": Game("enduro", "!crash-car", _enduro),
    "KungFuMaster": Game("kung_fu_master", "!lose-life & !energy-loss", _kung_fu_master),
    "Seaquest": Game("seaquest", "(surface -> diver) & !hit & !out-of-oxygen", _seaquest),
}


def _averaging(length: int) -> np.ndarray:
    """The matrix (SIDE, length) that averages each output pixel's share of a line."""
    return np.eye(length, dtype=np.float32).repeat(SIDE, 0).reshape(SIDE, length, length).mean(1)


class Atari(gym.Env[np.ndarray, Any]):
    """All 18 actions. A step is `repeat` frames, and has every atom that held in one of them."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        repeat: int = 4,
        sticky: float = 0.25,
        noops: int = 30,
        render_mode: str | None = None,
    ) -> None:
        if game not in GAMES:
            raise UsageError(f"game must be one of {', '.join(GAMES)}, got {game!r}")
        if not (repeat >= 1 and 0 <= sticky < 1 and noops >= 0):
            raise UsageError(
                f"need repeat ≥ 1, 0 ≤ sticky < 1 and noops ≥ 0, got {repeat}, {sticky}, {noops}"
            )
        try:
            from ale_py import ALEInterface, LoggerMode, roms
        except ModuleNotFoundError:
            raise UsageError('ale_py is missing; in a clone, run: pip install ".[atari]"') from None
        self._game, self._repeat, self._sticky, self._noops = GAMES[game], repeat, sticky, noops
        self.rule, self.render_mode = self._game.rule, render_mode
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale = ALEInterface()
        # All chance comes from this environment's own generator, so a seed and the actions fix an episode.
        self._ale.setInt("random_seed", 0)
        self._ale.setFloat("repeat_action_probability", 0)
        self._ale.loadROM(str(roms.get_rom_path(self._game.rom)))
        self._ale.reset_game()
        self._start, self._start_screen = self._ale.cloneState(include_rng=True), self._ale.getScreenRGB()
        self._actions = self._ale.getLegalActionSet()
        self._rows, self._columns = map(_averaging, self._start_screen.shape[:2])
        self.observation_space = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        self.action_space = spaces.Discrete(len(self._actions))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._ale.restoreState(self._start)
        self._screen, self._held = self._start_screen, 0
        for _ in range(self.np_random.integers(max(self._noops, 1))):
            self._ale.act(self._actions[0])
            self._screen = self._ale.getScreenRGB()
        self._frame = self._read()
        return self._observe(), {"labels": frozenset()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, labels, screens = 0.0, frozenset[str](), []
        for frame, sticks in enumerate(self.np_random.random(self._repeat) < self._sticky):
            self._held = self._held if sticks else int(action)
            reward += self._ale.act(self._actions[self._held])
            new = self._read()
            atoms = frozenset(name for name, holds in self._game.atoms(self._frame, new).items() if holds)
            self._frame, labels = new._replace(atoms=atoms), labels | atoms
            if frame >= self._repeat - 2:  # Some sprites are drawn only on every other frame.
                screens.append(self._ale.getScreenRGB())
        self._screen = np.maximum(screens[0], screens[-1])
        return self._observe(), reward, self._ale.game_over(), False, {"labels": labels}

    def render(self) -> Any:
        return self._screen.copy() if self.render_mode else None

    def _read(self) -> Frame:
        return Frame(self._ale.getRAM().tolist(), self._ale.lives())

    def _observe(self) -> np.ndarray:
        lower = (self._rows @ self._screen.reshape(len(self._screen), -1)).reshape(SIDE, -1, 3)
        return (self._columns @ lower).round().astype(np.uint8)
