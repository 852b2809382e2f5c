"""From a key to its owner in a table. This is the part of a ring that is compiled."""

from collections.abc import Callable

from mypy_extensions import i64, u64

from ring.table import NODE_BITS, NODE_MASK, OWNED, index_bits


def fnv_position(key: bytes) -> int:
    """What twemproxy calls fnv1a_64, though it keeps only 32 bits."""
    value: i64 = 0x84222325
    for at in range(i64(len(key))):
        value = (value ^ key[at]) * 0x1B3 & 0xFFFFFFFF
    return int(value) << 32


def hashed_part(key: bytes, tag: bytes) -> bytes:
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
    ) -> None:
        self._tag = tag
        self._names = names
        self._hash = hash_
        self.entries = table[: 8 * (points + 1)].cast("Q")
        self._index = table[8 * (points + 1) :].cast("I")
        self._shift: u64 = 64 - index_bits(points)

    def hash(self, key: bytes | str) -> u64:
        data = key.encode() if isinstance(key, str) else key
        return self._hash(hashed_part(data, self._tag) if len(self._tag) else data)

    def owner(self, key: bytes | str) -> str:
        if not self._names:
            raise LookupError("the ring has no nodes")
        hashed = self.hash(key)
        found = self._index[hashed >> self._shift]
        if found & OWNED:
            return self._names[found & NODE_MASK]
        position = hashed >> NODE_BITS
        entry: u64 = self.entries[found]
        while entry >> NODE_BITS < position:
            found += 1
            entry = self.entries[found]
        return self._names[entry & NODE_MASK]
