"""Preference lists, against a plain walk of the ring."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ring import DefaultPlacement, KetamaPlacement, NginxPlacement, Ring, RingError


@dataclass(frozen=True)
class ByPosition(DefaultPlacement):
    """A key is its own position, in decimal."""

    hash = staticmethod(lambda key: int(key) << 16)


def by_walking(ring, key, count):
    walk = list(ring.walk(key))
    firsts = {}
    for name in walk:
        firsts.setdefault(ring.zones.get(name) or (name,), name)
    return list(dict.fromkeys([*firsts.values(), *walk]))[:count]


def arcs(*rings):
    """A key in each stretch that no point cuts, and that stretch's length."""
    ends = {int(at * 2**48) for ring in rings for at, _ in ring.points_from(0)}
    for start, end in pairwise([-1, *sorted(ends | {2**48 - 1})]):
        yield str(end), (end - start) / 2**48


nodes = st.tuples(st.sampled_from([0.3, 1, 3]), st.sampled_from(["", "x", "y", "z"]))
rings = st.dictionaries(st.sampled_from("abcdefg"), nodes, min_size=1).map(
    lambda nodes: Ring(
        {name: weight for name, (weight, _) in nodes.items()},
        ByPosition(vnodes=3),
        zones={name: zone for name, (_, zone) in nodes.items()},
    )
)


@given(rings, rings, st.integers(1, 5), st.integers(1, 5))
def test_lists_shares_and_movement_are_exact(before, after, count, count_after):
    shares, moved, on_two = Counter(dict.fromkeys(before.names, 0)), 0, 0
    for key, length in arcs(before, after):
        was, now = by_walking(before, key, count), by_walking(after, key, count_after)
        assert before.preference(key, count) == was
        shares.update(dict.fromkeys(was, length))
        moved += length * len(set(now) - set(was)) / len(now)
        on_two += length * bool({"a", "b"} & set(was))
    assert before.shares(count) == pytest.approx(shares, abs=1e-12)
    assert before.moved(after, count, count_after) == pytest.approx(moved, abs=1e-12)
    assert before.share_of({"a", "b"}, count) == pytest.approx(on_two, abs=1e-12)


@pytest.mark.parametrize("placement", [DefaultPlacement(), NginxPlacement(), KetamaPlacement()])
def test_zones_move_no_owner_and_each_key_spans_them(placement):
    zones = {"a": "x", "b": "x", "c": "x", "d": "y"}
    plain, zoned = Ring(list(zones), placement), Ring(list(zones), placement, zones=zones)
    assert plain.moved(zoned) == 0
    for key in map(str, range(500)):
        assert zoned.preference(key, 1) == [plain.owner(key)]
        assert {zones[name] for name in zoned.preference(key, 2)} == {"x", "y"}
    assert zoned.shares(2)["d"] == 1
    assert plain.fingerprint() != zoned.fingerprint()


def test_no_release_changes_the_lists():
    ring = Ring(list("abcde"), zones={"a": "x", "b": "x", "c": "y", "d": "y"})
    lists = " ".join("".join(ring.preference(f"/{n}", 4)) for n in range(12))
    assert lists == "adec dbea adec daec aced daeb adeb adeb ebca bdea dbec adec"


def test_odd_counts():
    assert Ring().preference("k", 2) == []
    assert sorted(Ring(["a", "b"]).preference("k", 10**30)) == ["a", "b"]
    with pytest.raises(RingError, match="at least one replica"):
        Ring(["a"]).preference("k", 0)
