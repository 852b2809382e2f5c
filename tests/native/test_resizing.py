import contextlib
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from proxy.net.stores.dialect import Item
from tests.support.cable import Cable
from tests.support.native import NativePool, NativeProxy, SharedNativePool, Talk, resp
from tests.support.pools import connect_to
from tests.support.processes import wait_until
from tests.support.stores import Memcached, Redis, Twemproxy

KEYS = [b"k%d" % n for n in range(120)]


def setting(kind, values):
    if kind is Redis:
        return resp(*([b"SET", key, value] for key, value in values.items()))
    return b"".join(b"set %b 0 0 %d\r\n%b\r\n" % (k, len(v), v) for k, v in values.items())


def values_of(talk, kind, keys):
    """Those of the keys that have one."""
    if kind is Redis:
        return [x for x in talk.ask([b"MGET", *keys]).split(b"\r\n")[1:-1] if x[:1] != b"$"]
    return talk.say(b"get %b\r\n" % b" ".join(keys)).split(b"\r\n")[1:-1:2]


def test_counters_that_two_instances_raise_during_resizes_are_exact(run, kind):
    pool = SharedNativePool(run, kind, "abc", "ab", store={"move_rate": 60})
    is_over = []

    def count(proxy, step):
        """Each reply is a number that nobody else gets for the key."""
        seen = Counter()
        with proxy.talk() as talk:
            while not is_over:
                for start in range(0, len(KEYS), step):
                    keys = KEYS[start : start + step]
                    template = b"INCR %b\r\n" if kind is Redis else b"incr %b 1\r\n"
                    replies = talk.say(b"".join(template % key for key in keys)).split()
                    seen.update(
                        zip(keys, (int(reply.lstrip(b":")) for reply in replies), strict=True)
                    )
                time.sleep(0.02)
        return seen

    with pool.first.talk() as talk, ThreadPoolExecutor() as threads:
        talk.say(setting(kind, dict.fromkeys(KEYS, b"0")))
        counting = [threads.submit(count, p, n) for p in (pool.first, pool.second) for n in (4, 60)]
        try:
            pool.add("c")
            pool.settle()
            pool.first.remove("a")
            pool.first.settle()
        finally:
            is_over.append(True)
        seen = sum((each.result() for each in counting), Counter())
        totals = Counter(key for key, _ in seen)
        assert set(seen.values()) == {1} and min(totals.values()) > 4
        assert list(map(int, values_of(talk, kind, KEYS))) == [totals[key] for key in KEYS]
    assert pool.stores["a"].keys() == set()


def test_a_pool_that_twemproxy_filled_is_read_whole_and_grows_with_no_miss(run, kind):
    *stores, spare = run(kind(), kind(), kind(), kind())
    nodes = [{"address": s.address, "weight": n, "name": f"n{n}"} for n, s in enumerate(stores, 1)]
    weights = {node["address"]: f"{node['weight']} {node['name']}" for node in nodes}
    shapes = (b"user:{%d}:cart", b"user:{%d}:name", b"plain:%d", b"{}%d{x}", b"}%d{", b"{{%d}}")
    keys = [shape % (n * 7919) for n in range(150) for shape in shapes]
    old = run(Twemproxy(weights, "fnv1a_64", hash_tag='"{}"', redis=str(kind is Redis).lower()))
    with Talk(old.port, kind.backend) as talk:
        talk.sock.sendall(setting(kind, {key: key for key in keys}))
        talk.read_until((b"+OK\r\n" if kind is Redis else b"STORED\r\n") * len(keys))
    old.kill()

    ring = {"placement": "ketama", "key_hash": "fnv1a_64", "hash_tag": "{}"}
    proxy = run(NativeProxy(nodes, backend=kind.backend, ring=ring, store={"key_prefix": ""}))
    with proxy.talk() as talk:
        assert values_of(talk, kind, keys) == keys
    proxy.stop()
    proxy.configure(store={"key_prefix": "", "move_keys": True, "move_rate": 300})
    with proxy.start().talk() as talk:
        proxy.add("spare", spare.address, weight=2)
        while proxy.call("GET", "/nodes")["transition"]:
            assert values_of(talk, kind, keys) == keys
        assert values_of(talk, kind, keys) == keys
    held = [store.keys() for store in (spare, *stores)]
    assert (sum(map(len, held)), len(held[0]) > 100) == (len(keys), True)
    assert proxy.metric("keys_deleted_total") == 0

    proxy.stop()
    proxy.configure(store={"key_prefix": ""})
    assert "store.move_keys" in proxy.failed_start()


def test_every_type_of_redis_moves_with_its_lifetime(run):
    pool = NativePool(run, Redis, "ab", "a")
    makers = ["SET % v", "RPUSH % a b", "SADD % 1 2", "ZADD % 1.5 a", "HSET % f v", "PFADD % a"]
    makers += ["XADD % 1-1 f v", "GEOADD % 13 38 a", "SETBIT % 99999 1"]
    keys = [f"k{n}" for n in range(2 * len(makers))]
    with pool.proxy.talk() as talk:
        talk.ask(*(maker.replace("%", key) for key, maker in zip(keys, 2 * makers, strict=True)))
        talk.ask("XGROUP CREATE k6 g 0", "XREADGROUP GROUP g c STREAMS k6 >")
        talk.ask(*(f"EXPIRE {key} 9000" for key in keys[: len(makers)]))
        reads = [*(f"{verb} {key}" for key in keys for verb in ("TYPE", "DUMP")), "XPENDING k6 g"]
        before = talk.ask(*reads)
        pool.add("b")
        pool.settle()
        pool.proxy.remove("a")
        pool.settle()
        assert (talk.ask(*reads), pool.stores["a"].keys()) == (before, set())
        lifetimes = [int(reply[1:]) for reply in talk.ask(*(f"TTL {key}" for key in keys)).split()]
    assert all(8800 < left <= 9000 for left in lifetimes[: len(makers)])
    assert lifetimes[len(makers) :] == [-1] * len(makers)


@pytest.mark.parametrize(
    ("prefix", "given", "derived"),
    [("p:", "{%d}", "KEYS[1] .. ':n'"), ("", "%d", "'{' .. KEYS[1] .. '}:n'")],
)
def test_a_script_finds_the_keys_that_it_derives_within_its_tag_while_they_move(
    run, prefix, given, derived
):
    store = {"key_prefix": prefix, "move_keys": True, "move_rate": 1}
    pool = NativePool(run, Redis, "ab", "a", ring={"hash_tag": "{}"}, store=store)
    scripts = [
        ["EVAL_RO", f"return redis.call('GET', {derived}) + 0", 1],
        ["EVAL", f"return redis.call('INCR', {derived}) - 1", 1],
    ]
    with pool.proxy.talk() as talk:
        talk.ask(*(f"SET {{{n}}}:n 100" for n in range(60)))
        pool.add("b")
        pool.proxy.wait_serving("b")
        for n in range(60):
            said = talk.ask([*scripts[n % 2], given % n], f"GET {{{n}}}:n")
            assert said == b":100\r\n$3\r\n%d\r\n" % (100 + n % 2)
    assert len(pool.stores["b"].keys()) > 15


def test_a_cas_token_matches_no_other_value_on_another_node(run):
    """Each node counts from 1, so the new one soon gives out a token that the old one gave."""
    pool = NativePool(run, Memcached, "ab", "a")
    with pool.proxy.talk() as talk:
        tokens = [talk.say(b"set k 0 0 1\r\na\r\ngets k\r\n").split()[5] for _ in range(300)]
        pool.proxy.call("PUT", "/nodes", {"nodes": [f"b={pool.stores['b'].address}"]})
        pool.settle()
        swaps = b"".join(b"cas k 0 0 1 %b\r\nx\r\nms k 1 C%b\r\nx\r\n" % (t, t) for t in tokens)
        assert talk.say(swaps) == b"EXISTS\r\nEX\r\n" * len(tokens)
        token = talk.say(b"mg k c\r\n").split()[1][1:]
        assert talk.say(b"cas k 0 0 1 %b\r\nb\r\n" % token) == b"STORED\r\n"


async def test_no_command_meets_a_movers_claim_and_each_voids_it(run, kind):
    pool = NativePool(run, kind, "ab", "a", store={"move_rate": 1})
    pool.stores["a"].put({b"ringproxy:filler%d" % n: b"v" for n in range(300)})
    pool.add("b")
    pool.proxy.wait_serving("b")
    expected = {
        b"add % 0 0 1\r\nv": b"STORED", b"replace % 0 0 1\r\nv": b"NOT_STORED",
        b"append % 0 0 1\r\nv": b"NOT_STORED", b"incr % 1": b"NOT_FOUND", b"delete %": b"NOT_FOUND",
        b"touch % 0": b"NOT_FOUND", b"ms % 1 ME\r\nv": b"HD", b"ma % N0 v": b"VA 1\r\n0",
        b"md %": b"NF",
    }  # fmt: skip
    reads = {b"get %": b"END", b"gets %": b"END", b"mg % v": b"EN"}
    if kind is Redis:
        expected = {b"SETNX % v": b":1", b"INCR %": b":1", b"RPUSH % v": b":1", b"DEL %": b":0"}
        reads = {b"GET %": b"$-1", b"EXISTS %": b":0", b"TYPE %": b"+none"}
    with pool.proxy.talk() as talk, contextlib.closing(await connect_to(pool.stores["b"])) as mover:
        for number, (command, reply) in enumerate(expected.items()):
            name = pool.proxy.key_owned_by("b", f"k{number}-").encode()
            (token,) = await mover.claim([key := b"ringproxy:" + name])
            for line, answer in [*reads.items(), (command, reply)]:
                assert talk.say(line.replace(b"%", name) + b"\r\n") == answer + b"\r\n", line
            assert await mover.fill([(key, token, Item(b"old"))]) == [False], command
    assert pool.proxy.call("GET", "/nodes")["transition"]


async def test_a_claim_that_0_1_0_left_on_redis_is_no_value(run):
    store = run(Redis())
    store.put(dict.fromkeys([b"a", b"b"], b"\0ringproxy is moving this key\0random"), seconds=30)
    with contextlib.closing(await connect_to(store)) as mover:
        assert await mover.export([b"a"]) == [None]
        assert await mover.holds([b"a"]) == [False]
        assert isinstance((await mover.claim([b"b"]))[0], bytes)


def test_a_key_that_its_new_owner_refuses_is_read_where_it_is_and_not_changed(run):
    stores = iter([Memcached(["-I", "4m"]), Memcached()])
    pool, value = NativePool(run, lambda: next(stores), "ab", "a"), bytes(1_200_000)
    with pool.proxy.talk() as talk:
        talk.say(setting(Memcached, dict.fromkeys(KEYS[:8], value)))
        pool.add("b")
        wait_until(lambda: "too large" in pool.proxy.held_up())
        key = next(key for key in KEYS[:8] if pool.proxy.locate(key)["node"] == "b")
        assert talk.say(b"append %b 0 0 1\r\nx\r\n" % key).startswith(b"SERVER_ERROR")
        assert values_of(talk, Memcached, KEYS[:8]) == [value] * 8
        assert value in talk.say(b"gets %b\r\n" % key)
        assert talk.say(setting(Memcached, {key: b"small"})) == b"STORED\r\n"
        assert values_of(talk, Memcached, [key]) == [b"small"]


def test_a_write_is_never_sent_twice_but_a_read_is(run, kind):
    store = run(kind())
    cuts = []

    def lose_a_reply(data):
        if cuts and (b"41\r\n" in data or b"42\r\n" in data) and cuts.pop():
            raise OSError
        return data

    cable = run(Cable(store.port, rewrite=lose_a_reply))
    proxy = run(NativeProxy({"a": cable.address}, backend=kind.backend, store={"key_prefix": ""}))
    with proxy.talk() as talk:
        talk.say(setting(kind, {b"n": b"41"}))
        cuts.append(True)
        assert b"closed without answering" in talk.say(
            b"INCR n\r\n" if kind is Redis else b"incr n 1\r\n"
        )
        cuts.append(True)
        assert (values_of(talk, kind, [b"n"]), cuts) == ([b"42"], [])
