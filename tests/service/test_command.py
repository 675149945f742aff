import json
import signal
import sys
from urllib.parse import urlsplit

import pytest

from shield_agents.cli import main
from shield_client import ShieldUnavailable
from shield_server.service.process import running_server, server_process
from tests.service.helpers import PATIENCE, QUERY, get, post


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--port", 70000], "port"),
        (["--risk-limit", "nan"], "risk_limit"),
        (["--risk-limit", 0.1, "--margin", 0.2], "margin"),
        (["--margin", 1e-9], "traces"),
        (["--horizon", 10**9], "horizon"),
        (["--stopping", "never"], "stopping"),
        (["--device", "abacus"], "device"),
        (["--threads", 0], "threads"),
        (["--max-queue", 0], "queries waiting"),
        (["--max-check-seconds", "nan"], "seconds"),
        (["--api-key-file", "no-such-file"], "no-such-file"),
        (["--decision-log", "no-such-folder/log"], "no-such-folder"),
        (["--ssl-keyfile", "key.pem"], "--ssl-certfile"),
        (["--ssl-certfile", "no-such-file"], "TLS certificate"),
    ],
)
def test_a_bad_option_is_one_line_and_status_2(permissive_bundle, options, cause, capsys, monkeypatch):
    monkeypatch.setattr("socket.socket.listen", lambda *_: pytest.fail("the server started"))
    assert main(["serve", str(permissive_bundle), "--port", "0", *map(str, options)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_port_in_use_is_reported(scripted, tmp_path, capsys):
    assert main(["serve", str(tmp_path), "--port", str(urlsplit(scripted.url).port)]) == 2
    assert "cannot listen on 127.0.0.1" in capsys.readouterr().err


def test_a_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(ShieldUnavailable, match="not a shield bundle"), running_server(tmp_path):
        pass


WITHOUT_THE_TRAIN_EXTRA = """
import sys
sys.modules.update(stable_baselines3=None, tqdm=None, psutil=None)
from shield_agents.cli import main
sys.exit(main(sys.argv[1:]))
"""


def test_serving_needs_only_its_extra_applies_settings_and_stops_cleanly(permissive_bundle):
    settings = {"risk_limit": 0.3, "margin": 0.2, "error_rate": 0.05, "horizon": 3, "stopping": "fixed"}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    arguments = ["serve", permissive_bundle, "--port=0", "--json", "--device=cpu", "--threads=1", *options]
    with server_process([sys.executable, "-c", WITHOUT_THE_TRAIN_EXTRA, *arguments]) as server:
        assert settings.items() <= get(server.url, "/v1/model").body["settings"].items()
        assert post(server.url, QUERY).body["reason"] == "approved"
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
        ready, result = map(json.loads, server.log.read_text().splitlines())
    assert (ready["event"], ready["level"]) == ("ready", "info")
    assert result == {"url": server.url}
