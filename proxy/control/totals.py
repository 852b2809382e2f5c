"""Traffic counts summed over all workers, past and present, so that they never fall."""

from collections.abc import Iterable

from proxy.link.counters import NodeCounters, ProxyCounters
from proxy.link.messages import Report


class Totals:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeCounters] = {}
        self.proxy = ProxyCounters()
        self.keys_moved = 0

    def keep_only(self, names: Iterable[str]) -> None:
        self.nodes = {name: self.nodes.get(name) or NodeCounters() for name in names}

    def add(self, report: Report) -> None:
        self.proxy.add(report.proxy)
        for name, counters in report.nodes.items():
            if name in self.nodes:
                self.nodes[name].add(counters)
