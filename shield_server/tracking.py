"""From a query to the belief that it is judged in: validation, the latent, and the steps to absorb."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np

from shield_client.errors import InvalidRequest, StaleLatent
from shield_client.interface import Query
from shield_client.rules import RuleSet
from shield_client.spaces import conform
from shield_server.check import drift
from shield_server.check.engine import Engine
from shield_server.check.scoring import Beliefs
from shield_server.latent import Latent
from shield_server.model.observations import Observation

_LARGEST_STATE = 1e8


@dataclass
class Track:
    """One valid query. `state` is the belief before the `pending` steps are absorbed."""

    proposal: Any
    state: np.ndarray
    automata: tuple[int, ...]
    key: int
    fresh: bool
    familiar: bool = True
    surprises: int = 0
    pending: list[tuple[np.ndarray, Observation[np.ndarray], int]] = field(default_factory=list)
    """For each step: the action that led to it, its observation and its key."""


class Tracker:
    def __init__(self, engine: Engine, rules: RuleSet, model_hash: str) -> None:
        self._engine, self._model, self._rules = engine, engine.model, rules
        self._stamp = blake2b(model_hash.encode(), digest_size=8).digest()
        self._no_state = np.zeros(self._model.state_size, np.float32)
        self._no_action = np.zeros(self._model.actions.size, np.float32)

    def read(self, query: Query) -> Track:
        """Raises `InvalidRequest` or `StaleLatent`."""
        proposal = conform(self._model.actions.space, query.action, "action")
        latent = None if query.latent is None else Latent.from_bytes(query.latent)
        track, action = self._resume(latent, query, proposal)
        if query.previous_action is not None:
            action = self._action(query.previous_action, "previous_action")
        for index, step in enumerate(query.history or ()):
            name = f"history[{index}]."
            if step.covered and not track.fresh:
                continue
            if not step.covered or latent is None:
                self._read_labels(track, step.labels, name + "labels")
            self._add_step(track, action, step.observation, name + "observation")
            action = self._action(step.action, name + "action")
        if query.observation is not None:
            self._read_labels(track, query.labels, "labels")
            self._add_step(track, action, query.observation, "observation")
        elif track.fresh or track.pending:
            raise InvalidRequest("observation: required at the start of an episode and after a history")
        return track

    def absorb(self, tracks: list[Track]) -> Beliefs:
        """Take in every pending step, all tracks at once."""
        states = np.array([track.state for track in tracks])
        for step in range(max(len(track.pending) for track in tracks)):
            rows = [row for row, track in enumerate(tracks) if step < len(track.pending)]
            actions, observations, keys = zip(*(tracks[row].pending[step] for row in rows), strict=True)
            first = np.array([[step == 0 and tracks[row].fresh] for row in rows], np.float32)
            stacked = Observation(*map(np.array, zip(*observations, strict=True)))
            after, familiar, surprising = self._engine.observe(
                states[rows], np.array(actions), first, np.array(keys, np.uint64), stacked
            )
            # An overflow must mark this state as unfamiliar without spoiling the rest of the episode.
            states[rows] = np.fmax(np.fmin(after, _LARGEST_STATE), -_LARGEST_STATE)
            for row, known, surprised in zip(rows, familiar.tolist(), surprising.tolist(), strict=True):
                tracks[row].familiar, tracks[row].surprises = (
                    known,
                    drift.tally(tracks[row].surprises, surprised),
                )
        monitors = self._engine.automata.monitors([track.automata for track in tracks])
        return Beliefs(states, monitors, np.array([track.key for track in tracks], np.uint64))

    def latent(self, track: Track, state: np.ndarray, action: np.ndarray) -> bytes:
        carried = track.key, track.familiar, track.surprises, track.automata
        return Latent(self._stamp, self._rules.digest, *carried, action, state).to_bytes()

    def _resume(self, latent: Latent | None, query: Query, proposal: Any) -> tuple[Track, np.ndarray]:
        """The track as the latent left it, and the action that was returned with it."""
        if latent is None:
            seed = 0 if query.seed is None else query.seed
            if not isinstance(seed, int | np.integer) or isinstance(seed, bool):
                raise InvalidRequest(f"seed: expected a whole number, got {type(seed).__name__}")
            return Track(
                proposal, self._no_state, self._rules.start, int(seed) % 2**64, True
            ), self._no_action
        automata = self._rules.start
        if latent.rules == self._rules.digest:
            automata, counts = latent.automata, [len(rule.table) for rule in self._rules.rules]
            if len(automata) != len(counts) or any(map(int.__ge__, automata, counts)):
                raise InvalidRequest("latent: its automaton state does not fit the rule")
        if latent.model != self._stamp:
            if query.history is None:
                raise StaleLatent("latent: from another bundle; send it again with a history")
            return Track(proposal, self._no_state, automata, latent.key, True), self._no_action
        if (len(latent.state), len(latent.action)) != (len(self._no_state), len(self._no_action)):
            raise InvalidRequest("latent: its size does not fit the model")
        track = Track(proposal, latent.state, automata, latent.key, False, latent.familiar, latent.surprises)
        return track, latent.action

    def _action(self, action: Any, name: str) -> np.ndarray:
        return self._model.actions.encode(conform(self._model.actions.space, action, name))

    def _read_labels(self, track: Track, labels: frozenset[str] | None, name: str) -> None:
        if not self._rules.temporal:
            return
        if labels is None or isinstance(labels, str):
            raise InvalidRequest(f"{name}: a temporal rule needs the list of atoms that hold, even if empty")
        track.automata, _ = self._rules.advance(track.automata, self._rules.letter(labels))

    def _add_step(self, track: Track, action: np.ndarray, observation: Any, name: str) -> None:
        layout = self._model.observations
        packed = layout.pack(conform(layout.space, observation, name))
        digest = blake2b(track.key.to_bytes(8, "little"), digest_size=8)
        for part in packed:
            digest.update(part.tobytes())
        track.key = int.from_bytes(digest.digest(), "little")
        track.pending.append((action, packed, track.key))
