"""Other systems' placements, so that a pool can move behind this ring and stay warm.

Both use 32-bit positions, which stand here in the top half of a 64-bit one.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal
from zlib import crc32

from ring.arrays import np
from ring.lookup import fnv_position
from ring.placement import Positions, RingError


@dataclass(frozen=True)
class NginxPlacement:
    """nginx's `hash KEY consistent`. A node's name is its `server` argument as written there."""

    hash_tag: str = ""

    name = "nginx"

    @staticmethod
    def hash(key: bytes) -> int:
        return crc32(key) << 32

    def count_points(self, weights: Mapping[str, float]) -> dict[str, int]:
        for node, weight in weights.items():
            if weight != int(weight):
                raise RingError(f"the nginx placement needs whole weights; {node!r} has {weight}")
        return {node: 160 * int(weight) for node, weight in weights.items()}

    def points(self, node: str, count: int) -> Positions:
        with_port = re.fullmatch(r"(.*):([0-9]*)", node)
        host, port = with_port.groups() if with_port else (node, "")
        label, point, points = crc32(f"{host}\0{port}".encode()), 0, []
        for _ in range(count):
            point = crc32(point.to_bytes(4, "little"), label)
            points.append(point << 32)
        return np.array(points, dtype=np.uint64)


@dataclass(frozen=True)
class KetamaPlacement:
    """libmemcached's weighted ketama, and twemproxy's.

    A node's number of points depends on the other nodes, so a change can move keys between two
    nodes that it does not concern.
    """

    key_hash: Literal["md5", "fnv1a_64"] = "md5"
    hash_tag: str = ""

    name = "ketama"

    @property
    def hash(self) -> Callable[[bytes], int]:
        return _md5_position if self.key_hash == "md5" else fnv_position

    def count_points(self, weights: Mapping[str, float]) -> dict[str, int]:
        # The originals round to a C float at each step, which gives 39 rather than 40 at 25 nodes.
        single = np.float32
        total, nodes = single(sum(weights.values())), single(len(weights))
        if weights and not total:
            raise RingError("these weights are too small for the ketama placement")
        return {
            node: 4 * int(single(weight) / total * single(160) / single(4) * nodes)
            for node, weight in weights.items()
        }

    def points(self, node: str, count: int) -> Positions:
        label = node.removesuffix(":11211")
        digests = b"".join(_md5(f"{label}-{n}".encode()) for n in range(count // 4))
        return np.frombuffer(digests, dtype="<u4").astype(np.uint64) << np.uint64(32)


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()


def _md5_position(key: bytes) -> int:
    return int.from_bytes(_md5(key)[:4], "little") << 32
