import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from shield_client import wire
from shield_server.bundle import bundle_hash
from shield_server.embedded import load_shield
from shield_server.service import schemas
from tests.service.helpers import (
    JSON,
    MSGPACK,
    QUERY,
    call,
    events,
    fault,
    get,
    metric,
    post,
    post_batch,
)
from tests.service.scripted import NAN, RAISE


@pytest.mark.parametrize("media", [JSON, MSGPACK])
def test_an_episode_over_http_equals_the_embedded_one(permissive, permissive_bundle, media):
    embedded, latent, carried = load_shield(permissive_bundle), None, None
    for step in range(5):
        observation, action = [0.01 * step, 0.2, -0.03, 0.1], step % 2
        expected = embedded.check(latent, observation, action)
        reply = post(
            permissive.url, {"latent": carried, "observation": observation, "action": action}, media=media
        )
        latent, carried = expected.latent, reply.body["latent"]
        assert reply.headers["content-type"] == media
        assert reply.body == vars(expected) | {
            "latent": base64.b64encode(latent).decode() if media == JSON else latent
        }


@pytest.mark.parametrize("accept", [JSON, MSGPACK])
def test_the_model_is_described(permissive, permissive_bundle, accept):
    reply = get(permissive.url, "/v1/model", Accept=accept)
    described = schemas.Description.model_validate(reply.body)
    assert reply.headers["content-type"] == accept
    assert described.model == bundle_hash(permissive_bundle)
    assert described.action_space == {"type": "Discrete", "n": 2, "start": 0}
    assert described.rules == {"rule": "!crashed"}
    assert described.settings["risk_limit"] == 0.1


def test_the_probes_and_the_openapi_page_answer(scripted):
    assert [get(scripted.url, path).status for path in ("/healthz", "/readyz", "/docs")] == [200] * 3


def test_a_content_type_may_have_parameters(scripted):
    assert post(scripted.url, json.dumps(QUERY), media="Application/JSON; charset=utf-8").status == 200


def test_mistakes_of_http_use_the_error_format(scripted):
    assert get(scripted.url, "/v1/nothing").error == (404, "not_found")
    assert post(scripted.url, b"{}", media="text/plain").error == (415, "unsupported_media_type")
    assert call(scripted.url, "POST", "/v1/check", b"{}").error == (415, "unsupported_media_type")
    reply = get(scripted.url, "/v1/check")
    assert (reply.error, reply.headers["allow"]) == ((405, "method_not_allowed"), "POST")


def test_bad_requests_in_a_batch_leave_the_others_answered(permissive):
    requests = [QUERY, {}, QUERY | {"action": 0}, QUERY | {"observation": [1]}, QUERY]
    results = post_batch(permissive.url, requests).body["results"]
    assert [result.get("action") for result in results] == [1, None, 0, None, 1]
    assert [results[i]["error"]["message"].split(":")[0] for i in (1, 3)] == ["action", "observation"]


def test_an_empty_batch_and_a_full_one_are_answered(permissive):
    assert post_batch(permissive.url, []).body == {"results": []}
    results = post_batch(permissive.url, [QUERY] * wire.MAX_BATCH).body["results"]
    assert [result["reason"] for result in results] == ["approved"] * wire.MAX_BATCH


@pytest.mark.parametrize("position", [RAISE, NAN])
def test_a_query_that_breaks_the_shield_is_the_only_one_unanswered(scripted, position):
    before, broken, after = post_batch(scripted.url, [QUERY, fault(position), QUERY]).body["results"]
    assert (before["reason"], broken["error"]["code"], after["reason"]) == (
        "approved",
        "unavailable",
        "approved",
    )
    assert post(scripted.url, fault(position)).error == (503, "unavailable")


def test_a_traceback_goes_to_the_log_and_not_to_the_caller(scripted):
    assert "secret" not in post(scripted.url, fault(RAISE)).message
    assert "a secret of the server" in events(scripted, "check_failed")[-1]["traceback"]


def test_concurrent_clients_get_their_own_answers(scripted):
    def ask(steps):
        latent = json.dumps(["first", steps]).encode()
        return json.loads(post(scripted.url, QUERY | {"latent": latent}, media=MSGPACK).body["latent"])[1]

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, range(500))) == list(range(1, 501))


def test_metrics_count_what_happened(scripted):
    expected = [
        ("decisions_total", {"reason": "approved"}, 1),
        ("decisions_total", {"reason": "unsafe"}, 2),
        ("errors_total", {"code": "invalid_request"}, 2),
        ("risk_sum", {}, 2),
        ("traces_sum", {}, 1 + 2 * 2),
        ("batch_queries_count", {}, 2),
        ("request_seconds_count", {}, 2),
    ]

    def counts():
        return [metric(scripted.url, f"dreamshield_{name}", **labels) for name, labels, _ in expected]

    before = counts()
    post(scripted.url, QUERY)
    post(scripted.url, {})
    post_batch(scripted.url, [QUERY | {"action": 0}, {}, QUERY | {"action": 0}])
    assert [new - old for new, old in zip(counts(), before, strict=True)] == [rise for *_, rise in expected]
    assert metric(scripted.url, "dreamshield_model_info", model="first") == 1
