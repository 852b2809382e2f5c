"""Nodes whose addresses change, by design or by mistake."""

import pytest

from tests.support.processes import free_port, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Dnsmasq, Etcd
from tests.support.stores import Memcached, Redis

KEYS = [f"k{n}" for n in range(40)]


@pytest.fixture
def kind():
    return Memcached


def settle(pool):
    pool.settle()
    for name in pool.proxy.nodes():
        pool.proxy.wait_serving(name)


def write_all(pool, value):
    settle(pool)
    assert {pool.put(key, value) for key in KEYS} == {204}


def read_all(pool):
    settle(pool)
    return {pool.get(key) for key in KEYS}


def test_swapping_two_addresses_and_back_revives_nothing(start_pool):
    pool = start_pool("ab")
    a, b = (store.address for store in pool.stores.values())
    write_all(pool, b"old")
    pool.proxy.reload(nodes={"a": b, "b": a})
    write_all(pool, b"new")
    pool.proxy.reload(nodes={"a": a, "b": b})
    assert read_all(pool) == {404}


def test_a_mistyped_address_loses_only_what_was_deleted_meanwhile(start_pool):
    pool = start_pool("a")
    write_all(pool, b"kept")
    pool.put("deleted", b"old")
    pool.proxy.call("PATCH", "/nodes/a", {"address": f"127.0.0.1:{free_port()}"})
    assert pool.proxy.request("DELETE", "/deleted").status == 202
    pool.proxy.restart()
    pool.proxy.call("PATCH", "/nodes/a", {"address": f"localhost:{pool.stores['a'].port}"})
    assert (read_all(pool), pool.get("deleted")) == ({b"kept"}, 404)


def test_a_members_server_under_another_spelling_is_not_swept(start_pool):
    pool = start_pool("yz")
    proxy, alias = pool.proxy, f"localhost:{pool.stores['y'].port}"
    write_all(pool, b"kept")
    proxy.add("alias", alias)
    proxy.restart()
    wait_until(lambda: "alias is the same server as y" in proxy.admin("GET", "/nodes").text)
    assert {pool.get(key) for key in KEYS} == {b"kept"}
    proxy.remove("alias")
    pool.settle()

    proxy.call("PATCH", "/nodes/z", {"address": alias})
    wait_until(lambda: "the same server as y" in (proxy.nodes()["z"]["reason"] or ""))
    proxy.call("PATCH", "/nodes/z", {"address": pool.stores["z"].address})
    assert read_all(pool) == {b"kept"}


def test_a_host_name_that_returns_to_an_earlier_server_revives_nothing(run):
    port, ips = free_port(), ["127.0.0.2", "127.0.0.3"]
    stores = run(*(Memcached(["-l", f"{ip}:{port}"]) for ip in ips))
    services = [("_cache._tcp.test", "pod.test", port)]
    dns = run(Dnsmasq({"pod.test": ips[:1]}, services))
    discovery = {"srv": "_cache._tcp.test", "nameservers": [dns.address]}
    proxy = run(Proxy(backend="memcached", discovery=discovery, health={"interval": 0.1}))
    proxy.wait_serving("pod.test")
    assert proxy.request("PUT", "/k", body=b"old").status == 204

    dns.set_records({"pod.test": ips[1:]}, services)
    proxy.restart().wait_serving("pod.test")
    assert proxy.request("PUT", "/k", body=b"new").status == 204
    assert [store.get(b"ringproxy:k") for store in stores] == [b"old", b"new"]

    def read():
        response = proxy.get("/k")
        assert response.text != "old"
        return response.status

    dns.set_records({"pod.test": ips[:1]}, services)
    stores[1].kill()
    wait_until(lambda: read() == 404)


@pytest.mark.parametrize("shared", [False, True], ids=["alone", "on a new etcd prefix"])
def test_another_redis_database_is_refused_since_the_old_one_would_keep_its_copies(run, shared):
    proxy = run(Proxy([run(Redis()).address], backend="redis"))
    proxy.kill()
    proxy.configure(store={"database": 1})
    if shared:
        proxy.configure(state={"etcd": {"endpoints": [run(Etcd()).url]}})
    assert "store.database is 1 here but 0 in the last run" in proxy.failed_start()
