"""The exchange for PUT and DELETE on a store.

A key that is moving is first fetched to its primary, so that one command on one node decides the
write, and any condition on it.
"""

import asyncio
import contextlib
import random
import re
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from proxy.net.stores.base import Failure, Item
from proxy.net.stores.moving import move
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer, HttpError
from proxy.protocols.http1.fields import named
from proxy.protocols.http1.preconditions import Preconditions, read_preconditions, tag_of
from proxy.protocols.http1.request import Request
from proxy.worker.exchanges.exchange import WholeBodyExchange
from proxy.worker.listeners.downstream import Downstream
from proxy.worker.pools.node import Node
from proxy.worker.pools.store_command import (
    BAD_QUERY,
    MAX_TTL,
    PRECONDITION_FAILED,
    StoreExchange,
    as_client_sees,
)

# How long a write waits for every instance to have a new ring. A silent one is given up on sooner.
RING_WAIT = 8
MAX_ATTEMPTS = 50

_TTL = re.compile(rb"ttl=([0-9]{1,10})")
_FLAGS, _RANGE = named(b"memcached-flags"), named(b"content-range")
_DELETED = b"HTTP/1.1 204 No Content"
_STORED = _DELETED + b'\r\nETag: "%b"'
_NOT_ALLOWED = answers.failure(
    405, "http_request_error", "use GET, HEAD, PUT or DELETE", b"\r\nAllow: GET, HEAD, PUT, DELETE"
)
_CONTENDED = answers.failure(503, "proxy_internal_error", "the key keeps changing; try again")


class _Unmoved(HttpError):
    """Both nodes answer, yet the key has stayed where it was."""


class _Overtaken(Exception):
    """The ring has changed under a write that has not been carried out yet."""


class Write(StoreExchange, WholeBodyExchange):
    """Once begun it goes on to its end, even if the client leaves."""

    __slots__ = (
        *("_key", "_primary", "_others", "_command", "_waiting_since"),
        *("_conditions", "_value", "_seconds", "_flags", "_task"),
    )
    _writes = True

    def __init__(self, downstream: Downstream, request: Request) -> None:
        WholeBodyExchange.__init__(self, downstream, request, downstream.worker.config.max_value)
        self._conditions: Preconditions | None = None
        self._value: bytes | None = None  # None for a DELETE
        self._seconds: int | None = None
        self._flags = 0

    def start(self) -> None:
        request = self.request
        path, _, query = request.target.partition(b"?")
        if request.method not in (b"PUT", b"DELETE"):
            return self.fail(_NOT_ALLOWED)
        if query:
            ttl = _TTL.fullmatch(query)
            if not (ttl and request.method == b"PUT" and 0 < int(ttl[1]) <= MAX_TTL):
                return self.fail(BAD_QUERY)
            self._seconds = int(ttl[1])
        if request.rules.instructs_store:
            try:
                self._read_fields(request.fields)
            except HttpError as error:
                return self.fail(error.answer)
        if self._take_key(path):
            self.read_body()

    def _read_fields(self, fields: bytes) -> None:
        self._conditions = read_preconditions(fields)
        if _RANGE.search(fields):  # RFC 9110 §14.5
            raise answers.bad_request("a value is written whole, so Content-Range is not allowed")
        if values := _FLAGS.findall(fields):
            text = b",".join(values).strip()
            if not (text.isdigit() and len(text) <= 10 and int(text) < 1 << 32):
                raise answers.bad_request("Memcached-Flags takes one number, from 0 to 4294967295")
            self._flags = int(text)
            if self._flags and not self.downstream.worker.protocol.has_flags:
                raise answers.bad_request("Redis cannot keep Memcached-Flags")

    def on_whole_body(self, body: bytes) -> None:
        if self.request.method == b"PUT":
            self._value = body
        self.route()

    def route(self) -> None:
        gate = self.downstream.worker.gate
        if not self._find_nodes():
            return
        if gate.view.holds_writes:
            if not self._wait(RING_WAIT):
                self.give_up(answers.RING_CHANGING)
        elif perf_counter() >= gate.lease and (self._others or self._primary.usable):
            # It does not wait: its client may long have given up, and written again elsewhere.
            self.give_up(answers.BEHIND)
        else:
            gate.open_writes[self] = gate.written_epoch = gate.view.epoch
            if self._others or self._conditions:
                self._task = asyncio.create_task(self._write_in_steps())
            else:
                self._send(self._primary, self._final_command())

    def _final_command(self) -> bytes:
        protocol = self.downstream.worker.protocol
        if self._value is None:
            return protocol.delete_command(self._key)
        return protocol.set_command(self._key, self._value, self._seconds, self._flags)

    def on_reply(self, reply: Any) -> None:
        gate, value = self.downstream.worker.gate, self._value
        if type(reply) is not Failure:
            if perf_counter() < gate.lease and gate.was_awaited(gate.open_writes[self]):
                del gate.open_writes[self]
                self._respond(
                    204, _DELETED if value is None else _STORED % tag_of(value, self._flags)
                )
            else:  # The key may have moved on meanwhile, and this copy must not come back.
                self._invalidate(answers.BEHIND)
        elif reply.refused and value is not None:
            self.give_up(reply.answer)
        else:  # The node may still hold the old value, or may get the new one late.
            self._invalidate(None if value is None else as_client_sees(reply.answer))

    def _invalidate(self, failure: Answer | None) -> None:
        """Have the key deleted from the primary, now or before it is next used; then answer."""

        def answer(verdict: Answer) -> None:
            gate = self.downstream.worker.gate
            is_sound = verdict.error or gate.was_awaited(gate.open_writes[self])
            self.give_up(failure or (verdict if is_sound else answers.BEHIND))

        self.downstream.worker.invalidate(self._key, self._primary.id, answer, failure is not None)

    def give_up(self, answer: Answer) -> None:
        self.downstream.worker.gate.open_writes.pop(self, None)
        self.conclude(answer)

    async def _write_in_steps(self) -> None:
        self.node = self._primary
        try:
            for other in self._others:
                await self._clear(other)
            if self._conditions:
                return await self._compare_and_write(self._conditions)
            self._check(self._primary if self._value is not None else None)
        except HttpError as error:
            return self.give_up(as_client_sees(error.answer))
        except _Overtaken:
            del self.downstream.worker.gate.open_writes[self]
            self._waiting_since = 0.0
            return self.route()
        self._send(self._primary, self._final_command())

    async def _clear(self, other: Node) -> None:
        """See to it that a node other than the primary will never serve the key."""
        try:
            return await self._fetch_from(other)
        except HttpError as error:
            # A PUT that is bound to fail does not cost the key its old value.
            can_do_without = isinstance(error, _Unmoved) or not other.usable or self._value is None
            if self._conditions or not can_do_without:
                raise
        self._check(None)
        verdict: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self.downstream.worker.invalidate(self._key, other.id, verdict.set_result)
        if (await verdict).error:
            raise HttpError(verdict.result())

    async def _fetch_from(self, other: Node) -> None:
        for _ in range(3):
            with self._using(self._primary), self._using(other):
                source, target = (
                    await other.store.connection(),
                    await self._primary.store.connection(),
                )
                moved = await move([self._key], source, target, lambda: self._check(other))
            if not moved.left:
                return
        if moved.refusal and self._value is not None and not self._conditions:
            # The old value is about to be deleted, which it must not be if the new is refused too.
            await target.ask([self._final_command()], writes=True)
        raise _Unmoved(moved.refusal or _CONTENDED)

    async def _compare_and_write(self, conditions: Preconditions) -> None:
        new = None if self._value is None else Item(self._value, self._seconds, self._flags)
        for attempt in range(MAX_ATTEMPTS):
            with self._using(self._primary):
                store = await self._primary.store.connection()
                ((old, token),) = await store.look([self._key])
                self._check(self._primary)
                if conditions.failure(tag_of(old.value, old.flags) if old else None, is_read=False):
                    raise HttpError(PRECONDITION_FAILED)
                try:
                    (done,) = await store.swap([(self._key, token, new)]) if old or new else [True]
                except HttpError as error:  # Nobody knows whether it was carried out.
                    return self._invalidate(error.answer)
            if isinstance(done, Failure):
                raise HttpError(done.answer)
            if done:
                return self.on_reply(None)
            await asyncio.sleep(random.uniform(0, attempt / 1000))
        raise HttpError(_CONTENDED)

    @contextlib.contextmanager
    def _using(self, node: Node) -> Iterator[None]:
        self._check(node)
        node.inflight += 1
        try:
            yield
            node.silent_since = 0
        finally:
            node.inflight -= 1

    def _check(self, node: Node | None) -> None:
        gate = self.downstream.worker.gate
        if perf_counter() >= gate.lease or not gate.was_awaited(gate.open_writes[self]):
            raise HttpError(answers.BEHIND)
        if node is not None and not node.usable:
            is_overtaken = gate.open_writes[self] != gate.view.epoch
            raise _Overtaken if is_overtaken else HttpError(answers.NO_NODE)
