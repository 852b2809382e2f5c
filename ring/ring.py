"""The immutable ring."""

import math
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from types import MappingProxyType

from xxhash import xxh3_64

from ring import table as tables
from ring.lookup import Lookup
from ring.placement import DefaultPlacement, Placement
from ring.placement import RingError as RingError
from ring.replicas import Lists
from ring.table import NODE_BITS, NODE_MASK, SPACE

MAX_NODES = 10_000
MAX_POINTS = 1 << 24


def check_weights(weights: Mapping[str, float], placement: Placement) -> dict[str, int]:
    """Return each node's number of points, or raise RingError, without building anything."""
    if len(weights) > MAX_NODES:
        raise RingError(f"a ring holds at most {MAX_NODES:,} nodes, not {len(weights):,}")
    for node, weight in weights.items():
        if not (math.isfinite(weight) and weight > 0):
            raise RingError(f"the weight of {node!r} must be a positive number, not {weight}")
    if max(weights.values(), default=0) <= MAX_POINTS:
        counts = placement.count_points(weights)
        if sum(counts.values()) <= MAX_POINTS:
            return counts
    raise RingError(
        f"these weights need more than the {MAX_POINTS:,} points that a ring holds; "
        "scale the weights or vnodes down"
    )


class Ring:
    """Maps keys to nodes. The mapping depends only on the placement and the names and weights.

    `owner(key)` is the node that owns a key. A str is hashed as UTF-8.
    """

    def __init__(
        self,
        nodes: Mapping[str, float] | Iterable[str] = (),
        placement: Placement | None = None,
        *,
        zones: Mapping[str, str] | None = None,
        table: memoryview | None = None,
    ) -> None:
        """Build a ring from weights by name, or from names that each weigh 1.

        `zones` matter only to replicas. A node that is in none counts as a zone of its own.
        `table` takes the `table` of an equal ring, perhaps in shared memory, and skips the build.
        """
        if isinstance(nodes, str):
            raise TypeError("nodes must be a collection of names, not one string")
        weights = nodes if isinstance(nodes, Mapping) else dict.fromkeys(nodes, 1)
        self.placement: Placement = placement or DefaultPlacement()
        self.weights: Mapping[str, float] = MappingProxyType(dict(sorted(weights.items())))
        self.names = tuple(self.weights)
        self._counts = counts = check_weights(self.weights, self.placement)
        self.points = sum(counts.values())
        if table is None:
            points = (self.placement.points(name, counts[name]) for name in self.names)
            table = tables.build(points, self.points)
        self.table = table

        self.zones: Mapping[str, str] = MappingProxyType(
            {name: zones[name] for name in self.names if zones and zones.get(name)}
        )
        last = {self.zones.get(name): number for number, name in enumerate(self.names)}
        self._zones = [
            last[self.zones[name]] if name in self.zones else number
            for number, name in enumerate(self.names)
        ]
        placed = [number for number, name in enumerate(self.names) if counts[name]]
        self._placed = len(placed)
        self._lists: dict[int, Lists] = {}
        self._hash = self.placement.hash
        self.hash_tag = getattr(self.placement, "hash_tag", "").encode()
        if len(self.hash_tag) not in (0, 2):
            raise RingError("a hash tag is two ASCII characters, such as {}")
        self.lookup = Lookup(
            self._hash, self.hash_tag, self.names, table, self.points, self._zones, placed
        )
        self._entries = self.lookup.entries
        self.owner = self.lookup.owner  # A method here would take a fifth longer.

    def __repr__(self) -> str:
        return f"Ring({dict(self.weights)!r}, {self.placement!r})"

    def walk(self, key: bytes | str) -> Iterator[str]:
        """Each node once, clockwise from a key: its owner first, then those that stand in."""
        seen: set[int] = set()
        for entry in self._entries_from(self.position(key)):
            number = entry & NODE_MASK
            if number not in seen:
                yield self.names[number]
                seen.add(number)
                if len(seen) == self._placed:
                    return

    def preference(self, key: bytes | str, count: int) -> list[str]:
        """The nodes of a key's replicas, or all that there are. The first is its owner.

        They are the first distinct nodes clockwise, in distinct zones while there are any.
        """
        key = key.encode() if isinstance(key, str) else key
        return [self.names[number] for number in self.lookup.preference(key, self._clip(count))]

    def position(self, key: bytes | str) -> float:
        """How far round the ring a key falls, from 0 up to but excluding 1."""
        return (
            self.lookup.hash(key.encode() if isinstance(key, str) else key) >> NODE_BITS
        ) / SPACE

    def points_from(self, position: float) -> Iterator[tuple[float, str]]:
        """Each point once, clockwise from a position, as its own position and its node."""
        for entry in self._entries_from(position):
            yield (entry >> NODE_BITS) / SPACE, self.names[entry & NODE_MASK]

    def shares(self, replicas: int = 1) -> dict[str, float]:
        """The exact fraction of the key space that each node has a replica of."""
        if self._clip(replicas) < 2:
            return {name: total / SPACE for name, total in self._totals.items()}
        totals = self._lists_of(replicas).totals()
        return {name: total / SPACE for name, total in zip(self.names, totals, strict=True)}

    def share_of(self, nodes: Container[str], replicas: int = 1) -> float:
        """The exact fraction of the key space that has a replica on any of these nodes."""
        numbers = [number for number, name in enumerate(self.names) if name in nodes]
        return self._lists_of(replicas).count_on(numbers) / SPACE if numbers else 0.0

    def moved(self, after: "Ring", replicas: int = 1, replicas_after: int | None = None) -> float:
        """The exact fraction of the replicas in `after` that are on a node which had none of
        that key. With one replica, that is the fraction of keys that have another owner."""
        if not (self.names and after.names):
            return float(self.names != after.names)
        if (self._hash, self.hash_tag) != (after._hash, after.hash_tag):
            raise RingError("rings that hash keys differently cannot be compared")
        changed = {name for name, _ in self._counts.items() ^ after._counts.items()}
        replicas_after = replicas if replicas_after is None else replicas_after
        is_single = self._clip(replicas) == after._clip(replicas_after) == 1
        if is_single and len(changed) == 1 and self.placement == after.placement:
            # Only one node has gained or lost points, so only its gain or loss can have moved.
            (name,) = changed
            return abs(after._totals.get(name, 0) - self._totals.get(name, 0)) / SPACE
        numbers = {name: number for number, name in enumerate(after.names)}
        renumbered = [numbers.get(name, -1) for name in self.names]
        if is_single:
            return tables.count_moved(self._entries, after._entries, renumbered) / SPACE
        lists = after._lists_of(replicas_after)
        return self._lists_of(replicas).mean_gained(lists, renumbered) / SPACE

    def fingerprint(self) -> str:
        """A digest that is equal for two rings only if they place every key alike."""
        digest = xxh3_64(self._entries)
        digest.update("\0".join([str(self._hash(b"fingerprint")), *self.names]).encode())
        digest.update(self.hash_tag)
        if self.zones:
            digest.update("\0".join(self.zones.get(name, "") for name in self.names).encode())
        return digest.hexdigest()

    def _clip(self, replicas: int) -> int:
        if replicas < 1:
            raise RingError(f"a key has at least one replica, not {replicas}")
        return min(replicas, self._placed)

    def _lists_of(self, replicas: int) -> Lists:
        if (count := self._clip(replicas)) not in self._lists:
            self._lists[count] = Lists(self._entries, self._zones, count)
        return self._lists[count]

    @cached_property
    def _totals(self) -> dict[str, int]:
        totals = tables.arc_totals(self._entries, len(self.names))
        return dict(zip(self.names, totals, strict=False))

    def _entries_from(self, position: float) -> Iterator[int]:
        entries = self._entries
        start = bisect_left(entries, math.ceil(position * SPACE) << NODE_BITS)
        return chain(entries[start:-1], entries[: min(start, self.points)])
