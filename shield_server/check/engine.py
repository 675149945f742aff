"""The check itself: a model's programs, and the order in which one decision runs them."""

from functools import cache

import numpy as np

from shield_client.rules import RuleSet
from shield_server.check import draws, planner
from shield_server.check.automata import Automata
from shield_server.check.overrides import MOST_OTHERS, Overrider, Ruling
from shield_server.check.rollout import Observe, Rescue, Rollout
from shield_server.check.scoring import Beliefs, Scorer
from shield_server.check.settings import CheckSettings
from shield_server.check.stopping import PAPER_TRACES, StoppingRule
from shield_server.model.interface import Model
from shield_server.model.observations import Observation
from shield_server.runtime import Program, Runtime

# Shares of the error rate. Together they bound the chance that any unsafe action passes in one decision.
_PROPOSAL_SHARE, _BACKUP_SHARE, _OTHER_SHARE = 0.5, 0.4, 0.1 / MOST_OTHERS
_CANDIDATE_TRACES = 256  # Close calls among several candidates would make the slowest decisions.


class Engine:
    def __init__(self, model: Model, rules: RuleSet, settings: CheckSettings, runtime: Runtime) -> None:
        self.model, self.automata, prepared = model, Automata(rules), runtime.prepare(model)
        self.horizon = settings.steps([rule.horizon for rule in rules.rules], model.foresight)
        self.limits = [settings.limits(rule.risk_limit) for rule in rules.rules]
        self.proposal_rule = StoppingRule(self.limits, settings, _PROPOSAL_SHARE)
        enough = _CANDIDATE_TRACES if settings.stopping == "early" else PAPER_TRACES
        backup_rule, other_rule = (
            StoppingRule(self.limits, settings, share, enough) for share in (_BACKUP_SHARE, _OTHER_SHARE)
        )
        state, action, first = (
            np.zeros((2, n), np.float32) for n in (model.state_size, model.actions.size, 1)
        )
        monitor, draw = self.automata.monitors([rules.start] * 2), np.zeros(2, np.int64)
        observation = [np.array([part] * 2) for part in model.observations.blank]
        self._observe = runtime.compile(Observe(prepared), state, action, first, draw, *observation)
        self._rescue = runtime.compile(Rescue(prepared), state, monitor, draw)

        @cache
        def rollout(agent_steps: int, planned: int) -> Program:
            forecast = settings.forecast and planned == 1
            module = Rollout(prepared, self.automata, agent_steps, settings.critics, forecast)
            noise = np.zeros((2, 2 * self.horizon), np.int64)
            return runtime.compile(module, state, monitor, np.tile(action, planned), noise)

        def scorer(rule: StoppingRule, agent_steps: int = 0, planned: int = 1) -> Scorer:
            glances = rule is other_rule and settings.stopping == "early"
            return Scorer(rollout(agent_steps, planned), runtime.place, self.horizon, rule, glances)

        self._proposals = scorer(self.proposal_rule, settings.agent_steps)
        self._overrider = Overrider(
            model,
            backups=scorer(backup_rule),
            alternatives=scorer(other_rule),
            nudges=None if settings.correction == "backup" else scorer(other_rule, settings.agent_steps),
            plans=scorer(other_rule, planned=planner.STEPS) if settings.correction == "planner" else None,
        )

    def observe(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        first: np.ndarray,
        keys: np.ndarray,
        observations: Observation[np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next beliefs, which of them are familiar, and which steps were surprising."""
        draw = draws.draws(keys, draws.OBSERVE, 1)[:, 0]
        outputs = self._observe(states, actions, first, draw, *observations)
        return outputs[:, :-2], outputs[:, -2] < 1, ~(outputs[:, -1] <= 0) & (first[:, 0] == 0)

    def rescue(self, beliefs: Beliefs) -> np.ndarray:
        return self._rescue(
            beliefs.states, beliefs.monitors, draws.draws(beliefs.keys, draws.RESCUE, 1)[:, 0]
        )

    def traces(self, beliefs: Beliefs, actions: np.ndarray, count: int) -> np.ndarray:
        """The risks (N, count, R) of the first traces that a check of these proposals would draw."""
        return self._proposals.sample(beliefs, actions, 0, count)[..., : len(self.limits)]

    def decide(self, beliefs: Beliefs, proposals: np.ndarray) -> list[Ruling]:
        scores = self._proposals.score(beliefs, proposals)
        rulings = [Ruling(None, "approved", score) for score in scores]
        if refused := [row for row, score in enumerate(scores) if not score.passed]:
            beliefs, refusals = beliefs.take(refused), [scores[row] for row in refused]
            overrides = self._overrider.override(beliefs, proposals[refused], self.rescue(beliefs), refusals)
            for row, ruling in zip(refused, overrides, strict=True):
                rulings[row] = ruling
        return rulings
