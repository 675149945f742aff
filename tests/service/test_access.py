import ssl
import subprocess
import urllib.request

import psutil
import pytest

from shield_agents.cli import main
from tests.service.helpers import PATIENCE, QUERY, get, post, scripted_server, tool

KEY = "correct-horse-battery"


@pytest.fixture(scope="module")
def keyed():
    with scripted_server(env={"DREAMSHIELD_API_KEY": KEY}) as server:
        yield server


def test_the_server_listens_on_loopback_only(permissive):
    links = psutil.Process(permissive.process.pid).net_connections()
    assert [link.laddr.ip for link in links if link.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "192.0.2.1"])
def test_any_other_address_needs_a_key(host, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("DREAMSHIELD_API_KEY", raising=False)
    monkeypatch.setattr("socket.socket.bind", lambda *_: pytest.fail("the address was bound"))
    assert main(["serve", str(tmp_path), "--host", host]) == 2
    assert "needs an API key" in capsys.readouterr().err


@pytest.mark.parametrize("key", ["", " ", "two words", "naïve"])
def test_an_empty_or_unsendable_key_is_an_error(key, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DREAMSHIELD_API_KEY", key)
    assert main(["serve", str(tmp_path), "--port", "0"]) == 2
    assert "the API key in DREAMSHIELD_API_KEY" in capsys.readouterr().err


@pytest.mark.parametrize(
    "header", ["", "Bearer", KEY, f"Basic {KEY}", f"Bearer {KEY[:-1]}", f"Bearer {KEY}x", "Bearer é"]
)
def test_a_wrong_key_is_refused(keyed, header):
    reply = post(keyed.url, QUERY, Authorization=header)
    assert (reply.error, reply.headers["www-authenticate"]) == ((401, "unauthorized"), "Bearer")


def test_only_the_probes_need_no_key(keyed):
    for path in ("/healthz", "/readyz"):
        assert get(keyed.url, path).status == 200
    for path in ("/v1/model", "/metrics", "/openapi.json", "/docs"):
        assert get(keyed.url, path).status == 401
        assert get(keyed.url, path, Authorization=f"bearer {KEY}").status == 200


def test_the_key_is_never_shown(keyed):
    right = {"Authorization": f"Bearer {KEY}"}
    assert post(keyed.url, QUERY, **right).status == 200
    shown = [
        post(keyed.url, QUERY, Authorization=KEY),
        *(get(keyed.url, p, **right) for p in ("/metrics", "/openapi.json")),
    ]
    assert KEY not in str([reply.body for reply in shown]) + keyed.log.read_text()


def test_a_key_file_wins_over_the_environment(tmp_path):
    (tmp_path / "key").write_text("from-the-file\n")
    with scripted_server("--api-key-file", tmp_path / "key", env={"DREAMSHIELD_API_KEY": KEY}) as server:
        assert post(server.url, QUERY, Authorization="Bearer from-the-file").status == 200
        assert post(server.url, QUERY, Authorization=f"Bearer {KEY}").status == 401


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(tmp_path, mutual):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=shield",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([tool("openssl"), *request, "-out", certificate, "-keyout", key], check=True)
    options = ["--ssl-certfile", certificate, "--ssl-keyfile", key, *["--ssl-ca-certs", certificate] * mutual]
    context = ssl.create_default_context(cafile=certificate)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with scripted_server(*options) as server:
        assert server.url.startswith("https://")
        if mutual:
            with pytest.raises(OSError):  # noqa: PT011 (an alert or a reset, whichever arrives first)
                opener.open(f"{server.url}/readyz", timeout=PATIENCE)
            context.load_cert_chain(certificate, key)
        with opener.open(f"{server.url}/readyz", timeout=PATIENCE) as response:
            assert response.status == 200
