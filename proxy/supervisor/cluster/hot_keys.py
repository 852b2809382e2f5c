"""The busiest keys of the last minute, from the workers' samples, in fixed memory."""

from collections import Counter
from collections.abc import Iterable

from proxy.ipc.counters import KeySample

SLOT_SECONDS = 5
SLOTS = 12
KEYS_PER_SLOT = 1000


class HotKeys:
    def __init__(self) -> None:
        self._slots: dict[int, Counter[tuple[bytes, str]]] = {}

    def add(self, samples: Iterable[KeySample], now: float) -> None:
        self._expire(now)
        counts = self._slots.setdefault(int(now // SLOT_SECONDS), Counter())
        for key, node, weight in samples:
            # One sighting says little: most keys in a sample are asked for only once.
            counts[key, node] += weight if (key, node) in counts else 1
        if len(counts) > 2 * KEYS_PER_SLOT:
            busiest = counts.most_common(KEYS_PER_SLOT)
            counts.clear()
            counts.update(dict(busiest))

    def top(self, limit: int, now: float) -> list[KeySample]:
        """Each key with the node that got most of its requests, and an estimate of them all."""
        self._expire(now)
        totals: Counter[bytes] = Counter()
        nodes: dict[bytes, str] = {}
        for (key, node), count in sum(self._slots.values(), Counter()).most_common():
            totals[key] += count
            nodes.setdefault(key, node)
        return [(key, nodes[key], count) for key, count in totals.most_common(limit)]

    def _expire(self, now: float) -> None:
        oldest = int(now // SLOT_SECONDS) - SLOTS + 1
        self._slots = {slot: counts for slot, counts in self._slots.items() if slot >= oldest}
