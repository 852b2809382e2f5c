"""What a running 0.1.0 has left opens whole, and one instance can be upgraded beside another."""

import json

import pytest

from tests.support.cable import Cable
from tests.support.caches import Site, varnish_cache
from tests.support.pools import KEYS, WHOLE, read_all, write_all
from tests.support.processes import wait_until
from tests.support.releases import OldProxy, check_out
from tests.support.servers import Etcd, on
from tests.support.stores import Memcached, Redis

QUICK = {"interval": 0.1}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return check_out("0.1.0", tmp_path_factory.mktemp("0.1.0"))


def membership(proxy):
    nodes = [(n["name"], n["address"], n["state"]) for n in proxy.nodes().values()]
    return nodes, proxy.call("GET", "/history")


@pytest.mark.parametrize("kind", [Memcached, Redis])
def test_a_pool_of_stores_in_mid_move_with_a_queued_delete_opens_whole(run, old, kind):
    stores = dict(zip("abc", run(kind(), kind(), kind()), strict=True))
    cable = run(Cable(stores["a"].port))
    nodes = {"a": cable.address, "b": stores["b"].address}
    proxy = run(OldProxy(old, nodes, backend=kind.backend, health=QUICK, store={"move_rate": 5}))
    assert proxy.admin("GET", "/instances").status_code == 404
    write_all(proxy, keys=[*KEYS, deleted := proxy.key_owned_by("a", "deleted")])
    proxy.add("c", stores["c"].address)
    wait_until(lambda: proxy.metric("keys_moved_total"))
    cable.close()
    assert proxy.request("DELETE", f"/{deleted}").status in (202, 204)
    before = membership(proxy)

    proxy.configure(store={})
    assert membership(proxy.upgrade()) == before
    assert proxy.metric("pending_invalidations", node="a") == 1
    cable.start()
    proxy.settle()
    assert (read_all(proxy), proxy.get(f"/{deleted}").status) == (WHOLE, 404)
    assert sum(len(store.keys()) for store in stores.values()) == len(KEYS)


def test_caches_are_upgraded_one_instance_at_a_time_with_their_queued_purges(run, old):
    site = run(Site())
    etcd, *caches = run(Etcd(), *(varnish_cache(site.address, "127.0.0.1:1") for _ in "abc"))
    cable = run(Cable(caches[0].port))
    purge = {"allow": ["127.0.0.1"], "timeout": 10, "repeat_after": 0}
    nodes = {"a": cable.address, "b": caches[1].address}
    first, second = (
        run(OldProxy(old, nodes, state=on(etcd), purge=purge, health=QUICK)) for _ in "12"
    )
    path = first.key_owned_by("a")
    assert first.get(path).text == "1"
    cable.close()
    site.versions[path] += 1
    assert first.request("PURGE", path).status == 202
    before = membership(first)
    assert membership(first.upgrade()) == before
    wait_until(lambda: etcd.under("/ringproxy/hints/"))

    first.add("c", caches[2].address)
    wait_until(lambda: "c" in second.nodes())
    assert json.loads(etcd.get("/ringproxy/state"))["format"] == 1
    assert second.restart().get(path).text == "2"
    first.remove("c")
    first.stop()
    second.upgrade()
    cable.start()
    second.wait_serving("a")
    assert (second.get(path).node, second.get(path).text) == ("a", "2")


@pytest.mark.parametrize("kind", [Memcached, Redis])
def test_stores_are_served_by_both_releases_and_resized_once_both_are_upgraded(run, old, kind):
    etcd, *stores = run(Etcd(), kind(), kind())
    settings = {"backend": kind.backend, "state": on(etcd), "health": QUICK}
    first, second = (run(OldProxy(old, {"a": stores[0].address}, **settings)) for _ in "12")
    write_all(second, b"old")
    assert read_all(first.upgrade()) == {b"old": len(KEYS)}
    write_all(second)
    assert read_all(first) == read_all(second) == WHOLE
    refusal = first.admin("POST", "/nodes", {"name": "b", "address": stores[1].address})
    assert (refusal.status_code, "runs 0.1.0" in refusal.text) == (409, True)

    second.upgrade()
    first.add("b", stores[1].address)
    for proxy in (first, second):
        proxy.settle()
        assert (read_all(proxy), proxy.metric("keys_deleted_total")) == (WHOLE, 0)
