"""Spoiled messages for each loop that reads bytes, with llhttp or a real memcached as the judge.

Each function tries one input that follows from `chance`, and returns whether it was acceptable.
"""

import contextlib
import re
from base64 import b64encode
from ipaddress import ip_address
from types import SimpleNamespace

import httptools

from proxy.net.connection import Turn
from proxy.net.failures import Failure
from proxy.net.stores.base import ABSENT
from proxy.net.stores.dialect import Item
from proxy.net.stores.memcached import Memcached
from proxy.net.stores.memcached_binary import MemcachedBinary
from proxy.net.stores.receivers import Replies
from proxy.protocols.http1.answers import HttpError, bad_request
from proxy.protocols.http1.body import IN_CHUNKS, UNTIL_EOF, ChunkedBody
from proxy.protocols.http1.request import read_request, split_target
from proxy.protocols.http1.response import SCANNER, read_response
from proxy.protocols.proxy_header import UNKNOWN, client_in, header_size
from tests.support.rig import Wire, http
from tests.support.stores import converse

REQUEST_LINES = [
    *("GET /a?b=c HTTP/1.1", "GET / HTTP/1.0", "PUT  /1234567  HTTP/1.1", "OPTIONS * HTTP/1.1"),
    *("HEAD http://other:81/x HTTP/1.1", "GET /1234567", "PURGE /? HTTP/1.1", "POST /?? HTTP/1.1"),
]
STATUS_LINES = [
    *("HTTP/1.1 200 OK", "HTTP/1.1 200", "HTTP/1.0 404 Not Found", "HTTP/1.1 304 Same"),
    *("HTTP/1.1 103 Hints", "HTTP/1.1 204 "),
]
FIELDS = [
    *("Host: h", "host:\th.example:80 ", "Hosts: no", "Content-Length: 5", "content-length:007 "),
    *(f"Content-Length: {2**bits - less}" for bits in (31, 62, 63, 64) for less in (0, 1)),
    *("Content-Type: a", "Transfer-Encoding: chunked", "Connection: close", "Connection: X-A, te"),
    *("CONNECTION: keep-alive", "Keep-Alive: 5", "TE: trailers", "Te:", "X-A:", "Date: today"),
    *("X-Forwarded-For: ::1", "x-forwarded-:", "Via: 1.1 x", "Ring-Purge: 1", "If-Match: *"),
    *("X-Cache: HIT", "X-Varnish: 1 2", "Cookie: Host: x", "Expect: 100-continue", " folded"),
]
SPOILERS = [*map(http, ["|", "||", "", ":", "-", "0", "9" * 20]), *(bytes([n]) for n in b" \t\r\n")]
SPOILERS += [b"\nX: y", b"\rX: y", b"\f"]
_LONE_BREAK = re.compile(rb"\r(?!\n)|(?<!\r)\n")


def spoil(data, chance):
    for _ in range(chance.choice([0, 0, 1, 1, 2, 4])):
        at, length = chance.randrange(len(data) + 1), chance.choice([0, 1, 1, 3])
        old = data[at : at + length]
        new = chance.choice([*SPOILERS, chance.randbytes(1), old.swapcase()])
        data = data[:at] + new + data[at + length :]
    return data


def _message(lines, chance):
    fields = chance.choices(FIELDS, k=chance.randint(0, 4)) + ["Host: h"] * chance.randint(0, 1)
    head = http("|".join([chance.choice(lines), *chance.sample(fields, len(fields))]) + "||")
    return spoil(head + chance.choice([b"", b"body\r\n\r\nHost: x\r\n\r\n"]), chance)


class Seen:
    """What llhttp makes of the first head in some bytes, told field by field."""

    def __init__(self, kind, data):
        self.head, blank, _ = data.partition(b"\r\n\r\n")
        self.url, self.fields, self.is_valid = b"", {}, False
        self._parser = kind(self)
        try:
            with contextlib.suppress(httptools.HttpParserUpgrade):
                self._parser.feed_data(self.head + blank)
        except httptools.HttpParserError:
            self.is_valid = False

    def on_url(self, piece):
        self.url += piece

    def on_header(self, name, value):
        self.fields.setdefault(name.lower(), []).append(value.strip(b" \t"))

    def on_headers_complete(self):
        self.is_valid = True

    def tokens(self, name):
        return {x.strip() for x in b",".join(self.fields.get(name, ())).lower().split(b",")}

    def length(self, otherwise):
        if b"transfer-encoding" in self.fields:
            return IN_CHUNKS
        return int(self.fields.get(b"content-length", [otherwise])[0])


def try_request(chance):
    data = _message(REQUEST_LINES, chance).lstrip(b"\r\n")
    try:
        request = read_request(data, b"h", frozenset())
    except HttpError:
        return False
    assert (request is None) == (b"\r\n\r\n" not in data), data
    if request is None:
        return False
    # We take raw UTF-8 in a target, which llhttp does not.
    line, newline, rest = data.partition(b"\n")
    seen = Seen(httptools.HttpRequestParser, _ascii(line) + newline + rest)
    assert seen.is_valid and not _LONE_BREAK.search(seen.head), data
    assert (request.size, request.method) == (len(seen.head) + 4, line.split()[0]), data
    assert request.length == seen.length(0), data
    if seen.url[:1] in b"/*":
        assert _ascii(request.target) == seen.url, data
        assert [request.host] == seen.fields.get(b"host", [b""]), data
    assert split_target(request.target) == request.target.partition(b"?")[::2], data
    rules = request.rules
    assert not (rules.keep_alive and b"close" in seen.tokens(b"connection")), data
    forwarded = {name for name in seen.fields if name.startswith(b"x-forwarded-")}
    assert rules.forwarded_names == forwarded - seen.tokens(b"connection"), data
    relayed = rules.remover.remove(request.fields) if rules.remover else request.fields
    assert not re.search(rb"(?i)\n(connection|keep-alive|te|ring-purge):", relayed), data
    return True


def _ascii(text):
    return re.sub(rb"[\x80-\xff]", b"x", text)


def try_response(chance):
    data = _message(STATUS_LINES, chance)
    head = SCANNER.scan(data)
    assert (head is None) == (b"\r\n\r\n" not in data), data
    if head is None:
        return False
    try:
        rules, length = read_response(head, False)
    except HttpError:
        return False
    seen = Seen(httptools.HttpResponseParser, data)
    assert seen.is_valid and head.text() == seen.head and not _LONE_BREAK.search(seen.head), data
    assert rules.status == int(data.split()[1]), data
    has_body = rules.status >= 200 and rules.status not in (204, 304)
    assert length == (seen.length(UNTIL_EOF) if has_body else 0), data
    assert not (rules.keep_alive and b"close" in seen.tokens(b"connection")), data
    if rules.is_relayable:
        assert seen.fields.keys().isdisjoint([b"te", b"keep-alive"]), data
    if reports := seen.fields.get(b"x-cache") or seen.fields.get(b"x-varnish"):
        assert head.picked_value() == reports[-1], data
    return True


def try_chunks(chance):
    """Fed in pieces, a body gives what llhttp makes of it whole, and ends where that says."""
    pieces = chance.choices([b"0\r\n\r\n", b"\r\n", b"a" * 17], k=chance.randint(0, 3))
    chunks = (b"%X%b\r\n%b\r\n" % (len(x), chance.choice([b"", b";a=b"]), x) for x in pieces)
    data = spoil(b"".join(chunks) + http(chance.choice(["0||", "0|Sum: 1||NEXT"])), chance)
    body, step, content = ChunkedBody(bad_request), chance.choice([1, 2, 7, 999]), b""
    try:
        for start in range(0, len(data), step):
            more, rest = body.feed(data[start : start + step])
            content += more
            if body.done:
                break
        else:
            return False
    except HttpError:
        return False
    size = len(data[: start + step]) - len(rest)
    seen = SimpleNamespace(content=[], ends=[])
    seen.on_body, seen.on_message_complete = seen.content.append, lambda: seen.ends.append(1)
    parser = httptools.HttpResponseParser(seen)
    parser.feed_data(http("HTTP/1.1 200 OK|Transfer-Encoding: chunked||") + data[: size - 1])
    assert not seen.ends, data
    parser.feed_data(data[size - 1 : size])
    assert (seen.ends, b"".join(seen.content)) == ([1], content), data
    return True


def try_proxy_header(chance):
    """It names an address that its bytes hold, or is refused with a ValueError."""
    block = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + chance.randbytes(12)
    data = spoil(chance.choice([block, http("PROXY TCP4 127.1.2.3 127.0.0.1 1 2|")]), chance)
    try:
        size = header_size(data)
        if size is None or size > len(data):
            return False
        client = client_in(data[:size])
    except ValueError:
        return False
    assert client == UNKNOWN or client.encode() in data or ip_address(client).packed in data, data
    return True


HEADS_AND_BODIES = (try_request, try_response, try_chunks, try_proxy_header)


async def try_memcached(chance, server):
    """Random items are stored and read. The server's replies are then split, and spoiled too."""
    dialect, commands, expected = Memcached.dialect, [], []
    for _ in range(chance.randint(1, 6)):
        key, flags = chance.randbytes(8), chance.choice([0, 0, 7, 2**32 - 1])
        key = chance.choice([key, b64encode(key)])
        value = chance.choice([b"", b"\r\n", b"VA 1\r\nx\r\nEN\r\n", chance.randbytes(300)])
        commands += [dialect.set_command(key, value, None, flags), dialect.get_command(key)]
        commands += [dialect.delete_command(key), dialect.get_command(key)]
        expected += [b"HD", (value, flags), b"HD", None]
    said = server.say(b"".join(commands))

    def summary(reply):
        if isinstance(reply, bytes):
            return reply, 0
        return reply and (reply.code if not reply.flags else (reply.value, int(reply.flags[b"f"])))

    replies = await _replies(Memcached, said, len(commands), chance)
    assert list(map(summary, replies)) == expected, said
    return await _survive(Memcached, said, len(commands), chance)


async def try_binary_memcached(chance, server):
    """A key is added twice, which works once. An empty command marks the end."""
    add = MemcachedBinary.swap_command(chance.randbytes(8), ABSENT, Item(b"value"))
    said = converse(server.port, 2 * add + b"\x80\x0a" + bytes(22), b"\x81\x0a" + bytes(22))
    assert await _replies(MemcachedBinary, said, 2, chance) == [True, False], said
    return await _survive(MemcachedBinary, said, 2, chance)


STORE_REPLIES = (try_memcached, try_binary_memcached)


async def _survive(protocol, said, count, chance):
    """Whatever comes, each command gets one reply or one failure."""
    replies = await _replies(protocol, spoil(said, chance), count, chance)
    assert len(replies) == count, said
    return not any(isinstance(reply, Failure) for reply in replies)


async def _replies(protocol, said, count, chance):
    wire, replies = Wire(protocol(Turn())), Replies(count)
    for _ in range(count):
        wire.protocol.send(b"command", replies)
    await wire.send(said, chance.choice([None, 1, 2, 5, 64]))
    await wire.drop()
    return replies.all
