"""The learned shield, in this process. The HTTP service and `fit` use this same class."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from shield_client.errors import ShieldError
from shield_client.interface import Decision, Description, Query, Shield
from shield_client.rules import RuleSet
from shield_server.bundle import load_bundle
from shield_server.check import drift
from shield_server.check.engine import Engine
from shield_server.check.overrides import Ruling
from shield_server.check.scoring import UNJUDGED, Beliefs
from shield_server.check.settings import CheckSettings
from shield_server.model.interface import Model
from shield_server.runtime import Runtime, choose_device
from shield_server.tracking import Track, Tracker


class EmbeddedShield(Shield):
    """Shields with any `Model`. It is safe to call from several threads."""

    def __init__(
        self,
        model: Model,
        rules: RuleSet,
        settings: CheckSettings | None = None,
        model_hash: str = "unsaved",
        runtime: Runtime | None = None,
    ) -> None:
        self._settings = settings or CheckSettings()
        self._rules, self._hash, self._actions = rules, model_hash, model.actions
        self._runtime = runtime or Runtime.fastest(model, choose_device("cpu"))
        self.engine = Engine(model, rules, self._settings, self._runtime)
        self.tracker = Tracker(self.engine, rules, model_hash)

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled programs cannot be copied, so a copy compiles its own."""
        return type(self), (self.engine.model, self._rules, self._settings, self._hash, self._runtime)

    def describe(self) -> Description:
        engine, settings = self.engine, self._settings
        limit, margin = min(engine.limits)
        return Description(
            engine.model.observations.space,
            self._actions.space,
            self._rules.texts,
            self._rules.temporal,
            self._hash,
            vars(settings) | {"risk_limit": limit, "margin": margin, "horizon": engine.horizon},
            has_backup=True,
            automata=self._rules.to_json(),
        )

    def check_batch(self, queries: Sequence[Query]) -> list[Decision | ShieldError]:
        outcomes: dict[int, Decision | ShieldError] = {}
        tracks: dict[int, Track] = {}
        for index, query in enumerate(queries):
            try:
                tracks[index] = self.tracker.read(query)
            except ShieldError as error:
                outcomes[index] = error
        if tracks:
            forced = [queries[index].force_backup for index in tracks]
            with np.errstate(all="ignore"):
                outcomes.update(zip(tracks, self._decide(list(tracks.values()), forced), strict=True))
        return [outcomes[index] for index in range(len(queries))]

    def _decide(self, tracks: list[Track], forced: list[bool]) -> list[Decision]:
        beliefs = self.tracker.absorb(tracks)
        proposed = [track.proposal for track in tracks]
        proposals = self._actions.encode_all(proposed)
        familiar = self.engine.model.readable(beliefs.states) & [track.familiar for track in tracks]
        rulings: dict[int, Ruling] = {}
        if judged := [row for row, force in enumerate(forced) if familiar[row] and not force]:
            rulings.update(
                zip(judged, self.engine.decide(beliefs.take(judged), proposals[judged]), strict=True)
            )
        if rest := [row for row in range(len(tracks)) if row not in rulings]:
            for row, action in zip(rest, self.engine.rescue(self._tamed(beliefs.take(rest))), strict=True):
                rulings[row] = Ruling(action, "unsafe" if familiar[row] else "uncertain", UNJUDGED)
        for row in np.flatnonzero(self._actions.strays(proposed)).tolist():
            if rulings[row].action is None:  # Only the nearest action in the space was judged.
                rulings[row] = Ruling(proposals[row], "uncertain", rulings[row].score)
        return [
            self._decision(track, beliefs.states[row], proposals[row], rulings[row])
            for row, track in enumerate(tracks)
        ]

    def _tamed(self, beliefs: Beliefs) -> Beliefs:
        """Extreme states pulled towards zero until the backup can read them."""
        states = beliefs.states.copy()
        while (wild := ~self.engine.model.readable(states) & states.any(-1)).any():
            states[wild] = np.trunc(states[wild] / 2)
        return beliefs._replace(states=states)

    def _decision(self, track: Track, state: np.ndarray, proposal: np.ndarray, ruling: Ruling) -> Decision:
        override, reason, score = ruling
        action, features = track.proposal, proposal
        if override is not None:
            action = self._actions.decode(override)
            features = self._actions.encode(action)
        return Decision(
            action=action,
            overridden=override is not None and not np.array_equal(action, track.proposal),
            reason=reason,
            risk=score.risk,
            risk_bound=score.bound,
            traces=score.traces,
            latent=self.tracker.latent(track, state, features),
            model=self._hash,
            rule=self._rules.reported_name(score.rule) if score.traces and not score.passed else None,
            drift=track.surprises >= drift.ALARM,
        )


def load_shield(
    path: str | os.PathLike[str], *, device: str | None = None, threads: int | None = None, **settings: Any
) -> EmbeddedShield:
    """Open a bundle. `settings` replace the bundle's own; see `CheckSettings`."""
    bundle = load_bundle(path)
    runtime = Runtime.fastest(bundle.model, choose_device(device), threads)
    rules = bundle.model.blueprint.rules
    return EmbeddedShield(bundle.model, rules, bundle.settings.updated(**settings), bundle.hash, runtime)
