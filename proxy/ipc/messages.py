"""What the supervisor and a worker say to each other.

A worker answers each Command with one Reply, in order. It sends the other messages unasked.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from proxy.ipc.counters import NodeCounters, ProxyCounters
from proxy.ipc.ramp import Ramp
from proxy.net.dialing import Endpoint, Login
from proxy.net.tls import Certificate
from proxy.protocols.http1.addresses import Networks
from proxy.protocols.http1.answers import Answer
from proxy.protocols.http1.forwarding import Forwarding
from ring import Placement


@dataclass(frozen=True)
class WorkerConfig:
    """The settings that a worker needs, as plain values: it does not load pydantic."""

    keys: tuple[str, ...]
    ignored_parameters: tuple[str, ...]
    sorts_query: bool
    forwarding: Forwarding
    node_header: str | None
    certificate: Certificate | None
    ca_file: Path | None
    access_log: bool
    head_timeout: float
    body_timeout: float
    client_idle_timeout: float
    max_clients: int
    connect_timeout: float
    read_timeout: float
    node_idle_timeout: float
    queue_timeout: float
    max_node_connections: int
    attempts: int
    failover: bool
    silence_timeout: float
    balance_factor: float  # 0 for no bound
    purgers: Networks
    purge_methods: frozenset[bytes]
    purge_paths: tuple[bytes, ...]
    repeats_purges: bool
    backend: str
    key_prefix: bytes
    max_value: int
    login: Login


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
class RingView:
    """A ring, less its table, which travels by `Channel.send_table` the first time it is used."""

    fingerprint: str
    weights: dict[str, float]
    placement: Placement


@dataclass(frozen=True)
class StoreView:
    """Where a pool of stores has its keys, beyond what its rings say, and when they may be used."""

    epoch: int = 0
    holders: dict[str, str] = field(default_factory=dict)  # as in a Transition
    preparing: bool = False  # Keys stay with their previous owners for now.
    tidying: bool = False  # Nodes may hold old copies of the keys that they are about to gain.
    strays: bool = False  # Any store may hold any key.
    foreign_prefixes: tuple[bytes, ...] = ()  # other pools', within ours
    holds_writes: bool = False
    is_behind: bool = False  # The stores follow a newer ring.


@dataclass(frozen=True)
class Snapshot:
    """Command: route new requests by this."""

    ring: RingView
    nodes: dict[str, NodeView]
    before: RingView | None = None  # the ring that keys are being handed over from
    ramp: Ramp | None = None
    ramp_source: RingView | None = None  # the ring for the keys that the ramp has yet to move
    stores: StoreView = StoreView()
    lease: float = float("inf")  # Stores may be used until then, by `perf_counter`.

    @property
    def rings(self) -> list[RingView]:
        return [view for view in (self.ring, self.before, self.ramp_source) if view]


@dataclass(frozen=True)
class Collect:
    """Command: hand over the counts since the last time, in a Report."""

    lease: float  # as in a Snapshot; one that ends sooner than the last changes nothing


@dataclass(frozen=True)
class ReloadCertificate:
    """Command: read the listener's certificate again."""


@dataclass(frozen=True)
class Shutdown:
    """Command: stop accepting, and exit when the requests in flight have finished."""


Command = WorkerConfig | Snapshot | Collect | ReloadCertificate | Shutdown


# A key, the node that it went to, and how many requests the sample stands for.
KeySample = tuple[bytes, str, int]


@dataclass(frozen=True)
class Report:
    nodes: dict[str, NodeCounters]
    inflight: dict[str, int]
    proxy: ProxyCounters
    samples: list[KeySample]
    oldest_epoch: int  # No unfinished write was routed by an older one.
    written_epoch: int  # No write has been routed by a newer one.
    write_counts: dict[tuple[str, str], int]  # the highest, by a store's id and run
    uncounted: set[tuple[str, str]]  # the stores that have been written while they had no count
    swept_at: float  # by `perf_counter`
    oldest_fetch: float  # At that time, every read that began before this had ended.


@dataclass(frozen=True)
class Reply:
    report: Report | None = None


class Symptom(Enum):
    CONNECT_FAILED = auto()
    SILENT = auto()  # or it has spoken, but not in HTTP
    NO_COUNT = auto()  # A store has lost its count of writes.


@dataclass(frozen=True)
class Suspicion:
    """A node needs probing now."""

    node: str
    symptom: Symptom


@dataclass(frozen=True)
class AccessLines:
    text: bytes


@dataclass(frozen=True)
class Invalidation:
    """A purge for every node, or a key for one store to delete. Its Verdict gets no Reply."""

    ticket: int
    payload: bytes
    store: str | None  # its id
    is_optional: bool = False  # The client will be told that its write has failed.


@dataclass(frozen=True)
class Verdict:
    ticket: int
    answer: Answer
