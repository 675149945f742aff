"""The wrapper against a real server that stops, dies or closes an idle connection."""

import json
import signal
from urllib.parse import urlsplit

import psutil
import pytest

from shield_client import ShieldUnavailable
from shield_server.service.decision_log import read_entries
from tests.service.helpers import eventually, scripted_server
from tests.service.traffic import shielded_cartpole


def reason(env):
    return env.step(0)[-1]["shield_reason"]


def test_a_stopped_server_gets_the_fallback_and_then_the_missed_steps(tmp_path):
    log = tmp_path / "decisions.jsonl"
    with (
        scripted_server("--decision-log", log) as server,
        shielded_cartpole(server.url, timeout=1, fallback=lambda observation: 1) as env,
    ):
        env.reset(seed=0)
        server.process.send_signal(signal.SIGSTOP)
        try:
            info = env.step(0)[-1]
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert (info["shield_reason"], info["shield_executed_action"]) == ("unavailable", 1)
        steps = 2
        while reason(env) == "unavailable":
            steps += 1
    assert max(json.loads(entry.decision.latent)[1] for entry in read_entries(log)) == steps


def test_an_episode_goes_on_when_a_killed_server_is_started_again():
    with scripted_server() as first, shielded_cartpole(first.url) as env:
        env.reset(seed=0)
        reason(env)
        first.process.kill()
        first.process.wait()
        state = list(env.unwrapped.state)
        with pytest.raises(ShieldUnavailable):
            reason(env)
        assert list(env.unwrapped.state) == state
        with scripted_server("--port", urlsplit(first.url).port):
            assert reason(env) in ("approved", "unsafe")


def test_a_connection_that_the_server_let_expire_costs_no_step():
    with scripted_server("--max-idle-seconds", 1) as server, shielded_cartpole(server.url) as env:
        env.reset(seed=0)
        reason(env)
        process = psutil.Process(server.process.pid)
        eventually(lambda: [link.status for link in process.net_connections()] == [psutil.CONN_LISTEN])
        assert reason(env) in ("approved", "unsafe")
