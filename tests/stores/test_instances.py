"""Two instances on one pool of stores."""

from tests.support.cable import Cable
from tests.support.pools import KEYS, WHOLE, Pool, SharedPool, read_all, write_all
from tests.support.processes import free_port, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Dnsmasq
from tests.support.stores import Redis


def is_ready(proxy):
    return proxy.admin("GET", "/readyz").ok


def test_writes_that_one_instance_cannot_make_are_sent_again_through_the_other(run, kind):
    pool = SharedPool(run, kind, "ab")
    first, second = pool.first, pool.second
    write_all(first, b"old")
    deleted, *keys = pool.keys_of("a")
    pool.cables["a"].bar(first)
    assert first.request("DELETE", f"/{deleted}").status == 202
    assert pool.get(deleted) == 404
    for key in keys:
        assert first.request("PUT", f"/{key}", body=b"v").status in (502, 503)
        assert pool.put(key, b"v") == 204
    pool.cables["a"].bar(None)
    first.restart().settle()
    assert read_all(first, keys) == read_all(second, keys) == {b"v": len(keys)}


def test_a_delete_that_a_store_missed_outlives_the_instance_that_took_it(run, kind):
    pool = SharedPool(run, kind, "ab")
    write_all(pool.first)
    deleted, *keys = pool.keys_of("a")
    pool.cables["a"].close()
    assert pool.first.request("DELETE", f"/{deleted}").status == 202
    pool.first.kill()
    assert pool.second.call("GET", "/nodes/a/invalidations")["entries"][0]["summary"].endswith(
        deleted
    )
    pool.cables["a"].start()
    wait_until(lambda: pool.get(deleted) not in (502, 503))
    assert (pool.get(deleted), read_all(pool.second, keys)) == (404, {b"v": len(keys)})
    wait_until(
        lambda: not pool.etcd.under("/ringproxy/hints/") | pool.etcd.under("/ringproxy/claims/")
    )


def test_a_store_that_has_missed_too_much_is_wiped_once_for_everybody(run, kind):
    pool = SharedPool(run, kind, "ab")
    for proxy in (pool.first, pool.second):
        proxy.configure(state=proxy.settings["state"] | {"journal_entries": 3})
        proxy.restart()
    write_all(pool.first)
    keys = pool.keys_of("a")
    pool.cables["a"].close()
    assert {pool.first.request("DELETE", f"/{key}").status for key in keys[:8]} == {202}
    assert pool.second.call("GET", "/nodes/a/invalidations")["complete"] is False
    pool.cables["a"].start()
    pool.first.settle()
    assert read_all(pool.first, keys) == {404: len(keys)}
    wiped = [p.metric("keys_deleted_total", reason="overflow") for p in (pool.first, pool.second)]
    assert sorted(wiped) == [0, len(keys)]


def test_an_instance_that_was_stopped_while_a_store_was_renamed_wipes_nothing(run, kind):
    pool = SharedPool(run, kind, "abc")
    write_all(pool.first, b"old")
    pool.first.stop()
    pool.proxy.remove("c")
    pool.settle()
    pool.proxy.add("renamed", pool.cables["c"].address)
    pool.settle()
    write_all(pool.proxy)
    pool.first.start().settle()
    assert read_all(pool.first) == WHOLE
    assert pool.is_whole()


def test_an_instance_that_has_lost_etcd_serves_until_the_ring_changes_and_then_refuses(run, kind):
    pool = SharedPool(run, kind, "abc", "ab")
    cut = pool.first
    pool.etcd_cable.close()
    write_all(cut)
    assert is_ready(cut)
    pool.add("c")
    wait_until(lambda: not is_ready(cut))
    assert "newer ring" in cut.admin("GET", "/readyz").text
    pool.settle()  # once the other's lease has run out, if it was the leader
    with cut.client() as client:
        assert {client.request("PUT", f"/{key}", body=b"late").status for key in KEYS} == {503}
    assert read_all(cut) == {503: len(KEYS)}
    pool.etcd_cable.start()
    wait_until(lambda: is_ready(cut))
    cut.settle()
    assert read_all(cut) == WHOLE
    assert pool.is_whole()


def test_an_instance_that_was_frozen_through_a_resize_does_not_use_the_old_ring(run, kind):
    pool = SharedPool(run, kind, "ab", "a")
    write_all(pool.first, b"old")
    with pool.first.client() as client:
        client.get("/k0")
        pool.first.freeze()
        pool.add("b")
        write_all(pool.second)
        pool.settle()
        key = pool.keys_of("b")[0]
        client.connection.request("PUT", f"/{key}", b"late")
        pool.first.thaw()
        status = client.connection.getresponse().status
    assert pool.get(key) == {204: b"late", 503: b"v"}[status]
    assert key not in pool.keys_of("a")


def test_with_etcd_down_for_both_traffic_flows_even_after_a_restart(run, kind):
    pool = SharedPool(run, kind, "ab")
    pool.etcd.kill()
    pool.first.restart()
    wait_until(
        lambda: (
            pool.second.call("GET", "/instances")["instances"]
            and "cut off" in pool.second.admin("GET", "/instances").text
        )
    )
    write_all(pool.first)
    assert read_all(pool.second) == WHOLE
    assert is_ready(pool.first) and is_ready(pool.second)

    key = pool.keys_of("a")[0]
    pool.cables["a"].close()
    assert pool.first.request("DELETE", f"/{key}").status == 202
    pool.cables["b"].bar(pool.first)
    assert pool.first.request("DELETE", f"/{key}").status == 503  # It may be the one cut off.
    pool.etcd.start()
    wait_until(lambda: pool.second.metric("pending_invalidations", node="a") == 1)


def test_a_rollback_that_only_one_instance_can_know_of_is_caught_for_both(run):
    pool = SharedPool(run, Redis, "a", health={"interval": 1, "rise": 1})
    redis = pool.stores["a"]
    write_all(pool.second)
    redis.say((b"SAVE",))
    assert pool.first.request("DELETE", "/k0").status == 204
    redis.kill()
    pool.first.freeze()
    redis.start()
    seen = {pool.get("k0") for _ in range(2)}
    pool.first.thaw()
    wait_until(lambda: seen.add(pool.get("k0")) or 404 in seen)
    assert b"v" not in seen


def test_either_instance_says_what_holds_the_others_move_up(run, kind):
    pool = SharedPool(run, kind, "ab")
    write_all(pool.second)
    pool.cables["b"].bar(pool.first)
    pool.first.wait_serving("b", False)
    pool.proxy.remove("a")
    for proxy in (pool.second, pool.first):
        wait_until(lambda proxy=proxy: "b is out" in proxy.held_up())
    assert read_all(pool.second) == WHOLE
    pool.cables["b"].bar(None)
    assert pool.is_whole()
    assert pool.second.metric("keys_moved_total") == 0


def test_instances_without_etcd_refuse_to_resize_until_one_is_left(run, kind):
    port, ips = free_port(), ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
    stores = run(*(kind() for _ in ips))
    for store, ip in zip(stores, ips, strict=True):
        run(Cable(store.port, at=(ip, port)))
    dns = run(Dnsmasq({"cache.test": ips[:2]}))
    discovery = {"dns": f"cache.test:{port}", "nameservers": [dns.address], "interval": 0.1}
    settings = {"backend": kind.backend, "discovery": discovery, "health": {"interval": 0.1}}
    first, second = run(Proxy(**settings), Proxy(**settings))
    first.settle()
    write_all(first)
    dns.set_records({"cache.test": ips})
    for proxy in (first, second):
        wait_until(lambda proxy=proxy: "does not share this one's state" in proxy.log)
        assert (len(proxy.nodes()), read_all(proxy)) == (2, WHOLE)
    refusal = first.admin("PATCH", f"/nodes/{ips[0]}:{port}", {"weight": 2})
    assert (refusal.status_code, "state.etcd" in refusal.text) == (409, True)

    second.stop()
    wait_until(lambda: len(first.nodes()) == 3)
    first.settle()
    second.start()
    wait_until(lambda: len(second.nodes()) == 3)
    second.settle()
    assert read_all(first) == read_all(second) == WHOLE
    assert len(stores[2].keys()) == first.metric("keys_moved_total") > 0


def test_an_instance_with_other_nodes_and_no_etcd_serves_nothing_and_harms_nothing(run, kind):
    pool = Pool(run, kind, "abc")
    write_all(pool.proxy)
    odd = pool.start_proxy(run, "ab")
    assert (is_ready(odd), odd.request("PUT", "/k0", body=b"odd").status) == (False, 503)
    write_all(pool.proxy)
    odd.reload(nodes=pool.nodes("abc"))
    odd.settle()
    assert read_all(odd) == WHOLE
    assert pool.is_whole()


def test_with_no_prefix_the_ring_does_not_change_while_an_instance_has_lost_etcd(run):
    pool = SharedPool(run, Redis, "ab", store={"key_prefix": ""})
    pool.etcd_cable.close()
    wait_until(lambda: "cut off" in pool.second.admin("GET", "/instances").text)
    refusal = pool.second.admin("DELETE", "/nodes/b")
    assert (refusal.status_code, "has lost etcd" in refusal.text) == (409, True)
    pool.etcd_cable.start()
    wait_until(lambda: "cut off" not in pool.second.admin("GET", "/instances").text)
    assert pool.second.remove("b", dry_run="true")["keys_to_delete"] is None


def test_a_delete_that_cannot_be_shared_is_refused_if_its_store_only_seems_down(run, kind):
    pool = SharedPool(run, kind, "ab")
    first = pool.first
    first.configure(health=first.settings["health"] | {"rise": 100})
    write_all(first.restart())
    key = pool.keys_of("a")[0]
    pool.cables["a"].bar(first)
    wait_until(lambda: first.metric("node_up", node="a") == 0)
    pool.cables["a"].bar(None)
    pool.etcd_cable.close()
    assert (first.request("DELETE", f"/{key}").status, pool.get(key)) == (503, b"v")
    pool.cables["a"].close()
    assert first.request("DELETE", f"/{key}").status == 202
