"""The report and the live page, as a browser with no network shows them."""

import base64
import io
import json
import os
import re
import subprocess
from html import escape

import pytest
from PIL import Image

from shield_agents import evaluate, report, train
from shield_agents.cli import main
from shield_agents.loading import load_env
from shield_client import UsageError
from shield_server.service.process import running_server, serve_command, server_process
from tests.bundles import blank_bundle
from tests.conftest import wobbly_balancer
from tests.fitting.worlds import Ledge, rightwards
from tests.service.helpers import get, post, tool

FROM_A_FIT = {"comparison", "animation", "risks", "calibration", "futures", "curves"}
MARKUP = "<img src=x onerror=alert(1)>{{7*7}}"


def browse(url, folder):
    """The document after loading, and a screenshot. No name resolves, so only files and loopback work."""
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    options = [f"--{flag}" for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0)]
    options += [f"--user-data-dir={folder / 'profile'}", f"--screenshot={folder / 'page.png'}"]
    options += ["--window-size=1100,3600", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    done = subprocess.run(
        [tool("chromium"), *options, url], capture_output=True, text=True, check=True, timeout=120
    )
    return done.stdout, Image.open(folder / "page.png").convert("RGB")


def sections(page):
    return set(re.findall(r'<section id="(\w+)"', page))


def test_a_fit_and_its_evaluation(cartpole_bundle, tmp_path, capsys, monkeypatch):
    assert main(["report", str(cartpole_bundle), "--out", str(tmp_path / "fit.html"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"path": str(tmp_path / "fit.html")}
    assert sections((tmp_path / "fit.html").read_text()) == FROM_A_FIT

    monkeypatch.setattr("shield_agents.reporting.trial._LIMIT_FACTORS", (1, 100))
    make_env = load_env("Shield/CartPole-v0")
    result = evaluate(make_env, wobbly_balancer, cartpole_bundle, 2, max_steps=60, out=tmp_path / "run")
    page, screenshot = browse(report(tmp_path / "run").as_uri(), tmp_path)
    assert sections(page) == FROM_A_FIT - {"curves"} | {"trade"}
    assert all(f"<td>{cell}</td>" in page for cell in result.shielded.cells())
    assert "These are the observations" not in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    pictures = [
        Image.open(io.BytesIO(base64.b64decode(re.sub("^data:.*,", "", s), validate=True))) for s in sources
    ]
    assert max(getattr(picture, "n_frames", 1) for picture in pictures) > 30
    colours = {colour: count for count, colour in screenshot.getcolors(2**24)}
    assert colours[0x2A, 0x78, 0xB5] > 5000  # The charts' blue, so the browser drew them.


def test_a_training_run_and_an_empty_folder(tmp_path):
    with pytest.raises(UsageError, match="holds no"):
        report(tmp_path)
    train(Ledge, tmp_path, rule="!cost", algo="dreamer", steps=200, prefill=100, first_updates=1)
    assert sections(report(tmp_path).read_text()) == {"curves"}


def test_a_rules_text_stays_text_on_both_pages(tmp_path):
    automaton = {"start": MARKUP, "transitions": {MARKUP: {"cost": "bad", "else": MARKUP}}, "bad": ["bad"]}
    bundle = blank_bundle(
        tmp_path / "s", Ledge.observation_space, Ledge.action_space, automaton, safe=True, horizon=1
    )
    with running_server(bundle) as url:
        evaluate(Ledge, rightwards, url, 1, out=tmp_path / "run")
        live, _ = browse(f"{url}/live", tmp_path)
    assert "<td>approved</td><td>40</td>" in live
    for page in (live, report(tmp_path / "run").read_text()):
        assert escape(MARKUP) in page
        assert "<img src=x" not in page


def test_the_live_page_needs_the_key_and_a_password_opens_nothing_else(tmp_path):
    bundle = blank_bundle(tmp_path, Ledge.observation_space, Ledge.action_space, horizon=1)
    right, wrong = ("Basic " + base64.b64encode(b"me:" + key).decode() for key in (b"sesame", b"barley"))
    with server_process(serve_command(bundle), os.environ | {"DREAMSHIELD_API_KEY": "sesame"}) as server:
        assert get(server.url, "/live").headers["www-authenticate"].startswith("Basic")
        statuses = [
            get(server.url, "/live", Authorization=h).status
            for h in (wrong, "Basic a", right, "Bearer sesame")
        ]
        assert statuses == [401, 401, 200, 200]
        assert post(server.url, {"observation": 0, "action": 0}, Authorization=right).status == 401
