"""Bringing the membership into line with what its members' stamps say. No I/O."""

from collections.abc import Container, Mapping

from proxy.supervisor.state.membership import Membership
from proxy.supervisor.stores.moves import Whereabouts, as_joiner, finish, take_over
from proxy.supervisor.stores.stamp import Stamp, addresses_of, ring_of
from ring import Placement


def catch_up(
    membership: Membership,
    found: Mapping[str, Stamp],
    top: Stamp,
    alone: bool,
    placement: Placement,
) -> Membership:
    """The stamps, of which `top` is the newest, have a ring that we do not: our state was lost."""
    current = {name: stamp for name, stamp in found.items() if stamp.epoch == top.epoch}
    # A member whose stamp is older may be at a server that its name has since left.
    is_there = top.addresses == addresses_of(membership) or len(current) == len(membership.nodes)
    is_named = all(stamp.name == name for name, stamp in current.items())
    if top.ring == ring_of(membership) and is_there and is_named:
        return membership.but(epoch=top.epoch)
    if not alone:
        return membership
    nodes, taken = [], set()
    for node in membership.nodes:
        stamp = current.get(node.name)
        if stamp and stamp.store not in taken:
            taken.add(stamp.store)
            nodes.append(node.but(id=stamp.store))
        else:  # It must prove itself as any other node would.
            nodes.append(node if node.unswept else as_joiner(node))
    new = membership.but(nodes=[node for node in nodes if not (node.unswept and node.draining)])
    where = Whereabouts(membership.ring, strays=True)
    return finish(membership, new, where, placement).but(epoch=top.epoch + 1)


def follow_contents(
    membership: Membership,
    found: Mapping[str, Stamp],
    leaving: Container[str],
    unused: Container[str],
    placement: Placement,
) -> Membership:
    """`found` has the stamps of the members whose servers hold other contents than their own.

    The members in `unused` have had no writes or hints under the ids that they have now.
    """
    heirs, adopted = {}, membership
    for name, stamp in found.items():
        if giver := membership.by_store.get(stamp.store):
            heirs[giver.name] = name
        elif name in unused and (stamp.name, stamp.epoch) == (name, membership.epoch):
            adopted = adopted.update(name, id=stamp.store)
        else:  # They are a former member's, so the node joins again, unless it was leaving.
            node = membership.by_name[name]
            new = (
                membership.remove(name)
                if node.draining
                else membership.update(
                    name, id=as_joiner(node).id, unswept=True, away=False, lacking=0
                )
            )
            return finish(membership, new, Whereabouts.of(membership), placement)
    if adopted != membership:
        return adopted

    # A member that is staying keeps its contents, unless it has turned up with another's.
    while stay := [g for g in heirs if g not in leaving and g not in heirs.values()]:
        del heirs[stay[0]]
    return take_over(membership, heirs, placement) if heirs else membership
