"""Sending a purge to every cache of a pool, and sending it again later."""

import asyncio
from dataclasses import dataclass, field
from time import perf_counter
from typing import cast

from proxy.ipc.messages import Invalidation, Receipt
from proxy.net import failures
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.cluster.sender import HttpSender
from proxy.supervisor.hints.accounts import Account, Lag
from proxy.supervisor.hints.cache_accounts import CacheAccounts
from proxy.supervisor.hints.journal import EVERY_NODE, Entry
from proxy.supervisor.invalidation.invalidator import (
    MAX_OPEN,
    MAX_OPEN_BYTES,
    UPKEEP_INTERVAL,
    Invalidator,
)
from proxy.supervisor.invalidation.purge_replayer import PurgeReplayer
from proxy.supervisor.invalidation.repeats import Repeats
from proxy.supervisor.invalidation.sharing import Outcome
from proxy.supervisor.tasks import Job

# Few enough at once that the event loop stays quick, and so no node is timed out unjustly.
WIDTH = 16
# Each node's status, or None where it has been left a hint.
Results = dict[str, int | None]


@dataclass
class Purge:
    entry: Entry
    shared_for: set[Account] = field(default_factory=set)  # Its replay will be repeated there.
    sent_at: float = 0.0  # when the nodes had had it
    is_cut_off: bool = False  # A node has missed it, and other instances may not know.


class Purges(Invalidator):
    def __init__(self, cluster: Cluster) -> None:
        self._repeats = Repeats(cluster.context, cluster.workers, cluster.peers)
        super().__init__(cluster, PurgeReplayer(cluster, self._repeats))
        self._accounts = cast(CacheAccounts, cluster.accounts)
        self._sender = cast(HttpSender, cluster.sender)
        self._turns = asyncio.Semaphore(WIDTH)
        self._to_repeat: asyncio.Queue[Purge] = asyncio.Queue()
        self._to_repeat_last: asyncio.Queue[Purge] = asyncio.Queue()

    def jobs(self) -> list[Job]:
        repeaters = [job() for job in (self._repeat, self._repeat_last) for _ in range(WIDTH)]
        return [*super().jobs(), self._review_repeats(), *repeaters]

    def resume(self, unsettled: list[Entry]) -> None:
        for entry in unsettled:
            self._repeat_later(Purge(entry))

    async def _deliver(self, message: Invalidation) -> Receipt:
        is_routed_well = self._is_routed_well(*message.routed_by)
        entry = await self._journal.append(EVERY_NODE, message.payload)
        purge = Purge(entry)
        if self._accounts.absences:
            await self._accounts.absences.before_purge()
        results = await self._spread(purge)
        if not any(results.values()):
            self._journal.settle(entry, void=True)
            await self._journal.flush()  # Replayed after a crash, it would hold every node out.
        elif self._cluster.settings.purge.repeat_after:
            self._repeat_later(purge)
        else:
            self._journal.settle(entry)
        if purge.is_cut_off:
            return Receipt(failure=failures.NOT_SHARED)
        return (
            Receipt(statuses=results) if is_routed_well else Receipt(failure=failures.OTHER_ROUTES)
        )

    def _is_routed_well(self, listener: str, routing: str) -> bool:
        """If not, requests for the purge's host may be going to a pool that has not had it."""
        routings = self._cluster.context.routings
        in_force = [routings[listener]] if listener in routings else list(routings.values())
        return routing in in_force and self._cluster.peers.route_alike

    @property
    def _may_be_handing_off(self) -> bool:
        """Another instance may have seen a cache come back, which this one has not."""
        return bool(self._cluster.settings.handoff.listen or self._cluster.layout.before)

    async def _spread(self, purge: Purge) -> Results:
        handing_off = self._may_be_handing_off
        results = await self._round(purge)
        # One cache may have filled itself from another that had yet to be purged. Which
        # node is which depends on the key, and a BAN has none, so all are sent it once more.
        if any(results.values()) and (handing_off or self._may_be_handing_off):
            again = await self._round(purge)
            if not any(again.values()):
                return again
            return {
                name: status and (results.get(name) or status) for name, status in again.items()
            }
        return results

    async def _round(self, purge: Purge) -> Results:
        """Send to every node. When this returns, those that did not answer get no requests."""
        payload = purge.entry.payload
        async with self._turns:
            accounts = list(self._accounts.by_name.values())
            # A node that is known not to answer would only keep the client waiting.
            behind = {account for account in accounts if account.lag is Lag.BEHIND}
            asked = [a for a in accounts if not (a.is_silent or a in behind)]
            leavers = list(self._accounts.leavers)
            endpoints = [*map(self._cluster.endpoint, asked), *(each.endpoint for each in leavers)]
            statuses = await self._sender.deliver_to_all(endpoints, payload)
        for leaver, status in zip(leavers, statuses[len(asked) :], strict=True):
            if not status:
                self._accounts.leavers = [x for x in self._accounts.leavers if x is not leaver]
        answered = dict(zip(asked, statuses, strict=False))
        # When none answers, the fault is more likely the purge's or ours, so none is taken out.
        if any(answered.values()):
            for account in asked:
                if not answered[account]:
                    self._note_silence(account)
            missing = [a for a in accounts if not answered.get(a) and a not in purge.shared_for]
            if missing:
                late = [self._leave_hint(a, purge, a in behind) for a in missing]
                answered.update(zip(missing, await asyncio.gather(*late), strict=True))
            await self._cluster.until_published()
        return {account.node.name: answered.get(account) for account in accounts}

    async def _leave_hint(self, account: Account, purge: Purge, was_behind: bool) -> int | None:
        """Return the node's status if it has had the purge after all."""
        payload = purge.entry.payload
        outcome = await self._sharing.share(account, payload, others_answered=True)
        if outcome is Outcome.NO_ETCD and (status := await self._sharing.insist(account, payload)):
            return status
        if outcome is Outcome.SHARED:
            purge.shared_for.add(account)
        elif not was_behind:  # If it was, it will find the entry in its replay.
            self._accounts.missed(account, purge.entry)
        purge.is_cut_off |= outcome is Outcome.CUT_OFF
        return None

    def _repeat_later(self, purge: Purge) -> None:
        self._count(purge.entry.payload, 1)
        purge.sent_at = perf_counter()
        self._to_repeat.put_nowait(purge)

    async def _repeat(self) -> None:
        while True:
            purge = await self._to_repeat.get()
            is_last = await self._repeats.until_first(purge.sent_at)
            await self._spread(purge)
            if is_last:
                self._close(purge)
            else:
                self._to_repeat_last.put_nowait(purge)

    async def _repeat_last(self) -> None:
        def is_crowded() -> bool:  # An early repeat does less harm than refusing new purges.
            return self._open > MAX_OPEN // 2 or self._open_bytes > MAX_OPEN_BYTES // 2

        while True:
            purge = await self._to_repeat_last.get()
            await self._repeats.until_last(purge.sent_at, is_crowded)
            await self._spread(purge)
            self._close(purge)

    def _close(self, purge: Purge) -> None:
        self._journal.settle(purge.entry)
        self._count(purge.entry.payload, -1)

    async def _review_repeats(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_INTERVAL)
            self._repeats.review()
