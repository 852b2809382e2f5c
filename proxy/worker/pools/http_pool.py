"""A pool of HTTP nodes."""

from typing import cast

from proxy.ipc.config import HttpPoolConfig, PoolConfig
from proxy.ipc.messages import NodeView, Status
from proxy.ipc.snapshots import Snapshot
from proxy.worker.context import Context
from proxy.worker.pools.connections import Connections, HttpNode, Tally
from proxy.worker.pools.fetches import Fetches
from proxy.worker.pools.keys import Extractor, compile_keys
from proxy.worker.pools.node import Link, Node
from proxy.worker.pools.pool import Pool
from proxy.worker.pools.router import Router
from ring import Ring


class HttpPool(Pool):
    config: HttpPoolConfig  # these two from `configure` on
    key_of: Extractor
    router: Router  # from the first snapshot on

    def __init__(self, name: str, context: Context) -> None:
        Pool.__init__(self, name, context)
        self.fetches = Fetches()
        self._total = Tally()

    def configure(self, config: PoolConfig) -> None:
        Pool.configure(self, config)
        self.config = own = cast(HttpPoolConfig, config)
        self.key_of = compile_keys(own, self._count_fallback)
        self.fetches.patience = 2 * own.read_timeout if own.repeats_purges else 0.0
        for node in self.nodes.values():
            cast(HttpNode, node).connections.config = own
        if self.snapshot is not None:
            self.apply(self.snapshot, self.rings)

    def apply(self, snapshot: Snapshot, rings: dict[str, Ring]) -> None:
        Pool.apply(self, snapshot, rings)
        nodes = {name: cast(HttpNode, node) for name, node in self.nodes.items()}
        self.router = Router(snapshot, rings, nodes, self.config, self._total)

    def begin_sweep(self, now: float) -> None:
        self.fetches.begin_sweep(now)

    def status(self) -> Status:
        return Status(self.fetches.swept_at, self.fetches.oldest)

    def _new_node(self, name: str) -> Node:
        return HttpNode(name, self._total)

    def _link(self, node: Node, view: NodeView) -> Link:
        connections = Connections(self, node.name, view, self.config)
        cast(HttpNode, node).connections = connections
        return connections

    def _count_fallback(self) -> None:
        self.counters.key_fallbacks += 1
