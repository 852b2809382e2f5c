"""Whether every instance has the stores' ring. Until they all have, writes wait.

Otherwise one could write a key to its new owner while another still wrote it to the old.
"""

import asyncio
import time
from collections.abc import Callable

from proxy.supervisor.state.peers import Peers
from proxy.supervisor.stores.stamps import Stamps
from proxy.supervisor.waiting import Signal
from proxy.supervisor.workers.workers import Workers


class Agreement:
    def __init__(
        self,
        pool: str,
        workers: Workers,
        peers: Peers,
        stamps: Stamps | None,
        on_change: Callable[[], None],
    ) -> None:
        self.agreed = -1  # the last epoch that every instance was known to have
        self._epoch = 0
        self._pool = pool
        self._workers = workers
        self._peers = peers
        self._stamps = stamps
        self._on_change = on_change
        self._news = Signal()
        self._told = -1

    def expect(self, epoch: int) -> None:
        """The workers have been sent this epoch."""
        self._epoch = epoch
        self._news.notify()

    async def run(self) -> None:
        while True:
            await self._news.until(lambda: self._epoch != self.agreed)
            began = time.monotonic()
            while not await self.check():
                await asyncio.sleep(min(0.01 + (time.monotonic() - began) / 10, 0.5))

    async def check(self) -> bool:
        epoch, stamps = self._epoch, self._stamps
        if self._told != epoch:
            await self._workers.collect()
            if any(status.oldest_epoch != epoch for status in self._workers.statuses(self._pool)):
                return False
            self._told = epoch
            self._peers.tell(epoch=epoch, written_epoch=stamps.written if stamps else -1)
        if stamps:
            # An instance that has lost etcd learns of the ring from the stamps, and answers there.
            stamps.oldest_epoch = epoch
            await stamps.refresh()
        if epoch != self._epoch or self.awaited(epoch):
            return False
        self.agreed = epoch
        self._on_change()
        return True

    def awaited(self, epoch: int) -> str | None:
        """An instance that may still use an older ring."""
        epochs = {n: note.epoch for n, note in self._peers.others.items() if note.epoch is not None}
        for name, neighbour in self._stamps.neighbours.live.items() if self._stamps else ():
            epochs[name] = max(neighbour.epoch, epochs.get(name, 0))
        return next((name for name in epochs if epochs[name] < epoch), None)
