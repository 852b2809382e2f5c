"""Bounded loads, hot keys and hit counts."""

import math
import random
from collections import Counter

import pytest

from proxy.supervisor.cluster.hot_keys import KEYS_PER_SLOT, HotKeys
from proxy.worker.pools.sampler import Sampler
from tests.support.proxy import Proxy
from tests.support.rig import Rig, http

OK = "HTTP/1.1 200 OK|Date: d|Content-Length: 0|%s|"


def get(key):
    return http(f"GET {key} HTTP/1.1|Host: h||")


async def test_with_one_key_as_half_of_the_traffic_the_cap_holds_and_few_nodes_share_it():
    names, chance = [f"n{n}" for n in range(10)], random.Random(1)
    async with Rig(names, ring={"balance_factor": 1.25}) as rig:
        for n in range(400):
            await rig.ask(get("/hot" if n % 2 else f"/{chance.random()}"))
            cap = max(8, math.ceil(1.25 * (n + 1) / 10))
            assert max(node.inflight for node in rig.pool.nodes.values()) <= cap
        hot = Counter(upstream.node for upstream in rig.upstreams if b"/hot" in upstream.output)
        assert set(hot) == set(list(rig.ring.walk("/hot"))[: len(hot)])
        assert len(hot) <= 7  # Half of the traffic needs at least four nodes at this cap.


@pytest.mark.parametrize(("settings", "owners"), [({"balance_factor": 1.25}, 8), ({}, 20)])
async def test_a_node_with_a_handful_in_flight_never_spills(settings, owners):
    async with Rig("abcd", ring=settings) as rig:
        for _ in range(20):
            await rig.ask(get("/hot"))
        assert [u.node for u in rig.upstreams[:owners]] == [rig.ring.owner("/hot")] * owners
        rerouted = rig.pool.nodes[rig.ring.owner("/hot")].counters.rerouted
        assert rerouted.get("load", 0) == 20 - owners


@pytest.mark.parametrize(
    ("fields", "result"),
    [
        ("Cache-Status: Edge; hit; ttl=3|", "hit"),
        ("Cache-Status: Origin; hit, Edge; fwd=uri-miss|", "miss"),
        ("Cache-Status: hit; hit=?0|X-Cache: HIT|", "miss"),
        ("x-cache: TCP_MEM_HIT from a|", "hit"),
        ("X-Cache: MISS from whitehall|", "miss"),
        ("X-Cache: MISS, HIT|", "hit"),
        ("X-Cache: HIT|X-Cache: MISS|", "miss"),
        ("X-Cache-Status: STALE|", "hit"),
        ("X-Cache-Status: EXPIRED|", "miss"),
        ("X-Varnish: 32770 3|", "hit"),
        ("X-Varnish: 5 3|X-Varnish: 32770|", "miss"),
        ("", None),
    ],
)
async def test_hits_are_read_from_the_nearest_caches_field(fields, result):
    async with Rig() as rig:
        client = await rig.ask(get("/"))
        await rig.upstreams[0].send(http(OK % fields))
        assert client.take() == http(OK % fields)
        counters = rig.pool.nodes["a"].counters
        assert (counters.hits, counters.misses) == (result == "hit", result == "miss")


def test_the_busiest_keys_are_found_from_a_small_sample_in_fixed_memory_and_expire():
    random.seed(1)
    sampler, hot_keys, taken = Sampler(), HotKeys(), 0
    for report in range(100):
        for n in range(5000):
            sampler.countdown -= 1
            if not sampler.countdown:
                sampler.take(b"hot" if n % 10 == 0 else b"%d %d" % (report, n), "a")
        samples = sampler.hand_over(200)
        taken += len(samples)
        hot_keys.add(samples, now=1)
    assert taken < 25_000
    assert hot_keys.top(1, now=59) == [(b"hot", "a", pytest.approx(50_000, rel=0.1))]
    assert len(hot_keys.top(10**6, now=59)) <= 2 * KEYS_PER_SLOT
    assert hot_keys.top(1, now=66) == []


def test_hot_keys_are_listed_with_their_nodes(run, addresses):
    proxy = run(Proxy({"a": addresses[0], "b": addresses[1]}))
    with proxy.client() as client:
        for n in range(150):
            client.get("/hot" if n % 3 else f"/{n}")
    first = proxy.call("GET", "/hot-keys")["keys"][0]
    assert first == {"key": "/hot", "node": proxy.locate("/hot")["node"], "requests": 100}
