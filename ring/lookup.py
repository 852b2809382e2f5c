"""Finding a key's owner in a table. This is the part of a ring that is compiled."""

from collections.abc import Callable

from mypy_extensions import u64

from ring.table import NODE_BITS, NODE_MASK, OWNED, index_bits


class Lookup:
    def __init__(
        self, hash_: Callable[[bytes], int], names: tuple[str, ...], table: memoryview, points: int
    ) -> None:
        self._names = names
        self._hash = hash_
        self.entries = table[: 8 * (points + 1)].cast("Q")
        self._index = table[8 * (points + 1) :].cast("I")
        self._shift: u64 = 64 - index_bits(points)

    def owner(self, key: bytes | str) -> str:
        if not self._names:
            raise LookupError("the ring has no nodes")
        hashed: u64 = self._hash(key.encode() if isinstance(key, str) else key)
        found = self._index[hashed >> self._shift]
        if found & OWNED:
            return self._names[found & NODE_MASK]
        position = hashed >> NODE_BITS
        entry: u64 = self.entries[found]
        while entry >> NODE_BITS < position:
            found += 1
            entry = self.entries[found]
        return self._names[entry & NODE_MASK]
