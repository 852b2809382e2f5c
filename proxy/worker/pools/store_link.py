"""One worker's one pipelined connection to one store."""

import asyncio
from dataclasses import replace
from time import perf_counter
from typing import Final, cast

from xxhash import xxh3_64_intdigest

from proxy.ipc.config import StorePoolConfig
from proxy.ipc.messages import NodeView, Symptom
from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores import PROTOCOLS
from proxy.net.stores.base import StoreConnection
from proxy.net.stores.receivers import Receiver
from proxy.worker.pools.node import Link, Node, Owner
from proxy.worker.pools.store_gate import Count, StoreGate

MAX_COMMANDS: Final = 131_072
MAX_UNSENT: Final = 64 << 20
# How long the supervisor may take to find out why a store has no count.
DOUBT_SECONDS: Final = 2.0


class StoreLink(Link):
    def __init__(
        self, owner: Owner, node: Node, view: NodeView, config: StorePoolConfig, gate: StoreGate
    ) -> None:
        Link.__init__(self, owner, node.name, view)
        self.config = config
        # For cas tokens. Every instance gives the same contents the same salt.
        where = view.endpoint and (view.endpoint.run or f"{view.endpoint.ip} {view.endpoint.port}")
        self.salt: int = xxh3_64_intdigest(f"{view.id} {where}".encode()) >> 12
        self._view = view
        self._is_resp3 = False
        self._twin: StoreLink | None = None
        self._node = node
        self._gate = gate
        self._count = Count(view.id, view.endpoint.run if view.endpoint else "")
        self._connection: StoreConnection | None = None
        self._dialing: asyncio.Task[Failure | None] | None = None
        self._waiting: list[tuple[bytes, Receiver, bool]] = []
        self._waiting_bytes = 0
        self._owing_since = 0.0
        self._unsent = 0

    def configure(self, config: StorePoolConfig) -> None:
        self.config = config
        if self._twin is not None:
            self._twin.config = config

    def in_resp3(self) -> "StoreLink":
        """A second connection, for the clients of Redis that want replies in RESP3."""
        if self._twin is None:
            self._twin = StoreLink(self._owner, self._node, self._view, self.config, self._gate)
            self._twin._is_resp3 = True
        return self._twin

    def send(self, command: bytes, receiver: Receiver, writes: bool) -> None:
        """The receiver gets its frame or a Failure, now or later."""
        connection = self.open_connection
        if connection is None:
            self._wait(command, receiver, writes)
        elif connection.owed >= MAX_COMMANDS or (
            len(command) >= 1024 and connection.transport.get_write_buffer_size() >= MAX_UNSENT
        ):
            receiver.lose(failures.NODE_BUSY)
        else:
            connection.send(command, receiver, writes)

    @property
    def open_connection(self) -> StoreConnection | None:
        connection = self._connection
        return connection if connection is not None and connection.is_open else None

    async def connection(self) -> StoreConnection:
        """For work of several steps. Raise NodeError if there is none to be had."""
        if self.open_connection is None:
            self._dialing = self._dialing or asyncio.create_task(self._dial())
            if failure := await asyncio.shield(self._dialing):
                raise NodeError(failure)
        assert self._connection is not None
        if self._connection.owed >= MAX_COMMANDS:
            raise NodeError(failures.NODE_BUSY)
        return self._connection

    @property
    def is_unused(self) -> bool:
        if self._twin is not None and not self._twin.is_unused:
            return False
        return self._dialing is None and self.open_connection is None

    def check_deadlines(self, now: float) -> None:
        if self._twin is not None:
            self._twin._retired = self._retired
            self._twin.check_deadlines(now)
        connection = self.open_connection
        if connection is None:
            return
        config, unsent = self.config, connection.transport.get_write_buffer_size()
        is_taking, self._unsent = unsent < self._unsent, unsent
        if connection.is_idle:
            self._owing_since = 0.0
            if self._retired:
                connection.close()
        elif self._node.is_frozen:
            connection.close(failures.FROZEN)
        elif connection.heard_at or is_taking or not self._owing_since:
            connection.heard_at, self._owing_since = 0.0, now
        elif now - self._owing_since > min(config.silence_timeout, config.read_timeout):
            connection.close(failures.STALLED)

    def _on_count(self, count: int) -> None:
        node = cast(StoreNode, self._node)
        if count:
            node.doubted_until = 0.0
            if not self._count.highest:
                self._gate.counts.append(self._count)
            self._count.highest = count
        else:
            node.doubted_until = node.doubted_until or perf_counter() + DOUBT_SECONDS
            self._gate.uncounted.add(self._count.of)
            self._owner.suspect(self._name, Symptom.NO_COUNT)

    def _wait(self, command: bytes, receiver: Receiver, writes: bool) -> None:
        if len(self._waiting) >= MAX_COMMANDS or self._waiting_bytes >= MAX_UNSENT:
            return receiver.lose(failures.NODE_BUSY)
        self._waiting.append((command, receiver, writes))
        self._waiting_bytes += len(command)
        self._dialing = self._dialing or asyncio.create_task(self._dial())

    async def _dial(self) -> Failure | None:
        owner, config = self._owner, self.config
        failure: Failure | None = None
        assert self.endpoint is not None  # A node without one is never usable.
        try:
            self._connection = await PROTOCOLS[config.protocol].open(
                owner.dialer,
                self.endpoint,
                replace(config.login, is_resp3=self._is_resp3),
                config.connect_timeout,
                owner.context.turn,
            )
            self._connection.on_count = self._on_count
        except NodeError as error:
            failure = replace(error.failure, lost=False, refused=False)
            if error.failure is not failures.NO_RESOURCES:
                owner.suspect(self._name, Symptom.CONNECT_FAILED)
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        self._dialing, self._owing_since = None, 0.0
        for command, receiver, writes in waiting:
            if failure:
                receiver.lose(failure)
            else:
                self.send(command, receiver, writes)
        return failure


class StoreNode(Node):
    __slots__ = ("link", "shunned", "doubted_until")

    link: StoreLink

    def __init__(self, name: str) -> None:
        Node.__init__(self, name)
        self.shunned = 0  # For so many sweeps, reads prefer other replicas: one has just failed.
        self.doubted_until = 0.0  # It has lost its count of writes, and so may have been flushed.
