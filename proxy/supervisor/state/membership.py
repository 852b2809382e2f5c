"""The set of nodes, and the edits that can be made to it. No I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field

from config.node import NodeSpec, excess_of, find_duplicate
from config.types import Model
from proxy.ipc.ramp import Ramp
from proxy.supervisor.errors import Conflict, Invalid, NotFound

Keys = Literal["keep", "wipe"]


def _added(default: Any) -> Any:
    """A field that format 1 lacks. It is written only when used, so 0.1.0 can read the rest."""
    return Field(default, exclude_if=lambda value: value == default)


@dataclass(frozen=True)
class RingSpec:
    """All that decides, with the placement, which names have a key."""

    weights: dict[str, float]
    zones: dict[str, str] = field(default_factory=dict)
    replicas: int = 1

    def places_like(self, other: "RingSpec") -> bool:
        is_same = (self.weights, self.replicas) == (other.weights, other.replicas)
        return is_same and (self.replicas == 1 or self.zones == other.zones)


class Member(NodeSpec):
    enabled: bool = True
    draining: bool = False  # off the ring, but here until the transition ends
    unswept: bool = False  # a store that joins, and gets no traffic until it has been admitted
    id: str | None = _added(None)
    keys: Keys | None = _added(None)  # what is to become of any that it joins with
    # For stores with replicas:
    away: bool = _added(False)  # Writes go round it, and leave it hints.
    lacking: int = _added(0)  # the epoch since which it may lack keys, until it has been repaired

    @property
    def store_id(self) -> str:
        """Names a store's contents, which keep it under any name or address."""
        return self.id or self.name


class Transition(Model):
    """Keys are on their way from one ring to the present one. Times are Unix times."""

    before: dict[str, float]  # that ring's weights
    started: float
    ends: float | None  # None: when the keys have been moved
    handoff: bool = False  # New owners get keys from previous ones.
    strays: bool = False  # Keys may be on nodes that own them in neither ring.
    ramp: Ramp | None = None
    ramp_source: dict[str, float] = Field(default_factory=dict)  # where unmoved keys still go
    zones: dict[str, str] = _added({})  # these two of the ring `before`
    replicas: int = _added(1)
    # For stores:
    holders: dict[str, str] = _added({})  # the members that have taken over from `before`'s names
    tidying: bool = _added(False)  # First, nodes drop what they hold but do not own.
    holds_writes: bool = _added(False)  # while it is decided whether a joiner lacks any
    copied: bool = _added(False)  # The new replicas are complete, and the old are being dropped.

    @property
    def ring_before(self) -> RingSpec:
        return RingSpec(self.before, self.zones, self.replicas)


class Membership(Model):
    """An edit returns a new membership with the same version, or raises a Refusal."""

    version: int = 0
    nodes: tuple[Member, ...] = ()  # in order of name
    transition: Transition | None = None
    replicas: int = _added(1)
    # For stores:
    epoch: int = _added(0)  # goes up whenever a key may be on another server than before
    is_tidy: bool = _added(False)  # Keys that the first nodes held but did not own have gone.
    foreign_prefixes: tuple[str, ...] = _added(())  # other pools', within this one's
    doubts: int = _added(0)  # how often, since the last repair, writes may have gone uncopied

    @cached_property
    def by_name(self) -> dict[str, Member]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def by_store(self) -> dict[str, Member]:
        return {node.store_id: node for node in self.nodes}

    @cached_property
    def joiners(self) -> list[Member]:
        return [node for node in self.nodes if node.unswept]

    @property
    def is_preparing(self) -> bool:
        return self.transition is not None and (self.transition.tidying or bool(self.joiners))

    @property
    def weights(self) -> dict[str, float]:
        return {node.name: node.weight for node in self.nodes if not node.draining}

    @property
    def ring(self) -> RingSpec:
        zones = {node.name: node.zone for node in self.nodes if node.zone and not node.draining}
        return RingSpec(self.weights, zones, self.replicas)

    @property
    def is_replicated(self) -> bool:
        return self.replicas > 1 or (self.transition is not None and self.transition.replicas > 1)

    @property
    def needs_repair(self) -> bool:
        return bool(self.doubts) or any(node.lacking and not node.away for node in self.nodes)

    @property
    def all_weights(self) -> list[dict[str, float]]:
        """Those of every ring that is in use."""
        moving = self.transition
        return [self.weights, *([moving.before, moving.ramp_source] if moving else [])]

    def find(self, name: str) -> Member:
        if name not in self.by_name:
            raise NotFound(f"there is no node named {name!r}")
        return self.by_name[name]

    def check_growth(self, old: "Membership", backend: str) -> None:
        excess = excess_of(len(self.weights), backend)
        if excess and len(self.weights) > len(old.weights):
            raise Invalid(excess, "nodes")

    def add(self, node: NodeSpec, keys: Keys | None = None) -> Self:
        if (was := self.by_name.get(node.name)) and was.draining:
            if str(was.target) != str(node.target):
                raise Conflict(
                    f"{node.name!r} is draining; cancel the drain, or wait for it to end"
                )
            return self.update(node.name, draining=False, weight=node.weight, zone=node.zone)
        return self._with_nodes([*self.nodes, as_member(node).but(keys=keys)])

    def remove(self, name: str) -> Self:
        self.find(name)
        return self._with_nodes(node for node in self.nodes if node.name != name)

    def update(self, name: str, **changes: Any) -> Self:
        changed = self.find(name).but(**changes)
        return self._with_nodes([*(node for node in self.nodes if node.name != name), changed])

    def drain(self, name: str) -> Self:
        if list(self.weights) == [name]:
            raise Conflict(f"{name!r} is the last node, so its keys have nowhere to go")
        return self.update(name, draining=True)

    def cancel_drain(self, name: str) -> Self:
        if not self.find(name).draining:
            raise Conflict(f"{name!r} is not draining")
        return self.update(name, draining=False)

    def settled(self) -> Self:
        """As it will be once the transition has ended."""
        return self.but(nodes=[node for node in self.nodes if not node.draining], transition=None)

    def is_joining(self, name: str) -> bool:
        transition = self.transition
        if transition is None or self.by_name[name].unswept:
            return self.by_name[name].unswept
        ramping = transition.ramp is not None and name not in transition.ramp_source
        return ramping or name not in transition.before

    def replace(self, nodes: Sequence[NodeSpec], draining: Sequence[Member] = ()) -> Self:
        """A node that stays also stays disabled, if it was. Those in `draining` go on doing so."""
        if duplicate := find_duplicate(nodes):
            raise Invalid(duplicate, "nodes")
        listed = [
            self.by_name[node.name].but(**_described(node), draining=False)
            if node.name in self.by_name
            else as_member(node)
            for node in nodes
        ]
        return self._with_nodes([*listed, *draining])

    def reconfigure(self, was: Sequence[NodeSpec], now: Sequence[NodeSpec]) -> Self:
        """Apply the difference between two configured lists, and leave all else as it is."""
        old, new = ({node.name: node for node in nodes} for nodes in (was, now))
        members = {name: m for name, m in self.by_name.items() if name in new or name not in old}
        for name, node in new.items():
            edits = {
                what: value
                for what, value in _described(node).items()
                if name not in old or getattr(old[name], what) != value
            }
            if name not in old:
                edits["draining"] = False
            if edits:
                members[name] = members[name].but(**edits) if name in members else as_member(node)
        if duplicate := _clash(list(members.values())):
            raise Conflict(f"nodes: the edited list clashes with the stored one: {duplicate}")
        return self._with_nodes(members.values())

    def _with_nodes(self, nodes: Iterable[Member]) -> Self:
        members = list(nodes)
        if all(node.draining for node in members):  # Their keys have nowhere to go any more.
            members = [node.but(draining=False) for node in members]
        if duplicate := _clash(members):
            raise Conflict(duplicate)
        return self.but(nodes=tuple(sorted(members, key=lambda node: node.name)))


def _clash(members: list[Member]) -> str | None:
    """A node that is draining may share its address, since that is how a store is renamed."""
    names = Counter(node.name for node in members)
    return find_duplicate(n for n in members if not n.draining or names[n.name] > 1)


def _described(node: NodeSpec) -> dict[str, Any]:
    return {"address": node.address, "weight": node.weight, "zone": node.zone}


def as_member(node: NodeSpec) -> Member:
    return Member(name=node.name, **_described(node))


def as_spec(node: Member) -> NodeSpec:
    return NodeSpec(name=node.name, **_described(node))
