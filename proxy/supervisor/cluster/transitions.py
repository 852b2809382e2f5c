"""Deciding how a change's keys travel to their new caches. No I/O."""

from config.pool import PoolSettings
from proxy.ipc.ramp import Ramp
from proxy.supervisor.errors import Invalid
from proxy.supervisor.state.membership import Membership, Transition
from ring import RingError, check_weights


def plan(
    old: Membership, new: Membership, settings: PoolSettings, ramp_seconds: float | None, now: float
) -> Membership:
    """`new`, which is an edit of `old`, with the transition that it needs, if any."""
    if new.weights == old.weights:
        return new
    current, handoff = old.transition, settings.handoff
    # A change that undoes the transition hands the keys back.
    before = current.before if current and current.before != new.weights else old.weights
    ramp_source, ramp = old.weights, None
    seconds = handoff.ramp_seconds if ramp_seconds is None else ramp_seconds
    if current and current.ramp and now < current.ramp.ends:
        # The ramp goes on from where it is, so that no key goes back.
        ramp_source = current.ramp_source
        ramp = Ramp(now, max(seconds, current.ramp.ends - now), current.ramp.progress(now))
    elif seconds:
        ramp = Ramp(now, seconds)

    if not _has_keys_to_give(ramp_source, new, settings):
        ramp = None
    hands_off = handoff.listen is not None and _has_keys_to_give(before, new, settings)
    if not (ramp or hands_off):
        return new.settled()
    transition = Transition(
        before=before if hands_off else ramp_source,
        started=current.started if current else now,
        ends=max(now + 0.001, (ramp.ends if ramp else now) + (handoff.seconds if hands_off else 0)),
        handoff=hands_off,
        ramp=ramp,
        ramp_source=ramp_source if ramp else {},
        zones=(current.zones if current else {}) | old.ring.zones,
        replicas=old.replicas,
    )
    return new.but(transition=transition)


def _has_keys_to_give(weights: dict[str, float], new: Membership, settings: PoolSettings) -> bool:
    """Whether, coming from a ring with these weights, keys may leave a node that is still here."""
    placement = settings.ring.build_placement()
    try:
        was, now = check_weights(weights, placement), check_weights(new.weights, placement)
    except RingError as error:
        raise Invalid(str(error), "weight") from None
    staying = {name: points for name, points in was.items() if name in new.by_name}
    return bool(staying and new.weights) and staying != now
