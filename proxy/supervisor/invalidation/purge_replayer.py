"""Replaying purges. Each is repeated, since a frozen cache may finish old fetches after it."""

import contextlib
import logging
from functools import partial
from time import perf_counter

from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.hints.accounts import Account, Lag
from proxy.supervisor.invalidation.repeats import Repeats
from proxy.supervisor.invalidation.replayer import Replayer

log = logging.getLogger(__name__)


class PurgeReplayer(Replayer):
    WIDTH = 8

    def __init__(self, cluster: Cluster, schedule: Repeats) -> None:
        super().__init__(cluster)
        self._schedule = schedule

    async def _is_back(self, account: Account, hints: list[bytes]) -> bool:
        return await self._send(account, hints[:1])

    def _on_answers(self, account: Account, statuses: set[int | None]) -> None:
        if refusals := statuses.difference(self._cluster.settings.purge.ok):
            log.error("node %s answered replayed purges with %s", account.node.name, refusals)

    def _after_own(self, account: Account, start: int, until: int) -> None:
        if self._cluster.settings.purge.repeat_after:
            self.repeats.start(self._repeat_own(account, start, until))

    def _after_shared(self, account: Account, payloads: list[bytes]) -> None:
        if self._cluster.settings.purge.repeat_after:
            self.repeats.start(self._repeat_shared(account, payloads))

    async def _repeat_own(self, account: Account, start: int, until: int) -> None:
        with self._journal.keeping(start), contextlib.suppress(Unavailable):
            async for _ in self._schedule.each(perf_counter()):
                start = max(start, self._journal.floor)
                sent = await self._walk(account, start, until, partial(self._send, account))
                if not sent and self._accounts.is_member(account):
                    is_current = account.lag is Lag.CURRENT
                    cursor = start if is_current else min(start, account.cursor)
                    return self._accounts.set_behind(account, cursor)

    async def _repeat_shared(self, account: Account, payloads: list[bytes]) -> None:
        async for _ in self._schedule.each(perf_counter()):
            if not await self._send(account, payloads) and self._shared:
                with contextlib.suppress(Unavailable):
                    return await self._shared.add(account.identities, payloads)
