"""What every kind of pool does: it follows the snapshots, keeps its nodes' links, and counts."""

from dataclasses import replace

from proxy.ipc.config import PoolConfig
from proxy.ipc.counters import NodeCounters, PoolCounters, Traffic
from proxy.ipc.messages import Availability, NodeView, Permit, Status, Symptom
from proxy.ipc.reach import FormerReach
from proxy.ipc.snapshots import Snapshot
from proxy.net.dialing import Dialer
from proxy.worker.context import Context
from proxy.worker.pools.node import Link, Node, Owner
from proxy.worker.pools.sampler import Sampler
from ring import Ring


class Pool(Owner):
    def __init__(self, name: str, context: Context) -> None:
        Owner.__init__(self, name, context)
        self.nodes: dict[str, Node] = {}
        self.rings: dict[str, Ring] = {}  # those of the last snapshot, by fingerprint
        self.snapshot: Snapshot | None = None
        self.former_routes: tuple[FormerReach, ...] = ()
        self.counters = PoolCounters()
        self.sampler = Sampler()
        self.busy_until = 0.0  # Each exchange keeps this up with the sweep.
        self._silence_timeout = 0.0
        self._links: dict[str, Link] = {}
        self._retired_links: list[Link] = []

    def configure(self, config: PoolConfig) -> None:
        """Take up new settings for new requests."""
        self.dialer = Dialer(config.ca_file)
        self._silence_timeout = config.silence_timeout

    def apply(self, snapshot: Snapshot, rings: dict[str, Ring]) -> None:
        """Route new requests by this snapshot. `rings` holds its rings, by fingerprint."""
        previous, self.nodes, self.rings, self.snapshot = self.nodes, {}, rings, snapshot
        for name, view in snapshot.nodes.items():
            node, link = previous.pop(name, None) or self._new_node(name), self._links.get(name)
            goes_out = node.usable and view.availability in (Availability.OUT, Availability.FROZEN)
            if link is None or link.endpoint != view.endpoint or node.id != view.id or goes_out:
                self._retire_link(name)
                self._links[name] = self._link(node, view)
            node.id, node.unadmitted = view.id, view.unadmitted
            node.set_availability(view.availability)
            self.nodes[name] = node
        for name, node in previous.items():
            node.set_availability(Availability.OUT)
            self._retire_link(name)

    def restrict(self, permit: Permit) -> bool:
        """Go on with the last snapshot as far as that is safe. Return whether all of it is."""
        last = self.snapshot
        assert last is not None
        nodes = {
            name: permit.nodes.get(name) or replace(view, availability=Availability.OUT)
            for name, view in last.nodes.items()
        }
        stores = last.stores
        if permit.is_behind or permit.epoch != stores.epoch:
            stores = replace(stores, epoch=permit.epoch, is_behind=True)
        self.apply(replace(last, nodes=nodes, stores=stores, lease=permit.lease), self.rings)
        self.snapshot = last
        is_same = permit.ring == last.ring.fingerprint and nodes.keys() == permit.nodes.keys()
        return is_same and not (stores.is_behind or stores.holds_writes)

    def renew(self, lease: float) -> None:
        """As in a Collect."""

    def begin_sweep(self, now: float) -> None:
        """Called before the exchanges are swept."""

    def sweep(self, now: float) -> None:
        for node in self.nodes.values():
            if node.has_been_silent(now, self._silence_timeout):
                node.silent_since = now
                self.suspect(node.name, Symptom.SILENT)
        for link in [*self._links.values(), *self._retired_links]:
            link.check_deadlines(now)
        self._retired_links = [link for link in self._retired_links if not link.is_unused]

    @property
    def is_idle(self) -> bool:
        """Whether nothing goes on without a client."""
        return True

    def close(self, now: float) -> bool:
        """Call at each sweep, once no request can be routed here. True when all is over."""
        if now <= self.busy_until or not self.is_idle:
            return False
        for name in list(self._links):
            self._retire_link(name)
        return all(link.is_unused for link in self._retired_links)

    def status(self) -> Status:
        raise NotImplementedError

    def traffic(self, samples: int) -> Traffic:
        """Hand over the counts, and start again from zero. Aim for so many samples next time."""
        counted = {}
        for name, node in self.nodes.items():
            node.counters.settle()
            if not node.counters.is_untouched:
                counted[name], node.counters = node.counters, NodeCounters()
        inflight = {name: node.inflight for name, node in self.nodes.items() if node.inflight}
        own, self.counters = self.counters, PoolCounters()
        own.settle()
        return Traffic(counted, inflight, own, self.sampler.hand_over(samples))

    def _new_node(self, name: str) -> Node:
        raise NotImplementedError

    def _link(self, node: Node, view: NodeView) -> Link:
        """Give a node a new link, and return it."""
        raise NotImplementedError

    def _retire_link(self, name: str) -> None:
        if link := self._links.pop(name, None):
            link.retire()
            self._retired_links.append(link)
