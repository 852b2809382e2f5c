"""How an edit of a pool of stores becomes a transition. No I/O.

A transition first **prepares**: keys stay with their previous owners until every node that joins
has been admitted. Then the keys move. Each change of where a key may be begins a new **epoch**.
"""

import secrets
import time
from collections.abc import Container
from dataclasses import dataclass, field, replace

from proxy.supervisor.errors import Busy, Invalid
from proxy.supervisor.state.membership import Member, Membership, RingSpec, Transition
from proxy.supervisor.stores.stamp import ring_of
from ring import Placement, RingError, check_weights

STILL_MOVING = "keys are still moving after the last change; try again when they have moved"


@dataclass(frozen=True)
class Whereabouts:
    """Where the keys are, as a Transition has it."""

    ring: RingSpec
    holders: dict[str, str] = field(default_factory=dict)
    strays: bool = False
    tidying: bool = False
    copied: bool = False

    @classmethod
    def of(cls, membership: Membership) -> "Whereabouts":
        if moving := membership.transition:
            return cls(
                moving.ring_before, moving.holders, moving.strays, moving.tidying, moving.copied
            )
        return cls(membership.ring)

    @property
    def before(self) -> dict[str, float]:
        return self.ring.weights

    def holder(self, name: str) -> str:
        return self.holders.get(name, name)

    def renamed(self, names: dict[str, str]) -> "Whereabouts":
        holders = {name: names.get(self.holder(name), self.holder(name)) for name in self.before}
        return replace(self, holders={name: to for name, to in holders.items() if to != name})


def as_joiner(node: Member) -> Member:
    return node.but(unswept=True, id=secrets.token_hex(6), away=False, lacking=0)


def plan_move(
    old: Membership, new: Membership, placement: Placement, answering: Container[str], untidy: bool
) -> Membership:
    """Of the members that `new` leaves out or readdresses, those `answering` are drained."""
    if not old.version:  # The first nodes are taken as they are, so that a warm pool stays so.
        nodes = [as_joiner(n) if n.keys == "wipe" else n.but(keys=None) for n in new.nodes]
        new = new.but(nodes=nodes)
        return finish(old, new, Whereabouts(RingSpec({})), placement) if new.joiners else new

    nodes, renames = [], {}
    for node in new.nodes:
        was = old.by_name.get(node.name)
        if was is None:
            nodes.append(as_joiner(node))
        elif was.unswept:
            nodes += [] if node.draining else [node]
        elif is_readdressed(was, node) and was.name in answering and not node.draining:
            renames[was.name] = name = _name_for_old_server(was, old)
            nodes += [as_joiner(node), was.but(name=name, id=was.store_id, draining=True)]
        else:
            nodes.append(as_joiner(node) if node.keys else node)
    if any(not node.draining for node in nodes):
        leaving = (node for node in old.nodes if node.name not in new.by_name)
        nodes += [node.but(draining=True) for node in leaving if node.name in answering]
    new = new.but(nodes=sorted(nodes, key=lambda node: node.name))

    where = _whereabouts(old, new, placement).renamed(renames)
    if untidy and not old.is_tidy and not new.ring.places_like(old.ring) and not where.strays:
        where = replace(where, tidying=True)
    return finish(old, new, where, placement)


def is_readdressed(was: Member, node: Member) -> bool:
    return str(was.target) != str(node.target)


def _name_for_old_server(node: Member, membership: Membership) -> str:
    name = f"{node.name[:150]}@{str(node.target)[:140]}".strip()
    return f"{name}#{membership.version}" if name in membership.by_name else name


def _whereabouts(old: Membership, new: Membership, placement: Placement) -> Whereabouts:
    where = Whereabouts.of(old)
    stores, new_joiners = new.by_store.keys(), set(new.joiners) - set(old.joiners)
    is_same = new.ring.places_like(old.ring) and not new_joiners
    if old.transition and new.replicas != old.replicas:
        raise Busy(STILL_MOVING)
    if old.transition is None or where.tidying or is_same:
        return where
    if old.is_replicated:
        return _replicas_whereabouts(old, new, where)
    if old.is_preparing:
        return replace(where, strays=where.strays or _has_used_new_owners(old))
    if new.weights == where.before and not where.holders and stores == old.by_store.keys():
        return replace(where, ring=old.ring)  # The keys go back.
    _refuse_growth(old, new)
    stays = any((node.name in old.weights) == node.draining for node in new.nodes)
    # With ketama, a node that leaves also shifts keys among the others.
    is_third_ring = stays or placement.name == "ketama"
    return replace(where, strays=where.strays or is_third_ring)


def _replicas_whereabouts(old: Membership, new: Membership, where: Whereabouts) -> Whereabouts:
    """Until a transition ends, one of its two rings has every key, and the other may have any."""
    has_same_servers = not where.holders and set(new.joiners) <= set(old.joiners)
    if has_same_servers and new.ring.places_like(where.ring):  # The keys go back.
        return replace(where, ring=old.ring, copied=not (where.copied or where.strays))
    if not old.is_preparing:
        _refuse_growth(old, new)
    return Whereabouts(old.ring, strays=True) if where.copied else replace(where, strays=True)


def _refuse_growth(old: Membership, new: Membership) -> None:
    if not new.weights.items() <= {(node.name, node.weight) for node in old.nodes}:
        raise Busy(STILL_MOVING)


def _has_used_new_owners(membership: Membership) -> bool:
    """While a transition prepares, only the keys of a holder that is absent go to new owners."""
    where = Whereabouts.of(membership)
    if membership.transition is None or where.tidying:
        return False
    admitted = {node.name for node in membership.nodes if not node.unswept}
    have_gone = bool(admitted) and not admitted.issuperset(map(where.holder, where.before))
    has_new_owners = membership.weights != where.before or bool(where.holders)
    return not membership.is_preparing or (have_gone and has_new_owners)


def take_over(old: Membership, heirs: dict[str, str], placement: Placement) -> Membership:
    """Each member that is a key of `heirs` has proved to be at the server of the one it names."""
    givers = {heir: old.by_name[giver] for giver, heir in heirs.items()}
    new = old.but(
        nodes=[
            _as_heir(node, givers[node.name]) if node.name in givers else node
            for node in old.nodes
            if node.name in givers or node.name not in heirs
        ]
    )
    # An heir's own contents, if nobody has them, are held by no member.
    had_some = (name for name in givers if old.is_replicated or not old.by_name[name].unswept)
    lost = {name: "" for name in had_some if name not in heirs}
    where = Whereabouts.of(old).renamed(lost | heirs)
    if old.transition and not old.is_preparing:
        where = replace(where, strays=True)
    return finish(old, new, where, placement)


def _as_heir(node: Member, giver: Member) -> Member:
    standing = {"away": giver.away, "lacking": giver.lacking}
    return node.but(id=giver.store_id, unswept=False, keys=None, **standing)


def finish(
    old: Membership, new: Membership, where: Whereabouts, placement: Placement
) -> Membership:
    """`new`, with the transition that it needs, if any, and its epoch."""
    if new.joiners and new.joiners != old.joiners and _has_used_new_owners(old):
        where = replace(where, strays=True)  # or preparing would be taken to mean that none has
    if _has_work(new, where, placement):
        transition = Transition(
            before=where.before,
            started=old.transition.started if old.transition else time.time(),
            ends=None,
            handoff=True,
            strays=where.strays,
            holders=where.holders,
            tidying=where.tidying,
            zones=where.ring.zones if where.ring.replicas > 1 else {},
            replicas=where.ring.replicas,
            copied=where.copied and not where.strays,
        )
        return in_epoch(old, new.but(transition=transition))
    return in_epoch(old, new.settled())


def in_epoch(old: Membership, new: Membership) -> Membership:
    def routing(membership: Membership) -> object:
        servers = [(node.store_id, node.address, node.unswept) for node in membership.nodes]
        transition = membership.transition
        is_held = transition and transition.holds_writes
        return ring_of(membership), servers, is_held, bool(membership.doubts)

    if not new.is_replicated:
        new = new.but(nodes=[node.but(away=False, lacking=0) for node in new.nodes], doubts=0)
    return new.but(epoch=old.epoch + (routing(old) != routing(new)))


def sources(membership: Membership, placement: Placement) -> list[str]:
    """The nodes that may hold keys which they no longer own."""
    where = Whereabouts.of(membership)
    if where.strays or where.holders:
        return list(membership.by_name)
    was, now = (check_weights(w, placement) for w in (where.before, membership.weights))
    some_gain = any(points > was.get(name, 0) for name, points in now.items())
    return [n for n in was if n in membership.by_name and (some_gain or now.get(n, 0) < was[n])]


def _has_work(new: Membership, where: Whereabouts, placement: Placement) -> bool:
    try:
        was, now = check_weights(where.before, placement), check_weights(new.weights, placement)
    except RingError as error:
        raise Invalid(str(error), "weight") from None
    if not now or new.joiners or where.tidying:
        return bool(now)
    if new.replicas > 1 or where.ring.replicas > 1:
        is_other = bool(where.holders) or not new.ring.places_like(where.ring)
        return where.strays or (bool(was) and is_other)
    held = {name: points for name, points in was.items() if where.holder(name) in new.by_name}
    is_elsewhere = held != now or any(where.holder(name) != name for name in held)
    return len(new.nodes) > 1 and (where.strays or (bool(held) and is_elsewhere))
