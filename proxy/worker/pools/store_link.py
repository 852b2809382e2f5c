"""One worker's one pipelined connection to one store."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from proxy.ipc.messages import NodeView, Symptom
from proxy.net.stores import PROTOCOLS
from proxy.net.stores.base import Callback, Failure, StoreConnection
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import HttpError

if TYPE_CHECKING:
    from proxy.worker.worker import Worker

MAX_COMMANDS = 16_384
MAX_UNSENT = 64 << 20


class StorePool:
    def __init__(self, worker: Worker, name: str, view: NodeView) -> None:
        self.endpoint = view.endpoint
        self._counted_as = (view.id, view.endpoint.run if view.endpoint else "")
        self._worker = worker
        self._name = name
        self._connection: StoreConnection | None = None
        self._dialing: asyncio.Task[Failure | None] | None = None
        self._waiting: list[tuple[bytes, Callback, bool]] = []
        self._waiting_bytes = 0
        self._owing_since = 0.0
        self._unsent = 0
        self._retired = False

    def send(self, command: bytes, callback: Callback, writes: bool = False) -> None:
        """Have the callback called with the reply or a Failure, now or later."""
        connection = self._connection
        if connection is None or not connection.is_open:
            self._wait(command, callback, writes)
        elif len(connection.callbacks) >= MAX_COMMANDS or (
            len(command) >= 1024 and connection.transport.get_write_buffer_size() >= MAX_UNSENT
        ):
            callback(Failure(answers.NODE_BUSY))
        elif writes:
            connection.send_write(command, callback)
        else:
            connection.callbacks.append(callback)
            connection.write(command)

    async def connection(self) -> StoreConnection:
        """For work of several steps. Raise HttpError if there is none to be had."""
        if self._connection is None or not self._connection.is_open:
            self._dialing = self._dialing or asyncio.create_task(self._dial())
            if failure := await asyncio.shield(self._dialing):
                raise HttpError(failure.answer)
        assert self._connection is not None
        if len(self._connection.callbacks) >= MAX_COMMANDS:
            raise HttpError(answers.NODE_BUSY)
        return self._connection

    def retire(self) -> None:
        self._retired = True

    @property
    def is_unused(self) -> bool:
        return self._dialing is None and not (self._connection and self._connection.is_open)

    def check_deadlines(self, now: float) -> None:
        connection, node = self._connection, self._worker.nodes.get(self._name)
        if connection is None or not connection.is_open:
            return
        config, unsent = self._worker.config, connection.transport.get_write_buffer_size()
        is_taking, self._unsent = unsent < self._unsent, unsent
        if connection.is_idle:
            self._owing_since = 0
            if self._retired:
                connection.close()
        elif node is not None and node.is_frozen:
            connection.close(answers.FROZEN)
        elif connection.heard or is_taking or not self._owing_since:
            connection.heard, self._owing_since = False, now
        elif now - self._owing_since > min(config.silence_timeout, config.read_timeout):
            connection.close(answers.STALLED)

    def _on_count(self, count: int) -> None:
        gate = self._worker.gate
        if count:
            gate.write_counts[self._counted_as] = count
        else:
            gate.uncounted.add(self._counted_as)
            self._worker.suspect(self._name, Symptom.NO_COUNT)

    def _wait(self, command: bytes, callback: Callback, writes: bool) -> None:
        if len(self._waiting) >= MAX_COMMANDS or self._waiting_bytes >= MAX_UNSENT:
            return callback(Failure(answers.NODE_BUSY))
        self._waiting.append((command, callback, writes))
        self._waiting_bytes += len(command)
        self._dialing = self._dialing or asyncio.create_task(self._dial())

    async def _dial(self) -> Failure | None:
        worker, failure = self._worker, None
        config = worker.config
        assert self.endpoint is not None  # A node without one is never usable.
        try:
            self._connection = await PROTOCOLS[config.backend].open(
                worker.dialer, self.endpoint, config.login, config.connect_timeout, worker.turn
            )
            self._connection.on_count = self._on_count
        except HttpError as error:
            failure = Failure(error.answer)
            if error.answer is not answers.NO_RESOURCES:
                worker.suspect(self._name, Symptom.CONNECT_FAILED)
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        self._dialing, self._owing_since = None, 0
        for command, callback, writes in waiting:
            if failure:
                callback(failure)
            else:
                self.send(command, callback, writes)
        return failure
