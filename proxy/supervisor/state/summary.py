"""A change of membership in words, for the history and the log."""

from proxy.supervisor.state.membership import Membership


def describe_change(old: Membership, new: Membership) -> str:
    """What differs, in words."""
    parts = [f"removed {name}" for name in old.by_name if name not in new.by_name]
    for name, node in new.by_name.items():
        was = old.by_name.get(name)
        if was is None:
            parts.append(f"added {name}" + (f" at {node.address}" if node.address != name else ""))
            continue
        if was.address != node.address:
            parts.append(f"moved {name} to {node.address}")
        if was.weight != node.weight:
            parts.append(f"changed the weight of {name} from {was.weight:g} to {node.weight:g}")
        if was.zone != node.zone:
            parts.append(f"put {name} in {f'the zone {node.zone}' if node.zone else 'no zone'}")
        if was.away != node.away:
            parts.append(f"{name} is {'away' if node.away else 'back'}")
        elif was.lacking != node.lacking and not was.unswept:
            parts.append(f"{name} may lack keys" if node.lacking else f"repaired {name}")
        if was.enabled != node.enabled:
            parts.append(f"{'enabled' if node.enabled else 'disabled'} {name}")
        if was.draining != node.draining:
            parts.append(f"{'began' if node.draining else 'stopped'} draining {name}")
        if was.unswept and not node.unswept:
            parts.append(f"admitted {name}")
        elif node.keys and node.keys != was.keys:
            parts.append(f"chose to {node.keys} the keys of {name}")
    if old.replicas != new.replicas:
        parts.append(f"set the number of replicas to {new.replicas}")
    if old.doubts != new.doubts:
        parts.append("a write may have gone uncopied" if new.doubts else "compared the replicas")
    if old.transition and new.transition and new.transition.copied and old.ring == new.ring:
        parts += [] if old.transition.copied else ["copied the keys to their new replicas"]
    if old.transition and not new.transition:
        parts.append("ended the transition")
    if len(parts) > 10:
        parts[9:] = [f"and {len(parts) - 9} more"]
    return ", ".join(parts) or ("checked the stores" if new.nodes else "no nodes")
