"""The stamp that a store keeps beside its keys, and the evidence that it gives. No I/O.

Beside the stamp is a count, which each batch of writes raises. New contents begin their count
from the clock, in microseconds, so it is also higher than that of any contents they replace.
"""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ValidationError
from xxhash import xxh3_64_hexdigest

from proxy.supervisor.state.membership import Membership

# An instance uses the stores for this long after it has read a stamp, and no longer.
LEASE_SECONDS = 5
# How far another host's clock may be from ours. It matters only for a stamp's first reading.
CLOCK_SLACK = 60


class Presence(BaseModel):
    """An instance that uses the store."""

    at: float  # Unix time; only its changing matters
    epoch: int  # It uses no older ring, and its older writes have finished.
    run: str = ""  # It knows of no write that this run of the server lacks.
    has_left: bool = False

    @property
    def is_recent(self) -> bool:
        return not self.has_left and time.time() - self.at < CLOCK_SLACK


class Stamp(BaseModel):
    pool: str
    store: str = ""  # the id of the member whose contents these are
    name: str = ""  # that member's name
    epoch: int = 0
    ring: str = ""  # see `ring_of`
    addresses: str = ""  # see `addresses_of`
    written: int = -1  # No store of the pool has been written under a later epoch.
    run: str = ""  # the run of the server that was last seen with these contents
    resumed: int = 0  # the count when that run began
    base: int = 0  # what the count was last set to, or is about to be
    is_open: bool = False  # Every instance has vouched for the run.
    untidy: bool = False  # It was adopted with keys, and need not own them all.
    emptied: int = -1  # the epoch in which it lost keys, until the membership has it as lacking
    wiping: str = ""  # the evidence for a wipe that has not finished
    wiper: str = ""
    instances: dict[str, Presence] = {}

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def is_in_use(self) -> bool:
        return any(presence.is_recent for presence in self.instances.values())

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError:
            return cls(pool="unreadable")


@dataclass(frozen=True)
class Reading:
    """The tokens are for replacing what was read. `count` is 0 if the store has none."""

    run: str
    stamp: Stamp | None
    stamp_token: bytes
    count: int
    count_token: bytes


class Known(BaseModel):
    """What this instance remembers of a member's contents, in its own file."""

    server: str = ""  # IP:PORT
    run: str = ""
    counts: dict[str, int] = {}  # for the last few runs, the highest count that a write has left
    uncounted: str = ""  # a run that was written while its count had been evicted

    def highest(self, run: str) -> dict[str, int]:
        """The counts that contents must have reached, if they are found on this run."""
        if self.uncounted in ("", run):
            return dict(self.counts)
        return self.counts | {self.uncounted: self.counts.get(self.uncounted, 0) + 1}

    def note(self, run: str, count: int) -> None:
        if count > self.counts.get(run, 0):
            self.counts[run] = count
            if len(self.counts) > 4:
                del self.counts[min(self.counts, key=self.counts.__getitem__)]


def missing_writes(reading: Reading, counts: Mapping[str, int]) -> str | None:
    """The evidence, if any, that the contents lack a write. `counts` must predate the reading."""
    stamp = reading.stamp
    began = now = reading.count
    if stamp and stamp.run == reading.run:
        began, now = stamp.resumed, now and max(now, stamp.base)
    for run, highest in counts.items():
        # Within one run, a count that is missing has been evicted.
        found = (now or highest) if run == reading.run else began
        if found < highest:
            return f"its count of writes was {found}, but had reached {highest}"
    return None


def fresh_count(*earlier: int) -> int:
    """The margin covers what other instances have counted since we last looked."""
    return max(time.time_ns() // 1000, max(earlier, default=0) + 10_000_000)


def ring_of(membership: Membership) -> str:
    """A digest of all that decides which name holds a key. The placement is the pool's for good."""
    parts: list[Any] = [{name: float(weight) for name, weight in membership.weights.items()}]
    if transition := membership.transition:
        parts += [transition.before, transition.holders, transition.strays, membership.is_preparing]
    if membership.is_replicated:
        rings = [membership.ring, *([transition.ring_before] if transition else [])]
        parts += [[ring.zones, ring.replicas] for ring in rings]
        parts += [[node.away, node.lacking] for node in membership.nodes if not node.unswept]
        parts.append(transition is not None and transition.copied)
    return xxh3_64_hexdigest(json.dumps(parts, sort_keys=True).encode())


def addresses_of(membership: Membership) -> str:
    """A digest of where each name is. Instances without etcd may spell that differently."""
    addresses = {node.name: str(node.target) for node in membership.nodes}
    return xxh3_64_hexdigest(json.dumps(addresses, sort_keys=True).encode())
