"""An invalidation, from the worker's message to its receipt."""

import asyncio
import logging

from proxy.ipc.messages import Invalidation, Receipt
from proxy.net import failures
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.hints.accounts import Account
from proxy.supervisor.hints.journal import Entry
from proxy.supervisor.invalidation.replayer import Replayer
from proxy.supervisor.invalidation.sharing import Sharing
from proxy.supervisor.tasks import Job

log = logging.getLogger(__name__)

MAX_OPEN = 100_000
MAX_OPEN_BYTES = 128 << 20
UPKEEP_INTERVAL = 0.2


class Invalidator:
    def __init__(self, cluster: Cluster, replayer: Replayer) -> None:
        self.replayer = replayer
        self._cluster = cluster
        self._journal = cluster.accounts.journal
        self._sharing = Sharing(cluster)
        self._open = self._open_bytes = 0

    def jobs(self) -> list[Job]:
        """What must run for as long as the pool does."""
        jobs = [self._upkeep(), self.replayer.run()]
        if shared := self._cluster.accounts.shared:
            jobs += [
                self._keep_sharing(),
                shared.keep_writing(),
                shared.keep_releasing(),
                shared.keep_acknowledging(self.replayer.hold_out),
            ]
        return jobs

    def resume(self, unsettled: list[Entry]) -> None:
        """Go on with the entries that the last supervisor had yet to repeat."""

    async def invalidate(self, message: Invalidation) -> Receipt:
        if self._open >= MAX_OPEN or self._open_bytes >= MAX_OPEN_BYTES:
            return Receipt(failure=failures.TOO_MANY_INVALIDATIONS)
        self._count(message.payload, 1)
        try:
            return await self._deliver(message)
        except Unavailable:
            return Receipt(failure=failures.JOURNAL_FAILED)
        finally:
            self._count(message.payload, -1)

    async def _deliver(self, message: Invalidation) -> Receipt:
        raise NotImplementedError

    def _note_silence(self, account: Account) -> None:
        if not (account.is_silent or self._cluster.accounts.has_hints(account)):
            log.warning("node %s has missed an invalidation, and is out", account.node.name)
        account.is_silent = True

    async def _upkeep(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_INTERVAL)
            await self._journal.flush()
            if not (self._open or self.replayer.is_busy):
                self._cluster.sender.close_idle()

    async def _keep_sharing(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_INTERVAL)
            await self._cluster.accounts.remember()
            await self._cluster.accounts.share_changes()

    def _count(self, payload: bytes, sign: int) -> None:
        self._open += sign
        self._open_bytes += sign * len(payload)
