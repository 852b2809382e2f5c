"""A pool of stores. It takes a command, calls it back, and knows no client's protocol."""

import asyncio
from typing import cast

from mypy_extensions import trait

from proxy.ipc.config import PoolConfig, StorePoolConfig
from proxy.ipc.messages import NodeView, Status
from proxy.ipc.snapshots import Snapshot
from proxy.net import failures
from proxy.net.failures import Cause, Failure, NodeError
from proxy.net.stores import PROTOCOLS
from proxy.net.stores.base import RESERVED
from proxy.net.stores.dialect import Dialect
from proxy.net.stores.receivers import Receiver
from proxy.protocols.scanning import joined
from proxy.worker.context import Context
from proxy.worker.pools.node import Link, Node
from proxy.worker.pools.pool import Pool
from proxy.worker.pools.store_copier import Copier
from proxy.worker.pools.store_gate import StoreGate
from proxy.worker.pools.store_link import StoreLink, StoreNode
from proxy.worker.pools.store_router import StoreRouter
from proxy.worker.pools.store_tags import Tags
from ring import Ring


@trait
class Caller:
    """Whoever waits for a Read or a Write."""

    __slots__ = ()

    def on_done(self) -> None:
        """The command holds its result."""
        raise NotImplementedError


class Command(Receiver):
    """Something to be done with a key."""

    __slots__ = ("key", "node", "failure", "pool")

    key: bytes  # as `StorePool.take_key` gives it
    node: StoreNode | None  # the last that was asked
    failure: Failure | None
    pool: "StorePool"

    def route(self, now: float) -> None:
        """Find the key's nodes and go on; or try again, after a wait."""
        raise NotImplementedError

    def on_done(self) -> None:
        """It holds its result, or its failure."""
        raise NotImplementedError


class StorePool(Pool):
    config: StorePoolConfig  # these two from `configure` on
    dialect: Dialect
    router: StoreRouter  # from the first snapshot on

    def __init__(self, name: str, context: Context) -> None:
        Pool.__init__(self, name, context)
        self.gate = StoreGate()
        self.tags = Tags()
        self._copiers: dict[StoreNode, dict[StoreNode, Copier]] = {}

    def take_key(self, name: bytes) -> bytes:
        """The key under which a client's name is stored. Raise NodeError if there can be none."""
        key, foreign = joined(self.config.key_prefix, name), self.gate.view.foreign_prefixes
        fault: str | None
        if not len(name):
            fault = "the key is empty"
        elif foreign and key.startswith(foreign):
            fault = "the key falls under the longer store.key_prefix of another pool on these nodes"
        elif 0 in name and RESERVED in name:  # The first search is many times quicker.
            fault = "the key is the proxy's own"
        else:
            fault = self.dialect.key_fault(key)
        if fault:
            raise NodeError(Failure(Cause.BAD_KEY, fault))
        sampler = self.sampler
        sampler.countdown -= 1
        if not sampler.countdown:
            ring = self.router.ring
            sampler.take(name, ring.owner(key) if ring.names else "")
        return key

    def run(self, command: Command, now: float) -> None:
        """Its `on_done` is called once, now or later. `now` is from this turn of the loop."""
        command.pool = self
        command.route(now)

    def copier(self, primary: StoreNode, secondary: StoreNode) -> Copier:
        copiers = self._copiers.get(primary)
        if copiers is None:
            self._copiers[primary] = copiers = {}
        if secondary not in copiers:
            copiers[secondary] = Copier(self, self.gate, primary, secondary)
        return copiers[secondary]

    async def flush(self) -> None:
        """Delete every key under the prefix, or raise NodeError."""
        await self.context.outbox.until_invalidated(self.name, b"", None)

    async def ask_all(self, command: bytes) -> list[bytes]:
        """The frame of each usable node's reply. Raise NodeError."""

        async def ask(node: StoreNode) -> bytes:
            store = await node.link.connection()
            return cast(bytes, (await store.ask([command], as_frames=True))[0])

        if not (nodes := [node for node in self.router.nodes.values() if node.usable]):
            raise NodeError(failures.NO_NODE)
        return await asyncio.gather(*[ask(node) for node in nodes])

    def configure(self, config: PoolConfig) -> None:
        Pool.configure(self, config)
        self.config = own = cast(StorePoolConfig, config)
        self.dialect = PROTOCOLS[own.protocol].dialect
        for node in self.nodes.values():
            cast(StoreNode, node).link.configure(own)

    def apply(self, snapshot: Snapshot, rings: dict[str, Ring]) -> None:
        Pool.apply(self, snapshot, rings)
        nodes = {name: cast(StoreNode, node) for name, node in self.nodes.items()}
        self.router, self._copiers = StoreRouter(snapshot, rings, nodes), {}
        if snapshot.stores.epoch != self.gate.epoch.number:
            self.tags = Tags()
        self.gate.apply(snapshot.stores, snapshot.lease)

    def renew(self, lease: float) -> None:
        self.gate.renew(lease)

    def sweep(self, now: float) -> None:
        Pool.sweep(self, now)
        for node in self.router.nodes.values():
            node.shunned = max(0, node.shunned - 1)
        self.gate.resume()

    @property
    def is_idle(self) -> bool:
        return self.gate.is_idle

    def status(self) -> Status:
        return self.gate.hand_over()

    def _new_node(self, name: str) -> Node:
        return StoreNode(name)

    def _link(self, node: Node, view: NodeView) -> Link:
        link = StoreLink(self, node, view, self.config, self.gate)
        cast(StoreNode, node).link = link
        return link
