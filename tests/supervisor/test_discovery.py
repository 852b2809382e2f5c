import re

import pytest

from tests.support.origin import Origin
from tests.support.processes import free_port, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Dnsmasq, Nginx

IPS = [f"127.0.0.{n}" for n in range(1, 5)]


@pytest.fixture
def caches(run):
    """A server on one port of four addresses, which answers with the address."""
    nginx = Nginx("")
    listens = " ".join(f"listen {ip}:{nginx.port};" for ip in IPS)
    nginx.configure(f"server {{ {listens} return 200 $server_addr; }}")
    return run(nginx)


def through(server, **settings):
    return {"nameservers": [server.address], "interval": 0.1, **settings}


def test_each_address_is_a_node_and_neither_shuffling_nor_an_outage_moves_a_key(run, caches):
    dns = run(Dnsmasq({"cache.test": IPS[:3]}))
    proxy = run(Proxy(discovery=through(dns, dns=f"cache.test:{caches.port}", grace=0)))
    names = [f"{ip}:{caches.port}" for ip in IPS]
    before = proxy.call("GET", "/nodes")
    assert list(proxy.nodes()) == names[:3]
    assert {proxy.get(f"/{n}").text for n in range(50)} == set(IPS[:3])

    dns.set_records({"cache.test": IPS[2::-1]})
    wait_until(lambda: proxy.call("GET", "/nodes") == before)
    # Each is awaited by its cause: new records mean a restart, which is itself a brief outage.
    for breakage, cause in [(lambda: dns.set_records({}), "not found"), (dns.kill, "not contact")]:
        start = len(proxy.log)
        breakage()
        logged = re.compile(f"keeping the present nodes: .*{cause}")
        wait_until(lambda start=start, logged=logged: logged.search(proxy.log, start))
        assert proxy.call("GET", "/nodes") == before
    assert proxy.restart().call("GET", "/nodes") == before

    dns.set_records({"cache.test": IPS[1:]})
    wait_until(lambda: list(proxy.nodes()) == names[1:])


def test_a_node_that_vanishes_is_down_for_a_while_and_then_removed(run, caches):
    dns = run(Dnsmasq({"cache.test": IPS[:2]}))
    proxy = run(Proxy(discovery=through(dns, dns=f"cache.test:{caches.port}", grace=3)))
    name = f"{IPS[1]}:{caches.port}"
    key = proxy.key_owned_by(name)
    dns.set_records({"cache.test": IPS[:1]})
    wait_until(lambda: proxy.nodes()[name]["reason"] == "the node is no longer in DNS")
    wait_until(lambda: proxy.get(key).text == IPS[0])
    dns.set_records({"cache.test": IPS[:2]})
    wait_until(lambda: proxy.get(key).text == IPS[1])
    assert proxy.call("GET", "/nodes")["version"] == 1
    dns.set_records({"cache.test": IPS[:1]})
    wait_until(lambda: name not in proxy.nodes())


def test_an_srv_target_keeps_its_keys_when_its_address_changes(run, caches):
    services = [("_cache._tcp.test", f"pod-{n}.test", caches.port) for n in range(2)]
    dns = run(Dnsmasq({"pod-0.test": IPS[:1], "pod-1.test": IPS[1:2]}, services))
    proxy = run(Proxy(discovery=through(dns, srv="_cache._tcp.test")))
    key = proxy.key_owned_by("pod-1.test")
    assert proxy.get(key).text == IPS[1]
    dns.set_records({"pod-0.test": IPS[:1], "pod-1.test": IPS[3:]}, services)
    wait_until(lambda: proxy.get(key).text == IPS[3])
    assert (proxy.get(key).node, proxy.call("GET", "/nodes")["version"]) == ("pod-1.test", 1)

    for method, path, body in [
        ("POST", "/nodes", {"address": "127.0.0.1:9"}),
        ("PUT", "/nodes", {"nodes": []}),
        ("DELETE", "/nodes/pod-0.test", None),
        ("PATCH", "/nodes/pod-0.test", {"address": "127.0.0.1:9"}),
    ]:
        assert proxy.admin(method, path, body).status_code == 409
    proxy.call("PATCH", "/nodes/pod-1.test", {"enabled": False})
    dns.set_records({}, [*services, ("_cache._tcp.test", "pod-2.test", caches.port)])
    wait_until(lambda: len(proxy.nodes()) == 3)
    assert proxy.get(key).node == "pod-0.test"
    assert "cannot resolve pod-2.test" in proxy.nodes()["pod-2.test"]["reason"]


def test_a_host_name_that_returns_to_an_earlier_cache_gets_the_purges_it_missed(run):
    port = free_port()
    caches = run(*(Origin(ip=ip, port=port) for ip in IPS[1:3]))
    services = [("_cache._tcp.test", "pod.test", port)]
    dns = run(Dnsmasq({"pod.test": IPS[1:2]}, services))
    purge = {"allow": ["127.0.0.1"], "timeout": 10, "repeat_after": 0}
    discovery = through(dns, srv="_cache._tcp.test")
    proxy = run(Proxy(discovery=discovery, purge=purge, health={"interval": 0.1}))
    proxy.wait_serving("pod.test")

    def move(source, target):
        dns.set_records({"pod.test": [target.ip]}, services)
        source.close()
        wait_until(lambda: proxy.get("/read") and target.fetches["/read"])
        source.start()

    move(caches[0], caches[1])
    assert proxy.request("PURGE", "/purged").status == 200
    assert [cache.fetches["/purged"] for cache in caches] == [0, 1]
    move(caches[1], caches[0])
    assert caches[0].fetches["/purged"] == 1


def test_the_configured_nodes_return_when_discovery_is_turned_off(run, caches):
    dns, nodes = run(Dnsmasq({"cache.test": IPS[1:3]})), {"a": f"{IPS[0]}:{caches.port}"}
    proxy = run(Proxy(nodes))
    proxy.configure(nodes=None, discovery=through(dns, dns=f"cache.test:{caches.port}", grace=0))
    proxy.restart()
    wait_until(lambda: len(proxy.nodes()) == 2)
    proxy.configure(nodes=nodes, discovery=None)
    assert list(proxy.restart().nodes()) == ["a"]
