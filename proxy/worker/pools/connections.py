"""One worker's connections to one HTTP node."""

import asyncio
import select
from collections import OrderedDict
from enum import Enum, auto
from time import perf_counter
from typing import Final

from proxy.ipc.config import HttpPoolConfig
from proxy.ipc.messages import NodeView, Symptom
from proxy.net import failures
from proxy.net.failures import NodeError
from proxy.worker.pools.node import Node, Owner
from proxy.worker.pools.upstream import Borrower, Lender, Upstream

# No server closes a connection for being idle as briefly as this.
SURELY_OPEN: Final = 0.2


class Reuse(Enum):
    """Whether a request may take an idle connection, which the node could be closing just then."""

    ALWAYS = auto()  # It can be sent again.
    IF_SURELY_OPEN = auto()
    NEVER = auto()


ALWAYS: Final = Reuse.ALWAYS


class Connections(Lender):
    def __init__(self, owner: Owner, name: str, view: NodeView, config: HttpPoolConfig) -> None:
        Lender.__init__(self, owner, name, view)
        self.config = config
        self._connections: set[Upstream] = set()
        self._idle: list[Upstream] = []  # the most recently used last
        self._connecting: dict[Borrower, asyncio.Task[None]] = {}
        self._waiting: OrderedDict[Borrower, float] = OrderedDict()  # with their deadlines

    def lend(self, exchange: Borrower, reuse: Reuse) -> None:
        """Call the exchange's `on_connected` or `on_connect_failed`, now or later."""
        idle = self._idle
        if idle and (reuse is ALWAYS or (reuse is not Reuse.NEVER and _is_surely_open(idle[-1]))):
            exchange.on_connected(idle.pop(), 0.0)
        else:
            self._connect(exchange)

    def _connect(self, exchange: Borrower) -> None:
        config = self.config
        if self._idle and not self._has_room():
            self._idle[0].abort()
        if self._has_room():
            self._connecting[exchange] = asyncio.create_task(self._dial(exchange))
        elif len(self._waiting) < max(config.max_connections, 1024):
            self._waiting[exchange] = perf_counter() + config.queue_timeout
        else:
            exchange.on_connect_failed(failures.NODE_BUSY)

    def withdraw(self, exchange: Borrower) -> None:
        """The exchange no longer wants a connection."""
        self._waiting.pop(exchange, None)
        if task := self._connecting.pop(exchange, None):
            task.cancel()
            self._fill_vacancy()

    def take_back(self, upstream: Upstream) -> None:
        if self._waiting:
            exchange, _ = self._waiting.popitem(last=False)
            exchange.on_connected(upstream, upstream.idle_since)
        elif self._retired:
            upstream.abort()
        else:
            self._idle.append(upstream)

    def forget(self, upstream: Upstream) -> None:
        if upstream in self._connections:
            self._connections.remove(upstream)
            if upstream in self._idle:
                self._idle.remove(upstream)
            self._fill_vacancy()

    def retire(self) -> None:
        Lender.retire(self)
        while self._idle:
            self._idle[-1].abort()

    @property
    def is_unused(self) -> bool:
        return not (self._connections or self._connecting or self._waiting)

    def check_deadlines(self, now: float) -> None:
        idle, waiting = self._idle, self._waiting
        while idle and now - idle[0].idle_since > self.config.idle_timeout:
            idle[0].abort()
        while waiting and now > next(iter(waiting.values())):
            waiting.popitem(last=False)[0].on_connect_failed(failures.NODE_BUSY)

    def _has_room(self) -> bool:
        used = len(self._connections) + len(self._connecting)
        return used < self.config.max_connections

    def _fill_vacancy(self) -> None:
        if self._waiting and self._has_room():
            self._connect(self._waiting.popitem(last=False)[0])

    async def _dial(self, exchange: Borrower) -> None:
        owner = self._owner
        assert self.endpoint is not None  # A node without one is never usable.
        try:
            upstream = await owner.dialer.connect(
                self.endpoint, lambda: Upstream(self, owner.context), self.config.connect_timeout
            )
            if upstream.transport.is_closing():
                raise NodeError(failures.TERMINATED)
        except NodeError as error:
            del self._connecting[exchange]
            if error.failure is not failures.NO_RESOURCES:
                owner.suspect(self._name, Symptom.CONNECT_FAILED)
            self._fill_vacancy()
            exchange.on_connect_failed(error.failure)
        else:
            del self._connecting[exchange]
            self._connections.add(upstream)
            exchange.on_connected(upstream, perf_counter())


class Tally:
    """The requests in flight to all of a pool's nodes."""

    __slots__ = ("inflight",)

    def __init__(self) -> None:
        self.inflight = 0


class HttpNode(Node):
    __slots__ = ("connections", "total")

    connections: Connections

    def __init__(self, name: str, total: Tally) -> None:
        Node.__init__(self, name)
        self.total = total


def _is_surely_open(upstream: Upstream) -> bool:
    if perf_counter() - upstream.idle_since > SURELY_OPEN:
        return False
    # The node's close may have arrived without the event loop having got to it.
    return not upstream.has_event(select.POLLIN)
