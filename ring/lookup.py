"""From a key to its owner in a table. This is the part of a ring that is compiled."""

import sys
from collections.abc import Callable
from typing import Final

from librt.strings import read_u32_le, read_u64_le
from mypy_extensions import i64, u64

from ring.table import NODE_BITS, NODE_MASK, OWNED, index_bits

# Compiled code reads bytes several times as fast as shared memory, so a small table is copied.
MAX_COPIED: Final = 1 << 20


def fnv_position(key: bytes) -> int:
    """What twemproxy calls fnv1a_64, though it keeps only 32 bits."""
    value: i64 = 0x84222325
    for at in range(i64(len(key))):
        value = (value ^ key[at]) * 0x1B3 & 0xFFFFFFFF
    return int(value) << 32


def _between(key: bytes, tag: bytes) -> bytes:
    """What stands between the tag's two bytes, where they first are; or else the whole key."""
    size: i64 = len(key)
    opening, closing = tag[0], tag[1]
    for start in range(size):
        if key[start] == opening:
            for end in range(start + 1, size):
                if key[end] == closing:
                    return key[start + 1 : end] if end > start + 1 else key
            break
    return key


class Lookup:
    def __init__(
        self,
        hash_: Callable[[bytes], int],
        tag: bytes,
        names: tuple[str, ...],
        table: memoryview,
        points: int,
        zones: list[int],
        placed: list[int],
    ) -> None:
        """`zones` has a number for each node, and `placed` the nodes that have points."""
        self._zones = zones
        self._placed: i64 = len(placed)
        self._zone_count: i64 = len({zones[number] for number in placed})
        self._points: i64 = points
        self._tag = tag
        self._names = names
        self._hash = hash_
        self.entries = table[: 8 * (points + 1)].cast("Q")
        self._index = table[8 * (points + 1) :].cast("I")
        self._shift: u64 = 64 - index_bits(points)
        self._slots: i64 = len(self._index)
        self._index_at: i64 = 8 * (points + 1)
        is_copied = table.nbytes <= MAX_COPIED and sys.byteorder == "little"
        self._copy = bytes(table) if is_copied else b""

    def hash(self, key: bytes) -> u64:
        return self._hash(self.hashed_part(key))

    def hashed_part(self, key: bytes) -> bytes:
        return _between(key, self._tag) if len(self._tag) else key

    def owner(self, key: bytes | str) -> str:
        if not self._names:
            raise LookupError("the ring has no nodes")
        return self._names[self.number(key.encode() if isinstance(key, str) else key)]

    def number(self, key: bytes) -> i64:
        """The owner's place in order of name. The ring must have nodes."""
        hashed = self.hash(key)
        found = self._slot(i64(hashed >> self._shift))
        if found & OWNED:
            return found & NODE_MASK
        position, entry = hashed >> NODE_BITS, self._entry(found)
        while entry >> NODE_BITS < position:
            found += 1
            entry = self._entry(found)
        return i64(entry & NODE_MASK)

    def preference(self, key: bytes, count: i64) -> list[int]:
        """The first node of each zone clockwise, and then the first of the others, as numbers."""
        chosen: list[int] = []
        if not self._placed:
            return chosen
        start = self._first_entry(self.hash(key))
        self._choose(chosen, start, min(count, self._zone_count), True)
        self._choose(chosen, start, min(count, self._placed), False)
        return chosen

    def _choose(self, chosen: list[int], at: i64, count: i64, in_new_zones: bool) -> None:
        zones = self._zones
        while len(chosen) < count:
            at = at if at < self._points else 0
            number = int(i64(self._entry(at) & NODE_MASK))
            for other in chosen:
                if other == number or (in_new_zones and zones[other] == zones[number]):
                    break
            else:
                chosen.append(number)
            at += 1

    def _first_entry(self, hashed: u64) -> i64:
        """A slot that one node owns has no point, so the next that has one is where to start."""
        slot = i64(hashed >> self._shift)
        while (found := self._slot(slot)) & OWNED:
            slot += 1
            if slot == self._slots:
                return 0
        while self._entry(found) >> NODE_BITS < hashed >> NODE_BITS:
            found += 1
        return found

    def _slot(self, at: i64) -> i64:
        if len(self._copy):
            return i64(read_u32_le(self._copy, self._index_at + 4 * at))
        return self._index[at]

    def _entry(self, at: i64) -> u64:
        if len(self._copy):
            return read_u64_le(self._copy, 8 * at)
        return self.entries[at]
