"""Taking up new settings while serving."""

import concurrent.futures
import threading

from tests.support.caches import Deployment, Site
from tests.support.certificates import issue
from tests.support.client import Client, Load
from tests.support.origin import Origin
from tests.support.pools import Pool
from tests.support.processes import accepts, free_port, wait_until
from tests.support.proxy import Proxy, ringproxy
from tests.support.servers import Dnsmasq, Etcd, on
from tests.support.stores import Memcached


def test_a_request_in_flight_keeps_its_settings_and_the_next_on_its_connection_does_not(run):
    site = run(Site())
    proxy = run(Proxy({"a": site.address}))
    site.gate.clear()
    with proxy.client() as client, concurrent.futures.ThreadPoolExecutor() as threads:
        slow = threads.submit(client.get, "/slow")
        wait_until(lambda: site.fetches["/slow"])
        proxy.configure(upstream={"read_timeout": 0.2}, node_header="X-New")
        assert proxy.call("POST", "/reload")["changed"][-1] == "node_header"
        assert proxy.get("/also-slow").status == 504
        site.gate.set()
        assert (slow.result().status, slow.result().node) == (200, "a")
        assert client.get("/next").fields["X-New"] == "a"


def test_pools_listeners_and_workers_come_and_go_under_load(run, addresses):
    release = threading.Event()
    origin = run(Origin(lambda request: release.wait(30) and request.reply(b"late")))
    proxy, port = run(Proxy({"a": addresses[0]})), free_port()
    with Load(proxy.port, threads=2) as load, concurrent.futures.ThreadPoolExecutor() as threads:
        listeners = [{"listen": f"127.0.0.1:{port}", "pool": "new"}]
        proxy.reload(pools={"new": {"nodes": origin.address}}, listeners=listeners, workers=3)
        assert len(proxy.workers()) == 3
        with Client(port) as client:
            slow = threads.submit(client.get, "/slow")
            wait_until(lambda: origin.fetches["/slow"])
            assert "reload: done" in proxy.reload(pools={}, listeners=[], workers=1)
            assert not accepts(port)
            release.set()
            assert slow.result().text == "late"
        wait_until(lambda: len(proxy.workers()) == 1)
        assert {proxy.get("/").status for _ in range(20)} == {200}
        assert "reload: done" in proxy.reload(pools={"new": {}}, ring={"placement": "nginx"})
    assert load.failures == []
    assert len(proxy.call("GET", "/nodes?pool=new")["nodes"]) == 1
    assert proxy.call("GET", "/ring")["placement"] == "nginx"


def test_one_fault_refuses_the_whole_reload_and_is_named(run, addresses, tmp_path):
    proxy, port = Pool(run, Memcached, "a").proxy, free_port()
    before, good = proxy.call("GET", "/config"), dict(proxy.settings)
    tls, _ = issue(tmp_path, "127.0.0.1")
    fine = {"listen": f"127.0.0.1:{port}"}
    for edit, named in [
        ({"store": {"key_prefix": "other:"}}, "store.key_prefix: cannot change"),
        ({"ring": {"placement": "ketama"}}, "ring.placement: cannot change"),
        ({"listeners": [fine, {"listen": addresses[0]}]}, "listeners[1].listen: cannot listen"),
        ({"tls": tls | {"key": "absent"}}, "tls: cannot use"),
        ({"access_log": "absent/log"}, "access_log: cannot open"),
    ]:
        proxy.settings = good | {"listeners": [fine], "node_header": "X-New", "pools": {"p": {}}}
        proxy.configure(**edit)
        refusal = proxy.admin("POST", "/reload")
        assert (refusal.status_code, named in refusal.text) == (422, True), refusal.text
        assert (proxy.call("GET", "/config"), accepts(port)) == (before, False)
    assert proxy.metric("reload_success") == 0
    proxy.configure(access_log=None)
    status, output = ringproxy("reload", "--admin", proxy.admin_address)
    assert (status, "pools.p" in output, proxy.metric("reload_success")) == (0, True, 1)


def test_the_admin_api_moves_and_takes_a_new_token(run):
    proxy, port = run(Proxy()), free_port()
    proxy.configure(admin={"listen": f"127.0.0.1:{port}", "token": "s3cret"})
    assert proxy.call("POST", "/reload")["changed"] == ["admin.listen", "admin.token"]
    wait_until(lambda: not accepts(proxy.admin_port))
    with Client(port) as client:
        assert client.get("/nodes").status == 401
        assert client.get("/nodes", {"Authorization": "Bearer s3cret"}).status == 200


def test_a_pool_that_a_host_has_been_routed_away_from_is_not_stale_when_it_is_routed_back(run):
    shop = Deployment(run, "ab", members="a", purge={"repeat_after": 0})
    proxy, other = shop.proxy, {"nodes": shop.caches["b"].address, "purge": {"allow": "localhost"}}
    assert proxy.get("/page").text == "1"
    proxy.reload(pools={"other": other}, routes=[{"host": "example.test", "pool": "other"}])
    proxy.stop()
    proxy.start()
    assert shop.update("/page").status == 200
    proxy.reload(routes=[])
    assert proxy.get("/page").text == "2"


def test_a_write_in_flight_is_not_lost_when_its_pool_is_removed_and_put_back_larger(run):
    a, b = run(Memcached(), Memcached())

    def with_stores(*stores):
        pool = {"backend": "memcached", "nodes": [store.address for store in stores]}
        return {"pools": {"s": pool}, "routes": [{"path": "/", "pool": "s"}]}

    proxy = run(Proxy(**with_stores(a)))
    clients = {f"/k{number}": proxy.client() for number in range(16)}
    for key, client in clients.items():
        assert client.request("PUT", key, body=b"old").status == 204
        client.connection.request("PUT", key, b"n", {"Content-Length": "3"})
    proxy.reload(pools={}, routes=[])
    proxy.reload(**with_stores(a, b))
    wait_until(lambda: not proxy.call("GET", "/nodes?pool=s")["transition"])
    for key, client in clients.items():
        with client:
            client.connection.send(b"ew")
            assert (client.connection.getresponse().status, proxy.get(key).text) == (204, "new")
    assert b.keys()


def test_a_purge_is_not_confirmed_while_instances_route_differently(run, addresses):
    state, purge = on(run(Etcd())), {"allow": "localhost"}
    first, second = run(*(Proxy({"a": addresses[0]}, state=state, purge=purge) for _ in "12"))
    edit = {"pools": {"p": {"nodes": addresses[1]}}, "routes": [{"path": "/p", "pool": "p"}]}
    first.reload(**edit)
    wait_until(lambda: "differ between instances" in second.request("PURGE", "/p").text)
    second.reload(**edit)
    wait_until(lambda: {each.request("PURGE", "/p").status for each in (first, second)} == {200})


def test_a_listener_purges_the_pool_that_it_used_to_lead_to_and_no_other(run):
    origins = dict(zip("xyz", run(Origin(), Origin(), Origin()), strict=True))
    purge, ports = {"allow": "localhost", "repeat_after": 0}, [free_port() for _ in range(3)]
    pools = {name: {"nodes": origin.address, "purge": purge} for name, origin in origins.items()}

    def leading_to(names):
        return [{"listen": f"127.0.0.1:{p}", "pool": n} for p, n in zip(ports, names, strict=True)]

    proxy = run(Proxy(pools=pools, listeners=leading_to("xxz")))
    proxy.reload(listeners=leading_to("yxz"), routes=[{"host": "other.test", "pool": "y"}])
    with Client(ports[0]) as client:
        assert client.request("PURGE", "/page").status == 200
    wait_until(lambda: origins["x"].fetches["/page"])
    assert [origin.fetches["/page"] for origin in origins.values()] == [1, 1, 0]


def test_a_connection_from_before_the_proxy_protocol_is_not_trusted(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}, purge={"allow": "127.0.0.9"}))
    with proxy.client() as client:
        assert client.get("/").status == 200
        proxy.reload(proxy_protocol=True, trusted_proxies="127.0.0.1")
        refusal = client.request("PURGE", "/", {"X-Forwarded-For": "127.0.0.9"})
    assert (refusal.status, refusal.fields["Connection"]) == (403, "close")


def test_discovery_takes_over_from_a_list_with_no_gap(run, addresses):
    dns = run(Dnsmasq({"cache.test": ["127.0.0.1"]}))
    proxy, port = run(Proxy({"a": addresses[0]})), addresses[1].partition(":")[2]
    with Load(proxy.port, threads=2) as load:
        proxy.reload(
            nodes=None, discovery={"dns": f"cache.test:{port}", "nameservers": dns.address}
        )
    assert (load.failures, proxy.get("/").text) == ([], port)
