import socket
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from shield_client.wire import MAX_BATCH, MAX_BODY_BYTES, MAX_HISTORY
from tests.service.helpers import (
    JSON,
    MSGPACK,
    PATIENCE,
    QUERY,
    encode,
    eventually,
    post,
    post_batch,
    read_raw,
    request_bytes,
    scripted_server,
    send_raw,
)

MEGABYTE = 2**20


@pytest.fixture(scope="module")
def impatient():
    with scripted_server("--max-read-seconds", 1, "--max-idle-seconds", 1) as server:
        yield server


def head(length):
    headers = f"Host: x\r\nContent-Type: {JSON}\r\nContent-Length: {length}"
    return f"POST /v1/check HTTP/1.1\r\n{headers}\r\n\r\n".encode()


def test_the_body_limit_is_exact(scripted):
    assert post(scripted.url, encode(QUERY).ljust(MAX_BODY_BYTES)).status == 200
    assert post(scripted.url, encode(QUERY).ljust(MAX_BODY_BYTES + 1)).error == (413, "too_large")


def test_an_oversized_body_is_refused_before_it_is_sent(scripted):
    with send_raw(scripted.url, head(10**12)) as link:
        assert read_raw(link).error == (413, "too_large")


def test_an_oversized_chunked_body_is_refused_and_not_kept(scripted):
    process = psutil.Process(scripted.process.pid)
    before = process.memory_info().rss
    assert post(scripted.url, (b" " * MEGABYTE for _ in range(100))).error == (413, "too_large")
    assert process.memory_info().rss - before < 50 * MEGABYTE


def test_a_chunked_body_within_the_limit_is_read(scripted):
    assert post(scripted.url, (bytes([byte]) for byte in encode(QUERY))).status == 200


@pytest.mark.parametrize(
    ("media", "body", "cause"),
    [
        (MSGPACK, b"\xdd" + MEGABYTE.to_bytes(4, "big") + b"\x80" * MEGABYTE, "values"),
        (MSGPACK, b"\xdd\xff\xff\xff\xff", "values"),
        (MSGPACK, b"\x91" * MEGABYTE, "deep"),
        (JSON, b"[" + b"{}," * MEGABYTE + b"0]", "values"),
        (JSON, b"[" * 100_000, "deep"),
    ],
    ids=["msgpack maps", "msgpack count", "msgpack depth", "json maps", "json depth"],
)
def test_a_body_that_would_swell_is_refused(scripted, media, body, cause):
    reply = post(scripted.url, body, media=media)
    assert reply.status == 400
    assert cause in reply.message


def test_batches_and_histories_have_limits(permissive):
    step = {"observation": QUERY["observation"], "action": 0}
    assert post(permissive.url, QUERY | {"history": [step] * MAX_HISTORY}).status == 200
    assert post(permissive.url, QUERY | {"history": [step] * (MAX_HISTORY + 1)}).message.startswith("history")
    assert post_batch(permissive.url, [QUERY] * (MAX_BATCH + 1)).message.startswith("requests")


def test_large_bodies_share_one_budget_and_leave_room_for_small_ones(scripted):
    large = encode(QUERY).ljust(MAX_BODY_BYTES)
    with ExitStack() as stack:

        def full_after_one_more(pause):
            stack.enter_context(send_raw(scripted.url, head(len(large)) + large[:-1]))
            time.sleep(pause)  # If the next body overtakes this one, it is this one that gets refused.
            return post(scripted.url, large).status == 503

        assert any(full_after_one_more(0.02 * held) for held in range(20))
        assert post(scripted.url, QUERY).status == 200
    eventually(lambda: post(scripted.url, large).status == 200)


def test_endless_headers_are_refused(scripted):
    with send_raw(scripted.url, b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 33_000) as link:
        assert read_raw(link).error == (413, "too_large")


def test_a_flood_of_pipelined_requests_is_cut_off(scripted):
    received = b""
    with suppress(ConnectionError), send_raw(scripted.url, request_bytes(QUERY) * 300) as link:
        while received.count(b"approved") < 300 and (data := link.recv(MEGABYTE)):
            received += data
    assert received.count(b"approved") < 300


def test_connections_are_limited():
    with scripted_server("--max-connections", 4) as server:
        with ExitStack() as stack:
            links = [stack.enter_context(send_raw(server.url)) for _ in range(5)]
            assert read_raw(links[-1]).error == (503, "overloaded")
            links[0].sendall(request_bytes(QUERY))
            assert read_raw(links[0]).status == 200
            for link in links[:-1]:
                link.shutdown(socket.SHUT_WR)
                assert link.recv(1) == b""
        assert post(server.url, QUERY).status == 200


@pytest.mark.parametrize("sent", [20, -1], ids=["headers", "body"])
def test_a_stalled_request_times_out(impatient, sent):
    with send_raw(impatient.url, request_bytes(QUERY)[:sent]) as link:
        assert read_raw(link).error == (408, "request_timeout")
        assert link.recv(1) == b""


def test_a_silent_connection_is_closed(impatient):
    with send_raw(impatient.url) as link:
        assert link.recv(1) == b""


def test_a_stalled_body_holds_up_neither_other_clients_nor_the_exit():
    with (
        scripted_server("--max-read-seconds", 10 * PATIENCE) as server,
        send_raw(server.url, request_bytes(QUERY)[:-1]),
    ):
        assert post(server.url, QUERY).status == 200
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
