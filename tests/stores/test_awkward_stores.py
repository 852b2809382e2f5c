"""Stores that are small, full, old, oddly configured or badly connected."""

import contextlib
import re
import socket

import pytest

from proxy.net.failures import NodeError
from proxy.net.stores.base import ABSENT, StoreConnection
from proxy.net.stores.dialect import Item
from tests.support.cable import Cable
from tests.support.pools import KEYS, WHOLE, Pool, connect_to, read_all, write_all
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.stores import Memcached, Redis


def fill_up(store):
    """Leave no room for values of about 20 KB."""
    values = {b"theirs:%d" % n: bytes(20_000) for n in range(400)}
    if isinstance(store, Redis):
        return store.put(values)
    store.say(b"".join(b"ms %b 20000\r\n%b\r\n" % pair for pair in values.items()))


@pytest.mark.parametrize(
    ("kind", "target", "size", "words"),
    [
        (Memcached, [], 1_500_000, "too large"),
        (Memcached, ["-m", 4, "-M"], 20_000, "out of memory"),
        (Redis, ["--maxmemory", "4mb"], 20_000, "OOM"),
    ],
)
def test_a_target_that_refuses_keys_holds_the_move_up_and_all_stay_readable(
    run, kind, target, size, words
):
    pool = Pool(run, lambda: kind(["-I", "4m"] if kind is Memcached else []), "a")
    proxy, keys, value, small = pool.proxy, KEYS[:20], bytes(size), run(kind(target))
    write_all(proxy, value, keys)
    if target:
        fill_up(small)
    proxy.add("b", small.address)
    wait_until(lambda: words in proxy.held_up())
    assert {pool.put(key, value) for key in keys} <= {204, 413, 502}
    assert read_all(proxy, keys) == {value: len(keys)}
    assert proxy.metric("keys_moved_total") < 3
    proxy.remove("b")
    pool.settle()
    assert read_all(proxy, keys) == {value: len(keys)}


@pytest.mark.parametrize("key", [b"plain", b"with space"])
@pytest.mark.parametrize(
    ("options", "size", "words"),
    [
        ([], 1_500_000, "too large"),
        (["-M"], 1_500_000, "too large"),
        (["-M"], 20_000, "out of memory"),
    ],
)
@pytest.mark.interpreted
async def test_a_swap_that_memcached_refuses_leaves_a_newer_value(
    run, monkeypatch, key, options, size, words
):
    store, swap = run(Memcached(["-m", 4, *options])), StoreConnection.swap

    async def fill_up_at_the_last_moment(*arguments, **keywords):
        fill_up(store)
        return await swap(*arguments, **keywords)

    monkeypatch.setattr(StoreConnection, "swap", fill_up_at_the_last_moment)
    with contextlib.closing(await connect_to(store)) as mover:
        (claim,) = await mover.claim([key])
        await mover.ask([mover.dialect.set_command(key, b"newer", None, 0)])
        for token in (claim, ABSENT):
            swaps = [(key, token, Item(bytes(size))), (key, claim, Item(b"fits"))]
            refused, overtaken = await mover.swap(swaps)
            assert (words in str(NodeError(refused)).lower(), overtaken) == (True, False)
            assert [item.value for item in await mover.export([key])] == [b"newer"]


@pytest.mark.parametrize("options", [[], ["-M"]])
def test_keys_with_spaces_are_swapped_and_moved_whole(run, options):
    pool, keys = Pool(run, lambda: Memcached(options), "ab", "a"), [f"a%20{k}" for k in KEYS[:30]]

    def put(key, value, condition):
        fields = condition | {"Memcached-Flags": "4000000000"}
        return pool.proxy.request("PUT", f"/{key}?ttl=4000000", fields, value)

    for key in keys:
        tag = put(key, b"first", {"If-None-Match": "*"}).fields["etag"]
        assert put(key, b"v", {"If-Match": tag}).status == 204
        assert put(key, b"late", {"If-Match": tag}).status == 412
    assert put(keys[0], bytes(1 << 20), {"If-Match": "*"}).status == 413
    pool.add("b")
    pool.settle()
    pool.proxy.remove("a")
    pool.settle()
    assert read_all(pool.proxy, keys) == {b"v": len(keys)}
    assert pool.proxy.get(f"/{keys[0]}").fields["memcached-flags"] == "4000000000"
    assert len(pool.keys_of("b")) == len(keys)


def test_a_memcached_with_no_safe_swap_for_a_key_says_so_and_keeps_its_value(run):
    pool = Pool(run, lambda: Memcached(["-M", "-B", "ascii"]), "a")
    assert pool.put("a%20key", b"old") == 204
    refusal = pool.proxy.request("PUT", "/a%20key", {"If-Match": "*"}, b"new")
    assert (refusal.status, "-B ascii" in refusal.fields["proxy-status"]) == (503, True)
    assert pool.get("a%20key") == b"old"


def test_a_full_redis_goes_on_being_read_and_deleted_from(run):
    pool = Pool(run, lambda: Redis(["--maxmemory", "4mb"]), "a")
    write_all(pool.proxy)
    pool.stores["a"].say((b"CONFIG", b"SET", b"maxmemory", b"1"))
    assert pool.put("k0", b"refused") == 502
    assert read_all(pool.proxy.restart()) == WHOLE
    assert (pool.proxy.request("DELETE", "/k0").status, pool.get("k0")) == (204, 404)


def test_a_target_that_evicts_what_it_is_given_leaves_no_copy_to_come_back(run):
    pool = Pool(run, Redis, "a")
    proxy, keys = pool.proxy, [f"k{n}" for n in range(4000)]
    pool.stores["a"].put({f"ringproxy:{key}".encode(): bytes(2000) for key in keys}, seconds=3000)
    proxy.add("b", run(Redis(["--maxmemory", "2mb", "--maxmemory-policy", "volatile-ttl"])).address)
    pool.settle()
    assert {proxy.locate(key)["node"] for key in pool.keys_of("a")[::10]} == {"a"}
    with proxy.client() as client:
        assert {client.request("DELETE", f"/{key}").status for key in keys} == {204}
    proxy.remove("b")
    pool.settle()
    assert pool.keys_of("a") == []


def as_version(version):
    return lambda reply: re.sub(rb"STAT version \S+", b"STAT version " + version, reply)


@pytest.mark.parametrize(
    ("arguments", "rewrite", "words"),
    [
        (["-C"], bytes, "with -C"),
        (["-X"], bytes, "with -X"),
        ([], as_version(b"1.6.9"), "memcached 1.6.9, but the proxy needs 1.6.13"),
    ],
)
def test_a_memcached_that_cannot_do_the_job_says_why(run, arguments, rewrite, words):
    pool = Pool(run, Memcached, "a")
    write_all(pool.proxy)
    pool.proxy.add("b", run(Cable(run(Memcached(arguments)).port, rewrite)).address)
    assert words in pool.proxy.nodes()["b"]["reason"]
    write_all(pool.proxy)
    pool.proxy.remove("b")
    assert pool.is_whole()


def test_dumps_that_begin_with_ok_are_read_however_they_are_split(run):
    source, target = run(Memcached(), Memcached())
    cable = run(Cable(source.port, greeting=(b"lru_crawler metadump", b"OK\r\n")))
    proxy = run(Proxy({"a": cable.address}, backend="memcached"))
    write_all(proxy)
    proxy.add("b", target.address)
    proxy.settle()
    assert (read_all(proxy), "held up" in proxy.log) == (WHOLE, False)
    assert len(source.keys()) + len(target.keys()) == len(KEYS) > len(source.keys())


def test_a_connection_that_stalls_is_replaced(run, kind):
    cable = run(Cable(run(kind()).port))
    proxy = run(Proxy([cable.address], backend=kind.backend, health={"timeout": 0.7}))
    write_all(proxy)
    cable.stall()
    assert read_all(proxy) == WHOLE
    cable.stall()
    write_all(proxy)


def test_slow_readers_of_a_large_value_take_bounded_memory_here_and_in_the_store(run, kind):
    large = ["-I", "32m"] if kind is Memcached else []
    pool = Pool(run, lambda: kind(large), "a")
    proxy, store, value = pool.proxy, pool.stores["a"], bytes(16 << 20)
    assert (pool.put("large", value), pool.put("small", b"v")) == (204, 204)
    with contextlib.ExitStack() as stack:
        readers = [
            stack.enter_context(socket.create_connection(("127.0.0.1", proxy.port), 60))
            for _ in range(200)
        ]
        for reader in readers:
            reader.sendall(b"GET /large HTTP/1.1\r\nHost: x\r\n\r\n")
        assert {reader.recv(12)[-3:] for reader in readers} == {b"200", b"503"}
        assert pool.get("small") == b"v"
        worker, server = peak_mib(proxy.workers()[0]), peak_mib(store.family()[0])
    print(f"the worker took {worker} MiB, and the store {server} MiB")
    assert worker < 600 and server < 600
    wait_until(lambda: pool.get("large") == value)


def peak_mib(process):
    with open(f"/proc/{process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) >> 10


def fill_sizes(store, largest):
    """Leave a memcached that does not evict no room for any value up to a size."""
    size = 100
    while size < largest:
        numbers = range((1 << 20) // size + 2)
        value = bytes(size)
        store.say(b"".join(b"ms %d:%d %d q\r\n%b\r\n" % (size, n, size, value) for n in numbers))
        size += size // 6


def test_a_full_memcached_that_does_not_evict_still_tells_instances_of_each_other(run):
    pool = Pool(run, lambda: Memcached(["-M", "-m", 2]), "ab", "a")
    write_all(pool.proxy)
    fill_sizes(pool.stores["a"], 2000)
    second = pool.start_proxy(run, "a")
    node = {"name": "b", "address": pool.stores["b"].address}
    refusal = pool.proxy.admin("POST", "/nodes", node)
    assert (refusal.status_code, "uses these stores too" in refusal.text) == (409, True)
    assert read_all(second) == WHOLE
    second.stop()
    # Each renewal here drops the stamp first, so the farewell may be lost, and its lease must end.
    wait_until(lambda: pool.proxy.admin("POST", "/nodes", node).ok)
    pool.settle()
    assert read_all(pool.proxy) == WHOLE


def test_an_instance_that_can_stamp_no_store_does_not_use_them(run):
    store = run(Memcached(["-M", "-m", 2]))
    fill_sizes(store, 600_000)
    proxy = run(Proxy({"a": store.address}, backend="memcached", health={"interval": 0.1}))
    assert (proxy.get("/k").status, "refuses its stamp" in proxy.log) == (503, True)
    store.say(b"cache_memlimit 128\r\n")
    wait_until(lambda: proxy.get("/k").status == 404)
