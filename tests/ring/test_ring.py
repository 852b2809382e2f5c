import bisect
import hashlib
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from ring import MAX_NODES, DefaultPlacement, Ring, RingError

KEYS = [f"/products/{n}" for n in range(3000)]


def owners(ring, keys=KEYS):
    return [ring.owner(key) for key in keys]


def toy_hash(key):
    return int(key) << 56


@dataclass
class Toy:
    """A ring of 256 places, checkable by eye: the key "7" is at 7, and points are as listed."""

    places: dict
    name = "toy"
    hash = staticmethod(toy_hash)

    def count_points(self, weights):
        return {node: len(self.places[node]) for node in weights}

    def points(self, node, count):
        return np.array([place << 56 for place in self.places[node]], dtype=np.uint64)


def toy(**places):
    return Ring(list(places), Toy(places))


toy_places = st.dictionaries(
    st.sampled_from("abcde"), st.lists(st.integers(0, 255), min_size=1, max_size=6), min_size=1
)


def test_a_key_belongs_to_the_first_point_at_or_after_it_and_wraps():
    ring = toy(a=[10, 200], b=[100])
    assert owners(ring, ["0", "10", "11", "100", "101", "200", "201", "255"]) == list("aabbaaaa")


def test_the_walk_gives_each_node_once_clockwise():
    ring = toy(a=[10, 20], b=[30, 250], c=[40])
    assert list(ring.walk("15")) == ["a", "b", "c"]
    assert list(ring.walk("35")) == ["c", "b", "a"]
    assert list(ring.walk("251")) == ["a", "b", "c"]


def test_points_are_listed_clockwise_from_a_position():
    ring = toy(a=[64, 192], b=[128])
    assert list(ring.points_from(0.5)) == [(0.5, "b"), (0.75, "a"), (0.25, "a")]
    assert list(ring.points_from(0.8)) == [(0.25, "a"), (0.5, "b"), (0.75, "a")]
    assert list(Ring().points_from(0)) == []
    ring = Ring(["a", "b", "c"])
    assert [next(ring.points_from(ring.position(key)))[1] for key in KEYS] == owners(ring)


def test_colliding_points_go_by_name_in_either_order_and_outlive_either_node():
    assert toy(a=[50], b=[50], c=[90]).owner("50") == "a"
    assert toy(c=[90], b=[50], a=[50]).owner("50") == "a"
    assert list(toy(b=[50], a=[50], c=[90]).walk("50")) == ["a", "b", "c"]
    assert toy(b=[50], c=[90]).owner("50") == "b"
    assert toy(a=[50], c=[90]).owner("50") == "a"


@given(toy_places, toy_places)
def test_shares_and_movement_equal_a_count_of_every_place(first, second):
    before, after, places = toy(**first), toy(**second), [str(n) for n in range(256)]
    counts = Counter(owners(before, places))
    assert before.shares() == {name: counts[name] / 256 for name in first}
    differing = sum(before.owner(key) != after.owner(key) for key in places)
    assert before.moved(after) == after.moved(before) == differing / 256


def test_movement_is_exact_on_rings_larger_than_one_slice():
    before = Ring(f"n{n}" for n in range(40))
    after = Ring([*before.names, "x", "y"])
    assert before.moved(after) == after.moved(before) == after.shares()["x"] + after.shares()["y"]
    assert sum(map(Fraction, after.shares().values())) == 1


def test_an_empty_ring_owns_nothing():
    empty = Ring()
    with pytest.raises(LookupError, match="no nodes"):
        empty.owner("key")
    assert (list(empty.walk("key")), empty.shares()) == ([], {})
    assert (empty.moved(Ring()), empty.moved(Ring(["a"])), Ring(["a"]).moved(empty)) == (0, 1, 1)


def test_text_keys_are_their_utf8_bytes():
    ring = Ring(["a", "b", "c"])
    keys = [f"/café/{n}" for n in range(100)]
    assert owners(ring, keys) == owners(ring, [key.encode() for key in keys])


def test_opposite_orders_agree_on_every_key():
    names = [f"cache-{n}" for n in range(12)]
    forward, backward = Ring(names), Ring(reversed(names))
    assert forward.table == backward.table
    assert forward.fingerprint() == backward.fingerprint()


def test_the_fingerprint_changes_with_anything_that_moves_a_key():
    rings = [
        Ring(["a", "b"]),
        Ring(["a", "c"]),
        Ring({"a": 1, "b": 2}),
        Ring(["a", "b"], DefaultPlacement(vnodes=100)),
    ]
    assert len({ring.fingerprint() for ring in rings}) == len(rings)


def test_the_default_placement_is_as_the_docs_define_it():
    weights = {"a": 1, "b": 0.5, "ü": 2}
    points = []
    for name, weight in weights.items():
        stream = hashlib.shake_128(name.encode()).digest(8 * round(weight * 4096))
        words = (int.from_bytes(stream[i : i + 8], "little") for i in range(0, len(stream), 8))
        points += [(word >> 16, name) for word in words]
    points.sort()

    def owner(key):
        position = xxhash.xxh3_64_intdigest(key.encode()) >> 16
        return points[bisect.bisect_left(points, (position, "")) % len(points)][1]

    assert owners(Ring(weights)) == [owner(key) for key in KEYS]


@pytest.mark.parametrize("hash_seed", ["0", "12345"])
def test_recorded_owners_hold_in_every_release_and_process(hash_seed):
    """If this fails, an upgrade would empty every user's cache. Do not record it again."""
    path = Path(__file__).with_name("recorded_owners.json")
    program = (
        "import json, sys, ring; recorded = json.load(open(sys.argv[1]));"
        "r = ring.Ring(recorded['weights']);"
        "print(json.dumps([r.fingerprint(), {key: r.owner(key) for key in recorded['owners']}]))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program, path], env=os.environ | {"PYTHONHASHSEED": hash_seed}
    )
    recorded = json.loads(path.read_text())
    assert json.loads(output) == [recorded["fingerprint"], recorded["owners"]]


def test_no_add_removal_or_outage_moves_a_key_between_two_other_nodes():
    rings = [Ring(f"cache-{n}" for n in range(size)) for size in range(1, 31)]
    for smaller, larger in itertools.pairwise(rings):
        (extra,) = set(larger.names) - set(smaller.names)
        assert smaller.moved(larger) == larger.shares()[extra]
        for key in KEYS[:500]:
            assert larger.owner(key) in (extra, smaller.owner(key))
            assert next(n for n in larger.walk(key) if n != extra) == smaller.owner(key)


def test_with_weights_a_new_node_takes_keys_and_no_others_move():
    weights = {"a": 1, "b": 2, "c": 5}
    before, after = Ring(weights), Ring(weights | {"d": 3})
    assert {after.owner(k) for k in KEYS if after.owner(k) != before.owner(k)} == {"d"}
    assert before.moved(after) == after.shares()["d"] == pytest.approx(3 / 11, rel=0.03)


def test_a_change_of_weight_moves_keys_only_to_or_from_that_node():
    before, after = Ring({"a": 1, "b": 1, "c": 1}), Ring({"a": 1, "b": 1.5, "c": 1})
    assert before.moved(after) == after.shares()["b"] - before.shares()["b"]


@pytest.mark.parametrize(("size", "limit"), [(10, 1.04), (100, 1.06)])
def test_the_busiest_node_is_close_to_the_mean(size, limit):
    chance = random.Random(size)
    rings = (Ring(chance.randbytes(6).hex() for _ in range(size)) for _ in range(30))
    assert statistics.median(max(ring.shares().values()) * size for ring in rings) <= limit


def test_similar_names_and_sequential_keys_spread_as_evenly_as_random_ones():
    chance = random.Random(7)
    similar = Ring(f"cache-{n:02}" for n in range(1, 11))
    unlike = Ring(chance.randbytes(8).hex() for _ in range(10))
    sequential = Counter(owners(similar, map(str, range(200_000))))
    scattered = Counter(owners(unlike, (chance.randbytes(12) for _ in range(200_000))))
    for counts in (sequential, scattered):
        assert 0.95 * 20_000 < min(counts.values()) < max(counts.values()) < 1.05 * 20_000


@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf")])
def test_a_weight_must_be_positive_and_finite(weight):
    with pytest.raises(RingError, match="weight of 'a' must be a positive number"):
        Ring({"a": weight})


@pytest.mark.parametrize("weight", [10_000, 1e308])
def test_a_ring_with_too_many_points_is_refused(weight):
    with pytest.raises(RingError, match="scale the weights or vnodes down"):
        Ring({"a": weight})


def test_a_ring_with_too_many_nodes_is_refused():
    with pytest.raises(RingError, match="at most 10,000 nodes"):
        Ring(map(str, range(MAX_NODES + 1)), DefaultPlacement(vnodes=1))


def test_a_ring_can_adopt_the_table_of_an_equal_one():
    built = Ring({"a": 1, "b": 2})
    assert owners(Ring(built.weights, table=memoryview(bytes(built.table)))) == owners(built)


def test_a_weight_may_be_any_kind_of_number():
    kinds = (np.float64, np.int64, Fraction, Decimal)
    rings = [Ring({"a": kind(2), "b": kind(1)}) for kind in kinds]
    assert {ring.fingerprint() for ring in rings} == {Ring({"a": 2, "b": 1}).fingerprint()}


@pytest.mark.parametrize(
    ("tag", "key", "hashed"),
    [
        *(("{}", key, "7") for key in ("{7}", "user:{7}:cart", "}{7}{8}")),
        *(("{}", key, key) for key in ("", "plain", "{}7", "{}{7}", "{7", "7}")),
        ("{}", "{{7}}", "{7"),
        ("::", "user:7:cart:8", "7"),
    ],
)
def test_only_a_keys_tag_is_hashed(tag, key, hashed):
    plain, tagged = Ring(list("abc")), Ring(list("abc"), DefaultPlacement(hash_tag=tag))
    assert tagged.position(key) == plain.position(hashed)
    assert tagged.owner(key) == next(tagged.walk(key)) == plain.owner(hashed)
    assert tagged.fingerprint() != plain.fingerprint()
