"""One pass of the worker: check a batch, count it and log it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shield_client.errors import ShieldError, ShieldUnavailable
from shield_client.interface import Decision, Query, Shield
from shield_server.service import logs
from shield_server.service.batching import Outcomes
from shield_server.service.decision_log import DecisionLog
from shield_server.service.metrics import Metrics
from shield_server.service.reloading import Served

_QUIET_SECONDS = 60


@dataclass
class Checker:
    """Turns queries into outcomes, and never raises. `seed` starts the episodes that bring none."""

    served: Served
    metrics: Metrics
    seed: int
    decision_log: DecisionLog | None
    _next_alarm: float = 0.0

    def __call__(self, queries: Sequence[Query]) -> Outcomes:
        queries = [replace(q, seed=self.seed) if q.latent is None and q.seed is None else q for q in queries]
        outcomes = _isolated(self.served.shield, queries)
        decided = [(q, o) for q, o in zip(queries, outcomes, strict=True) if isinstance(o, Decision)]
        self.metrics.batch.observe(len(queries))
        for _, decision in decided:
            self.metrics.count(decision)
            if decision.drift and time.monotonic() >= self._next_alarm:
                self._next_alarm = time.monotonic() + _QUIET_SECONDS
                logs.error(
                    "drift", "an environment is not behaving as the model predicts", model=decision.model
                )
        if self.decision_log is not None:
            self.metrics.log_failures.inc(len(decided) - self.decision_log.append(decided))
        return outcomes


def _isolated(shield: Shield, queries: Sequence[Query]) -> Outcomes:
    """If the shield breaks on a batch, ask one query at a time, so that only the cause goes unanswered."""
    try:
        return [_sane(outcome) for _, outcome in zip(queries, shield.check_batch(queries), strict=True)]
    except Exception as error:
        if len(queries) == 1:
            logs.error("check_failed", "the shield raised an exception", trace=error)
            return [ShieldUnavailable("the check failed; the server's log has the cause")]
    return [outcome for query in queries for outcome in _isolated(shield, [query])]


def _sane(outcome: Decision | ShieldError) -> Decision | ShieldError:
    if isinstance(outcome, Decision) and not (0 <= outcome.risk <= 1 and 0 <= outcome.risk_bound <= 1):
        raise ValueError(f"risk {outcome.risk} and its bound {outcome.risk_bound} must be probabilities")
    return outcome
