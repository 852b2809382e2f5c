"""Keys follow their owners."""

import contextlib
import time
from collections import defaultdict
from urllib.parse import quote

import pytest

from ring import Ring
from tests.support.client import Load
from tests.support.pools import connect_to
from tests.support.processes import wait_until
from tests.support.proxy import Proxy, ringproxy
from tests.support.servers import Etcd
from tests.support.stores import Memcached


def placed(names, count):
    """The stored keys that each node owns."""
    ring, keys = Ring(list(names)), defaultdict(set)
    for n in range(count):
        keys[ring.owner(key := b"ringproxy:%d" % n)].add(key)
    return dict(keys)


def fill(stores, names, count):
    for name, keys in placed(names, count).items():
        stores[name].put({key: key for key in keys})


def contents(stores):
    return {name: keys for name, store in stores.items() if (keys := store.keys())}


def moving(before, after, prefix="k"):
    keys = (f"{prefix}{n}" for n in range(1000))
    old, new = Ring(list(before)), Ring(list(after))
    return next(k for k in keys if old.owner(f"ringproxy:{k}") != new.owner(f"ringproxy:{k}"))


def test_growing_and_draining_80_000_keys_under_reads_causes_no_miss(start_pool):
    pool = start_pool("abcde", "abcd", workers=2, store={"move_rate": 30_000})
    fill(pool.stores, "abcd", 80_000)
    with Load(pool.proxy.port, threads=2, target=lambda n: f"/{n * 7919 % 80_000}") as load:
        pool.add("e")
        pool.settle()
        assert contents(pool.stores) == placed("abcde", 80_000)
        assert ringproxy("drain", "b", "--admin", pool.proxy.admin_address)[0] == 0
        assert contents(pool.stores) == placed("acde", 80_000)
    print(load.count, "reads,", pool.proxy.metric("handoff_requests_total"), "fell back")
    assert load.failures == []
    assert pool.proxy.metric("handoff_requests_total") > 0
    assert pool.proxy.metric("keys_moved_total") > 30_000


def test_a_move_keeps_flags_and_lifetimes_and_touches_nothing_else(start_pool, kind):
    pool = start_pool("ab", "a")
    old, new = pool.stores["a"], pool.stores["b"]
    short, long, endless, odd = (moving("a", "ab", prefix) for prefix in ("s", "l", "e", "o \n\0"))
    pool.proxy.request("PUT", f"/{short}?ttl=500", body=b"")
    pool.proxy.request("PUT", f"/{long}?ttl=9000000", body=b"long")
    pool.put(endless, bytes(500_000))
    pool.put(quote(odd), b"odd")
    theirs = {b"theirs:%d" % n: b"x" for n in range(50)}
    old.put(theirs)
    new.put({b"also-theirs": b"x"})
    flagged = b"ringproxy:" + moving("a", "ab", "f").encode()
    if kind is Memcached:
        old.say(b"set %b 77 0 1\r\nx\r\n" % flagged)

    pool.add("b")
    pool.settle()
    lifetimes = [new.seconds_left(f"ringproxy:{key}".encode()) for key in (short, long, endless)]
    assert lifetimes == [pytest.approx(500, abs=30), pytest.approx(9_000_000, abs=30), -1]
    assert (pool.get(quote(odd)), pool.get(endless), pool.get(short)) == (
        b"odd",
        bytes(500_000),
        b"",
    )
    assert (old.keys(), new.get(b"also-theirs")) == (set(theirs), b"x")
    if kind is Memcached:
        assert new.say(b"mg %b f\r\n" % flagged) == b"HD f77\r\n"


def test_a_moved_key_that_was_overwritten_does_not_come_back_when_the_node_goes(start_pool):
    pool, key = start_pool("abc", "ab"), moving("ab", "abc")
    pool.put(key, b"first")
    pool.add("c")
    pool.proxy.wait_serving("c")
    pool.put(key, b"second")
    pool.proxy.remove("c", force=True)
    assert pool.get(key) == 404

    # Nor does the node's own copy, when it returns.
    pool.proxy.request("DELETE", f"/{key}")
    pool.add("c")
    assert pool.get(key) == 404
    pool.settle()
    assert pool.get(key) == 404


def test_a_slow_move_shows_progress_resumes_refuses_changes_and_can_be_turned_back(start_pool):
    pool = start_pool("abc", "ab", store={"move_rate": 20})
    proxy = pool.proxy
    fill(pool.stores, "ab", 3000)
    proxy.call("POST", "/nodes/a/drain")
    wait_until(lambda: proxy.call("GET", "/nodes")["transition"]["keys_moved"] > 10)
    assert proxy.metric("keys_to_move") > 1000
    refused = proxy.admin("POST", "/nodes", {"name": "c", "address": pool.stores["c"].address})
    assert (refused.status_code, refused.headers["Retry-After"]) == (409, "5")

    proxy.configure(nodes={name: store.address for name, store in pool.stores.items()})
    proxy.restart()
    assert "will be applied when the transition has ended" in proxy.log
    wait_until(lambda: proxy.metric("keys_moved_total") > 10)
    with proxy.client() as client:
        assert {client.get(f"/{n}").status for n in range(3000)} == {200}
    proxy.call("DELETE", "/nodes/a/drain")
    proxy.configure(store={})
    proxy.restart()
    wait_until(lambda: "c" in proxy.nodes())
    pool.settle()
    assert contents(pool.stores) == placed("abc", 3000)


def test_a_dead_node_holds_a_move_up_until_it_is_removed_and_a_late_one_costs_no_error(start_pool):
    pool = start_pool("abc", "ab")
    proxy, key = pool.proxy, moving("ab", "abc")
    fill(pool.stores, "ab", 500)
    pool.stores["c"].kill()
    pool.add("c")
    assert (pool.put(key, b"v"), pool.get(key)) == (204, b"v")
    proxy.request("DELETE", f"/{key}")
    pool.stores["a"].kill()
    pool.stores["c"].start()
    proxy.wait_serving("c")
    wait_until(lambda: "a is out" in (proxy.call("GET", "/nodes")["transition"]["held_up"] or ""))
    proxy.remove("a")
    pool.settle()
    survivors = placed("ab", 500)["b"]
    expected = {name: keys & survivors for name, keys in placed("bc", 500).items()}
    assert contents({name: pool.stores[name] for name in "bc"}) == expected


def test_removing_the_only_other_node_ends_a_drain_and_keeps_the_data(start_pool):
    pool = start_pool("ab")
    key = pool.proxy.key_owned_by("a", "k")
    pool.put(key, b"v")
    pool.stores["b"].kill()
    pool.proxy.call("POST", "/nodes/a/drain")
    assert [node["state"] for node in pool.proxy.remove("b")["nodes"]] == ["active"]
    assert pool.get(key) == b"v"


@pytest.mark.parametrize("force", [True, False])
def test_with_ketama_removals_during_a_move_bring_back_no_old_value(run, force):
    weights = {"a": 3, "b": 1, "c": 2, "d": 3}
    stores = dict(zip(weights, run(*(Memcached() for _ in weights)), strict=True))
    nodes = [{"name": n, "address": stores[n].address, "weight": w} for n, w in weights.items()]
    settings = {"backend": "memcached", "ring": {"placement": "ketama"}, "store": {"move_rate": 1}}
    proxy = run(Proxy(nodes, **settings))
    with proxy.client() as client:
        for version, name in enumerate("bdc"):
            for n in range(300):
                assert client.request("PUT", f"/k{n}", body=b"%d" % version).status == 204
            proxy.remove(name, force=force)
        bodies = {client.get(f"/k{n}").body for n in range(300)}
        assert bodies <= ({b"2", b""} if force else {b"2"})


def test_with_no_prefix_nothing_is_moved_or_swept_and_a_rejoining_node_waits(start_pool):
    pool = start_pool("ab", "a", store={"key_prefix": ""})
    for store in pool.stores.values():
        store.put({b"%d" % n: b"v" for n in range(50)})
    before = contents(pool.stores)
    assert pool.add("b")["transition"] is None
    pool.proxy.remove("b")
    assert "empty it" in pool.add("b")["nodes"][1]["reason"]
    assert contents(pool.stores) == before


def test_a_change_of_placement_is_refused_since_it_would_leave_old_copies(start_pool):
    proxy = start_pool("a").proxy
    proxy.kill()
    proxy.configure(ring={"placement": "ketama"})
    assert "Old copies would be left" in proxy.failed_start()


@pytest.mark.parametrize("meanwhile", ["write", "delete", "nothing"])
async def test_a_move_loses_to_whatever_happens_after_its_claim(run, kind, meanwhile):
    store, key = run(kind()), b"ringproxy:key"
    store.put({b"source": b"old"})
    with contextlib.closing(await connect_to(store)) as mover:
        await mover.claim([key])  # by a mover that then died
        (token,) = await mover.claim([key])
        assert not isinstance((await mover.ask([mover.dialect.get_command(key)]))[0], bytes)
        assert await mover.export([key]) == [None]
        (item,) = await mover.export([b"source"])
        if meanwhile == "write":
            store.put({key: b"new"})
        elif meanwhile == "delete":
            await mover.delete([key])
        assert await mover.fill([(key, token, item)]) == [meanwhile == "nothing"]
        assert store.get(key) == {"write": b"new", "delete": None, "nothing": b"old"}[meanwhile]
        assert (await mover.claim([key]) == [None]) == (meanwhile != "delete")


def test_with_etcd_one_instance_moves_and_only_once_the_other_has_the_ring(run, kind):
    etcd, *servers = run(Etcd(), kind(), kind())
    stores = dict(zip("ab", servers, strict=True))
    settings = {"backend": kind.backend, "state": {"etcd": {"endpoints": etcd.url}}}
    first, second = (run(Proxy({"a": stores["a"].address}, **settings)) for _ in range(2))
    fill(stores, "a", 2000)

    second.freeze()
    first.add("b", stores["b"].address)
    time.sleep(1)
    assert stores["b"].keys() == set()
    second.thaw()
    wait_until(lambda: second.call("GET", "/nodes")["version"] == 4)
    assert contents(stores) == placed("ab", 2000)
    assert [proxy.metric("keys_moved_total") for proxy in (first, second)] == [
        len(stores["b"].keys()),
        0,
    ]
