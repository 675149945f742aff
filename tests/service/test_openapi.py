"""The OpenAPI document against the running server, and its schemas against the wire codec."""

import json
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest

from shield_client import interface
from shield_server.service import schemas
from tests.service.helpers import MSGPACK, get, metric


@pytest.mark.parametrize("name", ["Query", "Step", "Decision", "Description"])
def test_a_schema_has_the_fields_of_the_interface(name):
    assert set(getattr(schemas, name).model_fields) == {
        field.name for field in fields(getattr(interface, name))
    }


def for_cartpole(spec):
    """The document allows any value and latent. Narrowed like this, it allows exactly what is valid."""
    largest = float(np.finfo(np.float32).max)
    number = {"type": "number", "minimum": -largest, "maximum": largest}
    observation = {"type": "array", "items": number, "minItems": 4, "maxItems": 4}
    action = {"enum": [0, 1]}
    models = spec["components"]["schemas"]
    for name in ("Query", "Step"):
        models[name]["properties"] |= {"observation": observation, "action": action}
    models["Query"]["properties"] |= {"latent": {"type": "null"}, "previous_action": {"enum": [0, 1, None]}}
    models["Query"]["required"] = ["observation", "action"]
    return spec


@pytest.mark.parametrize(
    ("narrow", "options"),
    [
        (dict, ["--exclude-checks=positive_data_acceptance", "--exclude-path=/v1/check/batch"]),
        (for_cartpole, ["--include-path=/v1/check"]),
        # A batch answers 200, with an error in the place of each bad request.
        (for_cartpole, ["--include-path=/v1/check/batch", "--exclude-checks=negative_data_rejection"]),
    ],
    ids=["as served", "check", "batch"],
)
def test_schemathesis_finds_no_fault(permissive, tmp_path, narrow, options):
    spec = narrow(get(permissive.url, "/openapi.json").body)
    for path in ("/v1/check", "/v1/check/batch"):
        del spec["paths"][path]["post"]["requestBody"]["content"][MSGPACK]  # Schemathesis cannot write it.
    (tmp_path / "openapi.json").write_text(json.dumps(spec))
    refused = metric(permissive.url, "dreamshield_errors_total")
    command = [
        "run",
        "openapi.json",
        f"--url={permissive.url}",
        "--checks=all",
        "--seed=0",
        "--max-examples=25",
    ]
    command += ["--phases=coverage,fuzzing", "--suppress-health-check=all", "--request-timeout=60", *options]
    run = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", *command], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert metric(permissive.url, "dreamshield_errors_total") > refused + 20
