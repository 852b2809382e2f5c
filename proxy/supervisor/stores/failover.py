"""Keeping on record which replicas take writes, so that all instances have the same primaries.

A node that fails is marked **away**. When it is back and has had its hints, it is **lacking** until
it has been repaired. Each mark begins an epoch, so no two instances write by different marks.
"""

import asyncio
import logging
import time

from proxy.net.failures import NodeError, unfit
from proxy.supervisor.cluster.changes import Changes
from proxy.supervisor.errors import Refusal
from proxy.supervisor.state.membership import Member, Membership, RingSpec
from proxy.supervisor.stores.cluster import StoreCluster
from proxy.supervisor.stores.mover import STRAY
from proxy.supervisor.stores.moves import Whereabouts, finish, in_epoch
from proxy.supervisor.stores.stamps import Stamps

log = logging.getLogger(__name__)

# How long writes wait for a node that should be back in a moment.
DUE_SECONDS = 1


class Failover:
    def __init__(self, changes: Changes, cluster: StoreCluster, stamps: Stamps) -> None:
        self._changes = changes
        self._cluster = cluster
        self._stamps = stamps
        self._out_since: dict[str, float] = {}
        self._tidying: dict[str, asyncio.Task[None]] = {}
        self._deaths = cluster.workers.deaths

    async def run(self) -> None:
        cluster = self._cluster
        while True:
            layout = cluster.layout
            trouble = await self._follow_health()
            if trouble and trouble != cluster.stuck:
                log.error("the replicas' marks cannot be changed: %s", trouble)
            cluster.set_stuck(trouble)
            if layout is cluster.layout:
                await cluster.changed.wait(0.25)

    async def _follow_health(self) -> str | None:
        """Return why that cannot be done."""
        cluster, stamps = self._cluster, self._stamps
        if (deaths := cluster.workers.deaths) != self._deaths:
            self._deaths = deaths
            cluster.doubt_copies()
        old = cluster.layout.membership
        if not old.is_replicated:
            stamps.neighbours.may_have_torn = False
            return None
        # An instance whose own network is failing would otherwise take the nodes from all.
        if self._marked(old) == old or not await cluster.reaches_a_node():
            return None
        if strangers := stamps.strangers:
            return f"instance {strangers[0]} uses these stores too; give both the same state.etcd"
        old = cluster.layout.membership
        new, was_torn = self._marked(old), stamps.neighbours.may_have_torn
        stamps.neighbours.may_have_torn = False
        try:
            await self._changes.replace(old, new, "health")
        except Refusal as refusal:
            return str(refusal)
        finally:
            stamps.neighbours.may_have_torn |= was_torn and not cluster.layout.membership.doubts
        return None

    def _marked(self, old: Membership) -> Membership:
        stamps, now = self._stamps, time.monotonic()
        out = (node.name for node in old.nodes if self._cluster.reason(node))
        self._out_since = {name: self._out_since.get(name, now) for name in out}
        adopted = [name for name in stamps.keepers if self._is_adopted(name)]
        self._tidying = {
            n: task for n, task in self._tidying.items() if n in adopted or not task.done()
        }
        # Of the keys that a pool begins with, only those that are on their owners can be trusted.
        can_tidy_all = not (old.is_tidy or old.transition) and stamps.written < 0
        untidy = [] if can_tidy_all else [name for name in adopted if not self._has_tidied(name)]
        nodes = list(old.nodes)
        for place, node in enumerate(old.nodes):
            marked = node if node.unswept else self._mark(node, old.epoch, now, node.name in untidy)
            if node.away or not marked.away or self._may_take_away(node, nodes):
                nodes[place] = marked
        if nodes == list(old.nodes) and not stamps.neighbours.may_have_torn:
            return old
        new = old.but(nodes=nodes)
        if adopted and can_tidy_all:
            where = Whereabouts(RingSpec(old.weights), tidying=True)
            return finish(old, new, where, self._cluster.layout.after.view.placement)
        is_doubtful = stamps.neighbours.may_have_torn or len(adopted) > len(untidy)
        return in_epoch(old, new.but(doubts=old.doubts + is_doubtful))

    def _may_take_away(self, node: Member, nodes: list[Member]) -> bool:
        """If only this instance has lost a node, each key must keep a replica that is current."""
        cluster = self._cluster
        is_own_view = cluster.trouble(node) or self._stamps.keepers[node.name].reason
        is_used = any(node.store_id in note.servers for note in cluster.peers.others.values())
        if not (node.enabled and is_own_view and is_used):
            return True
        shared, holders = cluster.layout.filled
        ring = shared.spec
        current = {n.name for n in nodes if not (n.away or n.lacking or n.unswept)} - {node.name}
        zones = {name: ring.zones.get(name, (name,)) for name in ring.weights}
        lost = {zone for name, zone in zones.items() if holders.get(name, name) not in current}
        return len(lost) < min(ring.replicas, len(set(zones.values())))

    def _is_adopted(self, name: str) -> bool:
        """Whether a node has just been stamped with keys that it had before."""
        keeper = self._stamps.keepers.get(name)
        stamp = keeper.stamp if keeper else None
        return bool(keeper and stamp and stamp.untidy and keeper.node.lacking <= stamp.emptied)

    def _has_tidied(self, name: str) -> bool:
        """Begin that, if need be. It is for a node that comes up when the pool is in use."""
        if name not in self._tidying and self._cluster.peers.is_leader:
            self._tidying[name] = self._cluster.context.tasks.start(self._tidy(name))
        return name in self._tidying and self._tidying[name].done()

    async def _tidy(self, name: str) -> None:
        cluster, layout = self._cluster, self._cluster.layout

        def check() -> None:
            if not (cluster.peers.is_leader and self._is_adopted(name)):
                raise unfit("another instance has taken over")

        def is_stray(key: bytes) -> bool:
            return name != (layout.holder(key) or layout.after.ring.owner(key))

        try:
            check()
            if (endpoint := self._stamps.keepers[name].endpoint) is None:
                raise unfit("the node is down")
            await cluster.clients.wipe(name, endpoint, "stray", STRAY, check, is_stray)
        except NodeError:
            await asyncio.sleep(1)
            del self._tidying[name]

    def _mark(self, node: Member, epoch: int, now: float, is_untidy: bool) -> Member:
        cluster, stamp = self._cluster, self._stamps.keepers[node.name].stamp
        is_emptied = stamp and stamp.store == node.store_id and node.lacking <= stamp.emptied
        if is_emptied and not is_untidy:
            return node.but(lacking=epoch + 1)
        if node.name in self._out_since:
            is_unknown = cluster.is_due(node) or not cluster.health.of(node).probed.done()
            is_late = now > self._out_since[node.name] + DUE_SECONDS
            return node.but(away=True) if is_late or not is_unknown else node
        if node.away and not cluster.unreached_by(node):
            return node.but(away=False, lacking=epoch + 1)
        return node
