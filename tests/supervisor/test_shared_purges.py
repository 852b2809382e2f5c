"""A purge that one instance has acknowledged holds through the other."""

import concurrent.futures
import re
import shutil

import pytest

from tests.support.cable import Cable
from tests.support.caches import Site, varnish_cache
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Etcd, on

PATHS = [f"/{n}" for n in range(40)]


class Shop:
    """Caches a and b are members, and c is spare. Only `first` reaches etcd by a cable."""

    def __init__(self, run):
        self.site = run(Site())
        self.etcd, *caches = run(
            Etcd(), *(varnish_cache(self.site.address, "127.0.0.1:1") for _ in "abc")
        )
        self.cables = {name: run(Cable(c.port)) for name, c in zip("abc", caches, strict=True)}
        self.etcd_cable = run(Cable(self.etcd.port))
        nodes = {name: self.cables[name].address for name in "ab"}
        purge = {"allow": ["127.0.0.1"], "timeout": 10, "repeat_after": 0}
        self.first, self.second = (
            run(Proxy(nodes, state=on(way), purge=purge, health={"interval": 0.1}))
            for way in (self.etcd_cable, self.etcd)
        )
        assert self.read(self.second) == {("a", "1"), ("b", "1")}

    def purge(self, proxy, paths=PATHS):
        self.site.versions.update(paths)
        return {proxy.request("PURGE", path).status for path in paths}

    def read(self, proxy):
        with proxy.client() as client:
            return {(r.node, r.text) for r in map(client.get, PATHS)}

    def versions(self, proxy):
        return {version for _, version in self.read(proxy)}


@pytest.fixture
def shop(run):
    return Shop(run)


def test_a_cache_that_one_instance_cannot_reach_is_purged_by_the_other(shop):
    shop.cables["a"].bar(shop.first)
    for path in PATHS:
        assert shop.purge(shop.first, [path]) == {202}
        assert shop.second.get(path).text == "2"
    shop.second.wait_serving("a")
    assert shop.read(shop.second) == {("a", "2"), ("b", "2")}


@pytest.mark.parametrize("writer", ["dies", "stays"])
def test_purges_that_a_cache_missed_are_replayed_by_whoever_is_there(shop, writer):
    shop.cables["a"].close()
    assert shop.purge(shop.first) == {202}
    if writer == "dies":
        shop.first.kill()
    missed = shop.second.call("GET", "/nodes/a/invalidations")
    assert (missed["pending"], missed["entries"][0]["summary"]) == (40, "PURGE /0 HTTP/1.1")
    shop.second.restart()
    shop.cables["a"].start()
    seen = set()
    wait_until(lambda: seen.update(shop.read(shop.second)) or ("a", "2") in seen)
    assert seen == {("a", "2"), ("b", "2")}


def test_with_every_node_up_a_purge_leaves_etcd_alone_and_with_etcd_down_it_works(shop):
    def revision():
        return shop.etcd.call("maintenance/status")["header"]["revision"]

    wait_until(
        lambda: all(i["version"] == 1 for i in shop.first.call("GET", "/instances")["instances"])
    )
    before, _ = revision(), shop.etcd_cable.sent.clear()
    assert shop.purge(shop.first) == {200}
    assert (revision(), b"/v3/kv/" in shop.etcd_cable.sent) == (before, False)

    shop.etcd.kill()
    assert (shop.purge(shop.first), shop.versions(shop.second)) == ({200}, {"3"})
    shop.cables["a"].close()
    assert shop.purge(shop.first) == {202}
    shop.etcd.start()
    wait_until(lambda: shop.second.metric("pending_invalidations", node="a") >= 40)
    shop.first.kill()
    shop.cables["a"].start()
    shop.second.wait_serving("a")
    assert shop.read(shop.second) == {("a", "4"), ("b", "4")}


def test_purges_hold_both_ways_while_one_instance_has_not_heard_of_a_change(shop):
    cut, other = shop.first, shop.second
    shop.etcd_cable.close()
    other.add("c", shop.cables["c"].address)
    other.remove("a")
    wait_until(lambda: "cut off" in other.admin("GET", "/instances").text)
    assert "does not yet know to purge" in other.nodes()["c"]["reason"]
    assert shop.versions(other) == shop.versions(cut) == {"1"}
    assert (shop.purge(cut), shop.versions(other)) == ({200}, {"2"})
    assert shop.versions(cut) == {"2"}
    assert (shop.purge(other), shop.versions(cut)) == ({200}, {"3"})
    cut.kill()
    other.wait_serving("c")


def test_a_cache_that_returns_to_the_pool_waits_for_the_purges_of_an_instance_that_is_down(shop):
    shop.second.remove("a")
    wait_until(lambda: shop.purge(shop.first, ["/other"]) and shop.etcd.under("/ringproxy/hints/"))
    wait_until(lambda: list(shop.first.nodes()) == ["b"])
    shop.cables["a"].close()
    assert shop.purge(shop.first) == {200}
    shop.first.stop()
    shop.cables["a"].start()
    shop.second.add("again", shop.cables["a"].address)
    wait_until(lambda: "has its purges" in shop.second.nodes()["again"]["reason"])
    assert shop.read(shop.second) == {("b", "2")}
    shop.first.start()
    shop.second.wait_serving("again")
    assert shop.read(shop.second) == {("again", "2"), ("b", "2")}


def test_a_cache_catches_up_while_both_instances_keep_purging(shop):
    def keep_purging(proxy):
        with proxy.client() as client:
            for n in range(100_000):
                if client.request("PURGE", f"/x{n}").status == 200 and caught_up:
                    return

    shop.cables["a"].close()
    caught_up = False
    with concurrent.futures.ThreadPoolExecutor() as threads:
        purgers = [threads.submit(keep_purging, proxy) for proxy in (shop.first, shop.second) * 2]
        try:
            wait_until(lambda: shop.first.metric("pending_invalidations", node="a") > 300)
        finally:
            shop.cables["a"].start()
            caught_up = True
        shop.first.wait_serving("a")
    assert [purger.result() for purger in purgers] == [None] * 4


def test_a_cache_whose_hints_overflow_is_out_for_both_until_either_is_told_it_is_empty(shop):
    shop.first.configure(state=shop.first.settings["state"] | {"journal_entries": 5})
    shop.first.restart()
    shop.cables["a"].close()
    assert shop.purge(shop.first) == {202}
    assert len(shop.etcd.under("/ringproxy/hints/")) <= 2
    shop.cables["a"].start()
    for proxy in (shop.first, shop.second):
        wait_until(lambda proxy=proxy: "more than the journal" in proxy.nodes()["a"]["reason"])
    assert shop.second.call("DELETE", "/nodes/a/invalidations")["complete"] is True
    shop.first.wait_serving("a")


def test_hints_follow_a_cache_through_a_new_name_and_then_a_new_address(shop, run):
    shop.cables["a"].close()
    assert shop.purge(shop.first) == {202}
    nodes = [{"name": new, "address": shop.cables[old].address} for new, old in ("xa", "bb")]
    shop.second.call("PUT", "/nodes", {"nodes": nodes})
    shop.second.call("PATCH", "/nodes/x", {"address": run(Cable(shop.cables["a"].target)).address})
    shop.second.wait_serving("x")
    assert shop.read(shop.second) == {("x", "2"), ("b", "2")}


def test_an_instance_keeps_its_purges_for_a_cache_that_left_before_it_began(shop, run):
    shop.second.remove("a")
    third = run(Proxy(state=on(shop.etcd), purge=shop.second.settings["purge"]))
    assert shop.purge(third) == {200}
    shop.second.add("a", shop.cables["a"].address)
    assert shop.versions(shop.second) == {"2"}
    shop.second.wait_serving("a")
    assert shop.read(shop.second) == {("a", "2"), ("b", "2")}


def test_a_cache_with_hints_stays_out_for_an_instance_that_restarts_while_etcd_is_down(shop):
    shop.cables["a"].close()
    assert shop.purge(shop.first) == {202}
    shop.etcd.kill()
    shop.cables["a"].start()
    shop.first.stop()
    assert shop.read(shop.first.start()) == {("b", "2")}
    shop.etcd.start()
    shop.first.wait_serving("a")
    assert shop.read(shop.first) == {("a", "2"), ("b", "2")}


def test_an_instance_that_takes_no_purges_holds_a_new_cache_back_for_one_that_does(shop):
    shop.second.configure(purge={})
    shop.second.restart()
    shop.etcd_cable.close()
    shop.second.add("c", shop.cables["c"].address)
    assert "does not yet know to purge" in shop.second.nodes()["c"]["reason"]


@pytest.mark.parametrize("loss", ["prefix", "data", "latest data"])
def test_purges_hold_through_both_instances_after_etcd_has_lost_its_keys(shop, loss):
    etcd, data = shop.etcd, shop.etcd.directory / "data"

    def write_other_keys(count):
        for _ in range(count):
            etcd.put("/other", b"")

    backup = shutil.copytree(data, etcd.directory / "backup")
    write_other_keys(100)
    shop.cables["a"].bar(shop.second)
    assert shop.purge(shop.second, ["/other"]) == {202}
    shop.first.wait_serving("a")
    if loss == "prefix":
        etcd.delete("/ringproxy/")
    else:
        shop.etcd_cable.close()
        etcd.kill()
        shutil.rmtree(data)
        if loss == "latest data":
            backup.rename(data)
        etcd.start()
        if loss == "latest data":  # Its revision overtakes the one that the first had reached.
            shop.second.call("PATCH", "/nodes/b", {"weight": 1.01})
            write_other_keys(200)
        shop.etcd_cable.start()

    def are_in_step():
        listings = [proxy.call("GET", "/instances") for proxy in (shop.first, shop.second)]
        rows = [(i["state"], i["version"], i["trouble"]) for x in listings for i in x["instances"]]
        return rows == [("live", 1 + (loss == "latest data"), None)] * 4

    wait_until(lambda: len(etcd.under("/ringproxy/roster/")) == 2 and are_in_step())
    shop.first.wait_serving("a")
    path = shop.first.key_owned_by("a", "/")
    shop.etcd_cable.lag = 0.1
    assert (shop.purge(shop.second, [path]), shop.first.get(path).text) == ({202}, "2")


def test_a_purge_holds_when_an_instance_gets_one_cache_back_before_etcd_and_the_other(shop):
    for cable in shop.cables.values():
        cable.bar(shop.first)
    shop.etcd_cable.close()
    wait_until(lambda: "cut off" in shop.second.admin("GET", "/instances").text)
    paths = [path for path in PATHS if shop.second.get(path).node == "a"][:2]
    shop.etcd_cable.lag = 0.5
    shop.etcd_cable.start()
    shop.cables["b"].bar(None)
    for path in paths:
        shop.site.versions[path] = 1
        wait_until(lambda path=path: shop.first.request("PURGE", path).status == 202)
        assert shop.second.get(path).text == "2"


def test_a_purge_is_refused_if_its_instance_is_cut_off_behind_relays_that_still_accept(shop):
    shop.cables["a"].close()
    shop.etcd_cable.lag = 2
    with concurrent.futures.ThreadPoolExecutor() as threads:
        statuses = threads.submit(shop.purge, shop.first, ["/0"])
        wait_until(lambda: shop.etcd.under("/ringproxy/hints/"))
        shop.cables["b"].bar(shop.first)
        shop.etcd_cable.close()
        assert statuses.result() == {503}


def test_a_cache_that_is_only_remembered_as_down_is_purged_when_its_hint_cannot_be_shared(shop):
    shop.first.configure(health={"interval": 0.1, "rise": 100})
    shop.first.restart()
    shop.cables["a"].close()
    wait_until(lambda: shop.first.nodes()["a"]["reason"])
    shop.cables["a"].start()
    shop.second.wait_serving("a")
    shop.etcd_cable.close()
    statuses = shop.purge(shop.first)
    assert shop.read(shop.second) == {("a", "2"), ("b", "2")}
    assert statuses == {200}


def test_a_silent_cache_is_not_waited_for_again_while_etcd_stays_away(shop):
    def swallow_purges(data):
        if data.startswith(b"PURGE /"):
            tried.add(data.split()[1].decode())
            shop.cables["a"].stall()

    shop.first.configure(purge=shop.first.settings["purge"] | {"timeout": 1})
    shop.first.restart()
    tried, shop.cables["a"].watch = set(), swallow_purges
    shop.etcd_cable.close()
    assert shop.purge(shop.first) == {202}
    assert PATHS[0] in tried
    assert PATHS[-1] not in tried


def test_a_purge_that_no_cache_answered_does_not_pass_for_an_overflow_of_the_journal(shop):
    shop.first.remove("a")
    shop.cables["a"].close()
    shop.cables["b"].close()
    assert shop.purge(shop.first, ["/unanswered"]) == {504}
    shop.cables["b"].start()
    shop.first.wait_serving("b")
    assert shop.purge(shop.first) == {200}
    shop.cables["a"].start()
    shop.first.add("a", shop.cables["a"].address)
    assert shop.first.call("GET", "/nodes/a/invalidations")["complete"] is True
    shop.second.wait_serving("a")
    assert shop.read(shop.second) == {("a", "2"), ("b", "2")}


def test_the_last_repeat_waits_for_a_read_through_the_other_instance(run):
    site = run(Site())
    etcd, cache = run(Etcd(), varnish_cache(site.address, "127.0.0.1:1"))
    purge = {"allow": "localhost", "timeout": 10, "repeat_after": 0.1}
    first, second = (run(Proxy([cache.address], state=on(etcd), purge=purge)) for _ in "12")
    site.gate.clear()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        slow = threads.submit(second.get, "/page")
        wait_until(lambda: re.search(rb'since":\d', b"".join(etcd.under("/ringproxy/i").values())))
        site.versions["/page"] += 1
        assert first.request("PURGE", "/page").status == 200
        wait_until(lambda: cache.counter("MAIN.n_purges") == 2)
        site.gate.set()
        assert slow.result().text == "1"
    wait_until(lambda: second.get("/page").text == "2")
