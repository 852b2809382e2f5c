"""Replicas and warm returns, on real caches."""

import psutil
import pytest

from tests.support.caches import Deployment, nginx_cache, varnish_cache
from tests.support.client import Client
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Dnsmasq

PATHS = [f"/page-{n}" for n in range(60)]


def read(proxy, paths=PATHS):
    """The nodes that have answered, and the bodies."""
    with proxy.client() as client:
        responses = [client.get(path) for path in paths]
    return {r.node for r in responses}, {r.body for r in responses}


def restart(shop, name, meanwhile):
    shop.caches[name].kill()
    shop.proxy.wait_serving(name, False)
    meanwhile()
    shop.caches[name].start()
    shop.proxy.wait_serving(name)


@pytest.mark.parametrize("cache", [varnish_cache, nginx_cache])
def test_the_origin_is_asked_once_through_the_loss_of_each_zone(run, cache):
    shop = Deployment(run, "abc", cache=cache, ring={"replicas": 2}, handoff={}, zone="y")
    proxy = shop.proxy
    for name, zone in zip("abc", "xxy", strict=True):
        proxy.call("PATCH", f"/nodes/{name}", {"zone": zone})
    assert read(proxy) == ({"c"}, {b"1"})
    proxy.reload(zone="x")
    assert read(proxy) == ({"a", "b"}, {b"1"})
    proxy.reload(zone=None)
    assert read(proxy, PATHS[:1] * 40)[0] == {r["node"] for r in proxy.locate(PATHS[0])["replicas"]}
    assert {proxy.request("POST", "/form").node for _ in range(10)} == {
        proxy.locate("/form")["node"]
    }

    proxy.reload(zone="y")
    restart(shop, "c", lambda: read(proxy))
    assert read(proxy) == ({"c"}, {b"1"})
    shop.caches["a"].kill()
    shop.caches["b"].kill()
    wait_until(lambda: proxy.metric("short_of_replicas") == 1)
    assert read(proxy) == ({"c"}, {b"1"})
    assert {shop.site.fetches[path] for path in PATHS} == {1}


def test_a_cache_that_returns_fills_from_its_stand_ins_and_nothing_purged(run):
    shop = Deployment(run, "ab", handoff={})
    restart(shop, "a", lambda: read(shop.proxy))
    purged = [path for path in PATHS if shop.proxy.locate(path)["node"] == "a"][:5]
    for path in purged:
        assert shop.update(path).status == 200
    assert read(shop.proxy, purged) == ({"a"}, {b"2"})
    assert read(shop.proxy)[0] == {"a", "b"}
    assert [path for path in PATHS if shop.site.fetches[path] != 1] == purged


def test_a_replica_refreshes_a_page_in_grace_from_its_primary(run):
    shop = Deployment(run, "ab", ring={"replicas": 2}, handoff={}, zone="y")
    shop.proxy.call("PATCH", "/nodes/b", {"zone": "y"})
    path = shop.proxy.key_owned_by("a")
    shop.site.fields = {"Cache-Control": "max-age=1, stale-while-revalidate=60"}
    assert read(shop.proxy, [path]) == ({"b"}, {b"1"})
    shop.site.versions[path], shop.site.fields = 1, {"Cache-Control": "max-age=3600"}
    wait_until(lambda: read(shop.proxy, [path]) == ({"b"}, {b"2"}))
    shop.proxy.reload(zone=None)
    assert read(shop.proxy, [path] * 40) == ({"a", "b"}, {b"2"})
    assert shop.site.fetches[path] == 2


def test_a_frozen_primary_does_not_hold_up_its_replica(run):
    shop = Deployment(
        run,
        "ab",
        cache=nginx_cache,
        ring={"replicas": 2},
        handoff={},
        zone="y",
        health={"timeout": 0.5},
    )
    shop.proxy.call("PATCH", "/nodes/b", {"zone": "y"})
    path = shop.proxy.key_owned_by("a")
    shop.caches["a"].freeze()
    with Client(shop.proxy.port, timeout=20) as client:
        assert client.get(path).body == b"1"


def test_two_caches_that_are_told_to_fill_from_each_other_both_answer(run):
    """As two instances may tell them, if only one has seen a cache come back."""
    shop = Deployment(run, "ab", ring={"replicas": 2}, handoff={})
    clients = [Client(shop.caches[name].port, timeout=10) for name in "ab"]
    shop.proxy.freeze()
    for client, other in zip(clients, "ba", strict=True):
        client.connection.request("GET", "/page", headers={"Host": "x", "Ring-Handoff": other})
    wait_until(lambda: len(connections_to(shop.handoff_port)) == 2)
    shop.proxy.thaw()
    assert [client.connection.getresponse().read() for client in clients] == [b"1", b"1"]


def connections_to(port):
    return [c for c in psutil.net_connections("tcp") if c.raddr and c.raddr.port == port]


def test_a_cache_that_leaves_dns_but_answers_is_drained_and_zones_come_by_name(run):
    shop = Deployment(run, "abc")
    hosts = {f"{name}.test": ["127.0.0.1"] for name in "abc"}
    services = [("_cache._tcp.test", f"{name}.test", shop.caches[name].port) for name in "abc"]
    dns = run(Dnsmasq(hosts, services))
    discovery = {"srv": "_cache._tcp.test", "nameservers": [dns.address], "interval": 0.1}
    discovery["zones"] = {"x": "A.*", "y": ["b.test", "c.test"]}
    proxy = run(Proxy(discovery=discovery, handoff={"listen": f"127.0.0.1:{shop.handoff_port}"}))
    wait_until(lambda: len(proxy.nodes()) == 3)
    proxy.settle()
    assert [node["zone"] for node in proxy.nodes().values()] == ["x", "y", "y"]
    fields = {"Host": "x"}
    assert len({proxy.get(path, fields).node for path in PATHS}) == 3

    dns.set_records(hosts, services[:2])
    wait_until(lambda: proxy.nodes()["c.test"]["state"] == "draining")
    assert {proxy.get(path, fields).node for path in PATHS} == {"a.test", "b.test"}
    assert set(shop.site.fetches.values()) == {1}
    dns.set_records(hosts, services)
    wait_until(lambda: proxy.nodes()["c.test"]["share"] > 0)
