"""What `/metrics` reports."""

from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from shield_client.interface import Decision, Reason

_SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_RISKS = (0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.9)


class Metrics:
    """The metrics of one server, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, namespace="dreamshield", registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(name, text, namespace="dreamshield", registry=registry, buckets=buckets)

        decisions = counter("decisions", "Decisions made, by reason.", "reason")
        self._decisions = {reason: decisions.labels(reason) for reason in get_args(Reason)}
        self._risk = histogram("risk", "Estimated risk of proposed actions.", _RISKS)
        self._traces = histogram(
            "traces", "Traces sampled for a decision.", tuple(2**n for n in range(5, 15))
        )
        self._drifting = counter("drift_decisions", "Decisions made under a drift alarm.")
        self._last_drift = Gauge(
            "dreamshield_last_drift_seconds", "Unix time of the last drift alarm.", registry=registry
        )
        self.errors = counter("errors", "Refused requests and queries, by error code.", "code")
        self.reloads = counter("reloads", "New bundles met, by outcome.", "outcome")
        self.log_failures = counter("decision_log_failures", "Decisions missing from the decision log.")
        self.latency = histogram("request_seconds", "Time to answer a request with decisions.", _SECONDS)
        self.batch = histogram("batch_queries", "Queries checked together.", tuple(2**n for n in range(9)))
        self.queue = Gauge("dreamshield_queue_queries", "Queries waiting for a check.", registry=registry)
        self.model = Info("dreamshield_model", "The bundle being served.", registry=registry)

    def count(self, decision: Decision) -> None:
        self._decisions[decision.reason].inc()
        self._risk.observe(decision.risk)
        self._traces.observe(decision.traces)
        if decision.drift:
            self._drifting.inc()
            self._last_drift.set_to_current_time()
