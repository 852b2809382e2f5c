"""Where keys and points fall on the ring.

Positions are 64-bit integers, of which the ring compares the top 48 bits. Changing any formula
here moves keys, and so empties users' caches.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from xxhash import xxh3_64_intdigest

from ring.arrays import np

Positions: TypeAlias = "np.typing.NDArray[np.uint64]"


class RingError(ValueError):
    """No ring can be built from these nodes."""


class Placement(Protocol):
    """A rule for the positions of keys and of each node's points.

    It may have a `hash_tag` of two characters. Only a key's text between them is then hashed.
    """

    @property
    def name(self) -> str: ...

    @property
    def hash(self) -> Callable[[bytes], int]:
        """The function from a key to its position."""

    def count_points(self, weights: Mapping[str, float]) -> dict[str, int]:
        """How many points each node gets."""

    def points(self, node: str, count: int) -> Positions:
        """The first `count` of a node's endless sequence of points."""


@dataclass(frozen=True)
class DefaultPlacement:
    """XXH3 for keys; SHAKE-128 of the name, read as little-endian words, for points."""

    vnodes: int = 4096
    hash_tag: str = ""

    name = "default"
    hash = staticmethod(xxh3_64_intdigest)

    def count_points(self, weights: Mapping[str, float]) -> dict[str, int]:
        return {node: max(1, round(weight * self.vnodes)) for node, weight in weights.items()}

    def points(self, node: str, count: int) -> Positions:
        return np.frombuffer(hashlib.shake_128(node.encode()).digest(8 * count), dtype="<u8")
