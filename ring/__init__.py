"""Consistent hashing, with no I/O, no HTTP and no notion of health.

A **key** and the **points** of each **node** hash onto one circle, the **ring**. The key's
**owner** is the node of the first point at or after it. A **placement** says where keys and
points fall.

    >>> ring = Ring({"a": 1, "b": 1, "c": 2})
    >>> ring.owner("/index.html") in ring.names
    True
"""

from ring.compatible import KetamaPlacement, NginxPlacement
from ring.placement import DefaultPlacement, Placement
from ring.ring import MAX_NODES, MAX_POINTS, Ring, RingError, check_weights

__all__ = [
    "MAX_NODES",
    "MAX_POINTS",
    "DefaultPlacement",
    "KetamaPlacement",
    "NginxPlacement",
    "Placement",
    "Ring",
    "RingError",
    "check_weights",
]
