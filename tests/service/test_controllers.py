"""The example controllers, each for a whole episode against a real server."""

import json
import os
import signal
import subprocess
from urllib.parse import urlsplit

import gymnasium as gym
import numpy as np
import psutil
import pytest

from shield_server.service.decision_log import read_entries
from tests.service.helpers import PATIENCE, ROOT, eventually, missing, scripted_server, tool

EXAMPLES = ROOT / "examples/controllers"
KEY = {"DREAMSHIELD_API_KEY": "for-the-controllers"}
TIMEOUT_SECONDS = 1


@pytest.fixture(scope="module", params=["c++", "node", "shell"])
def controller(request, tmp_path_factory):
    if request.param == "node":
        return [tool("node"), EXAMPLES / "cartpole.mjs"]
    if request.param == "shell":
        tool("curl"), tool("jq")
        return [EXAMPLES / "cartpole.sh"]
    source, program = EXAMPLES / "cartpole.cpp", tmp_path_factory.mktemp("build") / "cartpole"
    if subprocess.run([tool("g++"), "-MM", source], capture_output=True).returncode:
        missing("libcurl or nlohmann/json")
    subprocess.run(
        ["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", source, "-lcurl", "-o", program], check=True
    )
    return [program]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "decisions.jsonl"


@pytest.fixture(scope="module")
def server(log):
    with scripted_server("--decision-log", log, env=KEY) as server:
        yield server


def start(controller, url, env):
    command = [*controller, url, str(1000 * TIMEOUT_SECONDS)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ | env
    )


def trajectory(log):
    """The steps that the controller told the server of, following the latents that it kept."""
    kept = {entry.query.latent: entry for entry in read_entries(log)}  # The last request with each latent.
    steps, latent = [], None
    while entry := kept.get(latent):
        steps += [(step.observation, step.action) for step in entry.query.history]
        steps.append((entry.query.observation, entry.decision.action))
        latent = entry.decision.latent
    return steps


def test_a_controller_finishes_its_episode_through_an_outage(controller, server, log):
    eventually(lambda: connections(server) == 0)
    log.write_bytes(b"")
    server.process.send_signal(signal.SIGSTOP)
    with start(controller, server.url, KEY) as process:
        try:
            # A second connection waiting at the stopped server means that the first request timed out.
            eventually(lambda: connections(server) >= 2 or process.poll() is not None)
        finally:
            server.process.send_signal(signal.SIGCONT)
        out, err = process.communicate(timeout=3 * PATIENCE)
    assert process.returncode == 0, err
    tally = json.loads(out)
    assert (tally["steps"], tally["crashed"]) == (500, False)
    assert 0 < tally["fallbacks"] < 100
    assert tally["overrides"] > 0

    observations, actions = zip(*trajectory(log), strict=True)
    assert len(actions) == 500
    physics = gym.make("CartPole-v1").unwrapped
    for before, action, after in zip(observations, actions, observations[1:], strict=False):
        physics.state = np.array(before)
        assert physics.step(action)[0] == pytest.approx(after, abs=1e-6)


def test_a_controller_stops_when_its_request_is_refused(controller, server):
    with start(controller, server.url, {"DREAMSHIELD_API_KEY": "wrong"}) as process:
        out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, out) == (1, "")
    assert "unauthorized" in err


def connections(server):
    port = urlsplit(server.url).port
    waiting = (psutil.CONN_ESTABLISHED, psutil.CONN_CLOSE_WAIT)
    return sum(c.laddr.port == port and c.status in waiting for c in psutil.net_connections("tcp"))
