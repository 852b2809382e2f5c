"""Copying written keys from one node to another. Those that come during a batch share the next."""

import asyncio
from itertools import islice
from time import perf_counter

from mypy_extensions import trait

from proxy.ipc.messages import Receipt, Symptom
from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.copying import COPY_REFUSED, MAX_BATCH_BYTES, Batches, copying
from proxy.net.stores.dialogue import Dialogue
from proxy.net.stores.pipelined import MAX_REPLY
from proxy.worker.pools.node import Owner
from proxy.worker.pools.store_gate import StoreGate
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.tasks import start_task


@trait
class CopyWaiter:
    __slots__ = ()

    def on_copied(self, failure: Failure | None) -> None:
        """Called once for each key that it has added."""
        raise NotImplementedError


class Countdown(CopyWaiter):
    """For a coroutine that waits for so many callbacks. It gets the first failure."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._failure: Failure | None = None
        self._done = asyncio.Event()

    def on_copied(self, failure: Failure | None) -> None:
        self._count -= 1
        self._failure = self._failure or failure
        if not self._count:
            self._done.set()

    def on_receipt(self, receipt: Receipt) -> None:
        self.on_copied(receipt.failure)

    def on_resumed(self, now: float) -> None:
        self.on_copied(None)

    async def wait(self) -> None:
        if self._count:
            await self._done.wait()
        if self._failure is not None:
            raise NodeError(self._failure)


class Copier:
    """It keeps the links that it began with, so it never reads a primary that has restarted."""

    def __init__(
        self, pool: Owner, gate: StoreGate, primary: StoreNode, secondary: StoreNode
    ) -> None:
        self._pool, self._gate = pool, gate
        self._primary, self._secondary = primary, secondary
        self._from, self._to = primary.link, secondary.link
        self._waiting: dict[bytes, list[CopyWaiter]] = {}
        self._batches = Batches()
        self._is_running = False
        self._batch: dict[bytes, list[CopyWaiter]] = {}
        self._dialogue: Dialogue | None = None

    def add(self, key: bytes, waiter: CopyWaiter) -> None:
        waiters = self._waiting.get(key)
        if waiters is None:
            self._waiting[key] = [waiter]
        else:
            waiters.append(waiter)
        if not self._is_running:
            self._is_running = True
            self._secondary.inflight += 1
            self._pool.context.turn.call_soon(self._begin_batch)

    def _begin_batch(self) -> None:
        try:
            self._check()
        except NodeError as error:
            return self._end_batch(error.failure)
        source, target = self._from.open_connection, self._to.open_connection
        if source is None or target is None:
            return start_task(self._connect())
        waiting, size = self._waiting, self._batches.size
        if len(waiting) <= size:
            self._batch, self._waiting = waiting, {}
        else:
            self._batch = {key: waiting.pop(key) for key in list(islice(waiting, size))}
        keys, limit = list(self._batch), self._from.config.max_value
        steps = copying(keys, source, target, self._batches, limit, self._check)
        room = 2 * MAX_BATCH_BYTES if len(keys) > 1 else MAX_REPLY
        self._dialogue = dialogue = Dialogue(steps, self._end_batch, room)
        dialogue.advance(None)

    async def _connect(self) -> None:
        try:
            await self._from.connection()
            await self._to.connection()
        except NodeError as error:
            return self._end_batch(error.failure)
        self._begin_batch()

    def _end_batch(self, failure: Failure | None) -> None:
        if failure is failures.NO_ROOM and len(self._batch) > 1:  # The values were too large.
            self._batches.size, batch, self._batch = 1, self._batch, {}
            for key, waiters in batch.items():
                self._waiting.setdefault(key, []).extend(waiters)
            return self._begin_batch()
        secondary, dialogue, batches = self._secondary, self._dialogue, [self._batch]
        self._batch, self._dialogue = {}, None
        if failure is not None:  # The rest would each wait as long, only to fail too.
            self._pool.suspect(secondary.name, Symptom.SILENT)
            batches.append(self._waiting)
            self._waiting = {}
        elif dialogue is not None:
            secondary.silent_since = 0.0
            if dialogue.result is not None:  # It has refused a value, and so lacks that key.
                secondary.counters.count_error(COPY_REFUSED)
        for batch in batches:
            for waiters in batch.values():
                for waiter in waiters:
                    waiter.on_copied(failure)
        if self._waiting:
            return self._begin_batch()
        self._is_running = False
        secondary.inflight -= 1

    def _check(self) -> None:
        if perf_counter() >= self._gate.lease:
            raise NodeError(failures.BEHIND)
        primary, secondary = self._primary, self._secondary
        are_same = primary.link is self._from and secondary.link is self._to
        if not (are_same and primary.usable and secondary.usable):
            raise NodeError(failures.NO_NODE)
