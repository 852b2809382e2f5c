"""What follows a write on its primary, if the pool has replicas.

The result is copied to the secondaries and deleted from the others, and only then is the client
answered. If that cannot be done, the supervisor is told, and compares the replicas.
"""

from time import perf_counter

from proxy.ipc.messages import Symptom
from proxy.ipc.places import Places
from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.copying import GRACE
from proxy.worker.pools.store_command import is_outage
from proxy.worker.pools.store_copier import CopyWaiter, Countdown
from proxy.worker.pools.store_link import StoreLink, StoreNode
from proxy.worker.pools.store_relay import Relay
from proxy.worker.pools.store_router import StoreRouter
from proxy.worker.pools.store_steps import DELETES, REPLACES, Effect
from proxy.worker.pools.tasks import start_task


class Copied(Relay, CopyWaiter):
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

    def _places(self, key: bytes) -> Places:
        replicas = self._router.replicas
        return Places([], [], [], 0) if replicas is None else replicas.of(key)

    def _may_meet_claims(self) -> bool:
        """Those of a pull; or, if the primary stands in, those of copies that never came."""
        view = self._router.stores
        if not (self.writes and (view.is_repairing or view.away)):
            return False
        return view.is_repairing or any(self._places(key).others for key in self.keys())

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

    def _on_answered(self, now: float) -> None:
        self._is_uncopied = self.is_replicated and self.writes
        Relay._on_answered(self, now)

    def _on_written(self) -> None:
        if not self.is_replicated:
            return self._end()
        if self.answered_at < self._primary.doubted_until and not self._is_idempotent():
            return self._fail(failures.UNCOPIED)  # Its result may be that for an absent key.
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
        while True:
            try:
                if self._is_superseded():
                    return await self._withdraw()
                await self._copy_all()
                self._is_uncopied = False
                return self._repeat() if self._may_be_undone() else self._end()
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
        if not (self._is_idempotent() and self._has_patience(perf_counter(), 0.0)):
            return self._fail(failures.UNCOPIED)
        self._leave_epoch()
        self._placed_by = self.failure = None
        self.route(perf_counter())

    def _may_be_undone(self) -> bool:
        """The key may have left the primary by this write, by its lifetime or by eviction. If the
        copies were slow, a pull may then have brought the old value back from another replica."""
        if perf_counter() < self._routed_at + 0.9 * GRACE:
            return False
        is_unsure = any(not self._places(key).complete for key in self.keys())
        return is_unsure or self.pool.gate.repaired_until > self._routed_at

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
