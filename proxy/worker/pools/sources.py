"""Which cache another should fill a key from, so that the origin is asked once."""

from proxy.ipc.snapshots import Snapshot
from proxy.worker.pools.connections import HttpNode
from ring import Ring


class Sources:
    """A key has one **source**, which asks the origin. Every other cache asks that one."""

    def __init__(
        self, snapshot: Snapshot, rings: dict[str, Ring], nodes: dict[str, HttpNode]
    ) -> None:
        views = [view for view in (snapshot.before, snapshot.ring) if view]
        self._rings = [(rings[view.fingerprint], view.replicas) for view in views]
        self._ring = rings[snapshot.ring.fingerprint]
        self._nodes = nodes
        self._coldness = {name: place + 1 for place, name in enumerate(snapshot.returned)}
        self._lookup = self._ring.lookup
        self._is_quiet = len(views) == 1 and snapshot.ring.replicas > 1 and not snapshot.returned

    def of(self, key: bytes, asker: HttpNode, failed: tuple[HttpNode, ...]) -> HttpNode | None:
        """Of the key's previous and present replicas, the first of those that are up longest."""
        if self._is_quiet and not failed:
            owner = self._nodes[self._lookup.owner(key)]
            if owner.usable:
                return None if owner is asker else owner
        names = [name for ring, count in self._rings for name in ring.preference(key, count)]
        is_back = asker.name in self._coldness and asker.name in names
        if not is_back and len(set(names)) < 2:
            return None
        usable = [node for name in names if (node := self._usable(name, failed))]
        if is_back and all(node is asker for node in usable):
            others = (self._usable(name, (asker, *failed)) for name in self._ring.walk(key))
            if stand_in := next(filter(None, others), None):
                usable.append(stand_in)
        source = min(usable, key=lambda node: self._coldness.get(node.name, 0), default=None)
        return None if source is asker else source

    def _usable(self, name: str, passed_over: tuple[HttpNode, ...]) -> HttpNode | None:
        node = self._nodes.get(name)
        return node if node is not None and node.usable and node not in passed_over else None
