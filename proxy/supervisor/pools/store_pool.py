"""The controller of a pool of stores."""

import asyncio
from typing import Any

from proxy.supervisor.cluster.changes import Edit, Outcome
from proxy.supervisor.context import PoolContext
from proxy.supervisor.errors import Conflict, Invalid
from proxy.supervisor.handover import HandedPool
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.state.homes import LocalHome
from proxy.supervisor.state.membership import Member, Membership
from proxy.supervisor.stores.cluster import StoreCluster
from proxy.supervisor.stores.deletes import Deletes
from proxy.supervisor.stores.failover import Failover
from proxy.supervisor.stores.migration import Migration
from proxy.supervisor.stores.moves import is_readdressed
from proxy.supervisor.stores.planner import plan_stores, preview
from proxy.supervisor.stores.stamps import Stamps
from proxy.supervisor.tasks import Job
from proxy.supervisor.workers.workers import Workers

REMEMBER_INTERVAL = 0.5


class StorePool(Pool):
    cluster: StoreCluster

    def __init__(self, context: PoolContext, workers: Workers, home: LocalHome) -> None:
        cluster = StoreCluster(context, workers, home)
        super().__init__(cluster, Deletes(cluster))
        self._stamps = stamps = cluster.stamps
        self._migration = Migration(self.changes, cluster, stamps) if stamps else None

    async def open(self, handed: HandedPool | None) -> None:
        if handed:  # The other instances must go on waiting for the old workers.
            self.cluster.peers.tell(epoch=handed.oldest_epoch)
            if self._stamps:
                self._stamps.handed_epoch = handed.oldest_epoch
        await super().open(handed)

    @property
    def is_stamped(self) -> bool:
        return self._stamps is not None

    async def change(self, edit: Edit, **how: Any) -> tuple[Outcome, int | None]:
        if self._stamps is None:
            return await super().change(edit, **how)
        trial: dict[str, Any] = how | {"dry_run": True}
        outcome = await self.changes.make(edit, **trial)
        # Listing a store's keys takes a while, so other changes are not kept waiting for it.
        doomed = await preview(self.cluster, self._stamps, outcome.layout, count=how["dry_run"])
        return (outcome, doomed) if how["dry_run"] else await super().change(edit, **how)

    def placed(self, key: bytes) -> bytes:
        return self.cluster.clients.prefix + key

    def check_keys(self, node: Member | None = None) -> None:
        if self._stamps is None:
            return super().check_keys(node)
        keeper = self._stamps.keepers.get(node.name) if node else None
        if node and keeper and keeper.holds_ours and not is_readdressed(keeper.node, node):
            raise Conflict(f"{node.name!r} is not waiting to be admitted", "keys")

    def _endless_jobs(self) -> list[Job]:
        jobs = [*super()._endless_jobs(), self.cluster.agreement.run()]
        if self._migration and self._stamps:
            failover = Failover(self.changes, self.cluster, self._stamps)
            jobs += [self._migration.run(), failover.run(), _keep_remembering(self._stamps)]
        return jobs

    async def _plan(
        self, old: Membership, new: Membership, ramp_seconds: float | None, force: bool
    ) -> Membership:
        if ramp_seconds:
            raise Invalid("a store's keys move at store.move_rate, with no ramp", "ramp_seconds")
        return await plan_stores(self.cluster, old, new, force)

    async def _recover(self) -> None:
        if self._migration:
            await self._migration.recover()

    async def _close_nodes(self, is_leaving: bool) -> None:
        if self._stamps:
            await self._stamps.close(is_leaving)


async def _keep_remembering(stamps: Stamps) -> None:
    while True:
        await asyncio.sleep(REMEMBER_INTERVAL)
        await stamps.remember()
