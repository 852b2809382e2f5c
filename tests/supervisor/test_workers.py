"""Changes reach every worker, and workers that die or hang are replaced."""

import concurrent.futures
import contextlib
import threading

import requests

from ring import DefaultPlacement, Ring
from tests.support.client import Load
from tests.support.origin import Origin
from tests.support.processes import has_ended, wait_until
from tests.support.proxy import Proxy


@contextlib.contextmanager
def a_client_on_each_worker(proxy):
    with contextlib.ExitStack() as stack:
        clients = {}
        while len(clients) < len(proxy.workers()):
            client = stack.enter_context(proxy.client())
            client.get("/")
            port = client.connection.sock.getsockname()[1]
            for worker in proxy.workers():
                if any(c.raddr and c.raddr.port == port for c in worker.net_connections("tcp")):
                    clients.setdefault(worker.pid, client)
        yield list(clients.values())


def test_200_changes_under_load_fail_nothing_and_each_holds_once_it_is_answered(run, addresses):
    proxy = run(Proxy({"a": addresses[0], "b": addresses[1]}, workers=2))
    key = next(k for k in map("/{}".format, range(99)) if Ring(["a", "b", "c"]).owner(k) == "c")
    with Load(proxy.port, threads=1) as load, a_client_on_each_worker(proxy) as clients:
        for _ in range(100):
            proxy.add("c", addresses[2])
            assert [client.get(key).node for client in clients] == ["c", "c"]
            proxy.remove("c")
            assert {client.get(key).node for client in clients} == {Ring(["a", "b"]).owner(key)}
    assert (load.count > 0, load.failures) == (True, [])


def test_twenty_concurrent_changes_under_load_all_land_on_every_worker(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}, workers=2))

    def add(n):
        node = {"name": f"n{n}", "address": addresses[n]}
        return requests.post(f"{proxy.admin_url}/nodes", json=node, timeout=30).json()["version"]

    with Load(proxy.port) as load, concurrent.futures.ThreadPoolExecutor(20) as threads:
        assert sorted(threads.map(add, range(1, 21))) == list(range(2, 22))
    ring, keys = Ring(["a", *(f"n{n}" for n in range(1, 21))]), [f"/{n}" for n in range(200)]
    with a_client_on_each_worker(proxy) as clients:
        for client in clients:
            assert [client.get(key).node for key in keys] == [ring.owner(key) for key in keys]
    assert load.failures == []


def test_no_series_remains_of_a_thousand_nodes_that_came_and_went(run, addresses):
    release = threading.Event()
    slow = run(Origin(lambda request: release.wait(60) and request.reply(b"late")))
    proxy = run(Proxy(ring={"vnodes": 64}, health={"timeout": 60}))
    with concurrent.futures.ThreadPoolExecutor(40) as threads:
        pending = []
        for batch in range(40):
            places = enumerate([slow.address, *addresses[:24]])
            nodes = [{"name": f"gone-{batch}-{n}", "address": at} for n, at in places]
            proxy.call("PUT", "/nodes", {"nodes": nodes})
            ring = Ring([node["name"] for node in nodes], DefaultPlacement(64))
            keys = {ring.owner(key): key for key in map("/{}".format, range(500))}
            pending.append(threads.submit(proxy.get, keys[f"gone-{batch}-0"]))
            assert proxy.get(keys[f"gone-{batch}-1"]).status == 200
            wait_until(lambda batch=batch: slow.fetches.total() > batch)
        proxy.call("PUT", "/nodes", {"nodes": [{"name": "last", "address": addresses[0]}]})
        release.set()
        assert {future.result().body for future in pending} == {b"late"}
    assert {sample.labels.get("node", "last") for sample in proxy.samples()} == {"last"}


def test_a_dead_worker_is_replaced_with_the_current_ring_and_no_counter_falls(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}))
    proxy.get("/")
    assert proxy.metric("requests_total") == 1
    proxy.workers()[0].kill()
    proxy.add("b", addresses[1])
    assert proxy.get(proxy.key_owned_by("b")).node == "b"
    assert proxy.metric("requests_total") == 2


def test_a_hung_worker_is_gone_before_a_change_is_answered(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}))
    (hung,) = proxy.workers()
    hung.suspend()
    proxy.add("b", addresses[1])
    wait_until(lambda: has_ended(hung), timeout=1)  # It has been killed, but perhaps not reaped.
    assert proxy.get(proxy.key_owned_by("b")).node == "b"


def test_a_hung_worker_is_found_with_no_change_to_show_it_up(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}))
    proxy.workers()[0].suspend()
    assert proxy.get("/").status == 200
    assert "has not answered" in proxy.log


def test_a_worker_looks_keys_up_without_loading_numpy(run):
    proxy = run(Proxy([run(Origin()).address]))
    assert proxy.get("/").status == 200
    assert not [m.path for m in proxy.workers()[0].memory_maps() if "numpy" in m.path]
