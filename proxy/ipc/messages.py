"""What the supervisor and a worker say to each other, even if the worker is of an older release.

After an upgrade, the old workers finish their requests under the new supervisor. So these, and the
types in them, keep their names and fields for as long as the Handover's format does. A worker that
has been detached leaves the traffic out of its reports.

A worker answers each command with one Reply, in order. It sends the other messages unasked.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from proxy.ipc.counters import Traffic
from proxy.net.dialing import Endpoint
from proxy.net.failures import Failure


class Availability(Enum):
    """Whether a node gets requests."""

    USABLE = auto()
    OUT = auto()
    FROZEN = auto()  # out, and the requests that it has already got will not be answered
    DUE = auto()  # out; a store that should be back in a moment, so its requests wait


@dataclass(frozen=True)
class NodeView:
    endpoint: Endpoint | None
    availability: Availability
    id: str = ""  # of a store's contents, which keep it under any name
    unadmitted: bool = False  # a store that is joining, and holds none of the pool's keys yet


@dataclass(frozen=True)
class Collect:
    """Command: hand over the counts since the last time, in a Report."""

    leases: dict[str, float]  # by pool, as in a Snapshot; one that ends sooner changes nothing


@dataclass(frozen=True)
class Shutdown:
    """Command: stop accepting, and exit when the requests in flight have finished."""

    is_patient: bool = False  # An idle connection is left until its next request or its timeout.


@dataclass(frozen=True)
class Detach:
    """Command: report, say no more, and go on serving until a new supervisor sends a channel."""


@dataclass(frozen=True)
class Permit:
    """Command, in place of a Snapshot: go on with the last one, as far as this allows."""

    pool: str
    ring: str  # the fingerprint of the one in force
    nodes: dict[str, NodeView]
    epoch: int  # these three as in a Snapshot
    is_behind: bool
    lease: float


@dataclass(frozen=True)
class Status:
    """What the supervisor must know of a worker's reads and writes in one pool."""

    swept_at: float = math.inf  # by `perf_counter`
    oldest_fetch: float = math.inf  # At that time, every read that began before this had ended.
    oldest_epoch: int = 0  # No unfinished write was routed by an older one.
    written_epoch: int = -1  # No write has been routed by a newer one.
    # The highest, by a store's id and run; and the stores that were written while they had none.
    write_counts: dict[tuple[str, str], int] = field(default_factory=dict)
    uncounted: set[tuple[str, str]] = field(default_factory=set)


@dataclass(frozen=True)
class Report:
    statuses: dict[str, Status]  # these two by pool
    traffic: dict[str, Traffic]
    lines_dropped: int = 0


@dataclass(frozen=True)
class Reply:
    report: Report | None = None


class Symptom(Enum):
    CONNECT_FAILED = auto()
    SILENT = auto()  # or it has spoken, but not in HTTP
    NO_COUNT = auto()  # A store has lost its count of writes.
    UNCOPIED = auto()  # A store may have a write that its replicas lack.


@dataclass(frozen=True)
class Suspicion:
    """A node needs probing now."""

    pool: str
    node: str
    symptom: Symptom


@dataclass(frozen=True)
class AccessLines:
    text: bytes


@dataclass(frozen=True)
class Invalidation:
    """A purge or a flush for every node, or a key for one store to delete.

    Its Receipt gets no Reply.
    """

    ticket: int
    pool: str
    payload: bytes
    store: str | None  # its id
    is_optional: bool = False  # The client will be told that its write has failed.
    routed_by: tuple[str, str] = ("", "")  # a purge's listener, and that one's `routing`


@dataclass(frozen=True)
class Receipt:
    """What has become of an Invalidation. Unless it has failed, no node serves the old value."""

    ticket: int = 0
    failure: Failure | None = None
    statuses: dict[str, int | None] = field(default_factory=dict)  # None: the node has not had it
