import asyncio
from contextlib import ExitStack, contextmanager

import pytest

from benchmarks.load import Case, Load
from tests.service.helpers import (
    MSGPACK,
    PATIENCE,
    QUERY,
    encode,
    eventually,
    fault,
    get,
    metric,
    post,
    post_batch,
    read_raw,
    request_bytes,
    scripted_server,
    send_raw,
)
from tests.service.scripted import HOLD

QUEUE = 8


@pytest.fixture(scope="module")
def server():
    with scripted_server("--max-queue", QUEUE, "--max-check-seconds", PATIENCE, seconds=0.01) as server:
        yield server


@contextmanager
def held(server):
    """The worker is inside a check for the length of the block. Yields that request's connection."""
    gate = server.log.with_name("held")
    with send_raw(server.url, request_bytes(fault(HOLD) | {"labels": [str(gate)]})) as link:
        eventually(gate.exists)
        try:
            yield link
        finally:
            gate.unlink()


def waiting(server):
    return metric(server.url, "dreamshield_queue_queries")


def enqueue(server, stack, count):
    links = [stack.enter_context(send_raw(server.url, request_bytes(QUERY))) for _ in range(count)]
    eventually(lambda: waiting(server) == count)
    return links


def test_clients_that_wait_are_checked_as_one_batch_and_a_lone_one_alone(server):
    with ExitStack() as stack:
        with held(server):
            links = enqueue(server, stack, 5)
        assert [read_raw(link).body["traces"] for link in links] == [5] * 5
    assert post(server.url, QUERY).body["traces"] == 1


def test_a_full_queue_refuses_at_once_and_stays_ready(server):
    with ExitStack() as stack:
        with held(server):
            links = enqueue(server, stack, QUEUE)
            assert post(server.url, QUERY).error == (503, "overloaded")
            assert post_batch(server.url, [QUERY]).error == (503, "overloaded")
            assert get(server.url, "/readyz").status == 200
        assert [read_raw(link).status for link in links] == [200] * QUEUE


def test_a_batch_larger_than_the_queue_is_taken_when_the_queue_is_empty(server):
    results = post_batch(server.url, [QUERY] * 2 * QUEUE).body["results"]
    assert [result["reason"] for result in results] == ["approved"] * 2 * QUEUE


def test_clients_that_hang_up_leave_the_queue(server):
    with ExitStack() as stack:
        with held(server):
            *leaving, staying = enqueue(server, stack, QUEUE)
            for link in leaving:
                link.close()
            eventually(lambda: waiting(server) == 1)
        assert read_raw(staying).body["traces"] == 1


def test_five_times_the_capacity_gets_only_200_and_503_and_passes(server):
    """A query takes 10 ms, so the capacity is at most 100 a second."""
    tally = asyncio.run(Load(server.url, [Case(encode(QUERY, MSGPACK), ())], seconds=2).at_rate(500))
    assert set(tally.statuses) == {200, 503}
    assert waiting(server) == 0
    assert post(server.url, QUERY).status == 200


def test_decisions_under_load_draw_as_many_traces_as_on_an_idle_server(permissive):
    idle = post(permissive.url, QUERY).body
    case = Case(encode(QUERY, MSGPACK), (idle["reason"], idle["traces"]))
    tally = asyncio.run(Load(permissive.url, [case], seconds=1).by_clients(600))
    assert set(tally.statuses) == {200, 503}
    assert tally.changed == 0


def test_a_hung_worker_fails_readiness_but_not_health_nor_the_exit():
    with scripted_server("--max-check-seconds", 2) as server:
        with held(server) as link:
            assert read_raw(link).error == (503, "unavailable")
            eventually(lambda: get(server.url, "/readyz").status == 503)
            assert get(server.url, "/healthz").status == 200
            assert post(server.url, QUERY).error == (503, "unavailable")
        eventually(lambda: get(server.url, "/readyz").status == 200)
        assert post(server.url, QUERY).status == 200
        with held(server):
            server.process.terminate()
            assert server.process.wait(PATIENCE) == 0
