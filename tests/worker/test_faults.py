"""Retries, deadlines and limits, on fake transports."""

import gc

import pytest

from proxy.ipc.messages import Availability, Suspicion, Symptom
from proxy.protocols.http1.body import ChunkedBody
from tests.support.rig import Rig, http

GET = http("GET / HTTP/1.1|Host: h||")
POST = http("POST / HTTP/1.1|Host: h|Content-Length: 2||hi")
OK = http("HTTP/1.1 200 OK|Date: d|Content-Length: 2||ok")


def error_of(client):
    answer = client.take()
    return int(answer[9:12]), answer.split(b"error=")[1].split(b";")[0].decode()


@pytest.fixture
async def rig():
    async with Rig("abcd") as rig:
        rig.order = list(rig.ring.walk("/"))
        yield rig


async def test_any_request_goes_clockwise_when_a_connect_fails(rig):
    rig.refusing = set(rig.order[:2])
    client = await rig.ask(POST)
    (node,) = rig.upstreams
    await node.send(OK)
    assert (node.node, node.take()[-2:], client.take()) == (rig.order[2], b"hi", OK)
    assert rig.told == [
        Suspicion("default", name, Symptom.CONNECT_FAILED) for name in rig.order[:2]
    ]


async def test_a_large_upload_also_survives_a_failed_connect(rig):
    rig.refusing, body = {rig.order[0]}, b"x" * 300_000
    client = await rig.ask(http("POST / HTTP/1.1|Host: h|Content-Length: 600000||") + body)
    await client.send(body, 50_000)
    assert rig.upstreams[0].take().endswith(b"\r\n\r\n" + body * 2)


async def test_attempts_are_limited(rig):
    rig.refusing = set(rig.order[:3])
    assert error_of(await rig.ask(GET)) == (502, "connection_refused")
    assert rig.upstreams == []


async def test_without_failover_nothing_stands_in():
    async with Rig("ab", upstream={"failover": False}) as rig:
        owner = rig.ring.owner("/")
        rig.refusing = {owner}
        assert error_of(await rig.ask(GET)) == (503, "destination_unavailable")
        rig.publish(**{owner: Availability.OUT})
        assert error_of(await rig.ask(GET)) == (503, "destination_unavailable")
        assert rig.upstreams == []


@pytest.mark.parametrize("begun", [b"", OK[:20], OK[:-1]])
async def test_an_idempotent_request_goes_on_when_its_node_dies_before_the_client_heard(rig, begun):
    client = await rig.ask(POST.replace(b"POST", b"PUT"))
    await rig.upstreams[0].send(begun)
    await rig.upstreams[0].drop()
    first, second = rig.upstreams
    await second.send(OK)
    assert (second.node, second.take(), client.take()) == (rig.order[1], first.take(), OK)


@pytest.mark.parametrize(
    "sent",
    [POST, http("PUT / HTTP/1.1|Host: h|Content-Length: 200000||") + b"x" * 100_000],
    ids=["not idempotent", "a body that is no longer held"],
)
async def test_what_cannot_safely_be_repeated_is_not(rig, sent):
    client = await rig.ask(sent, 10_000)
    await rig.upstreams[0].shut()
    assert error_of(client) == (502, "connection_terminated")
    assert len(rig.upstreams) == 1


async def test_a_request_is_not_repeated_once_the_client_has_had_a_1xx(rig):
    client = await rig.ask(GET)
    await rig.upstreams[0].send(http("HTTP/1.1 103 Hints||"))
    client.take()
    await rig.upstreams[0].shut()
    assert error_of(client) == (502, "connection_terminated")


async def test_a_pooled_connection_that_was_closed_costs_no_error_and_no_blame(rig):
    client = await rig.ask(GET)
    await rig.upstreams[0].send(OK)
    await client.send(GET)
    await rig.upstreams[0].shut()
    await rig.upstreams[1].send(OK)
    assert (client.take(), rig.upstreams[1].node, rig.told) == (OK * 2, rig.order[0], [])
    assert not rig.pool.traffic(1).nodes[rig.order[0]].errors


async def test_a_post_avoids_a_connection_that_the_node_may_be_closing(rig):
    client = await rig.ask(GET)
    await rig.upstreams[0].send(OK)
    rig.upstreams[0].protocol.idle_since -= 1
    await client.send(POST)
    assert [b"POST" in upstream.take() for upstream in rig.upstreams] == [False, True]


async def test_a_read_timeout_is_not_retried(rig):
    client = await rig.ask(GET)
    await rig.after(59)
    assert client.take() == b""
    await rig.after(61)
    assert error_of(client) == (504, "connection_read_timeout")
    assert [upstream.closed for upstream in rig.upstreams] == [True]


async def test_a_silent_node_is_reported_and_once_found_frozen_its_gets_go_elsewhere(rig):
    getter, poster = await rig.ask(GET), await rig.ask(POST)
    await rig.after(0)
    await rig.after(2.1)
    assert rig.told == [Suspicion("default", rig.order[0], Symptom.SILENT)]
    rig.publish(**{rig.order[0]: Availability.FROZEN})
    await rig.after(4)
    _, still_posting, stand_in = rig.upstreams
    await stand_in.send(OK)
    await still_posting.send(OK)
    assert (stand_in.node, getter.take(), poster.take()) == (rig.order[1], OK, OK)


async def with_a_second_attempt(rig):
    """A GET whose node has been found frozen, and then the next too."""
    client = await rig.ask(GET)
    for frozen in (1, 2):
        rig.publish(**dict.fromkeys(rig.order[:frozen], Availability.FROZEN))
        await rig.after(4 * frozen)
    first, second = rig.upstreams
    assert (first.ended, second.ended, second.node) == (False, False, rig.order[1])
    return client, first, second


def is_at_rest(rig):
    return all(node.inflight == 0 == node.total.inflight for node in rig.pool.nodes.values())


@pytest.mark.parametrize("winner", [0, 1])
async def test_the_first_attempt_stays_open_while_one_other_is_tried(rig, winner):
    client, *attempts = await with_a_second_attempt(rig)
    await attempts[winner].send(OK, step=7)
    assert (client.take(), attempts[1 - winner].closed, is_at_rest(rig)) == (OK, True, True)


@pytest.mark.parametrize("failing", [0, 1])
async def test_either_attempt_may_fail_while_the_other_is_open(rig, failing):
    rig.refusing = set(rig.order[2:])
    client, *attempts = await with_a_second_attempt(rig)
    await attempts[failing].drop()
    await attempts[1 - failing].send(OK)
    assert (client.take(), is_at_rest(rig)) == (OK, True)


@pytest.mark.parametrize("end", ["timeout", "client"])
async def test_both_attempts_end_with_the_exchange(rig, end):
    client, first, second = await with_a_second_attempt(rig)
    await (rig.after(61) if end == "timeout" else client.drop())
    assert (first.closed, second.closed, is_at_rest(rig)) == (True, True, True)
    assert end == "client" or error_of(client) == (504, "connection_read_timeout")


async def test_a_request_that_has_nowhere_else_to_go_is_not_killed():
    async with Rig("ab", upstream={"failover": False}) as rig:
        client = await rig.ask(GET)
        rig.publish(a=Availability.FROZEN, b=Availability.FROZEN)
        await rig.after(30)
        await rig.upstreams[0].send(OK)
        assert client.take() == OK


async def test_a_half_closed_client_gets_a_quiet_stream_whole_or_visibly_cut(rig):
    head = http("HTTP/1.1 200 OK|Date: d|Transfer-Encoding: chunked||")
    clients = [await rig.ask(GET), await rig.ask(GET)]
    for client, node in zip(clients, rig.upstreams, strict=True):
        await node.send(head)
        await client.shut()
    await rig.after(5)
    await rig.after(10)
    await rig.upstreams[0].send(http("2|ok|0||"))
    await rig.upstreams[1].drop()
    assert (clients[0].take(), clients[1].aborted) == (head + http("02|ok|0||"), True)


async def test_a_slow_small_response_is_not_held_for_long(rig):
    client = await rig.ask(GET)
    await rig.upstreams[0].send(OK[:-1])
    await rig.after(0.2)
    assert client.take() == OK[:-1]


@pytest.mark.parametrize(("sent", "seconds"), [(GET[:-1], 30), (POST[:-1], 60)])
async def test_a_client_that_stalls_in_its_request_gets_408(rig, sent, seconds):
    client = await rig.ask(sent)
    await rig.after(seconds - 1)
    assert client.take() == b""
    await rig.after(seconds + 1)
    assert error_of(client)[0] == 408
    assert all(upstream.closed for upstream in rig.upstreams)
    await rig.after(seconds + 5)
    assert client.closed


async def test_a_node_that_stalls_an_upload_is_the_one_blamed(rig):
    client = await rig.ask(POST[:-1])
    await rig.upstreams[0].block()
    await rig.after(61)
    assert error_of(client) == (504, "connection_read_timeout")


@pytest.mark.parametrize("staller", ["client", "node"])
async def test_a_stalled_response_ends_both_connections(rig, staller):
    client = await rig.ask(GET)
    await rig.upstreams[0].send(http("HTTP/1.1 200 OK|Content-Length: 100000||a"))
    await client.block(staller == "client")
    await rig.after(0)
    await rig.after(59)
    assert not client.ended
    await rig.after(61)
    assert (client.ended, rig.upstreams[0].closed) == (True, True)


async def test_idle_connections_are_closed(rig):
    client = await rig.ask(GET)
    await rig.upstreams[0].send(OK)
    await rig.after(31)
    assert (client.ended, rig.upstreams[0].closed) == (False, True)
    await rig.after(76)
    assert client.ended


@pytest.mark.parametrize("sent", [GET, POST[:-1]])
async def test_a_client_that_leaves_frees_its_upstream_connection(rig, sent):
    client = await rig.ask(sent)
    await client.drop()
    assert rig.upstreams[0].closed
    assert (rig.context.clients, rig.pool.traffic(1).inflight) == (set(), {})


async def test_a_finished_connection_leaves_no_cycle_for_the_collector(rig):
    def bodies():
        return sum(type(each) is ChunkedBody for each in gc.get_objects())

    gc.disable()
    try:
        before = bodies()
        client = await rig.ask(http("PUT / HTTP/1.1|Host: h|Transfer-Encoding: chunked||1|a|"))
        assert bodies() == before + 1
        await client.drop()
        client.protocol = None
        assert bodies() == before
    finally:
        gc.enable()


async def test_clients_past_the_limit_get_503():
    async with Rig(downstream={"max_connections": 2}) as rig:
        first, second, third = rig.client(), rig.client(), rig.client()
        assert (first.take(), second.take()) == (b"", b"")
        assert error_of(third) == (503, "connection_limit_reached")


async def test_requests_past_a_nodes_limit_wait_a_while_and_other_nodes_are_unaffected():
    async with Rig("ab", upstream={"max_connections": 1}) as rig:
        first, second, third = [await rig.ask(GET) for _ in range(3)]
        other = next(f"/{n}" for n in range(99) if rig.ring.owner(f"/{n}") != rig.ring.owner("/"))
        elsewhere = await rig.ask(GET.replace(b"/", other.encode(), 1))
        busy, free = rig.upstreams
        await free.send(OK)
        await busy.send(OK)
        await rig.after(1.1)
        await busy.send(OK)
        assert (first.take(), second.take(), elsewhere.take()) == (OK, OK, OK)
        assert error_of(third) == (503, "connection_limit_reached")


async def test_the_wait_for_a_connection_is_bounded_in_number():
    async with Rig(upstream={"max_connections": 1}) as rig:
        clients = [await rig.ask(GET) for _ in range(1 + 1024 + 1)]
        assert clients[-2].take() == b""
        assert error_of(clients[-1]) == (503, "connection_limit_reached")
