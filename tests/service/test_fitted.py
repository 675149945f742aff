"""A really fitted shield, whose approvals and overrides lie close to its limit."""

import json
import subprocess

from shield_agents.cli import main
from shield_server.service.process import running_server
from tests.service.helpers import PATIENCE, ROOT, metric, tool


def test_controllers_are_kept_up_together_and_their_decisions_replay_alone(cartpole_bundle, tmp_path, capsys):
    log = tmp_path / "decisions.jsonl"
    with running_server(cartpole_bundle, "--decision-log", log) as url:
        command = [tool("node"), ROOT / "examples/controllers/cartpole.mjs", url, str(1000 * PATIENCE)]
        runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
        tallies = [json.loads(run.communicate(timeout=3 * PATIENCE)[0]) for run in runs]
        steps = sum(tally["steps"] for tally in tallies)
        assert metric(url, "dreamshield_batch_queries_count") < steps
    # Alone, the example's agent drops the pole at step 35.
    assert all(tally["steps"] > 2 * 35 and tally["overrides"] and not tally["fallbacks"] for tally in tallies)
    assert main(["replay", str(log), str(cartpole_bundle), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["reproduced"] == steps
