"""Where a pool of stores with replicas has each key. Workers and the supervisor must agree on it.

It follows from the membership alone, and not from health, so every instance has the same primary.
"""

from typing import Final

from proxy.ipc.snapshots import RingView, StoreView
from ring import Ring

MAX_REMEMBERED: Final = 20_000


class Places:
    """`names` has every node that may hold the key, the best for a read first.

    A write runs on the `primary`, is copied to the `secondaries`, and is deleted from the `others`.
    The first `complete` of the names have the key if any node has, short of eviction.
    """

    def __init__(self, homes: list[str], away: list[str], former: list[str], complete: int) -> None:
        self.names = homes + away + former
        self.primary = homes[0] if homes else ""
        self.secondaries = homes[1:]
        self.others = away + former
        self.former = former  # Those of the others that are not to have the key again.
        self.complete = complete


class ReplicaMap:
    def __init__(
        self, rings: list[tuple[Ring, RingView]], view: StoreView, admitted: list[str]
    ) -> None:
        """`rings` has the present ring and, during a transition, the one before."""
        self._rings = [ring for ring, _ in rings]
        self._lookups = [ring.lookup for ring, _ in rings]
        self._counts = [each.replicas for _, each in rings]
        self._view = view
        self._admitted = dict.fromkeys(admitted)
        self._known: dict[int, Places] = {}

    def of(self, key: bytes) -> Places:
        code = 0  # the nodes' numbers, as its digits
        for index, lookup in enumerate(self._lookups):
            for number in lookup.preference(key, self._counts[index]):
                code = code << 14 | number
        places = self._known.get(code)
        if places is None:
            if len(self._known) >= MAX_REMEMBERED:
                self._known.clear()
            self._known[code] = places = self._work_out(key)
        return places

    def _work_out(self, key: bytes) -> Places:
        """A transition first copies keys to their new replicas, and then drops the old ones."""
        view = self._view
        new = old = self._rings[0].preference(key, self._counts[0])
        if len(self._rings) > 1:
            old = [view.holders.get(n, n) for n in self._rings[1].preference(key, self._counts[1])]
        filled = new if view.copied else old
        wanted = filled if view.copied or view.tidying else old + new
        homes = [name for name in dict.fromkeys(wanted) if name in self._admitted]
        homes.sort(key=lambda name: (name in view.away, name not in filled, name in view.lacking))
        anywhere = dict.fromkeys([*old, *(self._admitted if view.strays else ())])
        former = [name for name in anywhere if name in self._admitted and name not in homes]
        present = len([name for name in homes if name not in view.away]) or 1
        complete = [n for n in homes if n in filled and not (n in view.lacking or n in view.away)]
        return Places(homes[:present], homes[present:], former, 0 if view.strays else len(complete))
