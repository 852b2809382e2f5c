"""Traffic counts. Workers count from zero and hand over; the supervisor keeps the totals."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

# The upper bounds of the duration histogram's buckets, in seconds.
DURATION_BOUNDS = (
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0),
)


def _tally() -> defaultdict[Any, int]:
    return defaultdict(int)


@dataclass(slots=True)
class Counters:
    """A group of numbers, and of tallies by label."""

    def add(self, other: "Counters") -> None:
        for name in self.__dataclass_fields__:
            mine, theirs = getattr(self, name), getattr(other, name)
            if isinstance(mine, dict):
                for label, count in theirs.items():
                    mine[label] += count
            else:
                setattr(self, name, mine + theirs)


@dataclass(slots=True)
class NodeCounters(Counters):
    statuses: defaultdict[int, int] = field(default_factory=_tally)
    durations: defaultdict[int, int] = field(default_factory=_tally)  # by bucket number
    seconds: float = 0.0
    request_bytes: int = 0
    response_bytes: int = 0
    errors: defaultdict[str, int] = field(default_factory=_tally)
    cache_results: defaultdict[str, int] = field(default_factory=_tally)
    handoffs: int = 0
    rerouted: defaultdict[str, int] = field(default_factory=_tally)


@dataclass(slots=True)
class PoolCounters(Counters):
    local_statuses: defaultdict[int, int] = field(default_factory=_tally)
    key_fallbacks: int = 0


# A key, the node that it went to, and how many requests the sample stands for.
KeySample = tuple[bytes, str, int]


@dataclass(frozen=True)
class Traffic:
    """What one worker has counted for one pool since its last report."""

    nodes: dict[str, NodeCounters]
    inflight: dict[str, int]
    pool: PoolCounters
    samples: list[KeySample]
