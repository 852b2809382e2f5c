"""Once a purge is acknowledged, nobody gets the older page."""

import asyncio
import concurrent.futures
import contextlib
import functools
import json
import re
import subprocess
import threading
import time

import pytest

from proxy.net.connection import Turn
from proxy.supervisor.hints.journal import Journal
from proxy.supervisor.node_http import HttpStream
from proxy.supervisor.state.database import Database
from tests.support.caches import Deployment, nginx_cache, varnish_cache
from tests.support.client import Client, Load
from tests.support.origin import Origin
from tests.support.processes import require, wait_until
from tests.support.proxy import Proxy
from tests.support.rig import Wire

LOCAL = {"allow": ["127.0.0.1"], "timeout": 10, "repeat_after": 0}


def results(response):
    return {name: node["result"] for name, node in json.loads(response.body)["nodes"].items()}


@pytest.mark.parametrize("cache", [varnish_cache, nginx_cache])
def test_a_node_that_was_away_for_a_purge_does_not_serve_the_old_page(run, cache):
    pool = Deployment(run, "ab", cache=cache, purge={"timeout": 2})
    proxy, path = pool.proxy, pool.proxy.key_owned_by("a")
    assert proxy.get(path).text == "1"
    pool.caches["a"].freeze()
    response = pool.update(path)
    assert (response.status, results(response)) == (202, {"a": "queued", "b": "confirmed"})
    assert (proxy.get(path).node, proxy.get(path).text) == ("b", "2")
    assert proxy.metric("pending_invalidations", node="a") == 1
    assert proxy.call("GET", "/nodes/a/invalidations") == {
        "node": "a",
        "pending": 1,
        "complete": True,
        "entries": [{"number": 1, "summary": f"PURGE {path} HTTP/1.1"}],
    }

    # The frozen cache would act on the purge in its socket, so it gets one that it never saw.
    assert pool.update(path).status == 202
    proxy.restart()
    pool.caches["a"].thaw()
    proxy.wait_serving("a")
    assert (proxy.get(path).node, proxy.get(path).text) == ("a", "3")


def test_a_stand_in_does_not_keep_an_old_page_for_the_next_outage(run):
    pool = Deployment(run, "ab")
    proxy, path = pool.proxy, pool.proxy.key_owned_by("a")
    proxy.call("PATCH", "/nodes/a", {"enabled": False})
    assert (proxy.get(path).node, proxy.get(path).text) == ("b", "1")
    proxy.call("PATCH", "/nodes/a", {"enabled": True})
    assert pool.update(path).status == 200
    pool.caches["a"].kill()
    assert (proxy.get(path).node, proxy.get(path).text) == ("b", "2")


def test_a_purge_with_one_of_four_nodes_down_says_which_confirmed_it(run):
    pool = Deployment(run, "abcd")
    pool.caches["c"].kill()
    response = pool.update("/page")
    assert response.status == 202
    assert results(response) == dict.fromkeys("abd", "confirmed") | {"c": "queued"}


@pytest.mark.parametrize("name", ["a", "renamed"])
def test_a_node_that_was_removed_for_a_purge_catches_up_when_it_is_added_again(run, name):
    pool = Deployment(run, "ab")
    proxy, paths = pool.proxy, [f"/{n}" for n in range(40)]
    pool.read_all(paths)
    proxy.remove("a")
    proxy.restart()
    assert {pool.update(path).status for path in paths} == {200}
    proxy.add(name, pool.caches["a"].address)
    proxy.wait_serving(name)
    assert {(r.node, r.text) for r in pool.read_all(paths)} == {(name, "2"), ("b", "2")}


def test_purges_that_differ_only_in_a_field_are_each_replayed_whole(run, addresses):
    seen = []
    away = Origin(lambda r: (seen.append((r.path, r.headers["Tags"], r.body())), r.reply(b"")))
    nodes = {"a": away.address, "b": addresses[0]}
    proxy = run(Proxy(nodes, purge=LOCAL, health={"interval": 0.1}))
    for tags, body in (("x", b""), ("\xe9", b"body")):
        assert proxy.request("BAN", "/p?", {"Tags": tags}, body).status in (202, 502)
    run(away)
    proxy.wait_serving("a")
    assert sorted(seen) == [("/p?", "x", b""), ("/p?", "\xe9", b"body")]


def test_a_fetch_that_was_under_way_is_purged_by_the_repeat(run):
    pool = Deployment(run, "a", purge={"repeat_after": 1})
    pool.site.gate.clear()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        slow = threads.submit(pool.proxy.get, "/page")
        wait_until(lambda: pool.site.fetches["/page"])
        assert pool.update("/page").status == 200
        pool.site.gate.set()
        assert slow.result().text == "1"
    wait_until(lambda: pool.proxy.get("/page").text == "2")


@pytest.mark.parametrize("cache", [varnish_cache, nginx_cache])
@pytest.mark.parametrize("leaves", [False, True], ids=["reader waits", "reader leaves"])
def test_a_fetch_that_outlasts_the_repeat_is_purged_when_it_ends(run, cache, leaves):
    pool = Deployment(run, "a", cache=cache, purge={"repeat_after": 0.1})
    pool.site.gate.clear()
    with pool.proxy.client() as reader:
        reader.connection.request("GET", "/page", headers={"Host": "example.test"})
        wait_until(lambda: pool.site.fetches["/page"])
        if leaves:
            reader.connection.close()
            wait_until(lambda: pool.proxy.metric("inflight_requests") == 0)
        assert pool.update("/page").status == 200
        time.sleep(1.5)  # past the first repeat
        pool.site.gate.set()
        assert leaves or reader.connection.getresponse().read() == b"1"
    wait_until(lambda: pool.proxy.get("/page").text == "2")


def test_a_part_that_is_being_fetched_for_a_stored_page_is_purged_when_it_ends(run):
    def respond(request):
        if request.path == "/page":
            return request.reply(b'<p><esi:include src="/part"/>')
        respond_with_version(request)

    rules = "sub vcl_backend_response { set beresp.do_esi = true; }"
    cache = functools.partial(varnish_cache, rules=rules)
    pool = Deployment(run, "a", cache=cache, purge={"repeat_after": 0.1})
    respond_with_version, pool.site.respond = pool.site.respond, respond
    assert pool.proxy.get("/page").text == "<p>1"
    with Client(pool.caches["a"].port) as direct:
        assert direct.request("PURGE", "/part").status == 200
    pool.site.gate.clear()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        slow = threads.submit(pool.proxy.get, "/page")
        wait_until(lambda: pool.site.fetches["/part"] == 2)
        assert pool.update("/part").status == 200
        time.sleep(1.5)  # past the first repeat
        pool.site.gate.set()
        assert slow.result().text == "<p>1"
    wait_until(lambda: pool.proxy.get("/page").text == "<p>2")


def test_only_allowed_clients_may_purge(run, addresses):
    purge = {"allow": ["127.7.0.0/16"]}
    direct, behind = run(
        Proxy([addresses[0]], purge=purge),
        Proxy([addresses[0]], purge=purge, trusted_proxies=["127.0.0.1"]),
    )
    allowed = {"X-Forwarded-For": "127.7.7.7"}
    refusal = direct.request("PURGE", "/", allowed)
    assert (refusal.status, "purge.allow" in refusal.text) == (403, True)
    assert behind.request("BAN", "/", {"X-Forwarded-For": "127.7.7.7, 127.8.8.8"}).status == 403
    assert behind.request("PURGE", "/", allowed, iter([b"chunked"])).status == 200
    assert behind.request("PURGE", "/", allowed, bytes(2_000_000)).status == 413


def test_any_answer_is_final_and_silence_from_all_takes_none_out(run):
    def respond(request):
        if request.path == "/poison":
            request.rfile.read()  # until the proxy gives up
        else:
            request.reply(b"", 405 if request.server.origin is origins[0] else 200)

    origins = run(Origin(respond), Origin(respond), Origin(respond))
    nodes = {name: origin.address for name, origin in zip("abc", origins, strict=True)}
    proxy = run(Proxy(nodes, purge=LOCAL | {"timeout": 2}, health={"interval": 0.1}))
    origins[2].close()
    refused, unanswered = proxy.request("PURGE", "/"), proxy.request("PURGE", "/poison")
    assert (refused.status, unanswered.status) == (502, 504)
    assert json.loads(refused.body)["nodes"]["a"] == {"result": "refused", "status": 405}
    assert [proxy.nodes()[name]["reason"] for name in "ab"] == [None, None]
    origins[2].start()
    proxy.wait_serving("c")
    assert origins[2].fetches == {"/": 1}


def test_an_answer_too_many_is_not_taken_for_the_next_purges(run):
    def respond(request):
        request.reply(b"", 200 if request.path == "/first" else 405)
        if request.path == "/first":
            answered.wait(20)
            request.reply(b"", 200)
            request.rfile.peek()  # until the proxy closes, or asks again
            noticed.set()

    answered, noticed = threading.Event(), threading.Event()
    # The repeat that is due keeps the connection from being closed for idleness.
    proxy = run(Proxy([run(Origin(respond)).address], purge=LOCAL | {"repeat_after": 100}))
    assert proxy.request("PURGE", "/first").status == 200
    answered.set()
    noticed.wait(5)
    assert proxy.request("PURGE", "/second").status == 502


async def test_a_node_that_answers_before_it_is_asked_has_answered():
    wire = Wire(stream := HttpStream(Turn()))
    await wire.send(b"HTTP/1.1 204 No Content\r\n\r\n")
    assert (await stream.status_of(b"purge"), wire.take()) == (204, b"purge")


def test_a_node_that_has_fallen_off_the_journal_stays_out_until_it_is_emptied(run, addresses):
    nodes = {"a": addresses[0], "b": addresses[1]}
    proxy = run(Proxy(nodes, purge=LOCAL, state={"journal_entries": 5}))
    proxy.remove("a")
    for n in range(20):
        proxy.request("PURGE", f"/{n}")
    proxy.add("a", addresses[0])
    assert "more than the journal keeps" in proxy.restart().nodes()["a"]["reason"]
    assert proxy.call("GET", "/nodes/a/invalidations")["complete"] is False
    assert proxy.get(proxy.key_owned_by("a")).node == "b"
    assert proxy.call("DELETE", "/nodes/a/invalidations")["pending"] == 0
    assert proxy.get(proxy.key_owned_by("a")).node == "a"
    assert proxy.restart().nodes()["a"]["reason"] is None


def test_a_node_catches_up_while_purges_keep_coming(run, addresses):
    proxy = run(Proxy({"a": addresses[0], "b": addresses[1]}, purge=LOCAL))
    proxy.remove("a")

    def keep_purging():
        with Client(proxy.port) as client:
            for n in range(100_000):
                if client.request("PURGE", f"/{n}").status == 200 and caught_up:
                    return

    caught_up = False
    with concurrent.futures.ThreadPoolExecutor() as threads:
        purgers = [threads.submit(keep_purging) for _ in range(4)]
        wait_until(lambda: proxy.metric("local_responses_total", code="200") > 300)
        try:
            proxy.add("a", addresses[0])
            proxy.wait_serving("a")
        finally:
            caught_up = True
    assert [purger.result() for purger in purgers] == [None] * 4


def test_a_burst_of_ten_thousand_purges_ejects_no_node_and_fails_no_read(run):
    pool = Deployment(run, "ab", purge={"timeout": 2, "repeat_after": 1})
    ab = [require("ab", "apache2-utils"), "-q", "-k", "-m", "PURGE", "-n", "10000", "-c", "500"]
    with Load(pool.proxy.port, threads=1, target=lambda n: f"/{n % 20}") as load:
        report = subprocess.check_output([*ab, f"{pool.proxy.url}/page"], text=True)
    print(re.search("Requests per second.*", report)[0])
    assert pool.proxy.metric("local_responses_total", code="200") == 10_000
    assert (load.failures, "WARNING" in pool.proxy.log) == ([], False)
    wait_until(lambda: pool.caches["b"].counter("MAIN.n_purges") == 20_000, timeout=60)


@pytest.mark.parametrize("cache", [varnish_cache, nginx_cache])
def test_a_purge_reaches_every_variant_whatever_the_case_of_the_host(run, cache):
    pool, host = Deployment(run, "a", cache=cache), {"Host": "Example.Test"}
    pool.site.fields["Vary"] = "Accept-Language"
    readers = [host | {"Accept-Language": language} for language in ("en", "fr")]
    assert [pool.proxy.get("/", fields).text for fields in readers] == ["1", "1"]
    assert pool.update("/", fields=host).status == 200
    assert [pool.proxy.get("/", fields).text for fields in readers] == ["2", "2"]


def test_a_purge_that_varnish_drops_is_refused_and_keeps_no_node_out(run):
    pool = Deployment(run, "ab")
    response = pool.update("/", fields={"Cache-Tags": "x" * 40_000})
    assert (response.status, results(response)) == (502, {"a": "refused", "b": "refused"})
    pool.proxy.restart().wait_serving("a")


async def test_a_caller_that_is_cancelled_during_a_commit_leaves_the_journal_whole(tmp_path):
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        journal = Journal(database, limit=100)
        for turns in range(1, 6):
            appending = asyncio.create_task(journal.append("", b"purge"))
            for _ in range(turns):
                await asyncio.sleep(0)
            appending.cancel()
            await journal.flush()
        reopened = Journal(database, limit=100)
        await reopened.load()
        assert (await reopened.append("", b"purge")).seq == 6


async def test_the_journal_drops_its_oldest_entries_past_its_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("proxy.supervisor.hints.journal.MAX_BYTES", 300)
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        journal = Journal(database, limit=100)
        with journal.keeping(0):
            for _ in range(5):
                journal.settle(await journal.append("", b"x" * 100))
            await journal.flush()
        assert (journal.floor, [e.seq for e in await journal.read("", 0, 5, 5)]) == (2, [3, 4, 5])
