"""Traffic counts summed over all workers, past and present, so that they never fall."""

from collections import Counter
from collections.abc import Iterable

from proxy.ipc.counters import NodeCounters, PoolCounters, Traffic

MAX_DELETION_SERIES = 10_000


class Totals:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeCounters] = {}
        self.pool = PoolCounters()
        self.keys_moved = 0
        self.keys_deleted: Counter[tuple[str, str]] = Counter()  # by node and reason

    def keep_only(self, names: Iterable[str]) -> None:
        self.nodes = {name: self.nodes.get(name) or NodeCounters() for name in names}

    def note_deleted(self, node: str, reason: str, count: int) -> None:
        """These outlive their node, so that a wipe is seen even if the node then leaves."""
        if count:
            self.keys_deleted[node, reason] += count
            if len(self.keys_deleted) > MAX_DELETION_SERIES:
                del self.keys_deleted[next(iter(self.keys_deleted))]

    def add(self, traffic: Traffic) -> None:
        self.pool.add(traffic.pool)
        for name, counters in traffic.nodes.items():
            if name in self.nodes:
                self.nodes[name].add(counters)
