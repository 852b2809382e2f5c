"""Finding the stores that may hold a key, by one snapshot."""

from proxy.ipc.places import Places, ReplicaMap
from proxy.ipc.snapshots import Snapshot
from proxy.worker.pools.store_link import StoreNode
from ring import Ring


class StoreRouter:
    def __init__(
        self, snapshot: Snapshot, rings: dict[str, Ring], nodes: dict[str, StoreNode]
    ) -> None:
        self.ring = rings[snapshot.ring.fingerprint]
        self.before = rings[snapshot.before.fingerprint] if snapshot.before else None
        self.nodes = nodes
        self.ids = {name: view.id for name, view in snapshot.nodes.items()}  # A node's may change.
        self.stores = snapshot.stores
        self.is_empty = not self.ring.names
        self.has_tags = bool(self.ring.hash_tag)
        self._lookup = self.ring.lookup
        self._by_number = [nodes[name] for name in self.ring.names]
        rings_in_use = [(rings[view.fingerprint], view) for view in snapshot.rings]
        self.replicas: ReplicaMap | None = None
        if any(view.replicas > 1 for view in snapshot.rings):
            admitted = [name for name, node in nodes.items() if not node.unadmitted]
            self.replicas = ReplicaMap(rings_in_use, self.stores, admitted)
        # Each key is on its owner, and no other node need be asked for it.
        self.is_settled = self.before is None and not (self.stores.away or self.stores.lacking)

    def owner(self, key: bytes) -> StoreNode:
        return self._by_number[self._lookup.number(key)]

    def tag_of(self, key: bytes) -> bytes:
        """What is hashed of a key: its hash tag, or else all of it."""
        return self._lookup.hashed_part(key)

    def place(self, key: bytes, writes: bool, apart: bool) -> StoreNode | None:
        """The node to ask. None if there is none or, with `apart`, others may have the key."""
        if self.replicas is not None and not self.is_empty:
            return self._replica(self.replicas, key, writes, apart)
        if self.before is None:
            return None if self.is_empty else self.owner(key)
        primary, others = (None, []) if self.is_empty else self.holders(key)
        return None if apart and others else primary

    def _replica(
        self, replicas: ReplicaMap, key: bytes, writes: bool, apart: bool
    ) -> StoreNode | None:
        if self.is_settled:
            owner = self.owner(key)
            if writes or (owner.usable and not owner.shunned):
                return owner
        places = replicas.of(key)
        node = self.nodes.get(places.primary) if writes else self._reader(places)
        return None if apart and node is not None and self.sources(places, node) else node

    def _reader(self, places: Places) -> StoreNode | None:
        usable = self.usable(places.names)
        for node in usable:
            if not node.shunned:
                return node
        return usable[0] if usable else self.nodes.get(places.primary)

    def usable(self, names: list[str]) -> list[StoreNode]:
        return [node for name in names if (node := self.nodes[name]).usable]

    def may_serve(self, places: Places) -> bool:
        """Whether any of them is usable, or should be in a moment."""
        nodes = [self.nodes[name] for name in places.names]
        return self.stores.is_behind or any(node.usable or node.is_due for node in nodes)

    def sources(self, places: Places, asked: StoreNode) -> list[StoreNode]:
        """The replicas that may have a key which this one lacks, unless they are out and away."""
        if places.names.index(asked.name) < places.complete:
            return []
        nodes = [self.nodes[name] for name in places.names if name != asked.name]
        return [node for node in nodes if node.usable or node.name not in self.stores.away]

    def holders(self, key: bytes) -> tuple[StoreNode | None, list[StoreNode]]:
        """During a transition: the node that takes a key's writes, if there is one
        yet, and the others that may hold the key."""
        assert self.before is not None
        view, owner, holder = self.stores, self.owner(key), None
        if self.before.names:
            name = self.before.owner(key)
            holder = self.nodes.get(view.holders.get(name, name))
        if holder is not None and holder.unadmitted:
            holder = None
        if view.tidying:
            return holder, []
        primary = holder if view.preparing and holder is not None else owner
        rest = [holder, *(self.nodes.values() if view.strays else [owner])]
        others = [node for node in rest if node and node is not primary and not node.unadmitted]
        return primary, list(dict.fromkeys(others))

    def may_hold(self, node: StoreNode, key: bytes) -> bool:
        if self.is_empty:
            return True
        if self.replicas is not None:
            return self.place(key, True, False) is node
        primary, others = (self.owner(key), []) if self.before is None else self.holders(key)
        return any(each and each.id == node.id for each in [primary, *others])
