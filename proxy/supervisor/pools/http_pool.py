"""The controller of a pool of HTTP caches."""

import time

from proxy.ipc.reach import FormerReach
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.cluster.sender import HttpSender
from proxy.supervisor.cluster.transitions import plan
from proxy.supervisor.context import PoolContext
from proxy.supervisor.health.probes import HttpProber
from proxy.supervisor.hints.cache_accounts import CacheAccounts
from proxy.supervisor.invalidation.former_routes import review_routes
from proxy.supervisor.invalidation.purges import Purges
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.state.homes import LocalHome
from proxy.supervisor.state.membership import Membership
from proxy.supervisor.workers.workers import Workers


class HttpPool(Pool):
    def __init__(self, context: PoolContext, workers: Workers, home: LocalHome) -> None:
        prober, sender = HttpProber(context), HttpSender(context)
        cluster = Cluster(context, workers, home, prober, sender, CacheAccounts)
        super().__init__(cluster, Purges(cluster))

    async def former_routes(self) -> tuple[FormerReach, ...]:
        return await review_routes(self.context, self.cluster.home.database)

    async def _plan(
        self, old: Membership, new: Membership, ramp_seconds: float | None, force: bool
    ) -> Membership:
        return plan(old, new, self.context.settings, ramp_seconds, time.time())
