"""Bytes in and bytes out. Each transcript runs with whole reads, and split at every byte."""

import json

import pytest

from tests.support.rig import Rig, http

ADDED = "X-Forwarded-For: 127.0.0.1|X-Forwarded-Proto: http|X-Forwarded-Host: h|Via: 1.1 us"
GET = http("GET / HTTP/1.1|Host: h||")
OK = http("HTTP/1.1 200 OK|Date: d|Content-Length: 2||ok")


@pytest.fixture(params=[None, 1], ids=["whole", "bytewise"])
def step(request):
    return request.param


@pytest.fixture
async def rig():
    async with Rig() as rig:
        yield rig


def dechunk(message):
    """A chunked message with its chunks joined: (head, content, trailers), or None if cut short."""
    head, _, rest = message.partition(b"\r\n\r\n")
    content = b""
    while rest:
        size, _, rest = rest.partition(b"\r\n")
        if int(size, 16) == 0:
            return head, content, rest
        content, rest = content + rest[: int(size, 16)], rest[int(size, 16) + 2 :]
    return None


@pytest.mark.parametrize(
    ("sent", "forwarded"),
    [
        pytest.param(
            "GET /a/../%7e//b? HTTP/1.1|z-LAST:  \xe9 |hOST:h|A: 1|A: 2|Empty:||",
            f"GET /a/../%7e//b? HTTP/1.1|z-LAST:  \xe9 |hOST:h|A: 1|A: 2|Empty:|{ADDED}||",
            id="target, order, case and bytes are left alone",
        ),
        pytest.param(
            "GET /?q=caf\xc3\xa9 HTTP/1.1|Host: h||",
            f"GET /?q=caf\xc3\xa9 HTTP/1.1|Host: h|{ADDED}||",
            id="raw UTF-8 in the target",
        ),
        pytest.param(
            "||GET / HTTP/1.1|Host: h||",
            f"GET / HTTP/1.1|Host: h|{ADDED}||",
            id="leading blank lines",
        ),
        pytest.param(
            "GET / HTTP/1.1|Connection: X-Hop, keep-alive|Host: h|x-hop: 1|Keep-Alive: 5|"
            "TE: trailers|Proxy-Connection: keep-alive|Upgrade: x|Test: kept|Ring-Handoff: a||",
            f"GET / HTTP/1.1|Host: h|Test: kept|{ADDED}||",
            id="hop-by-hop fields are removed",
        ),
        pytest.param(
            "GET / HTTP/1.1|Host: h|TE: a|TE: a, b|TE:|Connection: keep-alive||",
            f"GET / HTTP/1.1|Host: h|{ADDED}||",
            id="repeated hop-by-hop fields",
        ),
        pytest.param(
            "PUT / HTTP/1.1|Host: h|Connection: host, content-length, x-forwarded-for, via|"
            "Content-Length: 002||hi",
            f"PUT / HTTP/1.1|Host: h|Content-Length: 002|{ADDED}||hi",
            id="Connection removes neither essential fields nor ours",
        ),
        pytest.param(
            "GET / HTTP/1.1|Host: h|X-Forwarded-For: 127.6.6.6|x-forwarded-port: 1|Via: 1.1 x||",
            f"GET / HTTP/1.1|Host: h|Via: 1.1 x|{ADDED}||",
            id="an untrusted client's X-Forwarded fields are dropped",
        ),
        pytest.param(
            "GET http://h?x HTTP/1.1|A: 1|Host: other||",
            f"GET /?x HTTP/1.1|Host: h|A: 1|{ADDED}||",
            id="absolute form replaces Host",
        ),
        pytest.param(
            "POST / HTTP/1.1|Host: h|Connection: Upgrade, HTTP2-Settings|Upgrade: h2c|"
            "HTTP2-Settings: AA|Content-Length: 18||GET /x HTTP/1.1\r\n!",
            f"POST / HTTP/1.1|Host: h|Content-Length: 18|{ADDED}||GET /x HTTP/1.1\r\n!",
            id="an h2c offer is dropped and its body stays a body",
        ),
        pytest.param(
            "OPTIONS / HTTP/1.1|Host: h|Max-Forwards: 10||",
            f"OPTIONS / HTTP/1.1|Host: h|Max-Forwards: 9|{ADDED}||",
            id="Max-Forwards counts down",
        ),
        pytest.param(
            "GET / HTTP/1.0||",
            "GET / HTTP/1.1|Host: 127.0.0.1:8080|X-Forwarded-For: 127.0.0.1|"
            "X-Forwarded-Proto: http|Via: 1.0 us||",
            id="HTTP/1.0 without Host",
        ),
    ],
)
async def test_a_request_is_forwarded(rig, step, sent, forwarded):
    await rig.ask(http(sent), step)
    assert [upstream.take() for upstream in rig.upstreams] == [http(forwarded)]


async def test_a_trusted_proxy_is_believed_and_host_and_via_follow_the_settings():
    upstream = {"host": "origin.test", "via": False}
    async with Rig(trusted_proxies=["127.0.0.1"], upstream=upstream) as rig:
        await rig.ask(
            http("GET / HTTP/1.1|Host: h|X-Forwarded-For: 127.7.7.7|x-forwarded-proto: https||")
        )
        assert rig.upstreams[0].take() == http(
            "GET / HTTP/1.1|Host: origin.test|x-forwarded-proto: https|"
            "X-Forwarded-For: 127.7.7.7, 127.0.0.1|X-Forwarded-Host: h||"
        )


async def test_the_key_is_taken_after_absolute_form_has_replaced_host():
    async with Rig("abcdefgh", key="{host}{uri}") as rig:
        for n in range(10):
            await rig.ask(http(f"GET http://real/{n} HTTP/1.1|Host: other||"))
        assert [u.node for u in rig.upstreams] == [rig.ring.owner(f"real/{n}") for n in range(10)]


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ("GET / HTTP/1.1||", 400),
        ("GET / HTTP/1.1|Host: a|Host: a||", 400),
        ("GET / HTTP/1.1|Host: a/b||", 400),
        ("GET http://user@h/ HTTP/1.1|Host: h||", 400),
        ("GET ftp://h/ HTTP/1.1|Host: h||", 400),
        ("GET * HTTP/1.1|Host: h||", 400),
        ("GET /|", 400),
        ("GET / HTTP/1.1\nHost: h\n\n", 400),
        ("GET /\nRing-Fill: 1 HTTP/1.1|Host: h||", 400),
        ("GET / HTTP/1.1|Host : h||", 400),
        ("GET / HTTP/1.1|Host: h|A: b| folded||", 400),
        ("GET / HTTP/1.1|Host: h|A: \0||", 400),
        ("\x16\x03\x01\x02\x00", 400),
        ("POST / HTTP/1.1|Host: h|Content-Length: 1|Transfer-Encoding: chunked||", 400),
        ("POST / HTTP/1.1|Host: h|Transfer-Encoding: chunked|Content-Length: 1||", 400),
        ("POST / HTTP/1.1|Host: h|Content-Length: 1|Content-Length: 1||", 400),
        ("POST / HTTP/1.1|Host: h|Content-Length: -1||", 400),
        ("POST / HTTP/1.1|Host: h|Content-Length: 99999999999999999999999||", 400),
        ("POST / HTTP/1.0|Transfer-Encoding: chunked||", 400),
        ("POST / HTTP/1.1|Host: h|Transfer-Encoding: gzip, chunked||", 501),
        ("FETCH / HTTP/1.1|Host: h||", 501),
        ("CONNECT h:443 HTTP/1.1|Host: h||", 501),
        ("GET / HTTP/2.0|Host: h||", 505),
    ],
)
async def test_a_bad_request_is_refused_and_reaches_no_node(rig, step, sent, status):
    client = await rig.ask(http(sent), step)
    answer = client.take()
    assert answer.startswith(b"HTTP/1.1 %d " % status)
    assert b"\r\nProxy-Status: ringproxy; error=http_request_error" in answer
    assert rig.upstreams == []
    assert client.ended
    assert not client.closed  # It is still read from, so that no reset destroys the answer.


@pytest.mark.parametrize("step", [None, 1000])
@pytest.mark.parametrize(
    ("template", "status"),
    [("GET /%s HTTP/1.1|Host: h||", 414), ("GET / HTTP/1.1|Host: h|Cookie: %s||", 431)],
)
async def test_a_head_may_have_64_kib(rig, step, template, status):
    await rig.ask(http(template % ("x" * 65_000)), step)
    client = await rig.ask(http(template % ("x" * 66_000)), step)
    assert client.take().startswith(b"HTTP/1.1 %d " % status)
    assert len(rig.upstreams) == 1


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ("OPTIONS * HTTP/1.1|Host: h||", 200),
        ("OPTIONS / HTTP/1.1|Host: h|Max-Forwards: 0||", 200),
        ("GET / HTTP/1.1|Host: h|Via: 1.1 x, 1.1 us||", 502),
    ],
)
async def test_what_is_meant_for_the_proxy_itself_goes_no_further(rig, step, sent, status):
    client = await rig.ask(http(sent), step)
    assert client.take().startswith(b"HTTP/1.1 %d " % status)
    assert (rig.upstreams, client.ended) == ([], False)


async def test_a_chunked_request_keeps_its_trailers_apart_and_the_next_request_follows(rig, step):
    head = "POST / HTTP/1.1|Host: h|Transfer-Encoding: chunked"
    body = "3;ext=1|abc|8||0||!|0|Sum: 1|X-Forwarded-Port: 1|Ring-Fill: 1||"
    await rig.ask(http(f"{head}||{body}") + GET, step)
    (node,) = rig.upstreams
    assert dechunk(node.take()) == (http(f"{head}|{ADDED}"), http("abc|0||!"), http("Sum: 1||"))
    await node.send(OK)
    assert node.take() == http(f"GET / HTTP/1.1|Host: h|{ADDED}||")


@pytest.mark.parametrize(
    "body", ["x|", "1|ab|", "1\na\n", "0|Bad Trailer||", "0|A: " + "x" * 70_000]
)
async def test_a_malformed_chunk_is_refused_and_never_ends_the_nodes_request(rig, body):
    client = await rig.ask(http("POST / HTTP/1.1|Host: h|Transfer-Encoding: chunked||"))
    await client.send(http(body), 5000)
    assert client.take().startswith(b"HTTP/1.1 400 ")
    assert rig.upstreams[0].closed
    assert dechunk(rig.upstreams[0].take()) is None


@pytest.mark.parametrize(
    ("method", "sent", "relayed"),
    [
        pytest.param(
            "GET",
            "HTTP/1.1 299 Odd \xe9|date: d|Set-Cookie: a|Set-Cookie: b|content-length:2 ||ok",
            None,
            id="unchanged",
        ),
        pytest.param(
            "GET",
            "HTTP/1.1 200 OK|Date: d|Connection: keep-alive|Content-Length: 2||ok",
            None,
            id="keep-alive, which is true of both connections",
        ),
        pytest.param(
            "GET",
            "HTTP/1.1 200 OK|Connection: keep-alive, X-Hop|X-Hop: 1|Keep-Alive: timeout=5|"
            "Content-Length: 0||",
            "HTTP/1.1 200 OK|Content-Length: 0|Date: now||",
            id="hop-by-hop fields go, and a missing Date comes",
        ),
        pytest.param(
            "GET",
            "HTTP/1.0 200 OK|Date: d|Connection: Keep-Alive|Content-Length: 2||ok",
            "HTTP/1.1 200 OK|Date: d|Content-Length: 2||ok",
            id="from an HTTP/1.0 node",
        ),
        pytest.param("HEAD", "HTTP/1.1 200 OK|Date: d|Content-Length: 9||", None, id="HEAD"),
        pytest.param(
            "HEAD", "HTTP/1.1 200 OK|Date: d|Transfer-Encoding: chunked||", None, id="HEAD chunked"
        ),
        pytest.param("HEAD", "HTTP/1.1 200 OK|Date: d||", None, id="HEAD with no length"),
        pytest.param("GET", "HTTP/1.1 204|Date: d||", None, id="204"),
        pytest.param("GET", "HTTP/1.1 304 Same|Date: d|Content-Length: 9||", None, id="304"),
        pytest.param(
            "GET",
            "HTTP/1.1 103 Hints|Link: </a>||HTTP/1.1 102 Wait||HTTP/1.1 204 None|Date: d||",
            None,
            id="1xx responses do not end the exchange",
        ),
    ],
)
async def test_a_response_is_relayed_and_both_connections_are_used_again(
    rig, step, method, sent, relayed
):
    client = await rig.ask(http(f"{method} / HTTP/1.1|Host: h||"))
    await rig.upstreams[0].send(http(sent), step)
    assert client.take() == http(relayed or sent)
    await client.send(GET)
    (node,) = rig.upstreams
    await node.send(OK, step)
    assert client.take() == OK


async def test_a_chunked_response_keeps_its_trailers(rig, step):
    client, head = await rig.ask(GET), "HTTP/1.1 200 OK|Date: d|Transfer-Encoding: chunked"
    await rig.upstreams[0].send(http(f"{head}||2|ab|A;x|0123456789|0|Sum: 1||"), step)
    assert dechunk(client.take()) == (http(head), b"ab0123456789", http("Sum: 1||"))
    assert not (client.ended or rig.upstreams[0].ended)


async def test_a_body_that_ends_at_eof_is_chunked_for_the_client(rig, step):
    client = await rig.ask(GET)
    await rig.upstreams[0].send(http("HTTP/1.1 200 OK|Date: d||all of it"), step)
    await rig.upstreams[0].shut()
    head = http("HTTP/1.1 200 OK|Date: d|Transfer-Encoding: chunked")
    assert dechunk(client.take()) == (head, b"all of it", b"\r\n")
    assert not client.ended


async def test_an_http10_client_gets_no_chunks_and_no_1xx(rig, step):
    client = await rig.ask(http("GET / HTTP/1.0|Connection: keep-alive||"))
    response = (
        "HTTP/1.1 103 Hints||HTTP/1.1 200 OK|Transfer-Encoding: chunked|Date: d||2|ok|0|A: 1||"
    )
    await rig.upstreams[0].send(http(response), step)
    assert client.take() == http("HTTP/1.1 200 OK|Date: d|Connection: close||ok")
    assert client.ended


@pytest.mark.parametrize(
    ("sent", "field", "closes"),
    [
        ("GET / HTTP/1.0|Connection: Keep-Alive||", "keep-alive", False),
        ("GET / HTTP/1.0||", "close", True),
        ("GET / HTTP/1.1|Host: h|Connection: close||", "close", True),
    ],
)
async def test_the_clients_connection_lasts_as_it_asks_and_the_nodes_is_kept(
    rig, sent, field, closes
):
    client = await rig.ask(http(sent))
    await rig.upstreams[0].send(OK.replace(b"Date", b"Connection: keep-alive\r\nDate"))
    assert client.take() == OK.replace(b"\r\n\r\n", http(f"|Connection: {field}||"))
    assert (client.ended, rig.upstreams[0].ended) == (closes, False)


@pytest.mark.parametrize(
    "sent",
    [
        "HTTP/1.1 200 OK|Content-Length: 100000||part",
        "HTTP/1.1 200 OK|Transfer-Encoding: chunked||4|part|",
        "HTTP/1.1 200 OK|Transfer-Encoding: chunked||4|part|0|Sum: 1|",
    ],
)
async def test_a_truncated_response_stays_visibly_truncated(rig, step, sent):
    client = await rig.ask(GET)
    await rig.upstreams[0].send(http(sent), step)
    await rig.upstreams[0].shut()
    assert client.take().rstrip().endswith(b"t")
    assert client.ended


async def test_a_reset_does_not_pass_for_the_end_of_a_body(rig):
    new, old = await rig.ask(GET), await rig.ask(http("GET / HTTP/1.0||"))
    for node in rig.upstreams:
        await node.send(http("HTTP/1.1 200 OK||part"))
        await node.drop()
    assert new.ended
    assert dechunk(new.take()) is None
    assert (old.aborted, old.half_closed) == (True, False)


@pytest.mark.parametrize(
    "sent",
    [
        "SSH-2.0-OpenSSH|",
        "HTTP/2.0 200 OK||",
        "HTTP/1.1 099 Low||",
        "HTTP/1.1 200 OK|Content-Length: 1|Content-Length: 2||",
        "HTTP/1.1 200 OK|Content-Length: 1|Transfer-Encoding: chunked||",
        "HTTP/1.1 200 OK|Transfer-Encoding: gzip||",
        "HTTP/1.1 101 Switch|Connection: upgrade|Upgrade: websocket||",
        "HTTP/1.1 200 OK|A: " + "x" * 70_000,
    ],
    ids=lambda sent: sent[:60],
)
async def test_a_bad_response_is_a_502(rig, sent):
    client = await rig.ask(GET)
    await rig.upstreams[0].send(http(sent), 1000)
    assert client.take().startswith(b"HTTP/1.1 502 ")
    assert rig.upstreams[0].closed
    assert not client.ended


@pytest.mark.parametrize("response", [OK, http("HTTP/1.1 200 OK|Transfer-Encoding: chunked||0||")])
async def test_bytes_beyond_a_response_close_the_connection_and_reach_nobody(rig, step, response):
    client = await rig.ask(GET)
    await rig.upstreams[0].send(response + http("HTTP/1.1 200 OK|Content-Length: 4||evil"), step)
    assert rig.upstreams[0].closed
    await client.send(GET)
    await rig.upstreams[1].send(OK)
    assert b"evil" not in client.take()


async def test_expect_100_continue_is_relayed(rig, step):
    client = await rig.ask(http("PUT / HTTP/1.1|Host: h|Expect: 100-continue|Content-Length: 2||"))
    (node,) = rig.upstreams
    assert b"Expect: 100-continue" in node.take()
    await node.send(http("HTTP/1.1 100 Continue||"), step)
    assert client.take() == http("HTTP/1.1 100 Continue||")
    await client.send(b"hi", step)
    await node.send(OK)
    assert (node.take(), client.take(), client.ended) == (b"hi", OK, False)


async def test_an_early_response_is_relayed_and_neither_connection_is_used_again(rig):
    client = await rig.ask(http("PUT / HTTP/1.1|Host: h|Content-Length: 100||some"))
    await rig.upstreams[0].send(http("HTTP/1.1 413 Large|Date: d|Content-Length: 0||"))
    await client.send(GET * 4)
    assert client.take() == http("HTTP/1.1 413 Large|Date: d|Content-Length: 0|Connection: close||")
    assert [upstream.closed for upstream in rig.upstreams] == [True]


async def test_pipelined_requests_are_answered_in_order_even_after_a_half_close(rig, step):
    client = await rig.ask(b"".join(http(f"GET /{n} HTTP/1.1|Host: h||") for n in range(3)), step)
    await client.shut()
    await rig.after(0.3)
    (node,) = rig.upstreams
    responses = [OK.replace(b"ok", b"/%d" % n) for n in range(3)]
    for n, response in enumerate(responses):
        assert node.take() == http(f"GET /{n} HTTP/1.1|Host: h|{ADDED}||")
        await node.send(response)
    assert (client.take(), client.closed) == (b"".join(responses), True)


async def test_a_long_pipeline_pauses_reading_and_so_does_a_client_that_reads_nothing(rig):
    client = rig.client()
    await client.block()
    await client.send(http("OPTIONS * HTTP/1.1|Host: h||") * 3000)
    assert (client.take().count(b"200 OK"), client.reading) == (0, False)
    await client.block(False)
    assert (client.take().count(b"200 OK"), client.reading) == (3000, True)


async def test_each_side_is_read_only_as_fast_as_the_other_takes(rig):
    client = await rig.ask(http("PUT / HTTP/1.1|Host: h|Content-Length: 9||a"))
    (node,) = rig.upstreams
    await node.send(http("HTTP/1.1 200 OK|Content-Length: 100000||a"))
    for slow, fast in ((node, client), (client, node)):
        await slow.block()
        assert not fast.reading
        await slow.block(False)
        assert fast.reading


async def test_a_websocket_becomes_a_tunnel(rig, step):
    client = await rig.ask(http("GET / HTTP/1.1|Host: h|Connection: Upgrade|Upgrade: WebSocket||1"))
    (node,) = rig.upstreams
    assert node.take().endswith(http("|Connection: upgrade|Upgrade: websocket||"))
    await node.send(http("HTTP/1.1 101 Go|Upgrade: websocket|Connection: Upgrade|A: b||2"), step)
    await client.send(GET, step)
    await client.shut()
    await node.send(b"3")
    assert client.take() == http("HTTP/1.1 101 Go|A: b|Connection: upgrade|Upgrade: websocket||23")
    assert (node.take(), node.ended) == (b"1" + GET, True)
    await node.shut()
    assert (client.closed, node.closed, rig.context.clients) == (True, True, set())


async def test_a_refused_websocket_is_an_ordinary_response(rig):
    client = await rig.ask(http("GET / HTTP/1.1|Host: h|Connection: upgrade|Upgrade: websocket||"))
    await rig.upstreams[0].send(OK)
    await client.send(http("GET / HTTP/1.1||"))
    assert client.take().startswith(OK + b"HTTP/1.1 400 ")


async def test_a_bug_in_a_parser_callback_is_not_blamed_on_the_client(rig, monkeypatch):
    monkeypatch.setattr("proxy.protocols.http1.parser._ChunkEvents.on_body", lambda *_: 1 / 0)
    client, bystander = rig.client(), rig.client()
    client.protocol.data_received(http("PUT / HTTP/1.1|Host: h|Transfer-Encoding: chunked||1|a|"))
    await bystander.send(GET)  # in the same turn of the loop
    assert "callback" in str(rig.errors.pop()["exception"])
    assert (client.take(), client.aborted) == (b"", True)
    await rig.upstreams[0].send(OK)
    assert bystander.take() == OK


async def test_a_tunnel_to_a_client_that_is_already_behind_starts_paused(rig):
    client = await rig.ask(http("GET / HTTP/1.1|Host: h|Connection: upgrade|Upgrade: websocket||"))
    client.on_write = lambda: client.protocol.pause_writing()
    await rig.upstreams[0].send(http("HTTP/1.1 101 Go|Upgrade: websocket|Connection: Upgrade||"))
    assert not rig.upstreams[0].reading


async def test_an_ipv6_scope_cannot_carry_a_clients_bytes_into_the_log():
    async with Rig(trusted_proxies=["127.0.0.1"], access_log="stdout") as rig:
        await rig.ask(http('OPTIONS * HTTP/1.1|Host: h|X-Forwarded-For: ::1%a"b||'))
        assert json.loads(rig.context.access_log[0])["client"] == "::1"


async def test_nothing_of_one_request_carries_over_to_the_next_on_its_connection(rig):
    client = rig.client()
    for host in ("one", "[::1]:80", "one"):
        await client.send(http(f"GET / HTTP/1.1|Host: {host}||"))
        assert http(f"|X-Forwarded-Host: {host}|") in rig.upstreams[0].take()
        await rig.upstreams[0].send(OK)
    await client.send(http("GET / HTTP/1.1|Host: ||"))
    assert client.take().startswith(OK * 3 + b"HTTP/1.1 400 ")
