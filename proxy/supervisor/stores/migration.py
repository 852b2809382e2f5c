"""Seeing a transition of stores through: admit the nodes that join, move the keys, and end it.
Repairing replicas is the same work, with no change of ring.

Only the leader does this, and only once every instance has the ring.
"""

import asyncio
import logging
import time
from dataclasses import replace
from functools import partial

from proxy.net.failures import NodeError, unfit
from proxy.supervisor.cluster.changes import Changes
from proxy.supervisor.cluster.layout import Layout
from proxy.supervisor.errors import Refusal
from proxy.supervisor.state.membership import Membership
from proxy.supervisor.state.peers import Progress
from proxy.supervisor.stores import recovery
from proxy.supervisor.stores.admission import Admission
from proxy.supervisor.stores.cluster import StoreCluster
from proxy.supervisor.stores.mover import STRAY, Mover
from proxy.supervisor.stores.moves import Whereabouts, finish, in_epoch, sources
from proxy.supervisor.stores.repair import Repair, after_pass
from proxy.supervisor.stores.stamps import Stamps

log = logging.getLogger(__name__)

BUSY_INTERVAL = 0.1
RETRY_SECONDS = 0.5
LOST_STATE = (
    "the stores last followed another ring, so the state is old or was lost; if a node is missing, "
    "add it before any write, or its keys will count as old"
)


class Migration:
    def __init__(self, changes: Changes, cluster: StoreCluster, stamps: Stamps) -> None:
        self._changes = changes
        self._cluster = cluster
        self._stamps = stamps
        self._peers = cluster.peers
        self._placement = cluster.settings.ring.build_placement()
        self._progress = Progress()
        self._repaired: list[str] = []  # the nodes whose keys this layout's last pass has seen to
        self._foreign_prefixes: set[bytes] = set()
        self._work: asyncio.Task[Membership] | None = None
        cluster.on_new_layout = self._stop_work

    async def run(self) -> None:
        cluster = self._cluster
        try:
            while True:
                layout = cluster.layout
                await self.recover()
                membership = layout.membership
                has_work = membership.transition or membership.joiners or membership.needs_repair
                if not (has_work and self._may_work(layout)):
                    self._stop_work()
                elif self._work is None:
                    self._work = asyncio.create_task(self._keep_trying(layout))
                    self._work.add_done_callback(lambda _: cluster.changed.notify())
                elif self._work.done():
                    source = "migration" if membership.transition else "repair"
                    await self._commit(layout, self._work.result(), source)
                progress = self._progress.model_copy(deep=True) if self._work else None
                self._peers.tell(progress=progress)
                if layout is cluster.layout:
                    await cluster.changed.wait(BUSY_INTERVAL if has_work else 0.5)
        finally:
            self._stop_work()

    async def recover(self) -> None:
        """Correct the membership, if the stamps show it to be wrong. That may take two steps."""
        for _ in range(2):
            layout = self._cluster.layout
            await self._recover_once()
            if layout is self._cluster.layout:
                return

    async def _recover_once(self) -> None:
        cluster, stamps = self._cluster, self._stamps
        layout, membership = cluster.layout, cluster.layout.membership
        if not self._peers.is_leader or self._peers.outdated or self._peers.trouble:
            return
        found = {name: k.stamp for name, k in stamps.keepers.items() if k.stamp}
        if top := stamps.ahead:
            new = recovery.catch_up(membership, found, top, not stamps.strangers, self._placement)
            if new.epoch > top.epoch:
                log.warning(LOST_STATE)
        else:
            # What another instance finds at its address may be the member's own contents.
            in_use = {store for note in self._peers.others.values() for store in note.servers}
            found = {
                name: stamp
                for name, stamp in found.items()
                if (store := membership.by_name[name].store_id) != stamp.store
                and store not in in_use
            }
            unused = {
                name
                for name in found
                if not (stamps.keepers[name].known.run or cluster.accounts.reason(name))
            }
            new = recovery.follow_contents(
                membership, found, cluster.leaving, unused, self._placement
            )
        if new != membership and not (stamps.strangers and new.epoch > (top or membership).epoch):
            await self._commit(layout, new, "stamps")

    def _may_work(self, layout: Layout) -> bool:
        cluster = self._cluster
        is_current = layout is cluster.layout and cluster.is_agreed
        return is_current and self._peers.is_leader and not self._stamps.ahead

    async def _commit(self, layout: Layout, successor: Membership, source: str) -> None:
        try:
            await self._changes.replace(layout.membership, successor, source)
        except Refusal as refusal:
            self._complain(str(refusal))
            await asyncio.sleep(RETRY_SECONDS)

    async def _keep_trying(self, layout: Layout) -> Membership:
        """Return the membership that follows."""
        while True:
            began = time.monotonic()
            try:
                return await self._step(layout)
            except NodeError as error:
                self._complain(str(error))
            # Each try may list millions of keys.
            await asyncio.sleep(min(RETRY_SECONDS + time.monotonic() - began, 30))

    async def _step(self, layout: Layout) -> Membership:
        membership, where = layout.membership, Whereabouts.of(layout.membership)
        check = partial(self._check, layout)
        if where.tidying:
            await self._tidy(layout)
            new, where = membership.but(is_tidy=True), replace(where, tidying=False)
            return finish(membership, new, where, self._placement)
        if membership.joiners:
            try:
                return await Admission(self._cluster, self._stamps, self._progress, check).admit()
            except NodeError as error:
                self._complain(str(error))
                if membership.needs_repair and (new := await self._repair(layout)) != membership:
                    return new
                raise
        if membership.is_replicated:
            if (new := await self._repair(layout)) == membership:
                raise unfit(self._awaited(membership))
            return new
        mover = Mover(self._cluster, self._stamps.clients, self._progress, check)
        await mover.empty(sources(membership, self._placement), layout.destination)
        log.info("moved %d keys", self._progress.moved)
        self._foreign_prefixes = mover.foreign_prefixes
        return self._ended(membership, membership.settled())

    async def _repair(self, layout: Layout) -> Membership:
        cluster, old = self._cluster, layout.membership
        admitted = [node for node in old.nodes if not node.unswept]
        names = [node.name for node in admitted if not (node.away and cluster.fault(node))]
        if names != self._repaired:
            repair = Repair(cluster, self._progress, partial(self._check, layout))
            await repair.run(names)
            self._repaired, self._foreign_prefixes = names, repair.foreign_prefixes
        new = after_pass(layout, {node.name for node in admitted} - set(names))
        return (
            self._ended(old, new) if old.transition and not new.transition else in_epoch(old, new)
        )

    def _awaited(self, membership: Membership) -> str:
        away = [node for node in membership.nodes if node.away]
        node = next(filter(self._cluster.fault, away), None) or away[0]
        why = self._cluster.reason(node) or "it is still marked as away"
        return f"{node.name} is out ({why}); it must return, or be removed"

    def _ended(self, old: Membership, membership: Membership) -> Membership:
        found = {prefix.decode(errors="ignore") for prefix in self._foreign_prefixes}
        if new_prefixes := found - set(membership.foreign_prefixes):
            log.warning(
                "keys that begin with %s are another pool's from now on", sorted(new_prefixes)
            )
        return in_epoch(old, membership.but(foreign_prefixes=sorted(found)))

    def _check(self, layout: Layout) -> None:
        has_lapsed = bool(self._stamps.keepers) and time.perf_counter() > self._stamps.lease
        if not self._may_work(layout) or (has_lapsed and not layout.membership.joiners):
            raise unfit("this instance is not sure that it still leads")

    async def _tidy(self, layout: Layout) -> None:
        check = partial(self._check, layout)
        for name in list(self._stamps.keepers):
            endpoint, is_stray = self._cluster.usable_endpoint(name), partial(layout.is_stray, name)
            await self._stamps.clients.wipe(name, endpoint, "stray", STRAY, check, is_stray)

    def _complain(self, trouble: str) -> None:
        if trouble != self._progress.held_up:
            work = "transition" if self._cluster.layout.membership.transition else "repair"
            log.warning("the %s is held up: %r", work, trouble)
        self._progress.held_up = trouble

    def _stop_work(self) -> None:
        """Whatever was under way was for a layout that is no longer in force."""
        if self._work:
            self._work.cancel()
            self._work, self._progress, self._repaired = None, Progress(), []
            self._peers.tell(progress=None)
