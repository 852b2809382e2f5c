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
