"""Stores behind HTTP."""

import concurrent.futures
import hashlib
from urllib.parse import quote

import pytest

from config.loading import ConfigError, validate_settings
from proxy.net.connection import Turn
from proxy.net.failures import Failure
from proxy.net.stores import PROTOCOLS
from proxy.net.stores.receivers import Replies
from proxy.worker.exchanges.failures import answer_to
from tests.support.certificates import issue
from tests.support.processes import free_port
from tests.support.proxy import Proxy
from tests.support.rig import Wire
from tests.support.stores import Memcached, Redis

HOSTILE_KEYS = [
    b"a b",
    b"a\r\nflush_all\r\nFLUSHALL\r\n",
    b"\0\xff",
    b"?#%2F",
    "é/ü".encode(),
    b"/",
]


def test_values_are_plain_bytes_under_the_prefix(start_pool):
    pool = start_pool("a")
    proxy, store = pool.proxy, pool.stores["a"]
    large = hashlib.shake_128(b"value").digest(900_000)
    for value in (b"", b"\r\nEND\r\n", large):
        assert pool.put("dir/k%65y", value) == 204
        assert pool.get("dir/key") == store.get(b"ringproxy:dir/key") == value
    head = proxy.request("HEAD", "/dir/key")
    assert (head.status, head.fields["Content-Length"], head.node) == (200, "900000", "a")
    assert store.seconds_left(b"ringproxy:dir/key") == -1
    assert (
        proxy.request("PUT", "/chunked", {"Expect": "100-continue"}, iter([b"a", b"b"])).status
        == 204
    )
    assert pool.get("chunked") == b"ab"

    for seconds in (100, 90 * 86400):
        proxy.request("PUT", f"/timed?ttl={seconds}", body=b"x")
        assert store.seconds_left(b"ringproxy:timed") == pytest.approx(seconds, abs=10)
    assert [proxy.request("DELETE", "/timed").status for _ in range(2)] == [204, 204]
    assert pool.get("timed") == 404
    assert proxy.metric("cache_results_total", result="miss") == 1
    assert proxy.metric("requests_total", code="200") == 5


def test_a_key_is_always_data(start_pool):
    pool = start_pool("a")
    pool.put("bystander", b"safe")
    for key in HOSTILE_KEYS:
        assert pool.put(quote(key, safe=""), key) == 204
    assert [pool.get(quote(key, safe="")) for key in HOSTILE_KEYS] == HOSTILE_KEYS
    assert pool.get("bystander") == b"safe"


def test_bad_requests_are_refused_and_disturb_no_others(start_pool, kind):
    pool = start_pool("a", store={"max_value_bytes": 3_000_000})
    pool.put("steady", b"steady")
    bad = [
        ("GET", "/", None, 400),
        ("GET", "/" + "k" * 5000, None, 400),
        ("PUT", "/%00ringproxy-stamp", b"v", 400),
        ("GET", "/k?ttl=1", None, 400),
        *(("PUT", f"/k?ttl={ttl}", b"v", 400) for ttl in ("", "0", "-1", "1.5", "x", "9" * 10)),
        ("PUT", "/k", bytes(3_000_001), 413),
        ("PUT", "/k", [bytes(1_000_000)] * 4, 413),
        ("POST", "/k", b"v", 405),
        ("PURGE", "/k", None, 405),
    ]
    if kind is Memcached:
        bad += [("PUT", "/" + "k" * 241, b"v", 400), ("PUT", "/%20" + "k" * 176, b"v", 400)]
        bad += [("PUT", "/" + "k" * 240, b"v", 204), ("PUT", "/%20" + "k" * 175, b"v", 204)]
        bad += [("PUT", "/k", bytes(2_000_000), 413)]  # past the store's own limit
    else:
        pool.stores["a"].say((b"LPUSH", b"ringproxy:list", b"x"))
        bad += [("GET", "/list", None, 502)]
        assert "WRONGTYPE" in pool.proxy.get("/list").fields["Proxy-Status"]

    with concurrent.futures.ThreadPoolExecutor() as threads:
        steady = threads.submit(lambda: {pool.get("steady") for _ in range(300)})
        for method, target, body, status in bad:
            assert pool.proxy.request(method, target, body=body).status == status, target[:30]
        assert steady.result() == {b"steady"}
    assert "WARNING" not in pool.proxy.log


@pytest.mark.parametrize("outage", ["frozen", "killed"])
def test_a_node_that_is_out_fails_only_its_keys_and_returns_with_nothing_stale(start_pool, outage):
    pool = start_pool("ab", health={"timeout": 0.7})
    proxy, store = pool.proxy, pool.stores["a"]
    deleted, overwritten, kept = (proxy.key_owned_by("a", prefix) for prefix in "dok")
    elsewhere = proxy.key_owned_by("b", "e")
    for key in (deleted, overwritten, kept, elsewhere):
        pool.put(key, b"old")
    if isinstance(store, Redis):  # Back without its count of writes, it would be wiped.
        store.say((b"SAVE",))
    store.freeze() if outage == "frozen" else store.kill()
    assert pool.get(kept) in (503, 504)
    assert pool.get(elsewhere) == b"old"
    proxy.wait_serving("a", False)
    assert pool.get(kept) == pool.put(overwritten, b"new") == 503
    assert proxy.request("DELETE", f"/{deleted}").status == 202
    assert proxy.metric("pending_invalidations", node="a") == 2

    proxy.kill()
    if outage == "frozen":
        store.thaw()
    else:  # as from a snapshot on disk
        store.start().put(
            {f"ringproxy:{key}".encode(): b"old" for key in (deleted, overwritten, kept)}
        )
    proxy.start().wait_serving("a")
    assert [pool.get(key) for key in (deleted, overwritten, kept)] == [404, 404, b"old"]


def test_a_store_that_has_fallen_off_the_journal_is_swept(start_pool):
    pool = start_pool("ab", state={"journal_entries": 3}, health={"timeout": 0.5})
    proxy, store = pool.proxy, pool.stores["a"]
    keys = [proxy.key_owned_by("a", f"k{n}-") for n in range(10)]
    store.put({b"other": b"theirs"} | {f"ringproxy:{key}".encode(): b"old" for key in keys})
    store.freeze()
    proxy.wait_serving("a", False)
    assert {proxy.request("DELETE", f"/{key}").status for key in keys[1:]} == {202}
    store.thaw()
    proxy.wait_serving("a")
    assert store.keys() == {b"other"}


def test_a_connection_that_the_store_has_closed_costs_no_error(run):
    redis = run(Redis())
    proxy = run(Proxy([redis.address], backend="redis"))
    for n in range(20):
        assert proxy.request("PUT", "/k", body=b"%d" % n).status == 204
        redis.say((b"CLIENT", b"KILL", b"TYPE", b"normal"))
        assert proxy.get("/k").body == b"%d" % n


def test_redis_with_a_password_a_database_and_tls(run, tmp_path):
    tls, ca_file = issue(tmp_path, "127.0.0.1")
    port = free_port()
    secured = ["--tls-port", port, "--tls-cert-file", tls["cert"], "--tls-key-file", tls["key"]]
    redis = run(Redis([*secured, "--tls-auth-clients", "no", "--requirepass", "hunter2"]))

    def proxy_with(**store):
        nodes = {"a": f"https://127.0.0.1:{port}"}
        return Proxy(nodes, backend="redis", store=store, upstream={"ca_file": ca_file})

    good, wrong, beyond = run(
        proxy_with(password="hunter2", database=3),
        proxy_with(password="hunter3"),
        proxy_with(password="hunter2", database=99),
    )
    assert good.request("PUT", "/k", body=b"v").status == 204
    reply = redis.say((b"AUTH", b"hunter2"), (b"SELECT", b"3"), (b"GET", b"ringproxy:k"))
    assert reply.endswith(b"$1\r\nv\r\n")
    assert "WRONGPASS" in wrong.nodes()["a"]["reason"]
    assert "DB index is out of range" in beyond.nodes()["a"]["reason"]
    assert "hunter" not in good.log + wrong.log


@pytest.mark.parametrize(
    ("backend", "replies"),
    [
        ("memcached", b"VA 4\r\nEN\r\n\r\nEN\r\nSERVER_ERROR full\r\nVA 0\r\n\r\nHTTP/1.1 400\r\n"),
        ("redis", b"$4\r\nEN\r\n\r\n$-1\r\n-OOM full\r\n$0\r\n\r\nHTTP/1.1 400\r\n"),
    ],
)
@pytest.mark.parametrize("step", [None, 1, 7])
async def test_replies_find_their_commands_however_they_are_split(backend, replies, step):
    wire, got = Wire(PROTOCOLS[backend](Turn())), Replies(6)
    for _ in range(6):
        wire.protocol.send(b"command", got)
    await wire.send(replies, step)
    summary = [
        answer_to(reply).status if isinstance(reply, Failure) else reply for reply in got.all
    ]
    assert (summary, wire.closed) == ([b"EN\r\n", None, 502, b"", 502, 502], True)


@pytest.mark.parametrize(
    "settings",
    [
        {"backend": "redis", "ring": {"balance_factor": 2}},
        {"backend": "redis", "key": "{path}"},
        {"backend": "memcached", "store": {"password": "x"}},
        {"store": {"key_prefix": "x"}},
    ],
)
def test_a_setting_for_another_backend_is_an_error(settings):
    with pytest.raises(ConfigError, match="does not apply to the"):
        validate_settings(settings)
