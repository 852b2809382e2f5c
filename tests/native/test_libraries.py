"""Client libraries, with nothing changed but the address."""

import subprocess
import sys
import threading
from pathlib import Path

import django
import pymemcache
import pytest
import redis

from tests.support.native import NativePool
from tests.support.processes import MissingProgram, require
from tests.support.stores import Memcached, Redis

DJANGO = """if True:
    import sys
    from django.conf import settings
    backend = "django.core.cache.backends." + sys.argv[1]
    settings.configure(CACHES={"default": {"BACKEND": backend, "LOCATION": sys.argv[2]}})
    from django.core.cache import cache
    many = {f"k{n}": {"n": n} for n in range(30)}
    assert cache.set_many(many, 60) == [] and cache.get_many([*many, "none"]) == many
    assert cache.add("n", 1) and not cache.add("n", 5)
    assert (cache.incr("n", 10), cache.decr("n"), cache.get("n")) == (11, 10, 10)
    assert cache.touch("n", None) is not None and not cache.touch("none") and cache.has_key("n")
    assert cache.get_or_set("made", lambda: [1]) == [1] == cache.get("made")
    cache.set("n", "gone at once", 0)
    assert cache.delete("made") and not cache.delete("made") and cache.get("n") is None
    cache.delete_many(list(many)[1:])
    assert cache.get_many(many) == {"k0": {"n": 0}}
    cache.clear()
    assert cache.get("k0") is None
"""
PYLIBMC = """if True:
    import sys, pylibmc
    client = pylibmc.Client([sys.argv[1]], behaviors={"cas": True})
    assert client.set_multi({"a": 1, "b": [2], "c": "three"}) == []
    assert client.get_multi(["a", "b", "c", "d"]) == {"a": 1, "b": [2], "c": "three"}
    assert client.incr("a", 4) == 5 and client.append("c", "!") and client.touch("c", 60)
    value, token = client.gets("c")
    assert value == "three!" and client.cas("c", 1, token) and not client.cas("c", 2, token)
    assert client.get_stats()[0][1]["version"] and client.delete_multi(["a", "b"])
    try:
        pylibmc.Client([sys.argv[1]], binary=True).set("a", 1)
    except pylibmc.Error:
        assert client.get("a") is None
    else:
        raise AssertionError("the binary protocol has worked")
"""


def run_script(python, script, *arguments, env=None):
    done = subprocess.run(
        [python, "-c", script, *arguments], capture_output=True, text=True, env=env
    )
    assert done.returncode == 0, done.stderr


def test_pymemcache_pylibmc_and_django(run):
    proxy = NativePool(run, Memcached, "abc", store={"allow_flush": True}).proxy
    client = pymemcache.Client(proxy.native_address, serde=pymemcache.serde.pickle_serde)
    values = {f"k{n}": (n,) for n in range(50)}
    client.set_many(values, expire=60)
    assert client.get_many(values) == values
    assert client.add("n", 1, noreply=False) and client.incr("n", 2) == 3
    value, token = client.gets("k1")
    assert (value, client.cas("k1", "x", token), client.cas("k1", "y", token)) == (
        (1,),
        True,
        False,
    )
    assert client.version().startswith(b"1.6") and client.stats()[b"uptime"] >= 0
    client.set("last", b"words")  # with noreply
    client.quit()
    run_script(sys.executable, DJANGO, "memcached.PyMemcacheCache", proxy.native_address)
    assert proxy.metric("commands_total", command="cas") == 2

    python = require("/usr/bin/python3", "python3-pylibmc")
    if subprocess.run([python, "-c", "import pylibmc"], capture_output=True).returncode:
        raise MissingProgram("pylibmc is not installed; on Debian: apt-get install python3-pylibmc")
    run_script(python, PYLIBMC, proxy.native_address)
    assert "the binary protocol is not supported" in proxy.log
    with_django = {"PYTHONPATH": str(Path(django.__file__).parents[1])}
    if subprocess.run([python, "-c", "import django.conf"], env=with_django).returncode:
        pytest.skip("this Django is too new for the Python that has pylibmc")
    run_script(python, DJANGO, "memcached.PyLibMCCache", proxy.native_address, env=with_django)


def test_redis_py_on_both_protocols_and_django(run):
    store = {"allow_flush": True, "split_transactions": True}
    proxy = NativePool(run, Redis, "abc", listener={"password": "sesame"}, store=store).proxy
    url = f"redis://:sesame@{proxy.native_address}/0"
    for protocol in (2, 3):
        with redis.from_url(url, protocol=protocol, client_name="shop") as client:
            use_redis_py(client)
            assert client.flushdb()
    for wrong in (url.replace("sesame", "x"), url.replace(":sesame@", "")):
        with pytest.raises(redis.AuthenticationError):
            redis.from_url(wrong, retry=None).get("k")
    run_script(sys.executable, DJANGO, "redis.RedisCache", url)
    assert "sesame" not in proxy.log + proxy.admin("GET", "/config").text


def use_redis_py(client):
    assert client.ping() and client.client_getname() in ("shop", b"shop")
    assert client.info()["redis_mode"] == "standalone" and client.command_count() > 100
    assert client.hset("h", mapping={"a": 1}) == 1 and client.hgetall("h") == {b"a": b"1"}
    assert client.zadd("z", {"a": 1.5}) == 1 and client.zscore("z", "a") == 1.5
    values = {f"k{n}": b"%d" % n for n in range(50)}
    assert client.mset(values) and client.mget([*values, "none"]) == [*values.values(), None]

    increment = client.register_script("return redis.call('INCR', KEYS[1])")
    with client.pipeline(transaction=False) as pipeline:
        for n in range(3000):
            increment([f"n{n % 10}"], client=pipeline) if n % 2 else pipeline.incr(f"n{n % 10}")
        assert pipeline.execute() == [n // 10 + 1 for n in range(3000)]

    def count_under_lock():
        for _ in range(10):
            with client.lock("lock", timeout=30, sleep=0.001) as lock:
                client.set("total", int(client.get("total") or 0) + 1)
                assert lock.extend(5) and lock.reacquire() and lock.owned()

    threads = [threading.Thread(target=count_under_lock) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert (client.get("total"), client.exists("lock")) == (b"30", 0)

    for refused in (
        "BLPOP q 0",
        "SUBSCRIBE c",
        "WATCH k",
        "CONFIG GET *",
        "KEYS *",
        "SCRIPT FLUSH",
    ):
        with pytest.raises(redis.ResponseError, match=f"'{refused.split()[0]}.*not supported"):
            client.execute_command(*refused.split())
    assert client.get("k1") == b"1"
