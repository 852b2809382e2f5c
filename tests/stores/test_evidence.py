"""Keys are deleted on evidence, and only then."""

import re
import time

import pytest

from tests.support.pools import KEYS, WHOLE, Pool, read_all, write_all
from tests.support.processes import wait_until
from tests.support.proxy import Proxy, ringproxy
from tests.support.stores import Memcached, Redis


def reason(proxy, name):
    return proxy.nodes()[name]["reason"] or ""


def test_a_node_that_is_removed_is_drained_and_can_be_added_again_at_any_time(start_pool):
    pool = start_pool("abc", store={"move_rate": 100})
    write_all(pool.proxy)
    assert pool.proxy.call("DELETE", "/nodes/c?dry_run=true")["keys_to_delete"] == 0
    assert pool.proxy.remove("c")["nodes"][2]["state"] == "draining"
    pool.add("c")
    assert pool.is_whole()
    status, output = ringproxy("remove", "c", "--admin", pool.proxy.admin_address)
    assert (status, "c has been removed" in output, pool.keys_of("c")) == (0, True, [])
    write_all(pool.proxy)
    pool.add("c")
    assert pool.is_whole()


def test_an_empty_list_and_its_undoing_lose_nothing_even_over_a_restart(start_pool):
    pool = start_pool("abc")
    write_all(pool.proxy)
    saved = pool.proxy.call("GET", "/nodes")
    assert pool.proxy.call("PUT", "/nodes", {"nodes": []})["nodes"] == []
    assert pool.put("k0", b"refused") == 503
    pool.proxy.stop()
    assert pool.proxy.start().call("PUT", "/nodes?dry_run=true", saved)["keys_to_delete"] == 0
    pool.proxy.call("PUT", "/nodes", saved)
    assert pool.is_whole()


def test_a_node_that_was_dropped_keeps_its_keys_until_the_pool_is_written(start_pool):
    pool = start_pool("abc")
    proxy = pool.proxy
    write_all(proxy)
    held, admin = pool.keys_of("c"), ["--admin", proxy.admin_address]
    assert (
        f"{len(held)} would be deleted"
        in ringproxy("remove", "c", "--force", "--dry-run", *admin)[1]
    )
    assert proxy.remove("c", force=True)["transition"] is None
    assert read_all(proxy, held) == {404: len(held)}
    proxy.add("renamed", pool.stores["c"].address)
    assert pool.is_whole()

    held = pool.keys_of("c")
    proxy.remove("renamed", force=True)
    assert proxy.request("DELETE", f"/{held[0]}").status == 204
    body = {"name": "c", "address": pool.stores["c"].address}
    assert proxy.call("POST", "/nodes?dry_run=true", body)["keys_to_delete"] == len(held)
    proxy.restart().call("POST", "/nodes", body)
    assert pool.get(held[0]) == 404
    pool.settle()
    assert read_all(proxy, held) == {404: len(held)}
    assert proxy.metric("keys_deleted_total", node="c", reason="returned") == len(held)
    assert f"deleting {len(held)} keys from node c: the pool has been written since" in proxy.log


@pytest.mark.parametrize("how", ["append-only file", "snapshot"])
def test_a_clean_restart_of_redis_keeps_every_key(run, how):
    durable = ["--appendonly", "yes", "--appendfsync", "always"] if how != "snapshot" else []
    pool = Pool(run, lambda: Redis(durable), "abc")
    write_all(pool.proxy)
    for store in pool.stores.values():
        store.kill() if durable else store.shut_down()
        store.start()
    wait_until(lambda: set(read_all(pool.proxy)) <= {b"v", 404})
    assert pool.is_whole()


def roll_back(redis, proxy):
    """Return all that is read until the node is in use again."""
    redis.kill()
    redis.start()
    seen = set()
    wait_until(lambda: seen.update(last := read_all(proxy)) or 503 not in last)
    return seen - {503}


@pytest.mark.parametrize("trusting", [False, True])
def test_a_redis_that_goes_back_to_a_snapshot_is_wiped_for_one_lost_write(run, trusting):
    pool = Pool(run, Redis, "a", health={"interval": 1}, store={"trust_snapshots": trusting})
    redis, proxy = pool.stores["a"], pool.proxy
    redis.put({b"theirs": b"kept"})
    write_all(proxy)
    redis.say((b"SAVE",))
    proxy.request("DELETE", "/k0")
    assert (roll_back(redis, proxy), redis.get(b"theirs")) == ({b"v" if trusting else 404}, b"kept")
    if not trusting:
        assert re.search(r"deleting 150 keys from node a: its count of writes was \d+", proxy.log)
        assert proxy.metric("keys_deleted_total", node="a", reason="rollback") == len(KEYS)


def test_a_rollback_while_the_proxy_is_stopped_is_caught(run):
    pool = Pool(run, Redis, "a")
    write_all(pool.proxy, b"old")
    pool.stores["a"].say((b"SAVE",))
    write_all(pool.proxy)
    pool.proxy.stop()
    pool.stores["a"].kill()
    pool.stores["a"].start()
    pool.proxy.start().settle()
    assert read_all(pool.proxy) == {404: len(KEYS)}


@pytest.mark.parametrize("evicted", [[], [b"stamp"], [b"count"], [b"stamp", b"count"]], ids=str)
def test_a_rollback_is_caught_under_eviction(run, evicted):
    small = ["--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru"]
    pool = Pool(run, lambda: Redis(small), "a")
    redis, proxy = pool.stores["a"], pool.proxy
    write_all(proxy, bytes(20_000), [f"filler{n}" for n in range(500)])
    write_all(proxy, b"old")
    redis.say(*((b"DEL", b"ringproxy:\0ringproxy-" + name) for name in evicted), (b"SAVE",))
    write_all(proxy)
    assert proxy.metric("keys_deleted_total") == 0
    assert roll_back(redis, proxy) == {404}


def test_a_stamp_that_is_evicted_or_flushed_costs_no_key_and_no_error(start_pool, kind):
    pool = start_pool("ab", "a")
    store = pool.stores["a"]
    for _ in range(3):
        store.say(b"flush_all\r\n" if kind is Memcached else (b"FLUSHALL",))
        write_all(pool.proxy)
    pool.add("b")
    assert pool.is_whole()


@pytest.mark.parametrize("command", ["EVAL", "INCRBY", "INFO", "SCAN"])
def test_a_permission_that_redis_withholds_is_named(run, command):
    redis = run(Redis(["--user", "app", "on", ">secret", "~ringproxy:*", "+@all", f"-{command}"]))
    proxy = run(
        Proxy(
            {"a": redis.address}, backend="redis", store={"username": "app", "password": "secret"}
        )
    )
    assert command in reason(proxy, "a").upper()
    redis.say((b"ACL", b"SETUSER", b"app", b"+@all"))
    proxy.settle()
    write_all(proxy)


def test_another_pools_server_is_refused_and_untouched(run, kind):
    ours, theirs = (Pool(run, kind, "ab") for _ in range(2))
    write_all(theirs.proxy)
    write_all(ours.proxy)
    wrong = theirs.stores["a"].address
    for call in [
        ("POST", "/nodes", {"name": "c", "address": wrong}),
        ("PATCH", "/nodes/a", {"address": wrong}),
        ("PUT", "/nodes", {"nodes": [{"address": wrong}]}),
    ]:
        response = ours.proxy.admin(*call)
        assert (response.status_code, "another pool" in response.text) == (409, True)

    ours.proxy.reload(nodes=ours.nodes("ab") | {"c": wrong})
    wait_until(lambda: "another pool" in reason(ours.proxy, "c"))
    write_all(ours.proxy)
    ours.proxy.reload(nodes=ours.nodes("ab"))
    assert ours.is_whole() and theirs.is_whole()


@pytest.mark.parametrize("choice", ["keep", "wipe"])
def test_a_store_that_joins_with_keys_waits_to_be_told_and_replaces_no_value(start_pool, choice):
    pool = start_pool("abc", "ab")
    proxy, extra = pool.proxy, [f"extra{n}" for n in range(50)]
    write_all(proxy)
    pool.stores["c"].put({f"ringproxy:{key}".encode(): b"theirs" for key in KEYS + extra})
    body = {"name": "c", "address": pool.stores["c"].address}
    refusal = proxy.admin("POST", "/nodes", body)
    assert (refusal.status_code, "keep or wipe" in refusal.text) == (409, True)
    preview = proxy.call("POST", "/nodes?dry_run=true", body | {"keys": choice})
    assert preview["keys_to_delete"] == {"keep": 0, "wipe": 200}[choice]
    assert proxy.admin("PATCH", "/nodes/a", {"keys": "wipe"}).status_code == 409

    proxy.reload(nodes=pool.nodes("abc"))
    wait_until(lambda: "ringproxy admit" in reason(proxy, "c"))
    assert (read_all(proxy), len(pool.keys_of("c"))) == (WHOLE, 200)
    assert ringproxy("admit", "c", "--keys", choice, "--admin", proxy.admin_address)[0] == 0
    assert read_all(proxy) == WHOLE
    pool.settle()
    assert read_all(proxy) == WHOLE
    assert read_all(proxy, extra) == {b"theirs" if choice == "keep" else 404: 50}


def test_a_pool_whose_prefix_extends_ours_keeps_its_keys(run, kind):
    pool = Pool(run, kind, "abc", "ab", store={"key_prefix": "app"})
    other = run(Proxy(pool.nodes("abc"), backend=kind.backend, store={"key_prefix": "app2"}))
    write_all(pool.proxy)
    write_all(other, b"theirs")
    pool.add("c")
    pool.settle()
    assert (read_all(pool.proxy), read_all(other)) == (WHOLE, {b"theirs": len(KEYS)})
    assert pool.put("2k0", b"ours") == 400


@pytest.mark.parametrize("names", ["abc", "xyz", "cab"])
def test_a_state_file_that_is_lost_costs_no_key(start_pool, names):
    pool = start_pool("abc", "ab")
    proxy = pool.proxy
    write_all(proxy)
    pool.add("c")
    pool.settle()
    proxy.stop()
    (proxy.directory / "ringproxy.db").unlink()
    proxy.configure(nodes=dict(zip(names, pool.nodes("abc").values(), strict=True)))
    assert read_all(proxy.start()) == WHOLE
    assert pool.is_whole()


def test_a_lost_state_file_does_not_bring_back_a_store_that_was_dropped(start_pool):
    pool = start_pool("ab")
    proxy = pool.proxy
    write_all(proxy, b"old")
    proxy.remove("b", force=True)
    write_all(proxy)
    proxy.stop()
    (proxy.directory / "ringproxy.db").unlink()
    assert b"old" not in read_all(proxy.start())
    pool.settle()
    assert read_all(proxy) == WHOLE


def test_a_lost_state_file_does_not_bring_back_a_server_that_a_node_has_left(start_pool):
    pool = start_pool("abc", "ab")
    proxy = pool.proxy
    write_all(proxy, b"old")
    proxy.call("PATCH", "/nodes/b?force=true", {"address": pool.stores["c"].address})
    pool.settle()
    write_all(proxy)
    proxy.stop()
    (proxy.directory / "ringproxy.db").unlink()
    assert b"old" not in read_all(proxy.start())
    pool.settle()
    assert b"old" not in read_all(proxy)
    assert "the state is old or was lost" in proxy.log


def test_a_warm_pool_is_kept_as_it_is_and_its_misplaced_keys_never_come_back(run, kind):
    stores = dict(zip("ab", run(kind(), kind()), strict=True))
    for store in stores.values():
        store.put({f"ringproxy:{key}".encode(): b"old" for key in KEYS})
    proxy = run(
        Proxy({name: store.address for name, store in stores.items()}, backend=kind.backend)
    )
    assert read_all(proxy) == {b"old": len(KEYS)}
    write_all(proxy)
    assert [len(store.keys()) for store in stores.values()] == [len(KEYS)] * 2
    assert proxy.call("DELETE", "/nodes/a?dry_run=true")["keys_to_delete"] == len(KEYS)
    proxy.remove("a")
    assert read_all(proxy) == WHOLE
    proxy.settle()
    assert read_all(proxy) == WHOLE
    assert proxy.metric("keys_deleted_total", reason="stray") == len(KEYS)


def test_a_wipe_of_300_000_keys_does_not_stall_on_the_dumps_locks(run):
    pool = Pool(run, Memcached, "ab", "a")
    pool.stores["b"].put({b"ringproxy:%d" % n: b"old" for n in range(300_000)})
    began = time.monotonic()
    pool.add("b", keys="wipe")
    pool.settle()
    print(f"wiped in {time.monotonic() - began:.1f} s")
    assert (pool.stores["b"].keys(), "held up" in pool.proxy.log) == (set(), False)
    assert pool.proxy.metric("keys_deleted_total", reason="operator") == 300_000
