"""Delivering to each node what it has missed, from this instance's journal and from etcd."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from proxy.net.failures import NodeError
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.hints.accounts import Account, Lag
from proxy.supervisor.hints.shared import SharedHints

log = logging.getLogger(__name__)

BATCH = 128
RETRY_SECONDS = 1
# The most that is kept in memory of what was replayed from etcd, to send it once more.
MAX_REPEATED_BYTES = 32 << 20


class Replayer:
    WIDTH = BATCH  # how many are sent at once
    can_wipe = False  # whether a node that has missed too much is emptied

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._accounts = cluster.accounts
        self._journal = cluster.accounts.journal
        self._shared = cluster.accounts.shared
        self.repeats = cluster.context.tasks.sibling()
        self.is_busy = False
        cluster.start_replays = self.start

    async def run(self) -> None:
        while True:
            await self._cluster.peers.changed.wait(0.2)
            self._accounts.review(self._cluster.layout.membership.version)
            self.start()

    async def hold_out(self) -> None:
        """Return when no worker uses a node that has hints."""
        self.start()
        await self._cluster.until_published()

    def start(self) -> list[asyncio.Task[None]]:
        """Begin on each node for which something can be done. Return what is under way."""
        tasks, now = [], asyncio.get_running_loop().time()
        for account in self._accounts.by_name.values():
            if not self._accounts.has_hints(account):
                account.is_silent = account.is_silent and account.sharing > 0
            elif account.task is None and now >= account.not_before and (job := self._job(account)):
                account.task = asyncio.create_task(self._attempt(account, job))
            if account.task:
                tasks.append(account.task)
        self.is_busy = bool(tasks or self.repeats.running)
        return tasks

    def _job(self, account: Account) -> Coroutine[Any, Any, bool] | None:
        is_up = self._cluster.endpoint(account) is not None
        shared = self._shared if self._cluster.peers.in_touch else None
        if account.lag is Lag.CURRENT:
            if shared and self._accounts.own_mark in shared.marks(account.identities):
                return self._unmark(account, shared)
            return self._deliver_shared(account, shared) if shared and is_up else None
        is_lost = self._accounts.has_fallen_off(account)
        if shared and (is_lost or account.is_silent or self._cluster.trouble(account.node)):
            return self._hand_on(account, shared)
        if is_up and (self.can_wipe or not is_lost):
            return self._deliver_own(account)
        return None

    async def _attempt(self, account: Account, job: Coroutine[Any, Any, bool]) -> None:
        with contextlib.closing(job):
            try:
                succeeded = await job
            except (Unavailable, NodeError):
                succeeded = False
        if not succeeded:
            if account.lag is Lag.CATCHING_UP:
                account.lag = Lag.BEHIND
            account.not_before = asyncio.get_running_loop().time() + RETRY_SECONDS
        account.task = None

    async def _deliver_own(self, account: Account) -> bool:
        # New entries go straight to it from now on, so the replay has an end.
        start, until = account.cursor, self._journal.head
        account.lag, account.is_silent = Lag.CATCHING_UP, False
        if self._accounts.has_fallen_off(account):
            await self._wipe(account, lambda: True)
        elif not await self._walk(account, start, until, partial(self._send, account)):
            return False
        log.info("node %s has caught up on what it missed", account.node.name)
        self._accounts.set_current(account)
        self._after_own(account, start, until)
        return True

    async def _hand_on(self, account: Account, shared: SharedHints) -> bool:
        """Put in etcd what this instance cannot deliver, since another may be able to."""

        async def share(payloads: list[bytes]) -> bool:
            await shared.add(account.identities, payloads)
            return True

        account.lag = Lag.CATCHING_UP
        try:
            if self._accounts.has_fallen_off(account):
                await shared.mark(account.identities, "lost")
            elif not await self._walk(account, account.cursor, self._journal.head, share):
                return False
        except Unavailable:
            account.is_silent = False  # so that the node itself is tried next
            raise
        self._accounts.set_current(account)
        return True

    async def _walk(
        self,
        account: Account,
        cursor: int,
        until: int,
        take: Callable[[list[bytes]], Coroutine[Any, Any, bool]],
    ) -> bool:
        """Pass a stretch of the journal to `take`. Return whether it took all."""
        while cursor < until:
            entries = await self._journal.read(account.addressee, cursor, until, BATCH)
            # The journal may have overflowed under a slow replay.
            if cursor < self._journal.floor or (
                entries and not await take([e.payload for e in entries])
            ):
                return False
            cursor = entries[-1].seq if entries else until
            if account.lag is Lag.CATCHING_UP and account.task is asyncio.current_task():
                account.cursor = cursor
                self._journal.set_cursor(account.identities, cursor)
        return True

    async def _unmark(self, account: Account, shared: SharedHints) -> bool:
        await shared.unmark(account.identities, self._accounts.own_mark)
        return True

    async def _deliver_shared(self, account: Account, shared: SharedHints) -> bool:
        identities, marks = account.identities, shared.marks(account.identities)
        if "lost" in marks and not self.can_wipe:
            return False
        try:
            keys, payloads = shared.next_batches(identities, 1)
            if not (keys or "lost" in marks):
                return False
            if account.is_silent and not await self._is_back(account, payloads):
                return False
            account.is_silent = False
            if shared.is_claimed(account.key):
                await asyncio.sleep(0.02)
                return True
            async with shared.claim(account.key) as is_ours:
                return await self._deliver_claimed(account, shared, is_ours)
        except ValueError as error:
            log.error("node %s: %s", account.node.name, error)
            await shared.mark(identities, "lost")
            return False

    async def _deliver_claimed(
        self, account: Account, shared: SharedHints, is_ours: Callable[[], bool]
    ) -> bool:
        if is_ours() and "lost" in shared.marks(account.identities):
            await self._wipe(account, is_ours)
            await shared.clear(account.identities)
        delivered: list[bytes] = []
        room = MAX_REPEATED_BYTES
        try:
            while is_ours():
                keys, payloads = shared.next_batches(account.identities, 20)
                if not keys:
                    break
                if not await self._send(account, payloads, is_ours):
                    return False
                await shared.remove(keys)
                if (room := room - sum(map(len, payloads))) > 0:
                    delivered += payloads
        finally:
            if delivered:
                self._after_shared(account, delivered)
        return True

    async def _send(
        self,
        account: Account,
        payloads: Sequence[bytes],
        may_go_on: Callable[[], bool] = lambda: True,
    ) -> bool:
        """Return whether the node has answered them all."""
        statuses: set[int | None] = set()
        for start in range(0, len(payloads), self.WIDTH):
            if not may_go_on():
                return False
            some = payloads[start : start + self.WIDTH]
            statuses.update(await asyncio.gather(*(self._cluster.send(account, p) for p in some)))
            if None in statuses:
                account.is_silent = True
                return False
        self._on_answers(account, statuses)
        return True

    # What differs between caches and stores.

    async def _wipe(self, account: Account, may_go_on: Callable[[], bool]) -> None:
        raise NotImplementedError

    async def _is_back(self, account: Account, hints: list[bytes]) -> bool:
        """Whether new invalidations can go straight to the node, whoever delivers its hints."""
        return True

    def _on_answers(self, account: Account, statuses: set[int | None]) -> None:
        pass

    def _after_own(self, account: Account, start: int, until: int) -> None:
        pass

    def _after_shared(self, account: Account, payloads: list[bytes]) -> None:
        pass
