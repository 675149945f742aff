import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from gymnasium.spaces import Discrete

from shield_server.bundle import bundle_hash, save_bundle
from shield_server.check.settings import CheckSettings
from shield_server.service.process import serve_command, server_process
from tests.bundles import blank_bundle, blank_model
from tests.service.helpers import QUERY, ROOT, events, eventually, get, metric, post
from tests.service.scripted import ACTIONS, OBSERVATIONS
from tests.service.traffic import traffic


def save(path, seed):
    return bundle_hash(blank_bundle(path, OBSERVATIONS, ACTIONS, seed=seed, safe=True))


def point(link, target):
    staged = link.with_name("staged")
    staged.symlink_to(target)
    staged.replace(link)


def serving(server):
    return post(server.url, QUERY).body["model"]


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    save(folder / "first", seed=1)
    point(folder / "current", "first")
    return folder / "current"


@pytest.fixture(scope="module")
def server(link):
    with server_process(serve_command(link, "--horizon", 2)) as server:
        yield server


@pytest.fixture
def old(server):
    return serving(server)


@contextmanager
def refused(server, cause):
    """What the block puts in place is refused, and clients notice nothing."""
    model, count = serving(server), len(events(server, "reload_refused"))
    with traffic(server.url, 1) as running:
        yield
        eventually(lambda: len(events(server, "reload_refused")) > count)
        running.go_on(5)
    assert cause in events(server, "reload_refused")[-1]["message"]
    assert serving(server) == model
    assert metric(server.url, "dreamshield_reloads_total", outcome="refused") > count


def test_a_link_moves_to_a_new_bundle_and_back_without_a_failed_step(server, link, old, tmp_path):
    previous, new = link.resolve(), save(tmp_path, seed=2)
    with traffic(server.url, 4) as running:
        for target, model in [(tmp_path, new), (previous, old)]:
            point(link, target)
            eventually(lambda model=model: serving(server) == model)
            running.go_on(10)
    assert {reason for reasons in running.reasons for reason in reasons} == {"approved"}
    assert metric(server.url, "dreamshield_errors_total", code="stale_latent") >= 8


def test_a_bundle_saved_in_place_is_taken_up_with_the_same_overrides(server, link):
    latent = post(server.url, QUERY).body["latent"]
    new = save(link, seed=3)
    eventually(lambda: serving(server) == new)
    assert get(server.url, "/v1/model").body["settings"]["horizon"] == 2
    assert metric(server.url, "dreamshield_model_info", model=new) == 1
    assert post(server.url, QUERY | {"latent": latent}).error == (409, "stale_latent")
    assert post(server.url, QUERY | {"latent": latent, "history": []}).body["model"] == new


def test_a_flipped_bit_is_refused_until_the_file_is_repaired(server, link, tmp_path):
    new = save(tmp_path, seed=4)
    (weights,) = tmp_path.glob("*.safetensors")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with refused(server, "checksum"):
        point(link, tmp_path)
    weights.write_bytes(whole)
    eventually(lambda: serving(server) == new)


def test_a_weight_that_is_nan_is_refused(server, link, tmp_path, monkeypatch):
    monkeypatch.setattr("shield_server.bundle._require_finite", lambda model: None)  # Only here, to save it.
    model = blank_model(OBSERVATIONS, ACTIONS, safe=True)
    next(model.parameters()).data.view(-1)[0] = float("nan")
    save_bundle(tmp_path, model, CheckSettings())
    with refused(server, "not finite"):
        point(link, tmp_path)


def test_a_head_that_overflows_approves_nothing(server, link, tmp_path):
    model = blank_model(OBSERVATIONS, ACTIONS, safe=True)
    model.event_head[-1].weight.data.fill_(3e38)
    new = save_bundle(tmp_path, model, CheckSettings())
    point(link, tmp_path)
    eventually(lambda: serving(server) == new)
    reasons = {post(server.url, QUERY | {"action": action}).body["reason"] for action in (0, 1)}
    assert reasons <= {"no_safe_action", "uncertain"}


def test_a_bundle_for_other_spaces_is_refused(server, link, tmp_path):
    blank_bundle(tmp_path, OBSERVATIONS, Discrete(3))
    with refused(server, "Discrete(3)"):
        point(link, tmp_path)


def test_a_bundle_that_is_deleted_goes_on_serving(server, link):
    with refused(server, "not a shield bundle"):
        shutil.rmtree(link.resolve())


# A limit on file sizes stands in for a full disk. Its signal, once not ignored, kills in mid-write.
SAVE_ON_A_FULL_DISK = """
import resource, signal, sys
from tests.service.test_reloading import save
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    save(sys.argv[1], seed=6)
except OSError:
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    save(sys.argv[1], seed=6)
"""


def test_a_save_that_fails_or_is_killed_leaves_the_old_bundle_whole(server, link, tmp_path):
    whole = save(tmp_path, seed=5)
    saver = subprocess.run([sys.executable, "-B", "-c", SAVE_ON_A_FULL_DISK, tmp_path], cwd=ROOT)
    assert saver.returncode == -signal.SIGXFSZ
    assert 100_000 in [file.stat().st_size for file in tmp_path.iterdir()]
    point(link, tmp_path)
    eventually(lambda: serving(server) == whole)
