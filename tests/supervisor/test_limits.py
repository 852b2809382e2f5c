"""Input past a limit is refused quickly, and at a limit the proxy works."""

import asyncio
import contextlib
import json
import resource
import socket
import subprocess

import pytest

from config.node import MAX_NODES, NodeSpec
from proxy.supervisor.state.database import Database
from proxy.supervisor.state.document import State
from proxy.supervisor.state.membership import Membership
from tests.support.origin import Origin
from tests.support.processes import (
    MissingProgram,
    free_port,
    require,
    ringproxy_command,
    wait_until,
)
from tests.support.proxy import Proxy
from tests.support.servers import Etcd, Nginx, on

PURGE = {"allow": "localhost", "timeout": 10, "repeat_after": 0}


class Confined(Proxy):
    """A proxy that is started by another command."""

    def __init__(self, wrapper, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.wrapper = wrapper

    def command(self):
        return [*self.wrapper, *super().command()]


def cap(process):
    """Let a process take 150 MiB and 5 s of CPU more than it has."""
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + (150 << 20),) * 2)
    process.rlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + 6,) * 2)


def test_admin_bodies_of_many_values_are_refused_under_a_cap(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}))
    cap(proxy.family()[0])
    for body, status in [
        (b'{"nodes":[%b{}]}' % (b"{}," * 2_700_000), 413),
        (b"[%b{}]" % (b"{}," * 200_000), 413),
        (b"[%b{}]" % (b"{}," * 10_000), 422),
        (b'{"nodes":"%b"}' % (b"x," * 20_000), 422),
        (json.dumps(dict.fromkeys(range(25_000))), 422),
        (b'["%b"]' % (b"=" * 8_000_000), 422),
        (b'["%b"]' % (b" " * 8_000_000), 422),
        (b'{"nodes":[],"ramp_seconds":"%bx"}' % (b"1 " * 4_000_000), 422),
        (b"[" * 20_000, 422),
        (b" " * 9_000_000, 413),
    ]:
        response = proxy.admin("PUT", "/nodes", data=body)
        assert (response.status_code, len(response.text) < 100_000) == (status, True), body[:30]
    assert list(proxy.nodes()) == ["a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "nodes:\n- &a0 [x, x]\n"
            + "".join(f"- &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "with its aliases expanded",
        ),
        ("nodes: &a [*a]", "with its aliases expanded"),
        ("#" * 2_000_000, "larger than the limit"),
        ("nodes: " + ",".join(f"h:{n + 1}" for n in range(MAX_NODES + 1)), "at most 1,000 nodes"),
    ],
    ids=["aliases", "a loop", "bytes", "nodes"],
)
def test_a_config_file_past_a_limit_is_refused_under_a_cap(tmp_path, content, message):
    (file := tmp_path / "c.yml").write_text(content)
    limits = [require("prlimit", "util-linux"), "--cpu=5", f"--data={600 << 20}"]
    result = subprocess.run([*limits, *ringproxy_command("check", file)], capture_output=True)
    assert (result.returncode, message in result.stderr.decode()) == (2, True), result.stderr


def test_idle_admin_connections_give_way_and_are_timed_out(run, addresses):
    wrapper = [require("prlimit", "util-linux"), "--nofile=128"]
    proxy = run(Confined(wrapper, addresses[:3], purge=PURGE))
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", proxy.admin_port)
        idle = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(300)]
        idle[-1].sendall(b"GET /nodes HTTP/1.1\r\n")
        assert idle[200].recv(1) == b""
        assert (proxy.request("PURGE", "/").status, len(proxy.nodes())) == (200, 3)
        assert idle[-1].recv(1) == b""


def test_the_most_nodes_with_the_longest_names_work_on_etcd_and_one_more_is_refused(run):
    nginx = Nginx("")
    ips = [f"127.0.{1 + n // 250}.{1 + n % 250}" for n in range(MAX_NODES + 1)]
    listens = " ".join(f"listen {ip}:{nginx.port};" for ip in ips)
    nginx.configure(f"server {{ listen LISTEN; {listens} return 200; }}")
    etcd, _ = run(Etcd(), nginx)
    *nodes, extra = [
        {"name": f"{n:0300}", "address": f"{ip}:{nginx.port}"} for n, ip in enumerate(ips)
    ]
    settings = {"ring": {"vnodes": 16}, "health": {"interval": 5, "timeout": 10}, "purge": PURGE}
    proxy = run(Proxy(nodes, state=on(etcd), **settings))
    wait_until(lambda: proxy.request("PURGE", "/").status == 200)
    refusal = proxy.admin("POST", "/nodes", extra)
    assert (refusal.status_code, "at most 1,000 nodes" in refusal.text) == (422, True)
    saved = proxy.call("GET", "/nodes")
    saved["nodes"][0]["weight"] = 2
    assert proxy.call("PUT", "/nodes", saved | {"ramp_seconds": "1m"})["transition"]


def test_purges_work_again_once_the_node_whose_hints_filled_the_disk_is_back(run, addresses):
    mount = "mkdir disk && mount -t tmpfs -o size=600k none disk && exec $0 $@"
    wrapper = [require("unshare", "util-linux"), "--map-root-user", "--mount"]
    if subprocess.run([*wrapper, "true"]).returncode:
        raise MissingProgram("a small disk needs user namespaces")
    away = Origin()
    nodes = {"a": addresses[0], "away": away.address}
    settings = {"state": {"path": "disk/s.db"}, "purge": PURGE, "health": {"interval": 0.1}}
    proxy = run(Confined([*wrapper, "sh", "-c", mount], nodes, **settings))

    def purge():
        return proxy.request("PURGE", "/p", body=bytes(2800)).status

    queued = next(n for n in range(1000) if purge() != 202)
    assert (purge(), proxy.log.count("the journal cannot be written")) == (503, 1)
    run(away)
    proxy.wait_serving("away")
    wait_until(lambda: purge() == 200)
    assert away.fetches["/p"] == queued + 1
    assert {purge() for _ in range(queued)} == {200}


def test_a_stored_pool_past_the_limit_opens_and_can_shrink_but_not_grow(run, tmp_path):
    port = free_port()
    specs = [NodeSpec(address=f"127.0.{1 + n // 250}.{1 + n % 250}:{port}") for n in range(1002)]
    with contextlib.closing(Database(tmp_path / "s.db")) as database:
        stored = State(membership=Membership(version=1).replace(specs), configured=specs)
        asyncio.run(database.save(stored))
    settings = {"state": {"path": str(tmp_path / "s.db")}, "ring": {"vnodes": 4}}
    proxy = run(Proxy(None, health={"interval": 60}, **settings))
    assert len(proxy.remove(specs[0].name)["nodes"]) == 1001
    assert proxy.admin("POST", "/nodes", {"address": specs[0].address}).status_code == 422
