"""One worker's connections to one HTTP node."""

from __future__ import annotations

import asyncio
import select
from collections import OrderedDict
from enum import Enum, auto
from time import perf_counter
from typing import TYPE_CHECKING

from proxy.ipc.messages import Symptom
from proxy.net.dialing import Endpoint
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import HttpError
from proxy.worker.pools.upstream import Upstream

if TYPE_CHECKING:
    from proxy.worker.exchanges.attempts import Attempts
    from proxy.worker.worker import Worker

# No server closes a connection for being idle as briefly as this.
SURELY_OPEN = 0.2


class Reuse(Enum):
    """Whether a request may take an idle connection, which the node could be closing just then."""

    ALWAYS = auto()  # It can be sent again.
    IF_SURELY_OPEN = auto()
    NEVER = auto()


ALWAYS = Reuse.ALWAYS


class Pool:
    def __init__(self, worker: Worker, name: str, endpoint: Endpoint | None) -> None:
        self.endpoint = endpoint
        self._connections: set[Upstream] = set()
        self._worker = worker
        self._name = name
        self._idle: list[Upstream] = []  # the most recently used last
        self._connecting: dict[Attempts, asyncio.Task[None]] = {}
        self._waiting: OrderedDict[Attempts, float] = OrderedDict()  # with their deadlines
        self._retired = False

    def lend(self, exchange: Attempts, reuse: Reuse) -> None:
        """Call the exchange's `on_connected` or `on_connect_failed`, now or later."""
        idle = self._idle
        if idle and (reuse is ALWAYS or (reuse is not Reuse.NEVER and _is_surely_open(idle[-1]))):
            exchange.on_connected(idle.pop())
        else:
            self._connect(exchange)

    def _connect(self, exchange: Attempts) -> None:
        config = self._worker.config
        if self._idle and not self._has_room():
            self._idle[0].abort()
        if self._has_room():
            self._connecting[exchange] = asyncio.create_task(self._dial(exchange))
        elif len(self._waiting) < max(config.max_node_connections, 1024):
            self._waiting[exchange] = perf_counter() + config.queue_timeout
        else:
            exchange.on_connect_failed(answers.NODE_BUSY)

    def withdraw(self, exchange: Attempts) -> None:
        """The exchange no longer wants a connection."""
        self._waiting.pop(exchange, None)
        if task := self._connecting.pop(exchange, None):
            task.cancel()
            self._fill_vacancy()

    def take_back(self, upstream: Upstream) -> None:
        if self._waiting:
            exchange, _ = self._waiting.popitem(last=False)
            exchange.active_at = upstream.idle_since
            exchange.on_connected(upstream)
        elif self._retired:
            upstream.abort()
        else:
            self._idle.append(upstream)

    def forget(self, upstream: Upstream) -> None:
        """The connection is closed, or is no longer the pool's."""
        if upstream in self._connections:
            self._connections.remove(upstream)
            if upstream in self._idle:
                self._idle.remove(upstream)
            self._fill_vacancy()

    def retire(self) -> None:
        """Let the exchanges under way finish, and keep no connection after them."""
        self._retired = True
        while self._idle:
            self._idle[-1].abort()

    @property
    def is_unused(self) -> bool:
        return not (self._connections or self._connecting or self._waiting)

    def check_deadlines(self, now: float) -> None:
        idle, waiting = self._idle, self._waiting
        while idle and now - idle[0].idle_since > self._worker.config.node_idle_timeout:
            idle[0].abort()
        while waiting and now > next(iter(waiting.values())):
            waiting.popitem(last=False)[0].on_connect_failed(answers.NODE_BUSY)

    def _has_room(self) -> bool:
        used = len(self._connections) + len(self._connecting)
        return used < self._worker.config.max_node_connections

    def _fill_vacancy(self) -> None:
        if self._waiting and self._has_room():
            self._connect(self._waiting.popitem(last=False)[0])

    async def _dial(self, exchange: Attempts) -> None:
        worker = self._worker
        assert self.endpoint is not None  # A node without one is never usable.
        try:
            upstream = await worker.dialer.connect(
                self.endpoint, lambda: Upstream(self, worker.turn), worker.config.connect_timeout
            )
            if upstream.transport.is_closing():
                raise HttpError(answers.TERMINATED)
        except HttpError as error:
            del self._connecting[exchange]
            if error.answer is not answers.NO_RESOURCES:
                worker.suspect(self._name, Symptom.CONNECT_FAILED)
            self._fill_vacancy()
            exchange.on_connect_failed(error.answer)
        else:
            del self._connecting[exchange]
            self._connections.add(upstream)
            exchange.active_at = perf_counter()
            exchange.on_connected(upstream)


def _is_surely_open(upstream: Upstream) -> bool:
    if perf_counter() - upstream.idle_since > SURELY_OPEN:
        return False
    # The node's close may have arrived without the event loop having got to it.
    return not upstream.has_event(select.POLLIN)
