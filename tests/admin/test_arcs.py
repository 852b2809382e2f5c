from types import SimpleNamespace

import pytest

from proxy.admin.arcs import describe_arcs
from proxy.admin.models import ArcOptions
from proxy.supervisor.cluster.layout import Layout
from proxy.supervisor.state.membership import Membership
from ring import DefaultPlacement, Ring

KEYS = [f"/page/{n}" for n in range(500)]


def arcs_of(ring, **stretch):
    layout = Layout(Membership(), SimpleNamespace(ring=ring))
    return describe_arcs(layout, ArcOptions(**stretch))


@pytest.mark.parametrize("start", [0, 0.3, 0.999, 1])
def test_exact_arcs_place_keys_as_the_ring_does(start):
    ring = Ring(["a", "b", "c"], DefaultPlacement(vnodes=20))
    stretch = arcs_of(ring, start=start)
    assert stretch.exact
    for key in KEYS:
        position = ring.position(key) + (ring.position(key) < start)
        assert next(arc.node for arc in stretch.arcs if arc.end >= position) == ring.owner(key)


def test_too_many_arcs_are_given_as_slices_with_the_owners_of_their_middles():
    ring = Ring(["a", "b", "c"])
    stretch = arcs_of(ring, start=0.75, span=0.5, limit=2)
    assert not stretch.exact
    owners = [next(ring.points_from(middle))[1] for middle in (0.875, 0.125)]
    assert [(arc.end, arc.node) for arc in stretch.arcs] == [(1, owners[0]), (1.25, owners[1])]


def test_an_empty_ring_has_no_arcs():
    assert arcs_of(Ring()).arcs == []
