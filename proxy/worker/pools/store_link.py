"""One worker's one pipelined connection to one store."""

import asyncio
from dataclasses import replace
from typing import Final

from proxy.ipc.config import StorePoolConfig
from proxy.ipc.messages import NodeView, Symptom
from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores import PROTOCOLS
from proxy.net.stores.base import StoreConnection
from proxy.net.stores.receivers import Receiver
from proxy.worker.pools.node import Link, Node, Owner
from proxy.worker.pools.store_gate import StoreGate

MAX_COMMANDS: Final = 16_384
MAX_UNSENT: Final = 64 << 20


class StoreLink(Link):
    def __init__(
        self, owner: Owner, node: Node, view: NodeView, config: StorePoolConfig, gate: StoreGate
    ) -> None:
        Link.__init__(self, owner, node.name, view)
        self.config = config
        self._node = node
        self._gate = gate
        self._counted_as = (view.id, view.endpoint.run if view.endpoint else "")
        self._connection: StoreConnection | None = None
        self._dialing: asyncio.Task[Failure | None] | None = None
        self._waiting: list[tuple[bytes, Receiver, bool]] = []
        self._waiting_bytes = 0
        self._owing_since = 0.0
        self._unsent = 0

    def send(self, command: bytes, receiver: Receiver, writes: bool = False) -> None:
        """The receiver gets the reply or a Failure, now or later."""
        connection = self._connection
        if connection is None or not connection.is_open:
            self._wait(command, receiver, writes)
        elif connection.owed >= MAX_COMMANDS or (
            len(command) >= 1024 and connection.transport.get_write_buffer_size() >= MAX_UNSENT
        ):
            receiver.receive(failures.NODE_BUSY)
        else:
            connection.send(command, receiver, writes)

    async def connection(self) -> StoreConnection:
        """For work of several steps. Raise NodeError if there is none to be had."""
        if self._connection is None or not self._connection.is_open:
            self._dialing = self._dialing or asyncio.create_task(self._dial())
            if failure := await asyncio.shield(self._dialing):
                raise NodeError(failure)
        assert self._connection is not None
        if self._connection.owed >= MAX_COMMANDS:
            raise NodeError(failures.NODE_BUSY)
        return self._connection

    @property
    def is_unused(self) -> bool:
        return self._dialing is None and not (self._connection and self._connection.is_open)

    def check_deadlines(self, now: float) -> None:
        connection = self._connection
        if connection is None or not connection.is_open:
            return
        config, unsent = self.config, connection.transport.get_write_buffer_size()
        is_taking, self._unsent = unsent < self._unsent, unsent
        if connection.is_idle:
            self._owing_since = 0.0
            if self._retired:
                connection.close()
        elif self._node.is_frozen:
            connection.close(failures.FROZEN)
        elif connection.heard or is_taking or not self._owing_since:
            connection.heard, self._owing_since = False, now
        elif now - self._owing_since > min(config.silence_timeout, config.read_timeout):
            connection.close(failures.STALLED)

    def _on_count(self, count: int) -> None:
        gate = self._gate
        if count:
            gate.write_counts[self._counted_as] = count
        else:
            gate.uncounted.add(self._counted_as)
            self._owner.suspect(self._name, Symptom.NO_COUNT)

    def _wait(self, command: bytes, receiver: Receiver, writes: bool) -> None:
        if len(self._waiting) >= MAX_COMMANDS or self._waiting_bytes >= MAX_UNSENT:
            return receiver.receive(failures.NODE_BUSY)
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
                config.login,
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
                receiver.receive(failure)
            else:
                self.send(command, receiver, writes)
        return failure


class StoreNode(Node):
    __slots__ = ("link",)

    link: StoreLink
