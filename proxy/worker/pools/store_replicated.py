"""What a command does beyond a Relay, if its pool has replicas.

A write runs on its key's primary. The result is then copied to the secondaries and deleted from
the others, and only then is the client answered. A write never goes round a node by itself: it
waits until the membership has that node as away, so that all instances have the same primary.
"""

from time import perf_counter

from proxy.ipc.messages import Symptom
from proxy.ipc.places import Places
from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.copying import GRACE, held_by, pull, withdraw_claims
from proxy.worker.pools.store_command import BRIEF_WAIT, as_client_sees, is_outage
from proxy.worker.pools.store_copier import CopyWaiter, Countdown
from proxy.worker.pools.store_link import StoreLink, StoreNode
from proxy.worker.pools.store_relay import Outcome, Relay
from proxy.worker.pools.store_router import StoreRouter
from proxy.worker.pools.store_steps import DELETES, REPLACES, Effect
from proxy.worker.pools.tasks import start_task


class Replicated(Relay, CopyWaiter):
    __slots__ = (
        *("_is_uncopied", "_router", "_routed_at", "_written_by", "_own"),
        *("_copies_due", "_copy_failure"),
    )

    _router: StoreRouter  # of the epoch that it is in, which may no longer be the latest
    # These from when a write is routed:
    _routed_at: float
    _written_by: StoreLink
    _own: Places  # those of `key`, when it was routed
    _copies_due: int
    _copy_failure: Failure | None

    def __init__(self, key: bytes, effect: Effect) -> None:
        Relay.__init__(self, key, effect)
        self._is_uncopied = False  # The primary may have a write that the others lack.

    def leaves_no_copy(self) -> bool:
        """Whether the primary must not be read afterwards, so that the others lose the key."""
        return False

    # Before the primary is asked.

    def _find_replicas(self, router: StoreRouter, now: float) -> bool:
        self._router = router
        if not Relay._find_replicas(self, router, now):
            return False
        if not self.writes:
            return True
        self.on_detour()  # It may have to be sent again.
        self._routed_at, self._written_by = now, self._primary.link
        self._own = self._places(self.key)
        if self.has_several:
            return all(self._can_write(router, self._places(key), now) for key in self.keys())
        return self._can_write(router, self._own, now)

    def _places(self, key: bytes) -> Places:
        replicas = self._router.replicas
        return Places([], [], [], 0) if replicas is None else replicas.of(key)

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

    def _may_meet_claims(self) -> bool:
        """Those of a pull; or, if the primary stands in, those of copies that never came."""
        view = self._router.stores
        if not (self.writes and (view.is_repairing or view.away)):
            return False
        return view.is_repairing or any(self._places(key).others for key in self.keys())

    async def _fetch_all(self) -> None:
        if not self.is_replicated:
            return await Relay._fetch_all(self)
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
            return Relay.on_failure(self, failure)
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

    def _is_idempotent(self) -> bool:
        return self.effect is REPLACES or self.effect is DELETES

    def _invalidate(self, keys: list[bytes], failure: Failure | None) -> None:
        if self.is_replicated:
            self._report_uncopied()
        Relay._invalidate(self, keys, failure)

    def _fail(self, failure: Failure) -> None:
        if self._is_uncopied:
            self._report_uncopied()
        Relay._fail(self, failure)

    def _report_uncopied(self) -> None:
        self.pool.suspect(self._primary.name, Symptom.UNCOPIED)

    # Once the primary has the write.

    def _on_answered(self, now: float) -> None:
        self._is_uncopied = self.is_replicated and self.writes
        Relay._on_answered(self, now)

    def _on_written(self) -> None:
        if not self.is_replicated:
            return self._end()
        if (
            self._primary.link is not self._written_by
            or self._may_meet_claims()
            or self.leaves_no_copy()
        ):
            return start_task(self._settle())
        self._copies_due, self._copy_failure = 1, None
        if self.has_several:
            for key in self.keys():
                self._copies_due += self._copy(key, self._places(key), self)
        else:
            self._copies_due += self._copy(self.key, self._own, self)
        self.on_copied(None)

    def _copy(self, key: bytes, places: Places, waiter: CopyWaiter) -> int:
        """Return how often the waiter will be called, which is never before this returns."""
        for name in places.secondaries:
            self.pool.copier(self._primary, self._router.nodes[name]).add(key, waiter)
        return len(places.secondaries)

    def on_copied(self, failure: Failure | None) -> None:
        self._copies_due -= 1
        self._copy_failure = self._copy_failure or failure
        if self._copies_due:
            return
        if self._copy_failure is None and self._is_awaited(perf_counter()):
            self._end()
        else:
            start_task(self._settle())

    async def _settle(self) -> None:
        """Make the replicas agree again, through any failures and changes of the ring."""
        self._failovers += 1
        emptied: list[bytes] | None = None
        while True:
            try:
                if self._is_superseded():
                    return await self._withdraw()
                if emptied is None:
                    emptied = await self._list_emptied()
                await self._copy_all()
                if await self._has_stood(emptied):
                    return self._end()
                return self._repeat() if self._is_idempotent() else self._fail(failures.UNCOPIED)
            except NodeError as error:
                failure = error.failure
            if not ((is_outage(failure) or failure is failures.BEHIND) and await self._pause()):
                return self._fail(failures.UNCOPIED)

    def _is_superseded(self) -> bool:
        node = self._primary
        if any(self._places(key).primary != node.name for key in self.keys()):
            return True
        self._check(None)
        if not node.usable:
            raise NodeError(failures.NO_NODE)
        return node.link.salt != self._written_by.salt  # It has restarted.

    async def _withdraw(self) -> None:
        """The node is no longer the primary, so its result counts for nothing."""
        if self._is_idempotent():
            return self._repeat()
        name, keys = self._primary.name, self.keys()
        if all(name in self._places(key).others for key in keys):
            await self._delete_from({key: [name] for key in keys})
            self._is_uncopied = False
        self._fail(self.failure or failures.UNCOPIED)

    def _repeat(self) -> None:
        self._leave_epoch()
        self._placed_by = self.failure = None
        self.route(perf_counter())

    async def _list_emptied(self) -> list[bytes]:
        """The keys that a pull could bring back, unless the other replicas lose them in time."""
        if self.effect is REPLACES or self.leaves_no_copy():
            return []
        if self.effect is DELETES:
            return self.keys()
        emptied = await held_by(await self._primary.link.connection(), self.keys(), False)
        return self.keys() if self._may_be_pulled() else emptied

    def _may_be_pulled(self) -> bool:
        if perf_counter() < self._routed_at + 0.9 * GRACE:
            return False
        is_unsure = any(not self._places(key).complete for key in self.keys())
        return is_unsure or self.pool.gate.repaired_until > self._routed_at

    async def _has_stood(self, emptied: list[bytes]) -> bool:
        if not (emptied and self._may_be_pulled()):
            return True
        return await withdraw_claims(emptied, await self._primary.link.connection())

    async def _copy_all(self) -> None:
        places = {key: self._places(key) for key in self.keys()}
        must_drop = self.leaves_no_copy()
        if not must_drop:
            copies = Countdown(sum(len(each.secondaries) for each in places.values()))
            for key, each in places.items():
                self._copy(key, each, copies)
            try:
                await copies.wait()
            except NodeError as error:
                if not error.failure.refused:
                    raise
                must_drop = True  # It takes no deletes either, so a hint will put it out.
                self._report_uncopied()
        await self._delete_from(
            {key: each.names[1:] if must_drop else each.others for key, each in places.items()}
        )
        self._check(None)

    async def _delete_from(self, names: dict[bytes, list[str]]) -> None:
        """Have each key deleted from its nodes, now or before they are next used."""
        by_name: dict[str, list[bytes]] = {}
        for key, some in names.items():
            for name in some:
                by_name.setdefault(name, []).append(key)
        for name, keys in by_name.items():
            pool, node, store = self.pool, self._router.nodes[name], self._router.ids[name]
            if not (node.usable and node.id == store and await _has_deleted(node, keys)):
                hints = Countdown(len(keys))
                for key in keys:
                    pool.context.outbox.invalidate(pool.name, key, hints.on_receipt, store)
                await hints.wait()

    async def _pause(self) -> bool:
        """Let the ring change, and go on when it may have. False if that has taken too long."""
        gate, left = self.pool.gate, self._router.stores.epoch
        self._leave_epoch()
        while True:
            pause = Countdown(1)
            is_useful = self._has_patience(perf_counter(), 0.0) and not gate.view.is_stuck
            if not (is_useful and gate.wait(pause.on_resumed)):
                return False
            await pause.wait()
            if perf_counter() < gate.lease and not (gate.view.holds_writes or gate.view.is_behind):
                self._router = self.pool.router
                self._enter_epoch()
                return gate.was_awaited(left)  # If not, primaries may have come and gone unseen.


async def _has_deleted(node: StoreNode, keys: list[bytes]) -> bool:
    try:
        await (await node.link.connection()).delete(keys)
    except NodeError:
        return False
    return True
