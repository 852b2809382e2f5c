"""Finding the stores that may hold a key, by one snapshot."""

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
        self.stores = snapshot.stores
        self.is_empty = not self.ring.names
        self.has_tags = bool(self.ring.hash_tag)
        self._lookup = self.ring.lookup
        self._by_number = [nodes[name] for name in self.ring.names]

    def owner(self, key: bytes) -> StoreNode:
        return self._by_number[self._lookup.number(key)]

    def tag_of(self, key: bytes) -> bytes:
        """What is hashed of a key: its hash tag, or else all of it."""
        return self._lookup.hashed_part(key)

    def place(self, key: bytes, apart: bool) -> StoreNode | None:
        """The node that takes a key's writes. None if it has none or, with `apart`, is moving."""
        if self.before is None:
            return None if self.is_empty else self.owner(key)
        primary, others = (None, []) if self.is_empty else self.holders(key)
        return None if apart and others else primary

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
        primary, others = (self.owner(key), []) if self.before is None else self.holders(key)
        return any(each and each.id == node.id for each in [primary, *others])
