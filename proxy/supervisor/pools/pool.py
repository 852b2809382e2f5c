"""The controller of one pool: it opens, runs and closes the pool's parts."""

import asyncio
import contextlib
from typing import Any

from config.settings import Settings
from proxy.ipc.messages import Invalidation, Receipt
from proxy.ipc.reach import FormerReach
from proxy.net import failures
from proxy.supervisor.cluster.changes import Changes, Edit, Outcome
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.cluster.discovery import Discovery
from proxy.supervisor.errors import Invalid, Unavailable
from proxy.supervisor.handover import HandedPool
from proxy.supervisor.invalidation.invalidator import Invalidator
from proxy.supervisor.logs import about_pool
from proxy.supervisor.state.membership import Member, Membership
from proxy.supervisor.tasks import Job
from proxy.supervisor.workers.handle import WorkerHandle


class Pool:
    def __init__(self, cluster: Cluster, invalidator: Invalidator) -> None:
        self.context = cluster.context
        self.cluster = cluster
        self.changes = Changes(cluster, self._plan)
        self._invalidator = invalidator
        self._discovery = Discovery(self.changes)
        self._jobs = self.context.tasks.sibling()
        self._errands = self.context.tasks.sibling()
        self._is_paused = False
        self._closing: asyncio.Task[None] | None = None

    async def open(self, handed: HandedPool | None) -> None:
        """Take up the stored state. Raise StartError if that cannot be done."""
        journal = self.cluster.accounts.journal
        if handed:
            self.cluster.peers.trouble = handed.etcd_trouble
        self._invalidator.resume(await journal.load(is_whole=bool(handed and handed.is_whole)))
        await self.changes.open()
        await self.cluster.publish()

    def check_fit(self, instance: Settings) -> None:
        """Raise a Refusal if the pool could not take up these settings."""
        settings = instance.all_pools[self.context.name]
        self.changes.state.check_fit(settings, self.cluster.home.takes_config)

    def take_up(self, instance: Settings) -> None:
        """Call `follow_settings` afterwards."""
        self.context.take_up(instance)
        self.cluster.home.take_up(self.context)
        self.cluster.accounts.set_limit(instance.state.journal_entries)
        self.cluster.health.wake_all()

    async def follow_settings(self) -> bool:
        """Apply the edits of `nodes`, or ask DNS. Return False if `nodes` has no say."""
        with about_pool(self.context.name):
            await self.changes.reshape()
            has_say = await self.changes.configure(self.context.settings.configured_nodes)
            await self._discovery.refresh()
            await self._recover()
            with contextlib.suppress(Unavailable):  # It is tried again in a moment.
                await self.changes.follow_replicas()
            await self.cluster.publish()
        return has_say

    def run(self) -> None:
        with about_pool(self.context.name):
            for job in self._endless_jobs():
                self._jobs.start(job)

    def _endless_jobs(self) -> list[Job]:
        return [
            self.cluster.peers.run(),
            self.cluster.publish_health(),
            self.changes.follow_others(),
            self.changes.end_transitions(),
            self._discovery.run(),
            *self._invalidator.jobs(),
        ]

    async def prepare_handover(self) -> None:
        """The repeats of replays are in no journal, so they get time to be sent."""
        patience = min(self.context.settings.purge.repeat_after + 3, 15)
        await self._invalidator.replayer.repeats.wait(patience)

    async def pause(self) -> None:
        """Workers send their invalidations again to the next supervisor, unless they are done."""
        self._is_paused = True
        await self._errands.wait(0.5)
        await self._errands.cancel()
        await self._jobs.cancel()

    async def close(self, is_leaving: bool = True) -> None:
        """Call once no worker uses the pool, or with False if the next supervisor takes it on."""
        self._closing = self._closing or asyncio.create_task(self._close(is_leaving))
        await asyncio.shield(self._closing)

    async def _close(self, is_leaving: bool) -> None:
        self._is_paused = True
        cluster = self.cluster
        await self._errands.cancel()
        await self._jobs.cancel()
        cluster.accounts.close()
        await self._invalidator.replayer.repeats.cancel()
        await cluster.workers.forget(self.context.name)
        await cluster.accounts.remember()
        await self._close_nodes(is_leaving)
        await self.context.tasks.cancel()
        cluster.sender.close_idle()
        await cluster.accounts.journal.flush()
        await cluster.health.resolver.close()
        if is_leaving:
            await cluster.peers.leave()
        await cluster.home.close()
        cluster.home.database.close()

    def invalidate(self, worker: WorkerHandle, message: Invalidation) -> None:
        async def see_through() -> None:
            receipt = await self._invalidator.invalidate(message)
            worker.channel.send(Receipt(message.ticket, receipt.failure, receipt.statuses))

        if not self._is_paused:
            with about_pool(self.context.name):
                self._errands.start(see_through())
        elif self._closing:
            worker.channel.send(Receipt(message.ticket, failures.NO_POOL))

    # What differs between caches and stores.

    @property
    def is_stamped(self) -> bool:
        """Whether the nodes hold keys that the pool moves, and may delete."""
        return False

    async def change(self, edit: Edit, **how: Any) -> tuple[Outcome, int | None]:
        """As `Changes.make`. In a dry run, also count the keys that would be deleted, if any."""
        return await self.changes.make(edit, **how), None

    async def former_routes(self) -> tuple[FormerReach, ...]:
        """Call whenever the routes may have changed."""
        return ()

    def placed(self, key: bytes) -> bytes:
        """What is hashed for a client's key."""
        return key

    def check_keys(self, node: Member | None = None) -> None:
        """Raise a Refusal unless `keys` may be given, for this member or for a new one."""
        raise Invalid("applies only to stores with store.move_keys", "keys")

    async def _plan(
        self, old: Membership, new: Membership, ramp_seconds: float | None, force: bool
    ) -> Membership:
        raise NotImplementedError

    async def _recover(self) -> None:
        """Correct the membership, if the nodes show it to be wrong."""

    async def _close_nodes(self, is_leaving: bool) -> None:
        pass
