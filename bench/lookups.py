"""What a ring lookup costs, beside uhashring's. Each ring has its library's defaults."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from uhashring import HashRing

from bench.cases import Case
from ring import Ring

_KEYS = 200_000


@dataclass(frozen=True)
class LookupRates:
    """Lookups a second."""

    ours: float
    uhashring: float


def time_lookups(nodes: int, rounds: int) -> LookupRates:
    names = [f"node{n}" for n in range(nodes)]
    ours, theirs = Ring(names), HashRing(names)
    our_rates, their_rates = [], []
    for number in range(rounds):
        # No key is looked up twice, so a large ring pays for its misses in the CPU's caches.
        keys = [f"/objects/{key}" for key in Case("lookups", keys=_KEYS, seed=number).key_values()]
        our_rates.append(_rate(ours.owner, keys))
        their_rates.append(_rate(theirs.get_node, keys))
    return LookupRates(median(our_rates), median(their_rates))


def _rate(lookup: Callable[[str], str], keys: list[str]) -> float:
    started = time.perf_counter()
    for key in keys:
        lookup(key)
    return len(keys) / (time.perf_counter() - started)
