"""A membership together with its ring, ready to be sent to workers."""

import time
from dataclasses import dataclass, replace
from functools import cached_property

from proxy.ipc.channel import SharedTable, map_table
from proxy.ipc.places import ReplicaMap
from proxy.ipc.snapshots import RingView, StoreView
from proxy.supervisor.errors import Invalid, Unavailable
from proxy.supervisor.state.membership import Membership, RingSpec
from ring import Placement, Ring, RingError


class SharedRing:
    """A ring in shared memory, and its measurements. Building one is slow: do it in a thread."""

    def __init__(self, spec: RingSpec, placement: Placement) -> None:
        self.spec, weights, started = spec, spec.weights, time.perf_counter()
        try:
            self.table = SharedTable(Ring(weights, placement).table)
            self.ring = Ring(weights, placement, zones=spec.zones, table=map_table(self.table.fd))
        except RingError as error:
            raise Invalid(str(error), "weight") from None
        except (OSError, MemoryError) as error:
            raise Unavailable(f"there is no room for the new ring: {error}") from None
        self.shares = self.ring.shares(spec.replicas)
        self.view = RingView(self.ring.fingerprint(), weights, placement, spec.zones, spec.replicas)
        self.build_seconds = time.perf_counter() - started

    @property
    def peak_to_mean(self) -> float:
        """The greatest ratio of a node's share to what its weight entitles it to."""
        weights = self.view.weights
        total = sum(weights.values()) / (round(sum(self.shares.values())) or 1)
        return max((s * total / weights[name] for name, s in self.shares.items()), default=0)


@dataclass(frozen=True)
class Layout:
    membership: Membership
    after: SharedRing
    before: SharedRing | None = None  # while keys are handed over
    ramp_source: SharedRing | None = None

    @classmethod
    def blank(cls, placement: Placement) -> "Layout":
        return cls(Membership(), SharedRing(RingSpec({}), placement))

    @property
    def rings(self) -> list[SharedRing]:
        return [shared for shared in (self.after, self.before, self.ramp_source) if shared]

    @cached_property
    def store_view(self) -> StoreView:
        """As far as the membership alone decides it."""
        membership, transition = self.membership, self.membership.transition
        return StoreView(
            epoch=membership.epoch,
            holders=transition.holders if transition else {},
            preparing=membership.is_preparing,
            tidying=transition is not None and transition.tidying,
            strays=transition is not None and transition.strays,
            foreign_prefixes=tuple(prefix.encode() for prefix in membership.foreign_prefixes),
            holds_writes=transition is not None and transition.holds_writes,
            away=frozenset(node.name for node in membership.nodes if node.away),
            lacking=frozenset(node.name for node in membership.nodes if node.lacking),
            copied=transition is not None and transition.copied,
            is_repairing=membership.is_replicated and bool(transition or membership.needs_repair),
        )

    @cached_property
    def replicas(self) -> ReplicaMap:
        admitted = [node.name for node in self.membership.nodes if not node.unswept]
        rings = [(shared.ring, shared.view) for shared in self.rings]
        return ReplicaMap(rings, self.store_view, admitted)

    @property
    def filled(self) -> tuple[SharedRing, dict[str, str]]:
        """The ring whose nodes have every key, and the members that have taken its names over.

        Until stores' keys have been copied, that is the ring before.
        """
        transition = self.membership.transition
        if transition and self.before and transition.ends is None and not transition.copied:
            return self.before, transition.holders
        return self.after, {}

    def holder(self, key: bytes) -> str:
        """The name of the store that had a key when the transition began; "" if none had."""
        transition = self.membership.transition
        if not (transition and self.before and self.before.ring.names):
            return ""
        name = self.before.ring.owner(key)
        return transition.holders.get(name, name)

    def is_stray(self, store: str, key: bytes) -> bool:
        """Whether a key is on a store that did not have it when the transition began."""
        if self.membership.is_replicated:
            return store not in self.replicas.of(key).names
        return self.holder(key) != store

    def destination(self, store: str, key: bytes) -> str | None:
        """Where a key on a store belongs. None if no read could have found it there."""
        owner, transition = self.after.ring.owner(key), self.membership.transition
        assert transition is not None
        return owner if owner == store or transition.strays or self.holder(key) == store else None

    def successor(self, membership: Membership) -> tuple["Layout", float]:
        """The layout for another membership, and the fraction of keys that it moves."""
        built = self.rings

        def ring_for(spec: RingSpec) -> SharedRing:
            if not any(shared.spec == spec for shared in built):
                built.append(SharedRing(spec, self.after.view.placement))
            return next(shared for shared in built if shared.spec == spec)

        after, before, ramp_source = ring_for(membership.ring), None, None
        if transition := membership.transition:
            before = ring_for(transition.ring_before) if transition.handoff else None
            if transition.ramp:
                ramp_source = ring_for(
                    replace(transition.ring_before, weights=transition.ramp_source)
                )
        was, moved = self.after, 0.0
        if after is not was:
            moved = was.ring.moved(after.ring, was.spec.replicas, after.spec.replicas)
        return Layout(membership, after, before, ramp_source), moved
