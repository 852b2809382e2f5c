"""Short runs. `python -m bench.chaos` makes long ones, whose faults also outlast the leases."""

import pytest

from tests.support.chaos import ProxyWithoutSharing, PurgeChaos, StoreChaos
from tests.support.racing import RacingChaos
from tests.support.stores import Memcached, Redis


def check(chaos, changes=2):
    print(chaos.counts, *chaos.story, sep="\n")
    assert (chaos.stale, chaos.lost) == ([], [])
    assert min(chaos.counts["reads 200"], chaos.counts["writes"]) > 100
    assert chaos.counts["changes"] > changes


@pytest.mark.parametrize(("kind", "seed"), [(Memcached, 1), (Redis, 2)])
def test_stores_serve_nothing_stale_and_lose_no_key(run, kind, seed):
    check(chaos := StoreChaos(run, kind, seed).run().finish())
    assert chaos.misplaced() == []


@pytest.mark.parametrize(("kind", "seed"), [(Memcached, 4), (Redis, 5)])
def test_racing_writers_leave_two_replicas_alike_and_never_stale(run, kind, seed):
    faults = ["kill_node", "freeze_node", "cut_node_from_one", "kill_instance", "freeze_instance"]
    chaos = RacingChaos(run, kind, seed).run(faults=faults).finish()
    check(chaos, changes=0)
    assert chaos.misplaced() == []


def test_caches_serve_nothing_that_was_purged(run):
    check(PurgeChaos(run, seed=3).run().finish())


def test_the_same_run_finds_stale_reads_if_hints_are_not_shared(run):
    chaos = PurgeChaos(run, 1, ProxyWithoutSharing)
    assert chaos.run(seconds=60, faults=["cut_node_from_one"]).stale
