"""Keeping on record which replicas take writes, so that all instances have the same primaries.

A node that fails is marked **away**. When it is back and has had its hints, it is **lacking** until
it has been repaired. Each mark begins an epoch, so no two instances write by different marks.
"""

import logging
import time

from proxy.supervisor.cluster.changes import Changes
from proxy.supervisor.errors import Refusal
from proxy.supervisor.state.membership import Member, Membership, RingSpec
from proxy.supervisor.stores.cluster import StoreCluster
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
        nodes = [node if node.unswept else self._mark(node, old.epoch, now) for node in old.nodes]
        found = (keeper.stamp for keeper in stamps.keepers.values() if keeper.stamp)
        is_adopted = any(stamp.untidy and stamp.emptied >= 0 for stamp in found)
        is_news = nodes != list(old.nodes)
        if not (is_news or stamps.neighbours.may_have_torn):
            return old
        new = old.but(nodes=nodes)
        if is_adopted and not (old.is_tidy or old.transition) and stamps.written < 0:
            # The pool begins with keys, and only those that are on their owners can be trusted.
            where = Whereabouts(RingSpec(old.weights), tidying=True)
            return finish(old, new, where, self._cluster.layout.after.view.placement)
        is_doubtful = stamps.neighbours.may_have_torn or is_adopted
        return in_epoch(old, new.but(doubts=old.doubts + is_doubtful))

    def _mark(self, node: Member, epoch: int, now: float) -> Member:
        cluster, stamp = self._cluster, self._stamps.keepers[node.name].stamp
        if stamp and stamp.store == node.store_id and node.lacking <= stamp.emptied:
            return node.but(lacking=epoch + 1)
        if node.name in self._out_since:
            is_unknown = cluster.is_due(node) or not cluster.health.of(node).probed.done()
            is_late = now > self._out_since[node.name] + DUE_SECONDS
            return node.but(away=True) if is_late or not is_unknown else node
        if node.away and not cluster.unreached_by(node):
            return node.but(away=False, lacking=epoch + 1)
        return node
