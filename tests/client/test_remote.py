import json
import multiprocessing
import shutil
import ssl
import subprocess
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium.spaces import Box

from shield_client import InvalidRequest, Query, ShieldUnavailable, ShieldWrapper, UsageError, connect, wire
from tests.client.helpers import (
    BAD,
    FINE,
    PATIENCE,
    SAFE,
    Clock,
    Handler,
    Ledger,
    Replacer,
    brake,
    drop_connections,
    http_reply,
    refusing_port,
    serving,
    story,
)

KEY = "k3y-that-must-not-show"
OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/msgpack\r\n"


@pytest.fixture
def server():
    with serving() as running:
        yield running


def started(url, **options):
    env = ShieldWrapper(Clock(), url, **{"timeout": PATIENCE} | options)
    env.reset(seed=0)
    return env


def reason(env, action=FINE):
    return env.step(action)[4]["shield_reason"]


def raw(data):
    def fault(handler):
        handler.wfile.write(data)
        handler.hang_up()

    return fault


def endless(start, piece, pause=0):
    def fault(handler):
        handler.wfile.write(start)
        while not handler.server.stopping.wait(pause):
            handler.wfile.write(piece)

    return fault


def altered(**change):
    return lambda handler: handler.reply(handler.honest() | change)


def test_one_connection_and_one_request_a_step(server):
    env = started(server.url + "/prefix/")
    assert [reason(env, action) for action in (FINE, BAD, FINE)] == ["approved", "unsafe", "approved"]
    assert [path for path, *_ in server.requests] == ["/prefix/v1/model"] + ["/prefix/v1/check"] * 3
    assert len(server.connections) == 1


def test_keep_alive_that_ended_before_or_with_the_request_goes_unnoticed(server):
    env = started(server.url)
    drop_connections(server)
    assert reason(env) == "approved"
    server.faults.append(Handler.hang_up)
    assert reason(env) == "approved"
    assert server.requests[-1][2] == server.requests[-2][2]


def test_there_is_only_one_retry(server):
    env = started(server.url)
    server.faults += [Handler.hang_up] * 3
    with pytest.raises(ShieldUnavailable):
        env.step(FINE)
    assert len(server.faults) == 1


@pytest.mark.parametrize(
    "fault",
    [
        endless(b"", b"", 0.02),
        endless(OK + b"X-Slow: ", b"x", 0.02),
        endless(OK + b"Content-Length: 999999\r\n\r\n", b"x", 0.02),
        endless(b"", b"HTTP/1.1 100 Continue\r\n\r\n", 0.02),
    ],
    ids=["silent", "drips its head", "drips its body", "continues for ever"],
)
def test_deadline_covers_the_whole_exchange(server, fault):
    env = started(server.url, timeout=0.2)
    server.faults.append(fault)
    with pytest.raises(ShieldUnavailable, match=r"no answer within 0\.2 s"):
        env.step(FINE)


def test_deadline_covers_the_name_look_up(server, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr("socket.getaddrinfo", lambda *args: release.wait(PATIENCE) and [])
    try:
        with pytest.raises(ShieldUnavailable, match="no answer within"):
            connect(server.url, timeout=0.1).describe()
    finally:
        release.set()


def test_late_reply_is_dropped_and_the_latent_catches_up(server):
    release, sent = threading.Event(), threading.Event()

    def late(handler):
        message = handler.honest()
        release.wait(PATIENCE)
        try:
            handler.reply(message)
        finally:
            sent.set()

    env = started(server.url, timeout=1, fallback=brake)
    server.faults.append(late)
    assert reason(env, FINE) == "unavailable"
    release.set()
    assert sent.wait(PATIENCE)
    assert next(r for r in (reason(env, BAD) for _ in range(30)) if r != "unavailable") == "unsafe"
    assert server.shield.beliefs[-1] == story([SAFE] * (len(env.unwrapped.actions) - 1))


def test_reply_that_nobody_asked_for_is_not_taken_for_the_next(server):
    env = started(server.url)
    env.step(FINE)
    stray = {"action": FINE, "overridden": True, "reason": "unsafe", "risk": 1, "risk_bound": 1, "traces": 1}
    server.connections[0].sendall(http_reply(stray | {"latent": b"", "model": "first"}))
    assert env.step(SAFE)[4]["shield_executed_action"] == SAFE


GARBAGE = {
    "not http": raw(b"\0\1\2\r\n"),
    "cut short": raw(OK + b"Content-Length: 50\r\n\r\nabc"),
    "html": raw(http_reply(b"<html>", media="text/html")),
    "not msgpack": raw(http_reply(b"\xc1")),
    "not a map": raw(http_reply([1])),
    "empty map": raw(http_reply({})),
    "bad gateway": raw(http_reply(b"<html>", 502, "text/html")),
    "overloaded": raw(http_reply({"error": {"code": "unavailable", "message": "full"}}, 503)),
    "key refused": raw(http_reply({}, 401)),
    "approval with an error status": lambda handler: handler.reply(handler.honest(), 500),
    "huge length": endless(OK + b"Content-Length: 99999999999\r\n\r\n", b"", 0.02),
    "endless body": endless(OK + b"\r\n", bytes(2**20)),
    "endless chunks": endless(
        OK + b"Transfer-Encoding: chunked\r\n\r\n", b"100000\r\n" + bytes(2**20) + b"\r\n"
    ),
    "outside the space": altered(action=3, overridden=True, reason="unsafe"),
    "another action approved": altered(action=BAD),
    "text for a flag": altered(overridden="no"),
    "nan": altered(risk=float("nan")),
    "no latent": altered(latent=None),
}


@pytest.mark.parametrize("name", GARBAGE)
def test_garbage_is_never_executed_and_the_next_step_recovers(server, name, caplog):
    env = started(server.url, fallback=brake)
    server.faults.append(GARBAGE[name])
    assert [reason(env), reason(env)] == ["unavailable", "approved"]
    assert env.unwrapped.actions == [SAFE, FINE]
    assert "no answer within" not in caplog.text


def test_reply_may_be_json_and_chunked(server):
    def chunked(handler):
        body = wire.JSON.dumps(handler.honest())
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"
        handler.wfile.write(head + b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))

    env = started(server.url)
    server.faults.append(chunked)
    assert [reason(env, BAD), reason(env)] == ["unsafe", "approved"]
    assert len(server.connections) == 1


def test_neither_proxy_nor_redirect_is_followed(server, monkeypatch):
    with serving() as elsewhere:
        for name in "http_proxy", "HTTP_PROXY", "ALL_PROXY":
            monkeypatch.setenv(name, elsewhere.url)
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        env = started(server.url, api_key=KEY)
        server.faults.append(raw(f"HTTP/1.1 307 X\r\nLocation: {elsewhere.url}/v1/check\r\n\r\n".encode()))
        with pytest.raises(ShieldUnavailable, match="307"):
            env.step(FINE)
        assert elsewhere.connections == []


def test_server_that_is_down_at_construction():
    with refusing_port() as port:
        with pytest.raises(ShieldUnavailable, match=str(port)):
            started(f"http://127.0.0.1:{port}")
        env = started(f"http://127.0.0.1:{port}", fallback=brake)
        assert reason(env) == "unavailable"
        with serving(port=port) as server:
            assert reason(env) == "approved"
            assert server.shield.beliefs == [story([SAFE])]


def test_key_is_sent_but_never_shown(server, caplog, monkeypatch):
    monkeypatch.setenv("DREAMSHIELD_API_KEY", f"{KEY}\n")
    shield = connect(server.url)
    echo = raw(http_reply({"error": {"code": "unavailable", "message": f"bad\n{KEY}"}}, 503))
    server.faults += [echo, raw(f"{KEY}\r\n".encode())]
    started(shield, fallback=brake).step(FINE)
    with pytest.raises(ShieldUnavailable) as caught:
        started(shield).step(FINE)
    assert {headers["Authorization"] for _, headers, _ in server.requests} == {f"Bearer {KEY}"}
    assert "bad <key>" in caplog.text
    assert KEY not in caplog.text + repr(shield) + "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "key"),
    [
        (f"http://user:{KEY}@127.0.0.1:{{}}", None),
        (f"http://127.0.0.1:{{}}/?key={KEY}", None),
        ("http://127.0.0.1:{}", f"{KEY}\r\nX: y"),
        ("http://127.0.0.1:{}/a b", None),
        ("http://127.0.0.1:{}x", None),
        ("ftp://127.0.0.1:{}", None),
    ],
)
def test_bad_url_or_key_is_refused_without_showing_it(server, url, key):
    with pytest.raises(UsageError) as caught:
        connect(url.format(server.server_port), api_key=key)
    assert KEY not in str(caught.value)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_https_is_verified(tmp_path, monkeypatch):
    def certified(name):
        key, certificate = tmp_path / f"{name}.key", tmp_path / f"{name}.pem"
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
        )
        extra = [f"subjectAltName={name}", "-keyout", key, "-out", certificate]
        subprocess.run([*command.split(), *extra], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return context, str(certificate)

    context, certificate = certified("IP:127.0.0.1")
    with serving(tls=context) as server:
        with pytest.raises(ShieldUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
            started(server.url)
        monkeypatch.setenv("SSL_CERT_FILE", certificate)
        env = started(server.url)
        assert (reason(env), reason(env), len(server.connections)) == ("approved", "approved", 1)
        server.faults.append(Handler.hang_up)
        assert reason(env) == "approved"
    context, certificate = certified("DNS:other.invalid")
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    with serving(tls=context) as server, pytest.raises(ShieldUnavailable, match="mismatch"):
        started(server.url)


def test_batch_keeps_its_order_and_isolates_bad_queries(server):
    queries = [Query(None, [0, i], i % 3) for i in range(wire.MAX_BATCH + 10)]
    queries[5], queries[6] = Query(None, [0], 0), Query(None, object(), 0)
    outcomes = connect(server.url, timeout=PATIENCE).check_batch(queries)
    assert [type(outcome) for outcome in outcomes[5:7]] == [InvalidRequest] * 2
    assert [json.loads(outcome.latent)[1][0][1] for outcome in outcomes[7:]] == list(range(7, len(queries)))


def test_heavy_batch_is_split_to_fit_and_actions_come_back_as_arrays():
    images, pedals = Box(0, 255, (2**20,), np.uint8), Box(-1, 1, (2,))
    with serving(Replacer(images, pedals, override=[1, 0])) as server:
        queries = [Query(None, np.zeros(2**20, np.uint8), [0, 0])] * 9
        outcomes = connect(server.url, timeout=PATIENCE).check_batch(queries)
    assert [pedals.contains(outcome.action) and outcome.action.dtype for outcome in outcomes] == [
        "float32"
    ] * 9
    assert max(len(body) for *_, body in server.requests) <= wire.MAX_BODY_BYTES


def test_too_few_results_answer_nobody(server):
    server.faults.append(lambda handler: handler.reply({"results": handler.honest()["results"][:1]}))
    outcomes = connect(server.url, timeout=PATIENCE).check_batch([Query(None, [0, 0], FINE)] * 2)
    assert [type(outcome) for outcome in outcomes] == [ShieldUnavailable] * 2


def test_client_recovers_after_a_bundle_with_other_actions(server):
    shield = connect(server.url, timeout=PATIENCE)
    server.shield = Replacer(action_space=Box(0, 1, (2,)))
    shield.describe()
    server.shield = Ledger()
    outcomes = [shield.check_batch([Query(None, [0, 0], FINE)])[0] for _ in range(2)]
    assert outcomes[-1].reason == "approved"


def echoed(shield, number):
    return json.loads(shield.check(None, [0, number], FINE).latent)[1][0][1]


def test_threads_get_their_own_answers(server):
    shield = connect(server.url, timeout=PATIENCE)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda number: echoed(shield, number), range(100))) == list(range(100))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_leaves_its_parents_connection_alone(server):
    shield = connect(server.url, timeout=PATIENCE)
    assert echoed(shield, 1) == 1
    child = multiprocessing.get_context("fork").Process(target=echoed, args=(shield, 2))
    child.start()
    child.join(PATIENCE)
    assert (child.exitcode, echoed(shield, 3), len(server.connections)) == (0, 3, 2)
