"""Upgrading in place, and running under a service manager."""

import concurrent.futures
import os
import shutil
import signal
import socket

from bench.cases import Case
from bench.wrk import run_wrk_during
from tests.support.caches import Deployment
from tests.support.client import Client
from tests.support.pools import KEYS, WHOLE, SharedPool, read_all, write_all
from tests.support.processes import REPOSITORY, free_port, require, wait_until
from tests.support.proxy import Proxy, ringproxy
from tests.support.stores import Redis


def test_ten_reloads_and_three_upgrades_under_wrk_fail_no_request(run, addresses):
    proxy = run(Proxy({"a": addresses[0], "b": addresses[1]}, workers=2))
    pid, knocks = proxy.process.pid, []

    def operate():
        for number in range(10):
            pools = {"p": {"nodes": addresses[2]}} if number % 2 else {}
            routes = [{"path": "/objects/1", "pool": name} for name in pools]
            edits = {"pools": pools, "routes": routes, "workers": 1 + number % 3 % 2}
            assert "reload: done" in proxy.reload(**edits)
            if number % 3 == 2:
                assert "upgrade: done" in proxy.upgrade()

    def operate_and_knock():
        with concurrent.futures.ThreadPoolExecutor() as threads:
            operating = threads.submit(operate)
            wait_until(lambda: knocks.append(proxy.get("/").status) or operating.done(), 120)
            operating.result()

    case = Case("paced", "", connections=8, keys=100, pause_ms=10, timeout_seconds=20)
    result = run_wrk_during(operate_and_knock, proxy.url, case, 130, min(os.sched_getaffinity(0)))
    assert (result.errors, set(knocks), result.requests > 100) == ({}, {200}, True)
    wait_until(lambda: len(proxy.family()) == 3)
    assert proxy.family()[0].pid == pid


def test_old_workers_finish_their_requests_and_the_journal_loses_nothing(run):
    shop = Deployment(run, "ab", purge={"timeout": 1, "repeat_after": 1})
    proxy, away = shop.proxy, shop.caches["b"]
    page, slow_page = proxy.key_owned_by("b"), proxy.key_owned_by("a")
    with proxy.client() as idle, concurrent.futures.ThreadPoolExecutor() as threads:
        assert idle.get(page).text == "1"
        away.freeze()
        assert shop.update(page).status == 202
        shop.site.gate.clear()
        slow = threads.submit(proxy.get, slow_page)
        wait_until(lambda: shop.site.fetches[slow_page])
        status, output = ringproxy("upgrade", "--admin", proxy.admin_address)
        assert (status, "has taken over" in output) == (0, True), output
        proxy.session.close()
        assert proxy.call("GET", "/nodes/b/invalidations")["pending"] >= 1
        shop.site.gate.set()
        assert slow.result().status == 200
        assert idle.request("PURGE", "/other").status == 202  # through an old worker
    away.thaw()
    proxy.wait_serving("b")
    assert (proxy.get(page).node, proxy.get(page).text) == ("b", "2")
    wait_until(lambda: len(proxy.family()) == 3)


def test_an_old_worker_does_not_write_by_a_ring_that_has_been_replaced(run):
    pool = SharedPool(run, Redis, "abc", members="ab")
    write_all(pool.first)
    clients = [pool.first.client() for _ in range(20)]
    for client in clients:
        assert client.get(f"/{KEYS[0]}").status == 200
    assert "upgrade: done" in pool.first.upgrade()
    assert clients.pop().request("PUT", f"/{KEYS[0]}", body=b"v").status == 204
    pool.add("c")
    pool.settle()
    for client, key in zip(clients, KEYS, strict=False):
        try:
            status = client.request("PUT", f"/{key}", body=b"new").status
        except ConnectionError:
            status = None
        assert status != 204 or pool.get(key) == b"new"
        pool.put(key, b"v")
    assert (read_all(pool.first), pool.is_whole()) == (WHOLE, True)


def test_a_release_that_does_not_check_out_changes_nothing_and_meets_no_worker(run, tmp_path):
    for package in ("config", "proxy", "ring"):
        shutil.copytree(REPOSITORY / package, tmp_path / package)
    proxy = run(Proxy(env={"PYTHONPATH": str(tmp_path)}))
    assert "state.path: cannot change" in proxy.upgrade(state={"path": "other.db"})
    proxy.configure(state=None)

    code = tmp_path / "proxy/worker/process.py"
    code.write_text("raise SystemExit('broken')\n")
    assert "its workers do not start" in proxy.upgrade()
    proxy.workers()[0].kill()
    wait_until(lambda: "starting another" in proxy.log)
    assert proxy.get("/").status == 503

    # With the spawner gone too, only the installed release can supply a worker.
    shutil.copy(REPOSITORY / "proxy/worker/process.py", code)
    answers = tmp_path / "proxy/net/failures.py"
    answers.write_text(answers.read_text().replace("no node is available", "a newer text"))
    for process in proxy.family()[1:]:
        process.kill()
    wait_until(lambda: "upgrade: done" in proxy.log, 60)
    assert "a newer text" in proxy.get("/").text


def test_an_upgrade_uses_the_file_that_it_checked_and_old_routes_confirm_no_purge(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}, purge={"allow": "localhost"}))
    with proxy.client() as client:
        client.connection.request("PURGE", "/p", b"", {"Content-Length": "1"})
        proxy.configure(pools={"p": {"nodes": addresses[1]}}, routes=[{"path": "/p", "pool": "p"}])
        proxy.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: "handing over" in proxy.log, 60)
        proxy.config_file.write_text("half: written")
        wait_until(lambda: "upgrade: done" in proxy.log, 60)
        client.connection.send(b".")
        assert client.connection.getresponse().status == 503
    assert addresses[1].endswith(proxy.get("/p").text)


def test_systemd_gives_the_sockets_and_is_told_of_each_stage(run, addresses, tmp_path):
    activate, port = require("systemd-socket-activate", "systemd"), free_port()

    class Activated(Proxy):
        def command(self):
            passed = [f"--setenv={name}" for name in self.env]
            return [activate, f"--listen={self.address}", *passed, *super().command()]

        def is_ready(self):
            with socket.socket() as sock:
                sock.connect_ex(("127.0.0.1", port))
            return super().is_ready()

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path := f"\0ringproxy-test-{os.getpid()}")
        manager.settimeout(20)
        env = {"NOTIFY_SOCKET": "@" + path[1:]}
        proxy = run(Activated({"a": addresses[0]}, port=port, env=env, workers=2))
        proxy.reload(workers=1)
        assert "upgrade: done" in proxy.upgrade()
        with Client(port) as client:
            assert client.get("/").status == 200
        assert proxy.stop() == 0
        told = [manager.recv(100).partition(b"=")[0].decode() for _ in range(6)]
    assert told == ["READY", "RELOADING", "READY", "RELOADING", "READY", "STOPPING"]
