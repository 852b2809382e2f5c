"""Choosing the HTTP node for a key, by one snapshot."""

import math
import time
from collections.abc import Iterator
from itertools import chain
from random import random
from typing import Final

from proxy.ipc.config import HttpPoolConfig
from proxy.ipc.snapshots import Snapshot
from proxy.worker.pools.connections import HttpNode, Tally
from proxy.worker.pools.sources import Sources
from ring import Ring

# With bounded loads, a node that has fewer requests in flight than this never spills.
HANDFUL: Final = 8


class Router:
    def __init__(
        self,
        snapshot: Snapshot,
        rings: dict[str, Ring],
        nodes: dict[str, HttpNode],
        config: HttpPoolConfig,
        total: Tally,
    ) -> None:
        """`rings` holds the snapshot's rings by fingerprint, and `nodes` its nodes by name."""
        self.ring = ring = rings[snapshot.ring.fingerprint]
        self._first_ring = rings[snapshot.before.fingerprint] if snapshot.before else ring
        self.nodes = nodes
        self.replicas = snapshot.ring.replicas
        is_warming = config.hands_off and (self.replicas > 1 or bool(snapshot.returned))
        self.sources = Sources(snapshot, rings, nodes) if is_warming or snapshot.before else None
        self._near = {nodes[n] for n, zone in ring.zones.items() if zone == config.zone}
        self._by_number = [nodes[name] for name in ring.names]
        self._lookup = ring.lookup
        self._config = config
        self._total = total
        self._ramp = snapshot.ramp
        self._ramp_source = (
            rings[snapshot.ramp_source.fingerprint] if snapshot.ramp_source else ring
        )
        self._draining = sorted(nodes.keys() - ring.weights.keys())
        # Without this count, a request would walk the whole ring to learn that none is left.
        self._usable = sum(node.usable for node in nodes.values()) if ring.names else 0
        self._weights = {**self._ramp_source.weights, **ring.weights}
        self._usable_weight = sum(self._weights.get(n, 0) for n in nodes if nodes[n].usable)
        self._spills_from = HANDFUL if config.balance_factor else 1 << 29

    def route(self, key: bytes) -> HttpNode | None:
        """The key's owner or, if that is out or overloaded, the node that stands in."""
        if not self._usable:
            return None
        owner = self.nodes[self._lookup.owner(key)]
        if self._ramp is not None:
            holder = self.nodes.get(self._ramp_source.owner(key), owner)
            if holder is not owner and holder.usable and not self._ramp.has_moved(key, time.time()):
                owner = holder
        if not owner.usable:
            return self._stand_in(key, owner, (), "down") if self._config.failover else None
        if owner.inflight < self._spills_from or self._has_room(owner):
            return owner
        return self._stand_in(key, owner, (owner,), "load")

    def route_to_replica(self, key: bytes, is_read: bool) -> HttpNode | None:
        """A read goes to a replica in our zone or else to any, and the rest to the primary."""
        if not self._usable:
            return None
        usable: list[HttpNode] = []
        if self._ramp is not None and not self._ramp.has_moved(key, time.time()):
            names = self._ramp_source.preference(key, self.replicas)
            usable = [node for name in names if (node := self.nodes.get(name)) and node.usable]
        if not usable:
            numbers = self._lookup.preference(key, self.replicas)
            usable = [node for number in numbers if (node := self._by_number[number]).usable]
            owner = self._by_number[numbers[0]]
            if not usable:
                return self._stand_in(key, owner, (), "down") if self._config.failover else None
            if not owner.usable:
                owner.counters.count_rerouted("down")
        chosen = usable[0]
        if is_read:
            if self._near:
                usable = [node for node in usable if node in self._near] or usable
            chosen = usable[0] if len(usable) == 1 else usable[int(random() * len(usable))]
        if chosen.inflight < self._spills_from or self._has_room(chosen):
            return chosen
        return self._stand_in(key, chosen, (chosen,), "load")

    def retry(self, key: bytes, tried: tuple[HttpNode, ...]) -> HttpNode | None:
        """The node to try after those that have failed."""
        if sum(node.usable for node in tried) >= self._usable:
            return None
        return self._stand_in(key, tried[-1], tried, "retry")

    def is_usual_source(self, key: bytes, name: str) -> bool:
        """Whether a node is the key's source while all are up, which every instance agrees on."""
        return bool(self._first_ring.names) and self._first_ring.owner(key) == name

    def _stand_in(
        self, key: bytes, absent: HttpNode, passed_over: tuple[HttpNode, ...], reason: str
    ) -> HttpNode | None:
        """The first node clockwise that has room or, failing that, the first that is usable."""
        chosen = absent if reason == "load" else None
        for node in self._clockwise(key):
            if node.usable and node not in passed_over:
                if node.inflight < self._spills_from or self._has_room(node):
                    chosen = node
                    break
                chosen = chosen or node
        if chosen is not None and chosen is not absent:
            absent.counters.count_rerouted(reason)
        return chosen

    def _clockwise(self, key: bytes) -> Iterator[HttpNode]:
        replicas = self.ring.preference(key, self.replicas) if self.replicas > 1 else []
        return map(self.nodes.__getitem__, chain(replicas, self.ring.walk(key), self._draining))

    def _has_room(self, node: HttpNode) -> bool:
        """Consistent hashing with bounded loads (Mirrokni, Thorup and Zadimoghaddam)."""
        weight = self._weights.get(node.name, 0)
        fair = (self._total.inflight + 1) * weight / (self._usable_weight or 1)
        return node.inflight < math.ceil(fair * self._config.balance_factor)
