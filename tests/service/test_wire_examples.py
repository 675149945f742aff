"""Stored requests and replies, byte for byte. Controllers in other languages rely on them not changing."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from shield_client import wire
from shield_server.embedded import load_shield
from shield_server.service.process import running_server
from tests.bundles import blank_bundle
from tests.service.helpers import JSON, MSGPACK, connection, post

EXAMPLES = json.loads(Path(__file__).with_name("wire_examples.json").read_text())


def stored(example, media):
    return example["json"].encode() if media == JSON else bytes.fromhex(example["msgpack"])


@pytest.mark.parametrize("media", [JSON, MSGPACK])
@pytest.mark.parametrize("exchange", EXAMPLES["exchanges"], ids=lambda exchange: exchange["name"])
def test_a_stored_request_gets_the_stored_reply(scripted, exchange, media):
    with closing(connection(scripted.url)) as link:
        link.request("POST", exchange["path"], stored(exchange["request"], media), {"Content-Type": media})
        response = link.getresponse()
        assert (response.status, response.read()) == (exchange["status"], stored(exchange["reply"], media))


def test_every_kind_of_space_is_read_as_documented(tmp_path):
    """The latent depends on every number in the observation, so equal latents mean equal readings."""
    parts = {
        "arm": (Box(-1, 1, (2, 2)), np.array([[0.5, -0.25], [0, 1]], np.float32)),
        "gear": (Discrete(3, start=-1), -1),
        "dials": (MultiDiscrete([3, 2]), np.array([2, 0])),
        "lamps": (MultiBinary(3), np.array([1, 0, 1], np.int8)),
        "pair": (Tuple([Discrete(2), Box(0, 1, (1,))]), (1, np.array([0.5], np.float32))),
        "frame": (Box(0, 255, (2, 3), np.uint8), np.array([[0, 1, 2], [253, 254, 255]], np.uint8)),
    }
    space = Dict({name: part for name, (part, _) in parts.items()})
    bundle = blank_bundle(tmp_path, space, Box(-1, 1, (2,)), safe=True, horizon=2)
    expected = load_shield(bundle).check(
        None, {name: value for name, (_, value) in parts.items()}, [0.5, -0.5]
    )
    with running_server(bundle) as url:
        for media in (JSON, MSGPACK):
            reply = post(url, stored(EXAMPLES["every_space"], media), media=media).body
            assert reply["action"] == expected.action.tolist()
            assert wire.decision_from_wire(reply).latent == expected.latent
