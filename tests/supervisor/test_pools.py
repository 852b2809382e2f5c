"""Several pools in one instance."""

import json

from tests.support.processes import free_port, wait_until
from tests.support.proxy import Proxy, ringproxy
from tests.support.servers import Etcd, on
from tests.support.stores import Memcached


def test_pools_are_changed_counted_and_kept_apart(run, addresses):
    store = run(Memcached())
    pools = {
        "img": {"nodes": f"a={addresses[1]}"},
        "kv": {"backend": "memcached", "nodes": f"a={store.address}", "health": {"interval": 0.1}},
    }
    routes = [{"path": f"/{name}/", "pool": name} for name in pools]
    proxy = run(Proxy({"a": addresses[0]}, pools=pools, routes=routes))
    assert [f"127.0.0.1:{proxy.get(path).text}" for path in ("/", "/img/")] == addresses[:2]
    assert proxy.request("PUT", "/kv/x", body=b"v").status == 204
    assert [proxy.metric("requests_total", pool=name) for name in pools] == [1, 1]

    admin = ("--admin", proxy.admin_address)
    assert ringproxy("add", f"b={addresses[2]}", "--pool", "img", *admin)[0] == 0
    assert "pool img: version 2 (api)" in proxy.log
    assert proxy.admin("GET", "/nodes?pool=img").headers["ETag"] == '"2"'
    assert list(proxy.nodes()) == ["a"]
    missing = proxy.admin("GET", "/nodes?pool=x")
    assert (missing.status_code, "default, img, kv" in missing.text) == (404, True)

    store.kill()
    wait_until(lambda: proxy.admin("GET", "/readyz?pool=kv").status_code == 503)
    assert (proxy.admin("GET", "/readyz").status_code, proxy.get("/img/").status) == (200, 200)
    listed = json.loads(ringproxy("pools", "--json", *admin)[1])["pools"]
    assert [(pool["name"], pool["serving"]) for pool in listed] == [
        *[("default", 1), ("img", 2), ("kv", 0)]
    ]

    proxy.restart()
    assert len(proxy.call("GET", "/nodes?pool=img")["nodes"]) == 2


def test_instances_share_each_pool_apart_and_a_call_must_say_which(run, addresses):
    etcd = run(Etcd())
    pools = {name: {"nodes": f"a={addresses[0]}"} for name in ("x", "y")}

    def instance():
        listeners = [{"listen": f"127.0.0.1:{free_port()}", "pool": name} for name in pools]
        proxy = Proxy(None, listen=None, listeners=listeners, pools=pools, state=on(etcd))
        proxy.configure(upstream=None)
        return proxy

    first, second = run(instance(), instance())
    unsaid = first.admin("GET", "/nodes")
    assert (unsaid.status_code, "--pool: x, y" in unsaid.text) == (422, True)
    first.admin("POST", "/nodes?pool=y", {"address": addresses[1]}).raise_for_status()
    wait_until(lambda: [pool["nodes"] for pool in second.call("GET", "/pools")["pools"]] == [1, 2])
