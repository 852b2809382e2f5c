"""A stretch of the ring, at a cost that does not grow with the ring."""

from collections.abc import Iterator
from itertools import islice

from proxy.admin.models import Arc, ArcOptions, Arcs
from proxy.supervisor.cluster.layout import Layout
from ring import Ring


def describe_arcs(layout: Layout, stretch: ArcOptions) -> Arcs:
    ring = layout.after.ring
    arcs = list(islice(_arcs(ring, stretch.start, stretch.span), stretch.limit + 1))
    exact = len(arcs) <= stretch.limit
    return Arcs(
        version=layout.membership.version,
        exact=exact,
        arcs=arcs if exact else list(_slices(ring, stretch)),
    )


def _arcs(ring: Ring, start: float, span: float) -> Iterator[Arc]:
    """Up to and including the arc in which the stretch ends."""
    first = None
    for position, node in ring.points_from(start):
        arc = Arc(end=position + (position < start), node=node)
        yield arc
        if arc.end >= start + span:
            return
        first = first or arc
    if first:  # The stretch has come round to the arc in which it began.
        yield Arc(end=first.end + 1, node=first.node)


def _slices(ring: Ring, stretch: ArcOptions) -> Iterator[Arc]:
    width = stretch.span / stretch.limit
    for number in range(1, stretch.limit + 1):
        end = stretch.start + number * width
        _, owner = next(ring.points_from((end - width / 2) % 1))
        yield Arc(end=end, node=owner)
