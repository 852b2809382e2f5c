"""A short, seeded run of each fuzzer. `bench.fuzz` runs them for as long as it is told."""

import random

import pytest

from tests.support import fuzz, fuzz_native
from tests.support.stores import Memcached


@pytest.mark.parametrize("attempt", fuzz.HEADS_AND_BODIES)
def test_what_is_accepted_has_been_read_rightly(attempt):
    chance = random.Random(1)
    accepted = sum(attempt(chance) for _ in range(15_000))
    assert 1500 < accepted < 13_500


@pytest.mark.parametrize("attempt", fuzz.STORE_REPLIES)
async def test_memcacheds_replies_are_read_however_split_and_spoiled_ones_all_end(run, attempt):
    chance, server = random.Random(1), run(Memcached())
    whole = [await attempt(chance, server) for _ in range(120)]
    assert 10 < sum(whole) < 110


@pytest.mark.parametrize("attempt", fuzz_native.COMMANDS_AND_REPLIES)
def test_commands_and_replies_of_stores_are_read_rightly(attempt):
    chance = random.Random(1)
    assert 200 < sum(attempt(chance) for _ in range(2000)) < 1800
