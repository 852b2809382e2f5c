"""Nodes that die, freeze, dawdle and return."""

import concurrent.futures
import re
import signal
import subprocess
import threading
import time

import pytest

from tests.support.client import Load
from tests.support.origin import Origin
from tests.support.processes import free_port, freeze, require, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Varnish, naming_nginx

QUICK = {"interval": 0.1, "timeout": 1}


def unused_address():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture
def pool(run):
    origin = run(Origin())
    caches = dict(zip("abc", run(*(Varnish(origin.address) for _ in range(3))), strict=True))
    return caches, run(Proxy({name: cache.address for name, cache in caches.items()}))


def test_killing_a_cache_under_wrk_fails_no_get_and_its_keys_return_with_it(pool, tmp_path):
    caches, proxy = pool
    script = tmp_path / "keys.lua"
    script.write_text('request = function() return wrk.format(nil, "/" .. math.random(200)) end')
    command = [
        require("wrk", "wrk"),
        "-t1",
        "-c32",
        "-d60s",
        "--timeout=20s",
        "-s",
        script,
        proxy.url,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
        try:
            wait_until(lambda: proxy.metric("requests_total", node="a") > 100)
            caches["a"].kill()
            proxy.wait_serving("a", False)
            rerouted = proxy.metric("rerouted_total", node="a")
            wait_until(lambda: proxy.metric("rerouted_total", node="a") > rerouted + 500)
        finally:
            wrk.send_signal(signal.SIGINT)  # It stops, and reports.
        report = wrk.communicate()[0]
    assert re.search(r"\d+ requests in", report)
    assert "Non-2xx" not in report
    assert "Socket errors" not in report
    assert proxy.nodes()["a"]["reason"] == "the node refused the connection"

    caches["a"].start()
    proxy.wait_serving("a")
    assert proxy.get(proxy.key_owned_by("a")).node == "a"
    assert re.search("node a is down: .*node a is up", proxy.log, re.DOTALL)


def test_a_frozen_cache_is_ejected_and_stays_out_while_others_are_served(pool):
    caches, proxy = pool
    frozen_key, other_key = proxy.key_owned_by("a"), proxy.key_owned_by("b")
    caches["a"].freeze()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        stuck = threads.submit(proxy.get, frozen_key)
        wait_until(lambda: proxy.metric("inflight_requests", node="a") == 1)
        assert proxy.get(other_key).node == "b"
        assert not stuck.done()
        assert (stuck.result().status, stuck.result().node != "a") == (200, True)
    assert "did not answer a probe" in proxy.nodes()["a"]["reason"]
    time.sleep(2.5)  # It still accepts connections, which two routine probes would take for health.
    assert not proxy.nodes()["a"]["healthy"]
    caches["a"].thaw()
    proxy.wait_serving("a")


def test_a_cache_whose_origin_hangs_is_not_ejected(run, addresses):
    release = threading.Event()
    origin = run(Origin(lambda request: release.wait(30) and request.reply(b"late")))
    origin.before_probe = lambda: release.wait(30)
    cache = run(Varnish(origin.address))
    proxy = run(Proxy({"a": cache.address, "b": addresses[0]}, health=QUICK))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        slow = threads.submit(proxy.get, proxy.key_owned_by("a"))
        wait_until(lambda: cache.counter("MAIN.client_req_400") >= 2)
        release.set()
        assert slow.result().body == b"late"
    assert "is down" not in proxy.log


def test_a_node_added_before_it_listens_costs_no_error(run, addresses):
    proxy, port = run(Proxy({"a": addresses[0]}, health=QUICK)), free_port()
    with Load(proxy.port, threads=2) as load:
        assert proxy.add("late", f"127.0.0.1:{port}")["nodes"][1]["healthy"] is False
        wait_until(lambda: proxy.metric("rerouted_total", node="late") > 200)
        run(naming_nginx([port]))
        wait_until(lambda: proxy.metric("requests_total", node="late") > 0)
    assert load.failures == []


def test_every_get_succeeds_with_a_dead_node_that_no_probe_has_noticed(run, addresses):
    dying = run(naming_nginx([free_port()]))
    proxy = run(Proxy({"a": addresses[0], "b": dying.address}, health={"interval": 3600}))
    with proxy.client() as client:
        assert {client.get(f"/{n}").node for n in range(50)} == {"a", "b"}
        dying.kill()
        assert {client.get(f"/{n}").node for n in range(50)} == {"a"}
    proxy.wait_serving("b", False)  # ejected by the failed connects alone


def test_a_node_whose_probes_fail_is_never_tried_on_requests(run, addresses):
    status = [503]
    sick = run(Origin(lambda request: request.reply(b"", status[0])))
    nodes = {"a": addresses[0], "sick": sick.address, "dead": unused_address()}
    proxy = run(Proxy(nodes, health={"interval": 0.02, "path": "/health"}))
    with Load(proxy.port, threads=1) as load:
        wait_until(lambda: sick.fetches["/health"] > 40 and load.count > 100)
    assert (load.failures, list(sick.fetches)) == ([], ["/health"])
    assert proxy.metric("upstream_errors_total") == 0
    assert proxy.nodes()["sick"]["reason"] == "the node answers 503 to /health"
    status[0] = 200
    proxy.wait_serving("sick")


def test_a_nodes_5xx_is_relayed_and_ejects_nothing(run, addresses):
    origin = run(Origin(lambda request: request.reply(b"broken", 503)))
    proxy = run(Proxy({"a": origin.address, "b": addresses[0]}, health=QUICK))
    key = proxy.key_owned_by("a")
    assert {proxy.get(key).body for _ in range(30)} == {b"broken"}
    assert proxy.nodes()["a"]["healthy"]


def test_with_100_nodes_down_503s_need_no_connect_and_the_admin_api_answers(run):
    ports = [free_port() for _ in range(100)]
    nginx = run(naming_nginx(ports))
    proxy = run(Proxy([f"127.0.0.1:{port}" for port in ports], health={"interval": 0.3}))
    with Load(proxy.port, threads=2):
        nginx.kill()
        wait_until(lambda: not any(node["healthy"] for node in proxy.nodes().values()))
    wait_until(lambda: proxy.get("/").status == 503)
    attempts = proxy.metric("upstream_errors_total")
    with Load(proxy.port, threads=2) as load:
        wait_until(lambda: len(proxy.nodes()) == 100 and load.count > 500)
    assert {failure.status for failure in load.failures} == {503}
    assert proxy.metric("upstream_errors_total") == attempts


def test_when_every_node_turns_slow_the_pool_is_not_emptied(run):
    servers = run(*(naming_nginx([free_port()]) for _ in range(3)))
    health = {"interval": 0.1, "timeout": 0.3, "path": "/"}
    proxy = run(Proxy([server.address for server in servers], health=health))
    with Load(proxy.port) as load:
        wait_until(lambda: load.count > 50 and all(n["healthy"] for n in proxy.nodes().values()))
        freeze(*servers)
        thaw_at = time.monotonic() + 2
        while time.monotonic() < thaw_at:
            assert all(node["healthy"] for node in proxy.nodes().values())
            time.sleep(0.1)
        for server in servers:
            server.thaw()
    assert load.failures == []


def test_a_node_that_closes_idle_connections_as_requests_arrive_costs_nothing(run):
    origin = run(Origin(idle_timeout=1))
    proxy = run(Proxy({"a": origin.address}))

    def ask(n):
        statuses = []
        with proxy.client() as client:
            for turn in range(4):
                time.sleep(0.997 + (n + turn) % 6 * 0.001 if turn else 0)
                method = "POST" if (n + turn) % 2 else "GET"
                statuses.append(client.request(method, f"/{method}/{n}/{turn}").status)
        return statuses

    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        assert {status for statuses in threads.map(ask, range(16)) for status in statuses} == {200}
    assert {count for path, count in origin.fetches.items() if "POST" in path} == {1}
    assert "is down" not in proxy.log


def test_a_half_read_upload_is_not_replayed(run):
    def read_half(request):
        request.rfile.read(500_000)
        request.close_connection = True

    origins = run(Origin(read_half), Origin(read_half))
    proxy = run(Proxy([origin.address for origin in origins]))
    assert proxy.request("PUT", "/", body=bytes(1_000_000)).status == 502
    assert sum(origin.fetches["/"] for origin in origins) == 1
