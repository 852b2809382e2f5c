"""Stores with replicas that are slow, full, flushed or late."""

import json
import threading

import pytest

from tests.support.pools import KEYS, WHOLE, SharedPool, read_all, write_all
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.stores import Memcached, Redis
from tests.support.zones import Zoned, ZonedPool


def stored(key):
    return b"ringproxy:" + key.encode()


def test_a_short_lived_value_does_not_give_way_to_the_old_one_while_its_copy_is_slow(run):
    pool = ZonedPool(run, Redis, "acd", store={"move_rate": 20}, health={"timeout": 10})
    keys = [key for key in KEYS if pool.replicas_of(key) == ["a", "d"]][:20]
    write_all(pool.proxy, b"old", keys)
    pool.proxy.remove("d")
    wait_until(lambda: "copied the keys" in json.dumps(pool.proxy.call("GET", "/history")))
    pool.stores["c"].freeze()
    threading.Timer(2, pool.stores["c"].thaw).start()
    with pool.proxy.talk() as talk:
        assert talk.ask(*(f"SET {key} new PX 50" for key in keys)) == b"+OK\r\n" * 20
    pool.settle()
    assert b"old" not in read_all(pool.proxy, keys)


def test_a_replica_gets_back_what_it_has_evicted_before_it_becomes_the_primary(run):
    pool = ZonedPool(run, Memcached, "ac")
    write_all(pool.proxy)
    for key in KEYS:
        if pool.replicas_of(key)[0] == "a":
            pool.stores["c"].delete(stored(key))
    pool.proxy.call("PATCH", "/nodes/c", {"weight": 4})
    assert pool.is_exact() and read_all(pool.proxy) == WHOLE


def test_a_write_on_a_primary_that_has_just_been_flushed_does_not_spoil_the_other_replica(run):
    pool = ZonedPool(run, Redis, "ac", health={"interval": 1})
    key = pool.key_on("a")
    with pool.proxy.talk() as talk:
        talk.ask(f"INCRBY {key} 40")
        pool.stores["a"].say((b"FLUSHALL",))
        reply = talk.ask(f"INCR {key}")
    assert reply.startswith(b"-ERR") or reply == b":41\r\n"
    expected = dict.fromkeys("ac", b"40" if reply.startswith(b"-") else b"41")
    wait_until(lambda: pool.copies(key) == expected)


def test_an_instance_that_loses_node_after_node_leaves_each_key_a_current_replica(run):
    class Cabled(Zoned, SharedPool):
        pass

    pool = Cabled(run, Memcached)
    write_all(pool.proxy)
    for name in "abc":
        pool.cables[name].bar(pool.first)
        pool.first.wait_serving(name, False)
        wait_until(lambda name=name: name == "c" or pool.states()[name] == "away")
    write_all(pool.first, keys=[key for key in KEYS if "d" in pool.replicas_of(key)])
    assert pool.states() == {"a": "away", "b": "away", "c": "current", "d": "current"}
    assert "cannot use it" in pool.second.call("GET", "/nodes")["replicas"]["held_up"]
    assert read_all(pool.second) == WHOLE


def test_large_keys_take_bounded_memory_and_one_that_cannot_be_copied_stays_readable(run):
    pool = ZonedPool(run, Redis, "ac", store={"max_value_bytes": "2MB"})
    big, *keys = [key for key in KEYS if pool.replicas_of(key)[0] == "a"][:61]
    write_all(pool.proxy)
    pool.stores["a"].say(*((b"SETRANGE", stored(key), b"1900000", b"x") for key in keys))
    fill = b"redis.call('DEL', KEYS[1]) for i = 1, 50000 do redis.call('ZADD', KEYS[1], i, i) end"
    pool.stores["a"].say((b"EVAL", fill, b"1", stored(big)))
    with pool.proxy.talk() as talk:
        talk.ask(*["GET none"] * 300)  # so that the next may all be in flight
        assert talk.ask(*(f"EXPIRE {key} 900" for key in keys)) == b":1\r\n" * 60
        assert len(pool.copies(keys[-1])["c"]) == 1_900_001
        (worker,) = pool.proxy.workers()
        with open(f"/proc/{worker.pid}/status") as status:
            assert next(int(x.split()[1]) for x in status if x.startswith("VmHWM")) < 150_000
        assert talk.ask(f"ZADD {big} 0 last") == b":1\r\n"
        assert pool.proxy.metric("upstream_errors_total", node="c", reason="copy_refused") == 1
        pool.proxy.call("PATCH", "/nodes/c", {"weight": 100})
        wait_until(lambda: "store.max_value_bytes" in pool.proxy.held_up())
        assert talk.ask(f"ZCARD {big}") == b":50001\r\n"


@pytest.mark.parametrize("is_late", [False, True])
def test_a_warm_node_keeps_its_own_keys_and_brings_no_leftovers(run, is_late):
    stores = dict(zip("abc", run(Redis(), Redis(), Redis()), strict=True))
    stores["c"].put(dict.fromkeys(map(stored, KEYS), b"v"))
    if is_late:
        stores["c"].shut_down()
    nodes = {name: store.address for name, store in stores.items()}
    proxy = run(Proxy(nodes, backend="redis", ring={"replicas": 2}, health={"interval": 0.1}))
    if is_late:
        write_all(proxy, keys=["other"])
        stores["c"].start()
    proxy.settle()
    own = [key for key in KEYS if proxy.locate(key)["node"] == "c"]
    assert read_all(proxy) == {b"v": len(own), 404: len(KEYS) - len(own)}
    assert sum(len(store.keys()) for store in stores.values()) == 2 * (len(own) + is_late)
