import json
import resource
import shutil

import numpy as np
import pytest
from gymnasium.spaces import Box

from shield_agents.cli import main
from shield_server.service.process import running_server
from tests.bundles import blank_bundle
from tests.service.helpers import QUERY, events, metric, post, post_batch, scripted_server

OBSERVATIONS, ACTIONS = Box(-1, 1, (20,)), Box(-1, 1, (2,))
CLIENTS, STEPS = 3, 4
HOSTILE_LABEL = '"}\n{"forged": \u2028 1}'


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Untrained, so that risks and overrides depend on every random draw."""
    return blank_bundle(tmp_path_factory.mktemp("bundle"), OBSERVATIONS, ACTIONS, rule="G (wet -> X !fast)")


@pytest.fixture(scope="module")
def served(bundle, tmp_path_factory):
    """A log, and the decisions that the clients got."""
    log, rng = tmp_path_factory.mktemp("log") / "decisions.jsonl", np.random.default_rng(0)
    latents, decisions = [None] * CLIENTS, []

    def step():
        values = {"observation": rng.uniform(-1, 1, 20).tolist(), "action": rng.uniform(-1, 1, 2).tolist()}
        return values | {"labels": ["wet", HOSTILE_LABEL]}

    with running_server(bundle, "--decision-log", log, "--horizon", 2, "--seed", 7) as url:
        for _ in range(STEPS):
            requests = [step() | {"latent": latent, "history": [step()]} for latent in latents]
            *results, _ = post_batch(url, [*requests, {}]).body["results"]
            latents = [result["latent"] for result in results]
            decisions += results
    return log, decisions


def replay(capsys, *arguments):
    status = main(["replay", *map(str, arguments), "--json"])
    out, err = capsys.readouterr()
    return status, json.loads(out) if out else err


def edited(log, path, **changes):
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    lines[4]["decision"] |= changes
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_every_decision_is_one_line_that_only_the_owner_reads(served):
    log, decisions = served
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line["decision"] for line in lines] == decisions
    assert (lines[0]["settings"], lines[0]["request"]["seed"]) == ({"horizon": 2}, 7)
    assert HOSTILE_LABEL in lines[0]["request"]["labels"]
    assert log.stat().st_mode & 0o077 == 0


def test_every_decision_is_reproduced(served, bundle, capsys):
    report = {"reproduced": CLIENTS * STEPS, "different": 0, "skipped": 0, "examples": []}
    assert replay(capsys, served[0], bundle) == (0, report)


def test_one_decision_is_reproduced_by_itself(served, bundle, capsys):
    assert replay(capsys, served[0], bundle, "--line", 8)[1]["reproduced"] == 1


@pytest.mark.parametrize("change", [{"reason": "approved"}, {"action": [0.9, 0.9]}, {"risk": 0}])
def test_a_decision_that_differs_is_shown(served, bundle, tmp_path, capsys, change):
    status, report = replay(capsys, edited(served[0], tmp_path / "log", **change), bundle, "--line", 5)
    (example,) = report["examples"]
    assert (status, report["different"], example["line"]) == (1, 1, 5)
    assert example["logged"].items() >= change.items()


def test_decisions_of_another_bundle_are_skipped(served, bundle, tmp_path, capsys):
    log = edited(served[0], tmp_path / "log", model="another")
    assert replay(capsys, log, bundle)[1]["skipped"] == 1
    status, message = replay(capsys, log, bundle, "--line", 5)
    assert (status, "made by ['another']" in message) == (2, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "holds no decision"), ('{"settings"', "line 1 of"), ("[]", "line 1 of"), ("\xff", "line 1 of")],
)
def test_a_damaged_log_is_a_usage_error(bundle, tmp_path, capsys, text, cause):
    (tmp_path / "log").write_text(text, encoding="latin-1")
    status, message = replay(capsys, tmp_path / "log", bundle)
    assert (status, cause in message) == (2, True)


def test_a_full_disk_costs_lines_but_no_decisions_and_rotation_needs_no_signal(tmp_path):
    log = tmp_path / "decisions.jsonl"
    with scripted_server("--decision-log", log) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2000, 2000))
        assert [post(server.url, QUERY).status for _ in range(20)] == [200] * 20
        kept = [json.loads(line) for line in log.read_text().splitlines()]
        assert 0 < metric(server.url, "dreamshield_decision_log_failures_total") == 20 - len(kept)
        assert len(events(server, "decision_log_failed")) == 1
        shutil.move(log, tmp_path / "rotated")
        decision = post(server.url, QUERY).body
        assert json.loads(log.read_text())["decision"] == decision
