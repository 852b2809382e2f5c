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
        self._lookup = self.ring.lookup

    def owner(self, key: bytes) -> StoreNode:
        return self.nodes[self._lookup.owner(key)]

    def group(self, keys: list[bytes], indexes: list[int], apart: bool) -> list[list[int]]:
        """Some of the keys, by the node that takes their writes.

        With `apart`, each key that is moving is a group of its own.
        """
        if self.is_empty:
            return [indexes]
        groups: dict[object, list[int]] = {}
        for index in indexes:
            place: object
            if self.before is None:
                place = self._lookup.owner(keys[index])
            else:
                primary, others = self.holders(keys[index])
                place = index if apart and others else primary
            group = groups.get(place)
            if group is None:
                groups[place] = [index]
            else:
                group.append(index)
        return list(groups.values())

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
