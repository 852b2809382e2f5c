"""Copying written keys from one node to another. Those that come during a batch share the next."""

import asyncio
from itertools import islice
from time import perf_counter

from mypy_extensions import trait

from proxy.ipc.messages import Receipt, Symptom
from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.copying import Batches, copy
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

    def add(self, key: bytes, waiter: CopyWaiter) -> None:
        waiters = self._waiting.get(key)
        if waiters is None:
            self._waiting[key] = [waiter]
        else:
            waiters.append(waiter)
        if not self._is_running:
            self._is_running = True
            start_task(self._run())

    async def _run(self) -> None:
        while self._waiting:
            batch, size = self._waiting, self._batches.size
            if len(batch) <= size:
                self._waiting = {}
            else:
                batch = {key: self._waiting.pop(key) for key in list(islice(batch, size))}
            failure = await self._copy(list(batch))
            if failure is not None:  # The rest would each wait as long, only to fail too.
                for key, waiters in self._waiting.items():
                    batch.setdefault(key, []).extend(waiters)
                self._waiting = {}
            for waiters in batch.values():
                for waiter in waiters:
                    waiter.on_copied(failure)
        self._is_running = False

    async def _copy(self, keys: list[bytes]) -> Failure | None:
        secondary = self._secondary
        secondary.inflight += 1
        try:
            self._check()
            source, target = await self._from.connection(), await self._to.connection()
            refusal = await copy(keys, source, target, self._batches, self._check)
        except NodeError as error:
            self._pool.suspect(secondary.name, Symptom.SILENT)
            return error.failure
        finally:
            secondary.inflight -= 1
        secondary.silent_since = 0.0
        if refusal is not None:
            secondary.counters.count_error(refusal.reason)
        return None

    def _check(self) -> None:
        if perf_counter() >= self._gate.lease:
            raise NodeError(failures.BEHIND)
        primary, secondary = self._primary, self._secondary
        are_same = primary.link is self._from and secondary.link is self._to
        if not (are_same and primary.usable and secondary.usable):
            raise NodeError(failures.NO_NODE)
