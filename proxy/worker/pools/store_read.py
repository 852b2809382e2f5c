"""The exchange for GET and HEAD on a store.

A key that is moving is copied before it is deleted. So a read that tries the primary, the others
and the primary again cannot miss it.
"""

from enum import Enum, auto
from time import perf_counter
from typing import Any

from proxy.net.stores.base import Failure
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer, HttpError
from proxy.protocols.http1.preconditions import Preconditions, read_preconditions, tag_of
from proxy.worker.pools.node import Node
from proxy.worker.pools.store_command import (
    BAD_QUERY,
    BRIEF_WAIT,
    PRECONDITION_FAILED,
    StoreExchange,
    as_client_sees,
)

# With fewer requests than this on their way to a node, values are asked for whatever their size.
FEW = 4

_HIT = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/octet-stream\r\nX-Content-Type-Options: nosniff"
    b'\r\nETag: "%b"\r\nContent-Length: %d'
)
_FLAGS = b"\r\nMemcached-Flags: %d"
_NOT_MODIFIED = b'HTTP/1.1 304 Not Modified\r\nETag: "%b"'
_MISS = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0"


class Step(Enum):
    """What a node has been asked for. Room is reserved for a large value before it is fetched."""

    PEEK = auto()
    SIZE = auto()
    WHOLE = auto()


PEEK, SIZE, WHOLE = Step


class Read(StoreExchange):
    __slots__ = (
        *("_key", "_primary", "_others", "_command", "_waiting_since"),
        *("_conditions", "_epoch", "_step", "_reserved", "_tried", "_doubt"),
    )

    def start(self) -> None:
        path, _, query = self.request.target.partition(b"?")
        self._conditions: Preconditions | None = None
        self._reserved = 0
        if query:
            return self.fail(BAD_QUERY)
        if self.request.rules.instructs_store:
            try:
                self._conditions = read_preconditions(self.request.fields)
            except HttpError as error:
                return self.fail(error.answer)
        if self._take_key(path):
            self.route()

    def route(self) -> None:
        worker = self.downstream.worker
        if not self._find_nodes():
            return
        if perf_counter() < worker.gate.lease or not (self._others or self._primary.usable):
            self._epoch, self._tried = worker.gate.view.epoch, 0
            self._doubt: Answer | None = None  # why one of the others could not be asked
            self._ask(self._primary)
        elif not self._wait(BRIEF_WAIT):
            self.conclude(answers.BEHIND)

    def _ask(self, node: Node) -> None:
        protocol = self.downstream.worker.protocol
        if protocol.peek_bytes and node.inflight >= FEW:
            self._step = PEEK
            self._send(node, protocol.peek_command(self._key))
        else:
            self._step = WHOLE
            self._send(node, protocol.get_command(self._key))

    def on_reply(self, reply: Any) -> None:
        protocol = self.downstream.worker.protocol
        if type(reply) is bytes:
            if self._step is WHOLE or 0 < len(reply) < protocol.peek_bytes:
                self._hit(reply, 0)
            elif reply:
                self._look_closer(SIZE, protocol.size_command(self._key))
            else:  # an empty value, or none
                self._look_closer(WHOLE, protocol.get_command(self._key))
        elif type(reply) is Failure:
            self._try_next(as_client_sees(reply.answer))
        elif self._step is SIZE:
            if self.downstream.exchange is not self or not self.downstream.worker.reserve(reply):
                return self.conclude(answers.NO_MEMORY)
            self._reserved = reply
            self._look_closer(WHOLE, protocol.get_command(self._key))
        elif item := protocol.item_in(reply):
            self._hit(item.value, item.flags)
        else:
            self._try_next(None)

    def check_deadlines(self, now: float) -> None:
        self.downstream.worker.hold(self._reserved)
        super().check_deadlines(now)

    def _look_closer(self, step: Step, command: bytes) -> None:
        assert self.node is not None
        self._step = step
        self._send(self.node, command)

    def _hit(self, value: bytes, flags: int) -> None:
        assert self.node is not None
        self.node.counters.cache_results["hit"] += 1
        tag, size = tag_of(value, flags), len(value)
        if self._conditions and (status := self._conditions.failure(tag, is_read=True)):
            if status == 412:
                return self.conclude(PRECONDITION_FAILED)
            return self._respond(304, _NOT_MODIFIED % tag)
        if size >= 65536 and not (self._reserved or self.downstream.worker.reserve(size)):
            return self.conclude(answers.NO_MEMORY)
        head = _HIT % (tag, size)
        self._respond(200, head + _FLAGS % flags if flags else head, value)

    def _try_next(self, failure: Answer | None) -> None:
        """The last node did not have the key, or could not say."""
        node, others, tried = self.node, self._others, self._tried
        assert node is not None
        self._tried += 1
        if node is not self._primary:
            self._doubt = self._doubt or failure
        if tried < len(others):
            others[tried].counters.handoffs += 1
            self._ask(others[tried])
        elif node is not self._primary:
            self._ask(self._primary)
        elif self._epoch != self.downstream.worker.gate.view.epoch:
            self.route()  # The key may have moved by the newer ring.
        elif answer := failure or self._doubt:
            self.conclude(answer)
        else:
            node.counters.cache_results["miss"] += 1
            self._respond(404, _MISS)
