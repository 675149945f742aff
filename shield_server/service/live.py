"""The live page: the metrics, drawn for a person. It has no script, and reloads itself."""

import time
from functools import cache
from itertools import pairwise

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, Template

from shield_client.interface import Description
from shield_server.service.metrics import Metrics

_RECENT_SECONDS = 60
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'",
    "cache-control": "no-store",
}


@cache
def _template() -> Template:
    return Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("live.html")


def live_page(description: Description, metrics: Metrics) -> HTMLResponse:
    samples = [sample for family in metrics.registry.collect() for sample in family.samples]

    def counts(name: str) -> list[tuple[str, float]]:
        return [
            (next(iter(s.labels.values()), ""), s.value) for s in samples if s.name == f"dreamshield_{name}"
        ]

    def buckets(name: str, scale: float) -> list[tuple[str, float]]:
        return [
            ("more" if edge == "+Inf" else f"up to {scale * float(edge):g}", total - below)
            for (_, below), (edge, total) in pairwise([("", 0.0), *counts(f"{name}_bucket")])
        ]

    since_drift = time.time() - counts("last_drift_seconds")[0][1]
    page = _template().render(
        shield=description,
        drifting=since_drift < _RECENT_SECONDS,
        drift_decisions=int(counts("drift_decisions_total")[0][1]),
        charts={
            "Decisions by reason": counts("decisions_total"),
            "Risk of proposals": buckets("risk", 1),
            "Latency in ms": buckets("request_seconds", 1000),
            "Refusals": counts("errors_total"),
        },
    )
    return HTMLResponse(page, headers=_HEADERS)
