"""Uploads, and a shield learned on the job."""

import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from shield_agents.cli import main
from shield_agents.online.follower import Memory
from shield_agents.replay import Replay
from shield_client import Learning, ShieldUnavailable, ShieldWrapper, UsageError
from shield_client.recording import EpisodeFolder, Moment, RecordWrapper, Segment
from shield_client.rules import RuleSet
from shield_server.service.process import serve_command, server_process
from tests.bundles import blank_bundle
from tests.fitting.worlds import Ledge
from tests.service.helpers import eventually, post

KEY = "a-key-for-tests"
SPACES = Ledge.observation_space, Ledge.action_space
STEPS = [
    {"observation": 2, "labels": ["edge"], "action": 1},
    {"observation": -2, "labels": ["cost"], "reward": -10},
]


def upload(server, message, key=KEY):
    return post(server.url, message, "/v1/episodes", Authorization=f"Bearer {key}")


def serving(folder, *options):
    EpisodeFolder.create(folder / "episodes", *SPACES)
    command = serve_command(folder / "shield", "--uploads", folder / "episodes", *options)
    return server_process(command, os.environ | {"DREAMSHIELD_API_KEY": KEY})


@pytest.fixture(scope="module")
def waiting(tmp_path_factory):
    """A server with no bundle yet, and its recording."""
    folder = tmp_path_factory.mktemp("waiting")
    with serving(folder) as server:
        yield server, EpisodeFolder.open(folder / "episodes")


def test_an_upload_is_stored_only_with_the_key(waiting):
    server, folder = waiting
    before = len(folder.files())
    assert upload(server, {"steps": STEPS}, "wrong").status == 401
    assert upload(server, {"steps": STEPS, "terminated": True}).status == 200
    (file,) = folder.files()[before:]
    assert folder.read(file) == Segment([Moment(2, {"edge"}, 0, 1), Moment(-2, {"cost"}, -10)], True)


@pytest.mark.parametrize(
    ("steps", "field"),
    [
        (STEPS[:1], "steps"),
        (STEPS[:1] * 1025, "steps"),
        (STEPS[::-1], "steps[0].action"),
        ([STEPS[0] | {"observation": 3}, STEPS[1]], "steps[0].observation"),
        ([STEPS[0], {"observation": 1}], "steps[1].labels"),
        ([STEPS[0], STEPS[1] | {"reward": 1e39}], "steps[1].reward"),
        ([STEPS[0], STEPS[1] | {"path": "x"}], "steps[1]"),
        ([STEPS[0], 7], "steps[1]"),
    ],
)
def test_a_bad_upload_names_its_field_and_stores_nothing(waiting, steps, field):
    server, folder = waiting
    before, reply = folder.files(), upload(server, {"steps": steps})
    assert (reply.status, reply.message.split(":")[0], folder.files()) == (400, field, before)


def test_the_user_chooses_who_acts_before_the_first_model(waiting):
    server, folder = waiting
    for meanwhile, executed in [("unshielded", 1), (lambda _: -1, -1)]:
        env = ShieldWrapper(Ledge(), server.url, api_key=KEY, learn=Learning(meanwhile))
        env.reset(seed=0)
        info = env.step(1)[-1]
        env.close()
        assert (info["shield_reason"], info["shield_executed_action"]) == ("unavailable", executed)
        assert info.get("shield_unenforced", False) == (meanwhile == "unshielded")
        assert folder.read(folder.files()[-1]).steps[0][3:] == (executed, None if executed == 1 else 1)
    env = ShieldWrapper(Ledge(), server.url, api_key=KEY)
    env.reset(seed=0)
    with pytest.raises(ShieldUnavailable, match="not published"):
        env.step(1)


def test_uploads_are_capped_and_an_outage_is_not_a_licence_to_run_unshielded(tmp_path):
    with serving(tmp_path, "--max-upload-megabytes", 1) as server:
        statuses = [upload(server, {"steps": STEPS[:1] * 1024}).status for _ in range(20)]
        assert (statuses[0], statuses[-1]) == (200, 403)
        env = ShieldWrapper(Ledge(), server.url, api_key=KEY, learn=Learning("unshielded"))
        env.reset(seed=0)
    with pytest.raises(ShieldUnavailable):
        env.step(1)
    env.close()


def test_uploads_are_off_by_default_and_need_a_key(tmp_path, capsys):
    bundle = blank_bundle(tmp_path, *SPACES, horizon=1)
    with server_process(serve_command(bundle)) as server:
        assert upload(server, {"steps": STEPS}).error == (403, "upload_refused")
    assert main(["serve", str(bundle), "--port", "0", "--uploads", str(tmp_path / "episodes")]) == 2
    assert "need an API key" in capsys.readouterr().err


def test_old_violations_outlast_newer_safe_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr("shield_agents.online.follower._KEPT_STEPS", 1000)
    env = RecordWrapper(Ledge(), tmp_path)
    for action in [1] * 5 + [0] * 200:
        env.reset()
        for _ in range(20):
            env.step(action)
    (tmp_path / "episode-0.msgpack").write_bytes(b"damaged")
    memory = Memory(EpisodeFolder.open(tmp_path), RuleSet.of("!cost"), Replay())
    memory.catch_up()
    replay = memory.enough()
    assert len(replay) <= 1000 + 5 * 21
    assert (replay["reward"] == -10).sum() == 20


def test_one_argument_learns_a_shield_that_takes_over(tmp_path):
    children = set(psutil.Process().children())
    env = ShieldWrapper(Ledge(), tmp_path / "shield", learn=Learning("unshielded", "!cost", {"horizon": 4}))
    rng, falls, deadline = np.random.default_rng(0), {False: [], True: []}, time.monotonic() + 300
    while len(falls[True]) < 400:
        assert time.monotonic() < deadline
        env.reset()
        for action in rng.choice([-1, 0, 1, 1, 1], 20):
            _, reward, *_, info = env.step(action)
            falls["shield_unenforced" not in info].append(reward == -10)
    env.close()
    assert sum(falls[False]) >= 10
    assert sum(falls[True]) == 0
    assert set(psutil.Process().children()) == children
    with pytest.raises(UsageError, match="another rule"):
        ShieldWrapper(Ledge(), tmp_path / "shield", learn=Learning("unshielded", "!edge"))


def test_the_children_end_with_a_killed_parent(tmp_path):
    script = (
        "import sys; from shield_client import *; from tests.fitting.worlds import Ledge\n"
        "env = ShieldWrapper(Ledge(), sys.argv[1], learn=Learning('unshielded', '!cost'))\n"
        "print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "s"], stdin=-1, stdout=-1) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.kill()
    assert len(children) == 2
    eventually(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
