"""Traffic counts. Workers count from zero and hand over; the supervisor keeps the totals.

A run of like events is counted in one number, which `settle` adds to the tables.
"""

import math
from dataclasses import dataclass
from typing import Final, TypeVar

# The upper bounds of the duration histogram's buckets, in seconds.
DURATION_BOUNDS: Final = [
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0),
]

T = TypeVar("T")


class NodeCounters:
    __slots__ = (
        *("statuses", "durations", "seconds", "request_bytes", "response_bytes"),
        *("errors", "hits", "misses", "handoffs", "rerouted"),
        *("_run", "_status", "_bucket", "_above", "_up_to"),
    )

    def __init__(self) -> None:
        self.statuses: dict[int, int] = {}
        self.durations = [0] * (len(DURATION_BOUNDS) + 1)  # by bucket
        self.seconds = 0.0
        self.request_bytes = self.response_bytes = 0
        self.errors: dict[str, int] = {}
        self.hits = self.misses = self.handoffs = 0
        self.rerouted: dict[str, int] = {}
        self._run = self._status = self._bucket = 0
        self._above = self._up_to = 0.0

    @property
    def is_untouched(self) -> bool:
        lookups = self.hits or self.misses or self.handoffs
        return not (self.statuses or self.errors or self.rerouted or lookups)

    def count_response(self, status: int, seconds: float, sent: int, received: int) -> None:
        if not (status == self._status and self._above < seconds <= self._up_to):
            self.settle()
            bucket = 0
            while bucket < len(DURATION_BOUNDS) and seconds > DURATION_BOUNDS[bucket]:
                bucket += 1
            self._status, self._bucket = status, bucket
            self._above = DURATION_BOUNDS[bucket - 1] if bucket else -math.inf
            self._up_to = DURATION_BOUNDS[bucket] if bucket < len(DURATION_BOUNDS) else math.inf
        self._run += 1
        self.seconds += seconds
        self.request_bytes += sent
        self.response_bytes += received

    def settle(self) -> None:
        if self._run:
            _count(self.statuses, self._status, self._run)
            self.durations[self._bucket] += self._run
            self._run = 0

    def count_lookup(self, is_hit: bool) -> None:
        if is_hit:
            self.hits += 1
        else:
            self.misses += 1

    def count_error(self, reason: str) -> None:
        _count(self.errors, reason, 1)

    def count_rerouted(self, reason: str) -> None:
        _count(self.rerouted, reason, 1)

    def add(self, other: "NodeCounters") -> None:
        _add_up(self.statuses, other.statuses)
        _add_up(self.errors, other.errors)
        _add_up(self.rerouted, other.rerouted)
        for bucket, count in enumerate(other.durations):
            self.durations[bucket] += count
        self.seconds += other.seconds
        self.request_bytes += other.request_bytes
        self.response_bytes += other.response_bytes
        self.hits += other.hits
        self.misses += other.misses
        self.handoffs += other.handoffs


class PoolCounters:
    __slots__ = ("local_statuses", "key_fallbacks", "commands", "_run", "_command")

    def __init__(self) -> None:
        self.local_statuses: dict[int, int] = {}
        self.key_fallbacks = 0
        self.commands: dict[str, int] = {}
        self._run, self._command = 0, ""

    def count_answer(self, status: int) -> None:
        _count(self.local_statuses, status, 1)

    def count_command(self, name: str) -> None:
        if name is not self._command:
            self.settle()
            self._command = name
        self._run += 1

    def settle(self) -> None:
        if self._run:
            _count(self.commands, self._command, self._run)
            self._run = 0

    def add(self, other: "PoolCounters") -> None:
        _add_up(self.commands, other.commands)
        _add_up(self.local_statuses, other.local_statuses)
        self.key_fallbacks += other.key_fallbacks


def _count(tally: dict[T, int], label: T, count: int) -> None:
    tally[label] = tally.get(label, 0) + count


def _add_up(totals: dict[T, int], counts: dict[T, int]) -> None:
    for label, count in counts.items():
        _count(totals, label, count)


# A key, the node that it went to, and how many requests the sample stands for.
KeySample = tuple[bytes, str, int]


@dataclass(frozen=True)
class Traffic:
    """What one worker has counted for one pool since its last report."""

    nodes: dict[str, NodeCounters]
    inflight: dict[str, int]
    pool: PoolCounters
    samples: list[KeySample]
