"""HTTP's adapter onto a pool of stores: GET and HEAD read a key, and PUT and DELETE write it."""

import re
from time import perf_counter
from typing import Final
from urllib.parse import unquote_to_bytes

from proxy.net import failures
from proxy.net.failures import NodeError
from proxy.net.stores.dialect import Item
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer, HttpError
from proxy.protocols.http1.fields import named
from proxy.protocols.http1.preconditions import Preconditions, read_preconditions, tag_of
from proxy.protocols.http1.request import Request, split_target
from proxy.worker.exchanges.exchange import Client, Exchange
from proxy.worker.exchanges.failures import answer_to
from proxy.worker.exchanges.whole_body import WholeBodyExchange
from proxy.worker.pools.store_pool import Caller, StorePool
from proxy.worker.pools.store_read import Read
from proxy.worker.pools.store_relay import DONE, Outcome
from proxy.worker.pools.store_write import Write

MAX_TTL: Final = 10 * 365 * 86400
_BAD_QUERY: Final = answers.bad_request(
    f"the only query is a PUT's ttl=SECONDS, from 1 to {MAX_TTL}; in a key, write ? as %3F"
).answer
_UNMET: Final = answers.failure(412, "http_request_error", "the precondition is false")

# A search for a number is many times quicker than one for a byte string.
_PERCENT: Final = 37
_HIT: Final = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/octet-stream\r\nX-Content-Type-Options: nosniff"
)
_FLAGS: Final = b"\r\nMemcached-Flags: %d"
_NOT_MODIFIED: Final = b'HTTP/1.1 304 Not Modified\r\nETag: "%b"'
_MISS: Final = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0"


_TTL: Final = re.compile(rb"ttl=([0-9]{1,10})")
_FLAGS_FIELD: Final = named(b"memcached-flags")
_RANGE_FIELD: Final = named(b"content-range")
_DELETED: Final = b"HTTP/1.1 204 No Content"
_STORED: Final = _DELETED + b'\r\nETag: "%b"'
_NOT_ALLOWED: Final = answers.failure(
    405, "http_request_error", "use GET, HEAD, PUT or DELETE", b"\r\nAllow: GET, HEAD, PUT, DELETE"
)
_NO_KEY: Final = answers.bad_request("the key is empty; use /KEY").answer
_OWN_ANSWERS: Final = {
    Outcome.UNMET: _UNMET,
    Outcome.DELETED_AGAIN: Answer(204),
    Outcome.QUEUED: Answer(202),
}


class Get(Exchange, Caller):
    __slots__ = ("_stores", "_node_header", "_conditions", "_read")

    def __init__(self, client: Client, request: Request, pool: StorePool) -> None:
        Exchange.__init__(self, client, request, pool)
        self._stores = pool
        self._node_header = pool.config.node_header
        self._conditions: Preconditions | None = None
        self._read: Read | None = None  # while it runs

    def start(self) -> None:
        request, pool = self.request, self._stores
        path, query = split_target(request.target)
        if len(query):
            return self.fail(_BAD_QUERY)
        try:
            if request.rules.instructs_store:
                self._conditions = read_preconditions(request.fields)
            self._read = read = Read(_key(pool, path), self)
        except HttpError as error:
            return self.fail(error.answer)
        pool.run(read, self.started)

    def on_done(self) -> None:
        read, self._read = self._read, None
        assert read is not None
        self.node, value, flags = read.node, read.value, read.flags
        if value is None:
            if read.failure is not None:
                return self.conclude(answer_to(read.failure))
            return _respond(self, self._node_header, 404, _MISS, b"")
        tag, size = tag_of(value, flags), len(value)
        if self._conditions and (status := self._conditions.failure(tag, is_read=True)):
            if status == 412:
                return self.conclude(_UNMET)
            return _respond(self, self._node_header, 304, _NOT_MODIFIED % tag, b"")
        if size >= 65536 and not (read.reserved or self.client.context.budget.reserve(size)):
            return self.conclude(answer_to(failures.NO_MEMORY))
        head = b'%b\r\nETag: "%b"\r\nContent-Length: %b' % (_HIT, tag, str(size).encode())
        _respond(self, self._node_header, 200, head + _FLAGS % flags if flags else head, value)

    def leave_node(self) -> None:
        if self._read is not None:
            self.node, self._read.is_wanted = self._read.node, False

    def check_deadlines(self, now: float) -> None:
        if self._read is not None:
            self.client.context.budget.hold(self._read.reserved)
        Exchange.check_deadlines(self, now)


class Put(WholeBodyExchange, Caller):
    """DELETE too."""

    __slots__ = ("_stores", "_node_header", "_key", "_conditions", "_seconds", "_flags", "_write")

    _key: bytes

    def __init__(self, client: Client, request: Request, pool: StorePool) -> None:
        WholeBodyExchange.__init__(self, client, request, pool, pool.config.max_value)
        self._stores = pool
        self._node_header = pool.config.node_header
        self._conditions: Preconditions | None = None
        self._seconds: int | None = None
        self._flags = 0
        self._write: Write | None = None  # while it runs

    def start(self) -> None:
        request = self.request
        path, query = split_target(request.target)
        if request.method not in (b"PUT", b"DELETE"):
            return self.fail(_NOT_ALLOWED)
        if query:
            ttl = _TTL.fullmatch(query)
            if not (ttl and request.method == b"PUT" and 0 < int(ttl[1]) <= MAX_TTL):
                return self.fail(_BAD_QUERY)
            self._seconds = int(ttl[1])
        try:
            if request.rules.instructs_store:
                self._read_fields(request.fields)
            self._key = _key(self._stores, path)
        except HttpError as error:
            return self.fail(error.answer)
        self.read_body()

    def _read_fields(self, fields: bytes) -> None:
        self._conditions = read_preconditions(fields)
        if _RANGE_FIELD.search(fields):  # RFC 9110 §14.5
            raise answers.bad_request("a value is written whole, so Content-Range is not allowed")
        if values := _FLAGS_FIELD.findall(fields):
            text = b",".join(values).strip()
            if not (text.isdigit() and len(text) <= 10 and int(text) < 1 << 32):
                raise answers.bad_request("Memcached-Flags takes one number, from 0 to 4294967295")
            self._flags = int(text)
            if self._flags and not self._stores.dialect.has_flags:
                raise answers.bad_request("Redis cannot keep Memcached-Flags")

    def on_whole_body(self, body: bytes) -> None:
        value = body if self.request.method == b"PUT" else None
        condition = self._may_replace if self._conditions else None
        self._write = write = Write(self._key, value, self._seconds, self._flags, condition, self)
        self._stores.run(write, perf_counter())

    def _may_replace(self, old: Item | None) -> bool:
        assert self._conditions is not None
        return not self._conditions.failure(tag_of(old.value, old.flags) if old else None, False)

    def on_done(self) -> None:
        write, self._write = self._write, None
        assert write is not None
        self.node = write.node
        if write.failure is not None:
            self.conclude(answer_to(write.failure))
        elif write.outcome is not DONE:
            self.conclude(_OWN_ANSWERS[write.outcome])
        else:
            head = _DELETED if write.value is None else _STORED % tag_of(write.value, write.flags)
            _respond(self, self._node_header, 204, head, b"")

    def leave_node(self) -> None:
        if self._write is not None:
            self.node = self._write.node


def _key(pool: StorePool, path: bytes) -> bytes:
    """Raise HttpError if the path names none."""
    if len(path) < 2:
        raise HttpError(_NO_KEY)
    try:
        return pool.take_key(unquote_to_bytes(path[1:]) if _PERCENT in path else path[1:])
    except NodeError as error:
        raise HttpError(answer_to(error.failure)) from None


def _respond(exchange: Exchange, node_header: bytes, status: int, head: bytes, body: bytes) -> None:
    node, client = exchange.node, exchange.client
    assert node is not None
    if not exchange.is_over:
        date = client.context.date
        added = date + node_header + node.label if len(node_header) else date
        exchange.send_whole(status, head, added, body)
        exchange.end(exchange.count(node))
