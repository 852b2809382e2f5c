"""When a purge is sent again, since a cache keeps the result of a fetch that had begun before it.

The first repeat comes after `purge.repeat_after`. If a read that began before the purge is still
running then, through any instance, a last one comes when all such reads have ended.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from time import perf_counter

from proxy.supervisor.context import PoolContext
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

    def __init__(self, context: PoolContext, workers: Workers, peers: Peers) -> None:
        self._context = context
        self._workers = workers
        self._peers = peers
        self._swept_at = self._oldest = self._told_at = 0.0
        self._reviewed = Signal()

    @property
    def _after(self) -> float:
        return self._context.settings.purge.repeat_after

    @property
    def _slow(self) -> float:
        return max(self._after - LAG, 0.25)

    def review(self) -> None:
        """Call often."""
        now, peers = perf_counter(), self._peers
        statuses = self._workers.statuses(self._context.name)
        self._swept_at = min((status.swept_at for status in statuses), default=now)
        own = min((status.oldest_fetch for status in statuses), default=now)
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
        longest = 2 * self._context.settings.upstream.read_timeout + LAG + HOLD
        await self._reviewed.until(
            lambda: self._oldest > purged_at or must_hurry(),
            purged_at + longest - perf_counter(),
        )

    async def each(self, purged_at: float) -> AsyncIterator[None]:
        """Yield when each repeat is due."""
        is_last = await self.until_first(purged_at)
        yield
        if not is_last:
            await self.until_last(purged_at)
            yield
