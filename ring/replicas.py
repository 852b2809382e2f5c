"""The preference list of every arc at once, and the exact arithmetic on them."""

from collections.abc import Sequence
from typing import TypeAlias

from ring.arrays import np
from ring.table import unpack

_Numbers: TypeAlias = "np.typing.NDArray[np.int32]"


class Lists:
    """`zones` has a number for each node. `count` must not exceed the nodes that have points."""

    def __init__(self, entries: memoryview, zones: Sequence[int], count: int) -> None:
        self._ends, owners = unpack(np.asarray(entries))
        nodes = owners[:-1].astype(np.int32)
        labels = np.array(zones, dtype=np.int32)[nodes]
        spread = min(count, int(np.count_nonzero(np.bincount(labels))))
        rows = [nodes[at] for at in _distinct(labels, spread)]
        spares = [nodes[at] for at in _distinct(nodes, count)] if len(rows) < count else []
        while len(rows) < count:
            rows.append(np.select([_is_in_none(spare, rows) for spare in spares], spares))
        # The arc past the last point belongs with the first.
        self._rows = [np.append(row, row[0]).astype(np.uint16) for row in rows]
        self._nodes = len(zones)

    def totals(self) -> list[int]:
        """How many positions each node has a replica of."""
        lengths = np.diff(self._ends, prepend=-1)
        each = (np.bincount(row, lengths, minlength=self._nodes) for row in self._rows)
        return [int(total) for total in np.sum(list(each), axis=0)]

    def count_on(self, numbers: Sequence[int]) -> int:
        """How many positions have a replica on any of these nodes."""
        is_chosen = np.zeros(self._nodes, dtype=bool)
        is_chosen[list(numbers)] = True
        has_one = np.any([is_chosen[row] for row in self._rows], axis=0)
        return int(np.diff(self._ends, prepend=-1)[has_one].sum())

    def mean_gained(self, after: "Lists", renumbered: list[int]) -> float:
        """The positions for which a replica in `after` is on a new node, for each of its replicas.

        `renumbered` maps our node numbers to those of `after`, or to -1.
        """
        ends = np.concatenate([self._ends, after._ends])
        ends.sort(kind="stable")
        old, new = self._ends.searchsorted(ends), after._ends.searchsorted(ends)
        had = [np.array(renumbered, dtype=np.int32)[row[old]] for row in self._rows]
        lengths = np.diff(ends, prepend=-1)
        gained = (lengths[_is_in_none(row[new].astype(np.int32), had)] for row in after._rows)
        return sum(int(each.sum()) for each in gained) / len(after._rows)


def _distinct(labels: _Numbers, count: int) -> list[_Numbers]:
    """From each point, the points at which the first so many distinct labels are met.

    A point's list is its own label, and then the next point's list without that label. So its
    entry k+1 is the next point's entry k, if its label is not among the k, or else its entry k+1.
    """
    found: list[_Numbers] = [np.arange(len(labels), dtype=np.int32)]
    while len(found) < count:
        of_next = [np.roll(at, -1) for at in found]
        is_known = _is_in_none(labels, [labels[at] for at in of_next])
        known = of_next[-1][is_known]
        found.append(known[(np.cumsum(is_known) - is_known) % len(known)])
    return found


def _is_in_none(row: _Numbers, rows: list[_Numbers]) -> "np.typing.NDArray[np.bool_]":
    return np.asarray(np.all([row != other for other in rows], axis=0))
