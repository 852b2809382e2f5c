"""Getting a command to a replica, whichever nodes fail.

A write never goes round a node by itself. It waits until the membership has that node as away, so
that all instances have the same primary.
"""

from time import perf_counter

from proxy.ipc.places import Places
from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.copying import pull
from proxy.worker.pools.store_command import BRIEF_WAIT, as_client_sees
from proxy.worker.pools.store_copied import Copied
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_relay import Outcome
from proxy.worker.pools.store_router import StoreRouter
from proxy.worker.pools.store_steps import DELETES, REPLACES
from proxy.worker.pools.tasks import start_task


class Replicated(Copied):
    __slots__ = ()

    # Before the primary is asked.

    def _find_replicas(self, router: StoreRouter, now: float) -> bool:
        self._router = router
        if not Copied._find_replicas(self, router, now):
            return False
        if not self.writes:
            return True
        self.on_detour()  # It may have to be sent again.
        self._routed_at, self._written_by = now, self._primary.link
        self._own = self._places(self.key)
        if self.has_several:
            return all(self._can_write(router, self._places(key), now) for key in self.keys())
        return self._can_write(router, self._own, now)

    def _can_write(self, router: StoreRouter, places: Places, now: float) -> bool:
        """If not, it waits or has ended."""
        are_usable = self._primary.usable
        for name in places.secondaries:
            are_usable = are_usable and router.nodes[name].usable
        if are_usable:
            return True
        if router.usable(places.names):
            return self._await_failover(now)
        if not (any(router.nodes[n].is_due for n in places.names) and self._wait(now, BRIEF_WAIT)):
            self._fail_with_no_replica()
        return False

    def _fail_with_no_replica(self) -> None:
        gate = self.pool.gate
        if self.effect is DELETES and not (gate.view.holds_writes or self._is_uncopied):
            self._enter_epoch()
            start_task(self._delete_everywhere())
        else:
            self._fail(failures.NO_NODE)

    async def _delete_everywhere(self) -> None:
        """Another instance may be writing the keys, and so could be left with unlike replicas."""
        epoch, pool = self._epoch, self.pool
        names = {key: self._places(key).names for key in self.keys()}
        if not all(pool.gate.view.away.issuperset(each) for each in names.values()):
            self._report_uncopied()
        try:
            await self._delete_from(names)
        except NodeError as error:
            return self._fail(error.failure)
        if epoch is None or not pool.gate.was_awaited(epoch.number):
            return self._fail(failures.BEHIND)
        self.outcome = Outcome.QUEUED
        self._end()

    async def _fetch_all(self) -> None:
        if not self.is_replicated:
            return await Copied._fetch_all(self)
        for other, keys in self._others.items() if self.effect is not REPLACES else ():
            await self._pull_from(other, keys)
        self._routed_at = perf_counter()

    async def _pull_from(self, other: StoreNode, keys: list[bytes]) -> None:
        if self._places(keys[0]).primary != self._primary.name:  # A read has failed over.
            raise NodeError(failures.NO_NODE)
        with self._using(self._primary):
            source, target = await other.link.connection(), await self._primary.link.connection()
            await pull(keys, source, target, lambda: self._check(other))

    # If it fails.

    def _on_step_failed(self, failure: Failure) -> None:
        self._leave_epoch()
        if not self._fail_over(failure):
            self._fail(as_client_sees(failure))

    def on_failure(self, failure: Failure) -> None:
        if not self.is_replicated:
            return Copied.on_failure(self, failure)
        may_have_run = self.writes and (failure.lost or failure is failures.NO_ROOM)
        self._is_uncopied = self._is_uncopied or may_have_run
        if may_have_run and not self._is_idempotent():
            self.failure = as_client_sees(failure)
            start_task(self._settle())
        elif self.effect is DELETES and not may_have_run and not self._primary.usable:
            self._leave_epoch()
            self.route(perf_counter())
        else:
            self._on_step_failed(failure)
