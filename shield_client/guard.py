"""The failure contract, once for all wrappers: who acts at each step, and what is remembered of it."""

import logging
from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete

from shield_client.deadline import DEFAULT_TIMEOUT, Deadline, TimedShield, checked_timeout
from shield_client.episode import Budget, Episode, Terms
from shield_client.errors import (
    InvalidRequest,
    NoModelYet,
    ShieldError,
    ShieldUnavailable,
    StaleLatent,
    UsageError,
)
from shield_client.interface import Decision, Query
from shield_client.learning import UNSHIELDED, Meanwhile
from shield_client.source import Source, open_timed
from shield_client.spaces import conform, require_action_space, require_same_spaces, space_to_json
from shield_client.verdict import Verdict
from shield_client.vetting import vet

Fallback = Callable[[Any], Any]
Outcomes = dict[int, Decision | ShieldError]

logger = logging.getLogger("dreamshield")


class Guard:
    """One shield for environments that are told apart by number. Call `judge`, step, then `advance`."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        shield: Source,
        timeout: float | None,
        fallback: Fallback | None,
        api_key: str | None,
        shadow: bool = False,
        meanwhile: Meanwhile | None = None,
    ) -> None:
        if fallback is not None and not callable(fallback):
            raise UsageError(f"fallback must be a function from observation to action, got {fallback!r}")
        require_action_space(action_space)
        space_to_json(observation_space)  # refuses an unsupported one, even while the server is down
        self.action_space = action_space
        self._budget = Budget.of(observation_space)
        self._fallback, self._shadow, self._meanwhile = fallback, shadow, meanwhile
        self._drifting: set[int] = set()
        self._shield = shield if isinstance(shield, TimedShield) else open_timed(shield, timeout, api_key)
        self._owns_shield = self._shield is not shield
        self._timeout = checked_timeout(timeout) or self._shield.timeout
        self._episodes: dict[int, Episode] = {}
        self._seeds: dict[int, np.random.Generator] = {}
        self._terms: Terms | None = None
        self._model: str | None = None
        self._failing = False
        try:
            self._learn(None if self._timeout is None else Deadline(max(self._timeout, DEFAULT_TIMEOUT)))
        except ShieldError as error:
            if (fallback is None and not shadow) or not isinstance(error, ShieldUnavailable):
                self.close()
                raise
            self._report(error)

    def start(self, index: int, observation: Any, info: Mapping[str, Any], seed: int | None = None) -> None:
        """Begin an episode. Like an environment's, the stream of seeds goes on until it is seeded again."""
        if seed is not None or index not in self._seeds:
            # The spawn key keeps this stream apart from the environment's, which has the same seed.
            self._seeds[index] = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0x5D,)))
        own_seed = int(self._seeds[index].integers(2**32))
        self._episodes[index] = Episode(self._budget, own_seed, observation, info)

    def judge(self, actions: Mapping[int, Any]) -> dict[int, Verdict]:
        """Decide on one action for each environment. If this raises, it can simply be called again."""
        return self._judge(actions, self._deadline())

    def _judge(self, actions: Mapping[int, Any], deadline: Deadline | None) -> dict[int, Verdict]:
        if not actions.keys() <= self._episodes.keys():
            raise ResetNeeded("call reset() before step()")
        proposals = {i: conform(self.action_space, action, "action") for i, action in actions.items()}
        outcomes: Outcomes = {i: fault for i in proposals if (fault := self._episodes[i].fault)}
        if outcomes and self._fallback is None and not self._shadow:
            raise InvalidRequest(str(next(iter(outcomes.values()))))
        try:
            self._consult(proposals, outcomes, deadline)
        except ShieldUnavailable as error:
            outcomes = {i: outcomes.get(i, error) for i in proposals}
        if outcomes:
            self._report(next((item for item in outcomes.values() if isinstance(item, ShieldError)), None))
        return {i: self._verdict(i, actions[i], proposals[i], outcomes[i]) for i in proposals}

    def survey(self, index: int) -> list[Verdict]:
        """The verdict that each action of a Discrete space would get now. It changes nothing."""
        if not isinstance(self.action_space, Discrete):
            raise UsageError(
                f"only a Discrete space's actions can be listed, not those of {self.action_space}"
            )
        first, *others = (int(self.action_space.start) + i for i in range(self.action_space.n))
        deadline = self._deadline()
        # This also catches up, so that one request does the rest.
        lead = self._judge({index: first}, deadline)[index]
        if lead.decision is None or self._terms is None:
            return [lead] + [
                replace(lead, proposed=a) if lead.enforced else Verdict(a, a, a, None, False) for a in others
            ]
        query = self._episodes[index].query(first, self._terms)
        answers = self._shield.check_batch([replace(query, action=a) for a in others], deadline)
        return [lead] + [
            self._verdict(index, a, a, vet(answer, a, self.action_space))
            for a, answer in zip(others, answers, strict=True)
        ]

    def advance(self, index: int, verdict: Verdict, observation: Any, info: Mapping[str, Any]) -> None:
        """Record what the environment did with the verdict's action."""
        drifting = verdict.decision is not None and verdict.decision.drift
        if drifting and not self._drifting:
            logger.warning("Drift: the environment no longer behaves as the shield's model predicts.")
        self._drifting = self._drifting | {index} if drifting else self._drifting - {index}
        self._episodes[index].advance(verdict.executed, verdict.decision, observation, info, self._terms)

    def close(self) -> None:
        if self._owns_shield:
            self._shield.close()

    def _deadline(self) -> Deadline | None:
        return None if self._timeout is None else Deadline(self._timeout)

    def _consult(self, proposals: Mapping[int, Any], outcomes: Outcomes, deadline: Deadline | None) -> None:
        """Fill `outcomes` in: one round as a rule, more to catch up or to meet a new bundle."""
        refused: set[int] = set()
        while waiting := [i for i in proposals if i not in outcomes]:
            terms = self._terms or self._relearn(deadline)
            queries: dict[int, Query] = {}
            for i in waiting:
                try:
                    queries[i] = self._episodes[i].query(proposals[i], terms)
                except ShieldUnavailable as error:
                    outcomes[i] = error
            answers = self._shield.check_batch(list(queries.values()), deadline) if queries else []
            answers = [
                vet(a, q.action, self.action_space) for q, a in zip(queries.values(), answers, strict=True)
            ]
            self._notice_change(answers, deadline)
            for (i, query), answer in zip(queries.items(), answers, strict=True):
                episode = self._episodes[i]
                if isinstance(answer, Decision):
                    if episode.behind:
                        episode.catch_up(answer)
                    else:
                        outcomes[i] = answer
                elif isinstance(answer, StaleLatent) and query.history is None and query.latent is not None:
                    episode.rebuild()
                elif isinstance(answer, InvalidRequest | StaleLatent) and i not in refused:
                    # The values were checked here, so the fault lies in the latent or in outdated terms.
                    refused.add(i)
                    episode.forget()
                else:
                    outcomes[i] = answer
                    if deadline is not None and deadline.passed:
                        episode.slow_down()

    def _notice_change(self, answers: list[Decision | ShieldError], deadline: Deadline | None) -> None:
        """Another bundle may have other spaces or rules, which must be known before its word is taken."""
        models = {answer.model for answer in answers if isinstance(answer, Decision)} - {self._model}
        if models or any(isinstance(answer, InvalidRequest | StaleLatent) for answer in answers):
            self._relearn(deadline)
            self._model = next(iter(models), self._model)

    def _relearn(self, deadline: Deadline | None) -> Terms:
        """In mid-run, a changed key or a bundle for other spaces is one more way to be unavailable."""
        try:
            return self._learn(deadline)
        except ShieldError as error:
            raise _unavailable(error) from error.__cause__

    def _learn(self, deadline: Deadline | None) -> Terms:
        description = self._shield.describe(deadline)
        require_same_spaces(description, self._budget.space, self.action_space)
        rules = None
        if description.needs_labels and description.automata is not None:
            from shield_client.rules import RuleSet

            rules = RuleSet.from_json(description.automata)
        self._terms, self._model = Terms(description.needs_labels, rules), description.model
        return self._terms

    def _verdict(self, index: int, given: Any, proposed: Any, outcome: Decision | ShieldError) -> Verdict:
        if isinstance(outcome, Decision):
            self._meanwhile = None  # Once there has been a model, losing it is an outage like any other.
            if outcome.overridden and not self._shadow:
                return Verdict(copy(outcome.action), proposed, outcome.action, outcome)
            return Verdict(given, proposed, proposed, outcome, not self._shadow)
        stand_in = self._meanwhile if self._meanwhile and isinstance(outcome, NoModelYet) else self._fallback
        if self._shadow or stand_in == UNSHIELDED:
            return Verdict(given, proposed, proposed, None, enforced=False)
        if not callable(stand_in):
            raise _unavailable(outcome) from outcome.__cause__
        action = stand_in(deepcopy(self._episodes[index].observation))
        return Verdict(action, proposed, conform(self.action_space, action, "the fallback's action"), None)

    def _report(self, error: ShieldError | None) -> None:
        """Log the start and the end of an outage, and not each step of it."""
        expected = self._meanwhile and isinstance(error, NoModelYet)
        if self._fallback is None or expected or self._failing == (error is not None):
            return
        self._failing = error is not None
        if self._failing:
            logger.warning("The fallback is acting: %s", error)
        else:
            logger.info("The shield is answering again.")


def _unavailable(error: ShieldError) -> ShieldUnavailable:
    known = isinstance(error, ShieldUnavailable)
    return ShieldUnavailable(str(error) if known else f"the shield cannot be used: {error}")
