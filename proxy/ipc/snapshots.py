"""The commands that only a worker of the supervisor's own release is given."""

from dataclasses import dataclass, field

from proxy.ipc.config import WorkerConfig
from proxy.ipc.messages import NodeView
from proxy.ipc.ramp import Ramp
from ring import Placement


@dataclass(frozen=True)
class RingView:
    """A ring, less its table, which travels by `Channel.send_files` the first time it is used."""

    fingerprint: str
    weights: dict[str, float]
    placement: Placement
    zones: dict[str, str] = field(default_factory=dict)
    replicas: int = 1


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
    # With replicas; the first three as in a Member and a Transition:
    away: frozenset[str] = frozenset()
    lacking: frozenset[str] = frozenset()
    copied: bool = False
    is_repairing: bool = False  # Keys may be pulled to their primaries.
    is_stuck: bool = False  # A node that has failed cannot be declared away.


@dataclass(frozen=True)
class Snapshot:
    """Command: route a pool's new requests by this."""

    pool: str
    ring: RingView
    nodes: dict[str, NodeView]
    before: RingView | None = None  # the ring that keys are being handed over from
    ramp: Ramp | None = None
    ramp_source: RingView | None = None  # the ring for the keys that the ramp has yet to move
    returned: tuple[str, ...] = ()  # the caches that have lately come back, the first one first
    stores: StoreView = StoreView()
    lease: float = float("inf")  # Stores may be used until then, by `perf_counter`.

    @property
    def rings(self) -> list[RingView]:
        return [view for view in (self.ring, self.before, self.ramp_source) if view]


@dataclass(frozen=True)
class Configure:
    """Command: handle new requests by these settings.

    The sockets that the worker lacks travel ahead of it, and then the snapshots' tables.
    """

    config: WorkerConfig
    sockets: dict[int, str]  # the address of each that it is to accept from, by a serial number
    snapshots: list[Snapshot]  # of the pools that are new to it
