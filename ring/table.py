"""A ring's points as one flat buffer, and the exact arithmetic on it.

Each point is a 64-bit entry: its position in the top 48 bits, and in the low 16 its node's number
in order of name. One plain sort therefore orders the ring and settles ties by name. After the
points comes a sentinel at the top position, which belongs to the first point's node and saves
lookups from wrapping. Last is an index from a position's top bits to the first entry in reach.
Where no point has those bits, one node owns them all, and the index has its number and OWNED.
"""

from collections.abc import Iterable
from typing import Final, TypeAlias

from ring.arrays import np
from ring.placement import Positions

_Integers: TypeAlias = "np.typing.NDArray[np.int64]"

NODE_BITS: Final = 16
NODE_MASK: Final = (1 << NODE_BITS) - 1
POSITION_MASK = (1 << 64) - 1 - NODE_MASK
OWNED: Final = 1 << 29
SPACE = 1 << (64 - NODE_BITS)

# Working a slice at a time keeps the temporaries in the CPU's cache.
_SLICE = 1 << 15


def index_bits(points: int) -> int:
    """Enough bits for an index slot to span less than one point, on average."""
    return max(1, points.bit_length())


def build(points_by_node: Iterable[Positions], total: int) -> memoryview:
    """Lay out the table for `total` points, given node by node in order of name."""
    bits = index_bits(total)
    table = np.zeros(8 * (total + 1) + 4 * (1 << bits), dtype=np.uint8)
    entries = table[: 8 * (total + 1)].view(np.uint64)
    index = table[8 * (total + 1) :].view(np.uint32)

    start = 0
    for number, points in enumerate(points_by_node):
        entries[start : start + len(points)] = points & np.uint64(POSITION_MASK) | np.uint64(number)
        start += len(points)
    entries[:total].sort()
    entries[total] = POSITION_MASK | int(entries[0]) & NODE_MASK

    slots = (entries[:total] >> np.uint64(64 - bits)).view(np.int64)
    counts = np.bincount(slots, minlength=len(index))
    index[1:] = counts[:-1]
    np.cumsum(index, out=index)
    for start in range(0, len(index), _SLICE):
        part = index[start : start + _SLICE]
        owners = entries.take(part).astype(np.uint32) & NODE_MASK | OWNED
        part += (owners - part) * (counts[start : start + _SLICE] == 0)
    return table.data.toreadonly()


def arc_totals(entries: memoryview, nodes: int) -> list[int]:
    """How many positions each node owns."""
    ends, owners = unpack(np.asarray(entries))
    lengths = np.diff(ends, prepend=-1)
    # The sums stay below 2^53, so the floats that bincount uses are exact.
    return [int(total) for total in np.bincount(owners, lengths, minlength=nodes)]


def count_moved(before: memoryview, after: memoryview, renumbered: list[int]) -> int:
    """How many positions change owner. `renumbered` maps old node numbers to new ones, or -1."""
    old, new, renumber = np.asarray(before), np.asarray(after), np.array(renumbered)
    cuts = np.append(max(old, new, key=len)[_SLICE::_SLICE], old[-1]) & np.uint64(POSITION_MASK)
    moved, start = 0, -1
    for cut in np.unique(cuts):
        stop = int(cut) >> NODE_BITS
        old_ends, old_owners = _window(old, start, stop)
        new_ends, new_owners = _window(new, start, stop)
        # Merge the two rings' ends; the low bit remembers which ring each came from.
        merged = np.concatenate([old_ends << 1, new_ends << 1 | 1])
        merged.sort(kind="stable")
        from_new = merged & 1
        new_passed = np.cumsum(from_new) - from_new
        old_passed = np.arange(len(merged)) - new_passed
        was = renumber[old_owners].take(old_passed, mode="clip")
        differs = was != new_owners.take(new_passed, mode="clip")
        moved += int(np.diff(merged >> 1, prepend=start)[differs].sum())
        start = stop
    return moved


def _window(entries: Positions, start: int, stop: int) -> tuple[_Integers, _Integers]:
    """The arcs that cover the positions above `start` up to `stop`, the last cut short there."""
    bounds = np.array([start + 1 << NODE_BITS, stop << NODE_BITS], dtype=np.uint64)
    first, last = entries.searchsorted(bounds)
    ends, owners = unpack(entries[first : last + 1])
    ends[-1] = stop
    return ends, owners


def unpack(entries: Positions) -> tuple[_Integers, _Integers]:
    positions = entries >> np.uint64(NODE_BITS)
    return positions.view(np.int64), (entries & np.uint64(NODE_MASK)).view(np.int64)
