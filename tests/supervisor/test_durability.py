"""The SQLite file, and the config file beside it."""

import asyncio
import contextlib
import random
import resource
import sqlite3
import threading

import pytest
import requests

from config.node import NodeSpec
from proxy.supervisor.errors import Conflict, StartError
from proxy.supervisor.state.database import Database
from proxy.supervisor.state.document import State
from proxy.supervisor.state.membership import Membership
from tests.support.processes import has_ended, wait_until
from tests.support.proxy import Proxy


def weights(proxy):
    return {name: node["weight"] for name, node in proxy.nodes().items()}


def test_api_changes_survive_a_crash_and_edits_of_the_file_still_apply(run, addresses):
    proxy = run(Proxy({"a": addresses[0], "b": addresses[1], "c": addresses[2]}))
    assert f"the state is kept in {proxy.directory}/ringproxy.db" in proxy.log
    proxy.add("api", addresses[3])
    proxy.remove("c")
    proxy.call("PATCH", "/nodes/a", {"weight": 2, "enabled": False})
    before = [proxy.call("GET", path) for path in ("/nodes", "/ring", "/history")]
    proxy.restart()
    assert [proxy.call("GET", path) for path in ("/nodes", "/ring", "/history")] == before

    proxy.configure(nodes={"a": addresses[4], "c": addresses[2], "new": addresses[5]})
    proxy.restart()
    assert weights(proxy) == {"a": 2, "api": 1, "new": 1}
    assert (proxy.nodes()["a"]["address"], proxy.nodes()["a"]["state"]) == (
        addresses[4],
        "disabled",
    )
    latest, *_, first = proxy.call("GET", "/history")["changes"]
    assert (latest["source"], first["source"], first["moved"]) == ("config", "config", 1)
    assert latest["summary"].startswith("removed b, moved a to")


def test_sighup_applies_edits_names_what_needs_a_restart_and_ignores_a_bad_file(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}))
    proxy.add("api", addresses[1])
    log = proxy.reload(nodes={"a": addresses[0], "b": addresses[2]}, health={"rise": 5})
    assert "changed: nodes, health.rise" in log
    before = proxy.call("GET", "/nodes")
    assert list(proxy.nodes()) == ["a", "api", "b"]

    assert "already has the address" in proxy.reload(nodes={"clash": addresses[1]})
    for content, logged in [("nodes: [oops]", "nodes[0].address"), ("", "is empty")]:
        proxy.config_file.write_text(content)
        assert logged in proxy.reload()
    assert proxy.call("GET", "/nodes") == before


def test_settings_that_the_nodes_do_not_suit_change_nothing_and_name_the_way_out(run, addresses):
    proxy = run(Proxy([{"name": "a", "address": addresses[0], "weight": 1.5}]))
    assert "backend: cannot change" in proxy.reload(backend="redis", nodes=[])
    assert list(proxy.nodes()) == ["a"]
    proxy.kill()
    proxy.configure(backend="http", nodes=None, ring={"placement": "nginx"})
    assert "'a' has 1.5. Start with the previous ones" in proxy.failed_start()


def test_an_edit_touches_only_the_fields_that_were_edited():
    was = [NodeSpec(name="a", address="h:1"), NodeSpec(name="b", address="h:2")]
    stored = Membership().replace(was).update("a", address="h:3").remove("b")
    now = [node.but(weight=5) for node in was]
    edited = stored.reconfigure(was, now)
    assert [(n.address, n.weight) for n in edited.nodes] == [("h:3", 5), ("h:2", 5)]
    assert stored.reconfigure(was, was) == stored
    with pytest.raises(Conflict, match="clashes with the stored one"):
        stored.reconfigure(was, [*was, NodeSpec(name="c", address="h:3")])


@pytest.mark.parametrize("seed", [1, 2])
def test_kill_9_during_changes_never_loses_an_answered_one_or_leaves_half_of_one(
    run, addresses, seed
):
    proxy, chance = run(Proxy(ring={"vnodes": 16})), random.Random(seed)

    def generation(number):
        return [{"name": f"g{number}-{n}", "address": addresses[n]} for n in range(5)]

    answered = proxy.call("PUT", "/nodes", {"nodes": generation(1)})["version"]
    for _ in range(12):
        family = proxy.family()
        killer = threading.Timer(chance.uniform(0, 0.06), proxy.process.kill)
        killer.start()
        with contextlib.suppress(requests.RequestException):
            for _ in range(1000):
                answered = proxy.call("PUT", "/nodes", {"nodes": generation(answered + 1)})[
                    "version"
                ]
        killer.join()
        proxy.process.wait()
        wait_until(lambda family=family: all(map(has_ended, family)))  # Workers follow.

        stored = proxy.start().call("GET", "/nodes")
        assert stored["version"] in (answered, answered + 1)
        answered = stored["version"]
        assert [n["name"] for n in stored["nodes"]] == [n["name"] for n in generation(answered)]
        assert proxy.call("GET", "/history")["changes"][0]["version"] == answered


def test_a_second_instance_on_the_same_file_is_refused(run):
    first = run(Proxy())
    first.restart()  # The lock must not depend on having written.
    with contextlib.closing(Proxy(state={"path": str(first.directory / "ringproxy.db")})) as second:
        assert "is in use by another instance" in second.failed_start()


def test_a_full_disk_fails_the_change_and_leaves_the_ring_as_it_was(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}, ring={"vnodes": 4}))
    before, supervisor = proxy.call("GET", "/nodes"), proxy.family()[0]
    large = [{"name": f"{n}" + "x" * 250, "address": at} for n, at in enumerate(addresses)]
    size = (proxy.directory / "ringproxy.db").stat().st_size
    supervisor.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    response = proxy.admin("PUT", "/nodes", {"nodes": large})
    assert (response.status_code, "cannot use" in response.text) == (503, True)
    assert (proxy.call("GET", "/nodes"), proxy.get("/").node) == (before, "a")

    supervisor.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    proxy.add("b", addresses[1])
    assert list(proxy.restart().nodes()) == ["a", "b"]


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("nodes: []\n" * 50), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"h:1", b"h:2")), "checksum"),
        (lambda path: execute(path, "DROP TABLE state"), "is damaged"),
        (lambda path: execute(path, "PRAGMA user_version = 99"), "a newer release"),
        (lambda path: execute(path, "PRAGMA application_id = 7"), "another program's"),
    ],
)
def test_a_damaged_or_newer_file_is_an_error_and_is_left_untouched(tmp_path, spoil, message):
    path = tmp_path / "state.db"
    with contextlib.closing(Database(path)) as database:
        asyncio.run(database.save(State(membership=Membership().add(NodeSpec(address="h:1")))))
    spoil(path)
    content = path.read_bytes()
    with pytest.raises(StartError, match=message):
        Database(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])
