"""When a purge is sent again, since a cache keeps the result of a fetch that had begun before it.

The first repeat comes after `purge.repeat_after`. If a read that began before the purge is still
running then, through any instance, a last one comes when all such reads have ended.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from time import perf_counter

from config.settings import Settings
from proxy.supervisor.state.peers import Peers
from proxy.supervisor.waiting import Signal
from proxy.supervisor.workers.workers import Workers

# How long it may take the other instances to learn of a slow read.
LAG = 1.5
# How long a note of slow reads stands, which bounds the writes to etcd.
HOLD = 2
CLOCK_ERROR = 1


class Repeats:
    """Times are by `perf_counter`."""

    def __init__(self, settings: Settings, workers: Workers, peers: Peers) -> None:
        self._after = settings.purge.repeat_after
        self._slow = max(self._after - LAG, 0.25)
        self._longest = 2 * settings.upstream.read_timeout + LAG + HOLD
        self._workers = workers
        self._peers = peers
        self._swept_at = self._oldest = self._told_at = 0.0
        self._reviewed = Signal()

    def review(self) -> None:
        """Call often."""
        now, peers = perf_counter(), self._peers
        self._swept_at, own = self._workers.oldest_fetch(default=now)
        to_unix = time.time() - now
        theirs = (note.slow_since for note in peers.others.values() if note.slow_since)
        self._oldest = min([own, *(since - to_unix - CLOCK_ERROR for since in theirs)])
        self._reviewed.notify()

        is_news = peers.others and peers.any_takes_purges and self._swept_at - own > self._slow
        since, told = own + to_unix if is_news else None, peers.own.slow_since
        is_same = since == told or (since and told and abs(since - told) < 0.1)
        if not is_same and (told is None or now - self._told_at > HOLD):
            peers.tell(slow_since=since)
            self._told_at = now

    async def until_first(self, purged_at: float) -> bool:
        """Wait until the first repeat is due. Return whether it is also the last."""
        delay = max(self._after, self._slow + LAG) if self._peers.others else self._after
        await asyncio.sleep(purged_at + delay - perf_counter())
        await self._reviewed.until(lambda: self._swept_at > purged_at)
        return self._oldest > purged_at

    async def until_last(self, purged_at: float, must_hurry: Callable[[], bool] = bool) -> None:
        await self._reviewed.until(
            lambda: self._oldest > purged_at or must_hurry(),
            purged_at + self._longest - perf_counter(),
        )

    async def each(self, purged_at: float) -> AsyncIterator[None]:
        """Yield when each repeat is due."""
        is_last = await self.until_first(purged_at)
        yield
        if not is_last:
            await self.until_last(purged_at)
            yield
