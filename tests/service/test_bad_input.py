"""Bad input against a shield that approves everything valid: no 5xx, no hang and no approval."""

import contextlib
import json
import math
import random
from hashlib import blake2b
from itertools import islice

import msgpack
import numpy as np
import pytest

from benchmarks.bad_requests import bad_requests
from shield_client.errors import UsageError
from shield_client.rules import RuleSet
from tests.service.helpers import JSON, MSGPACK, QUERY, encode, post, post_batch


@pytest.fixture(scope="module")
def valid(permissive):
    query = QUERY | {"latent": post(permissive.url, QUERY, media=MSGPACK).body["latent"]}
    assert post(permissive.url, query, media=MSGPACK).body["reason"] == "approved"
    return query


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 1])] = rng.choice(
            [rng.randbytes(1), bytes([rng.choice(data)]), b""]
        )
    return bytes(data)


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1e39", "1e999", "1" + "0" * 5000])
def test_json_numbers_that_are_not_finite_are_refused(permissive, number):
    body = f'{{"latent": null, "observation": [0, {number}, 0, 0], "action": 1}}'
    assert post(permissive.url, body).error == (400, "invalid_request")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("observation", 0.0),
        ("observation", [0.0]),
        ("observation", [True] * 4),
        ("observation", None),
        ("observation", {"dtype": "float32", "shape": [4], "data": np.full(4, np.nan, "<f4").tobytes()}),
        ("observation", {"dtype": "float32", "shape": [2**40, 2**40], "data": bytes(16)}),
        ("observation", {"dtype": "object", "shape": [4], "data": bytes(32)}),
        ("action", 2),
        ("action", -1),
        ("action", 0.5),
        ("action", None),
        ("latent", b""),
        ("latent", "not base64!"),
        ("risk_limit", 1.0),
    ],
)
def test_a_refusal_names_the_field(permissive, field, value):
    reply = post(permissive.url, QUERY | {field: value}, media=MSGPACK)
    assert reply.error == (400, "invalid_request")
    assert field in reply.message


def test_spoiled_requests_are_all_refused(permissive, valid):
    for field, media, body in islice(bad_requests(valid, seed=0), 2000):
        reply = post(permissive.url, body, media=media)
        assert reply.status == 400, body
        # JSON has no NaN, so such a body is refused as a whole.
        assert field in reply.message or "not a number in JSON" in reply.message


@pytest.mark.parametrize(("media", "decode"), [(JSON, json.loads), (MSGPACK, msgpack.unpackb)])
def test_a_mutated_body_gets_a_decision_only_if_it_is_still_valid(permissive, media, decode):
    rng, statuses = random.Random(0), set()
    for _ in range(1000):
        body = mutated(encode(QUERY, media), rng)
        statuses.add(status := post(permissive.url, body, media=media).status)
        if status == 200:
            request = decode(body)
            assert request.keys() <= QUERY.keys()
            assert request["action"] in (0, 1)
            assert [math.isfinite(x) and abs(x) < 3.41e38 for x in request["observation"]] == [True] * 4
    assert statuses == {200, 400}


def signed(body):
    """The checksum guards against accidents, so anyone can put a right one on a wrong latent."""
    return body + blake2b(body, digest_size=8).digest()


def test_a_mutated_latent_with_a_right_checksum_breaks_nothing(permissive, valid):
    rng, body = random.Random(0), valid["latent"][:-8]
    assert signed(body) == valid["latent"]
    latents = [mutated(body[:48], rng) + body[48:] for _ in range(150)] + [body[:size] for size in range(64)]
    requests = [valid | {"latent": signed(latent)} for latent in latents]
    results = post_batch(permissive.url, requests, media=MSGPACK).body["results"]
    assert {r["error"]["code"] for r in results if "error" in r} == {"invalid_request", "stale_latent"}
    assert all(
        "error" in result for latent, result in zip(latents, results, strict=True) if len(latent) != len(body)
    )


@pytest.mark.parametrize("number", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("observation", [QUERY["observation"], None])
def test_a_latent_of_absurd_numbers_is_never_approved(permissive, valid, number, observation):
    latent = signed(valid["latent"][: -8 - 1024] + np.full(256, number, "<f4").tobytes())
    reply = post(permissive.url, valid | {"latent": latent, "observation": observation}, media=MSGPACK)
    assert reply.status == 400 or reply.body["reason"] == "uncertain"


RULES = ["!crashed & (red -> stop)", "G (wet -> X (!fast W dry))", "P>=0.9 [G<=5 !crashed]"]


@pytest.mark.parametrize("text", RULES)
def test_a_mutated_rule_is_read_or_refused(text):
    """Rules reach a server in a bundle's manifest, and reach a client from `/v1/model`."""
    rng, read = random.Random(0), 0
    stored = json.dumps(RuleSet.of(text).to_json()).encode()
    for _ in range(400):
        candidates = [(RuleSet.of, mutated(text.encode(), rng).decode("latin-1"))]
        with contextlib.suppress(ValueError):
            candidates.append((RuleSet.from_json, json.loads(mutated(stored, rng))))
        for decode, form in candidates:
            try:
                rules = decode(form)
            except UsageError:
                continue
            read += 1
            assert all(-1 <= rule.table.min() <= rule.table.max() < len(rule.table) for rule in rules.rules)
    assert 0 < read < 400
