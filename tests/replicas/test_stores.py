"""Two replicas of each key, on real stores."""

import contextlib
import itertools
import threading
from collections import Counter

import pytest

from tests.support.native import resp
from tests.support.pools import KEYS, WHOLE, read_all, write_all
from tests.support.processes import wait_until
from tests.support.stores import Memcached, Redis
from tests.support.zones import SharedZonedPool, ZonedPool


@contextlib.contextmanager
def load(pool):
    """Clients that each own some keys, and must read back what they write. Gives their faults."""
    faults, stop, rounds = [], threading.Event(), Counter()

    def over_http(number):
        with pool.proxy.client() as client:
            key, value = f"/http{number % 20}", b"%d" % number
            yield client.request("PUT", key, body=value).status, 204
            yield client.get(key).body, value
            yield client.get("/" + KEYS[number % len(KEYS)]).body, b"v"

    def natively(number):
        key, some = f"native{number % 20}", KEYS[number % 100 :][:8]
        with pool.proxy.talk() as talk:
            if pool.settings["backend"] == "redis":
                said = talk.ask(f"SET {key} {number:08}", f"GET {key}", ["MGET", *some])
                yield said, b"+OK\r\n$8\r\n%08d\r\n*8\r\n" % number + b"$1\r\nv\r\n" * 8
            else:
                said = talk.say(
                    f"set {key} 0 0 8\r\n{number:08}\r\nget {key} {' '.join(some)}\r\n".encode()
                )
                hits = "".join(f"VALUE {each} 0 1\r\nv\r\n" for each in some)
                yield said.decode(), f"STORED\r\nVALUE {key} 0 8\r\n{number:08}\r\n{hits}END\r\n"

    def repeat(step):
        for number in itertools.count():
            faults.extend(pair for pair in step(number) if pair[0] != pair[1])
            rounds[step] += 1
            if stop.wait(0.002):
                return

    def go_on():
        start = rounds.copy()
        wait_until(lambda: all(rounds[step] > start[step] + 20 for step in (over_http, natively)))

    threads = [threading.Thread(target=repeat, args=[step]) for step in (over_http, natively)]
    for thread in threads:
        thread.start()
    try:
        go_on()
        yield go_on
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert faults == []


def test_each_zone_is_lost_in_turn_and_no_request_fails(run, kind):
    pool = ZonedPool(run, kind)
    write_all(pool.proxy)
    assert pool.is_exact()
    assert pool.proxy.call("GET", "/nodes")["version"] == 1
    with load(pool) as go_on:
        for zone in ("ab", "cd"):
            for name in zone:
                pool.stores[name].kill()
            go_on()
            assert read_all(pool.proxy) == WHOLE
            wait_until(lambda: pool.proxy.metric("short_of_replicas") == 1)
            for name in zone:
                pool.stores[name].start()
            go_on()
            assert pool.is_exact()
    assert pool.proxy.metric("short_of_replicas") == pool.proxy.metric("keys_to_repair") == 0


def test_changes_are_warm_and_leave_no_stray_copy(run, kind):
    pool = ZonedPool(run, kind, "abcde", "abcd", ring={"replicas": 1})
    proxy = pool.proxy
    write_all(proxy)
    changes = [
        lambda: proxy.reload(ring={"replicas": 2}),
        lambda: pool.add("e"),
        lambda: proxy.call("PATCH", "/nodes/c", {"zone": "z"}),
        lambda: proxy.reload(ring={"replicas": 3}),
        lambda: proxy.remove("a"),
        lambda: proxy.reload(ring={"replicas": 1}),
    ]
    with load(pool):
        for change, replicas in zip(changes, (2, 2, 2, 3, 3, 1), strict=True):
            change()
            assert pool.is_exact(KEYS[:60])
            assert len(pool.replicas_of("k0")) == replicas
    assert read_all(proxy) == WHOLE
    assert proxy.metric("keys_deleted_total") == 0


def test_a_node_that_returns_whole_serves_nothing_older(run, kind):
    pool = ZonedPool(
        run,
        kind,
        "ac",
        health={"timeout": 0.5},
        upstream={"connect_timeout": 0.5},
        store={"move_rate": 20},
    )
    write_all(pool.proxy, b"old")
    pool.stores["a"].freeze()
    write_all(pool.proxy, b"new", KEYS[:100])
    assert pool.proxy.request("DELETE", "/k100").status == 204
    assert pool.states() == {"a": "away", "c": "current"}
    pool.stores["a"].thaw()
    wait_until(lambda: pool.proxy.metric("keys_to_repair") > 50)
    assert pool.states() == {"a": "repairing", "c": "current"}

    # The other goes before the repair has ended. Each then has keys that the other lacks.
    pool.stores["c"].freeze()
    assert set(read_all(pool.proxy, KEYS[:101])) <= {b"new", 404}
    assert read_all(pool.proxy, KEYS[101:]) == {b"old": 49}
    write_all(pool.proxy, b"newer", KEYS[140:])
    pool.stores["c"].thaw()
    wait_until(lambda: pool.states() == {"a": "repairing", "c": "repairing"})
    expected = {b"new": 100, 404: 1, b"old": 39, b"newer": 10}
    assert read_all(pool.proxy) == expected
    lacked = next(
        key for key in KEYS[:100] if pool.replicas_of(key)[0] == "a" and len(pool.copies(key)) == 1
    )
    assert pool.proxy.request("PUT", f"/{lacked}", {"If-None-Match": "*"}, b"x").status == 412
    pool.proxy.reload(store={"move_rate": 10_000})
    assert pool.is_exact([*KEYS[:100], *KEYS[101:]])
    assert read_all(pool.proxy) == expected


def test_counters_raced_through_two_instances_are_exact_on_both_replicas(run, kind):
    pool = SharedZonedPool(run, kind, "abcde", "abcd")
    keys, is_redis = KEYS[:4], kind is Redis
    write_all(pool.proxy, b"100000", keys)
    batch = b"".join(resp(f"INCR {k}") if is_redis else f"incr {k} 1\r\n".encode() for k in keys)

    replies = []

    def count(proxy):
        with proxy.talk() as talk:
            for _ in range(60):
                replies.extend(talk.say(batch).split())

    threads = [threading.Thread(target=count, args=[p]) for p in (pool.first, pool.second) * 3]
    for thread in threads:
        thread.start()
    pool.add("e")
    for thread in threads:
        thread.join()
    assert list(Counter(replies).values()) == [4] * 360
    assert pool.is_exact(keys)
    assert [list(pool.copies(key).values()) for key in keys] == [[b"100360"] * 2] * 4

    # The pool keeps its number of replicas until every instance asks for another.
    pool.first.reload(ring={"replicas": 3})
    status = pool.first.call("GET", "/nodes")["replicas"]
    assert status["count"] == 2 and "until they agree" in status["warnings"][0]
    pool.second.reload(ring={"replicas": 3})
    wait_until(lambda: len(pool.copies(keys[0])) == 3)


def test_every_type_and_lifetime_of_redis_outlives_its_primary(run):
    pool = ZonedPool(run, Redis, "ac", ring={"hash_tag": "{}"})
    tag = pool.key_on("a")
    name = next(f"{{{k}}}" for k in KEYS if pool.replicas_of(f"{{{k}}}")[0] == "a")
    writes = ["RPUSH @l 1 2 3", "LPOP @l", "HSET @h f v", "ZADD @z 1 m", "SET @s v EX 500"]
    writes += ["SET @old v", "RENAME @old @new", "RPUSH @e 1", "LPOP @e", "PEXPIRE @h 900000"]
    writes += ["MULTI", "INCR @n", "SADD @t m", "EXEC", "MSET @m 1 @o 2", "DEL @o"]
    reads = ["LRANGE @l 0 -1", "HGETALL @h", "ZSCORE @z m", "MGET @s @old @new @n @m @o"]
    reads += ["EXISTS @e", "SMEMBERS @t", "TTL @l"]
    with pool.proxy.talk() as talk:
        assert b"-" not in talk.ask(*(each.replace("@", name) for each in writes))
        talk.ask(["EVAL", "return redis.call('SET', KEYS[1], 'lua')", 1, tag])
        deriving = "return redis.call('SET', KEYS[1] .. 'x', 1)"
        refusals = talk.ask(["EVAL", deriving, 1, name], ["SCRIPT", "LOAD", deriving])
        assert refusals.count(b"store.trust_scripts") == 2
        reads = [*(each.replace("@", name) for each in reads), f"GET {tag}"]
        before = talk.ask(*reads)
        pool.stores["a"].kill()
        assert talk.ask(*reads) == before
        lives = talk.ask(f"TTL {name}s", f"TTL {name}h").split()
    assert [int(life[1:]) for life in lives] == pytest.approx([500, 900], abs=30)


def test_memcached_keeps_flags_and_lifetimes_and_shows_no_placeholder(run):
    pool = ZonedPool(run, Memcached, "ac")
    one, two, gone, stale = [key for key in KEYS[:40] if pool.replicas_of(key)[0] == "a"][:4]
    with pool.proxy.talk() as talk:
        talk.say(f"set {one} 7 0 1\r\nv\r\nappend {one} 0 0 1\r\nw\r\ntouch {one} 500\r\n".encode())
        talk.say(f"ms {two} 0 F3\r\n\r\nreplace {gone} 0 0 1\r\nv\r\n".encode())
        said = talk.say(f"ms {stale} 1\r\nv\r\nmd {stale} I\r\nmg {stale}\r\n".encode())
        assert set(said.splitlines()[-1].split()) == {b"HD", b"W", b"X"}
        pool.stores["a"].kill()
        said = talk.say(f"get {one} {two} {gone} {stale}\r\n".encode()).decode()
        assert said == f"VALUE {one} 7 2\r\nvw\r\nVALUE {two} 3 0\r\n\r\nEND\r\n"
        assert talk.say(f"add {gone} 0 0 1\r\nv\r\n".encode()) == b"STORED\r\n"
    assert 470 < pool.stores["c"].seconds_left(b"ringproxy:" + one.encode()) <= 501
