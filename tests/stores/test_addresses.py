"""A store keeps its keys under any name or address, and old contents never pass for the present."""

import pytest

from tests.support.cable import Cable
from tests.support.pools import KEYS, WHOLE, Pool, read_all, write_all
from tests.support.processes import free_port, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Dnsmasq, Etcd, on
from tests.support.stores import Memcached, Redis


def test_renaming_a_node_in_the_file_loses_no_key_at_any_moment(start_pool):
    pool = start_pool("abc", store={"move_rate": 100})
    proxy, nodes = pool.proxy, pool.nodes("abc")
    write_all(proxy)
    nodes["z"] = nodes.pop("a")
    listed = [{"name": name, "address": at} for name, at in nodes.items()]
    preview = proxy.call("PUT", "/nodes?dry_run=true", {"nodes": listed})
    assert (preview["transition"]["warm"], preview["keys_to_delete"]) == (True, 0)
    proxy.reload(nodes=nodes)
    assert read_all(proxy) == WHOLE
    assert pool.is_whole()
    assert list(proxy.nodes()) == ["b", "c", "z"]


def test_a_start_with_the_same_servers_unnamed_loses_no_key_nor_does_the_next(start_pool):
    pool = start_pool("abc", store={"move_rate": 100})
    proxy, nodes = pool.proxy, pool.nodes("abc")
    write_all(proxy)
    for listed in (list(nodes.values()), nodes):  # The second comes while keys are moving.
        proxy.stop()
        proxy.configure(nodes=listed)
        assert read_all(proxy.start()) == WHOLE
    wait_until(lambda: list(proxy.nodes()) == list("abc"))
    assert pool.is_whole()


def test_keys_follow_their_servers_when_two_addresses_are_swapped_and_back(start_pool):
    pool = start_pool("ab")
    a, b = pool.nodes("ab").values()
    write_all(pool.proxy, b"old")
    pool.proxy.reload(nodes={"a": b, "b": a})
    assert read_all(pool.proxy) == {b"old": len(KEYS)}
    write_all(pool.proxy)
    pool.proxy.reload(nodes={"a": a, "b": b})
    assert pool.is_whole()


def test_a_node_that_is_given_an_empty_server_takes_its_keys_along(start_pool):
    pool = start_pool("abc", "ab")
    write_all(pool.proxy)
    held = pool.keys_of("a")
    pool.proxy.call("PATCH", "/nodes/a", {"address": pool.stores["c"].address})
    assert read_all(pool.proxy) == WHOLE
    assert pool.is_whole()
    assert (pool.keys_of("c"), list(pool.proxy.nodes())) == (held, ["a", "b"])


def test_a_mistyped_address_costs_nothing_even_over_a_restart(start_pool):
    pool = start_pool("a")
    pool.proxy.call("PATCH", "/nodes/a", {"address": f"127.0.0.1:{free_port()}"})
    write_all(pool.proxy)
    wait_until(lambda: "refused the connection" in pool.proxy.held_up())
    pool.proxy.restart()
    pool.proxy.call("PATCH", "/nodes/a", {"address": f"localhost:{pool.stores['a'].port}"})
    assert pool.is_whole()


def test_a_members_server_under_another_spelling_is_kept_out_and_never_wiped(start_pool):
    pool = start_pool("yz")
    proxy, alias = pool.proxy, f"localhost:{pool.stores['y'].port}"
    write_all(proxy)
    proxy.add("alias", alias, keys="wipe")
    proxy.restart()
    wait_until(lambda: "the same server as y" in proxy.nodes()["alias"]["reason"])
    assert read_all(proxy) == WHOLE
    proxy.remove("alias")

    proxy.call("PATCH", "/nodes/z", {"address": alias})
    wait_until(lambda: "the same server as y" in (proxy.nodes()["z"]["reason"] or ""))
    assert read_all(proxy) == WHOLE
    proxy.call("PATCH", "/nodes/z", {"address": pool.stores["z"].address})
    assert pool.is_whole()


def test_a_server_that_a_node_has_left_without_its_keys_is_wiped_when_it_returns(start_pool):
    pool = start_pool("ab", "a")
    write_all(pool.proxy, b"old")
    pool.proxy.call("PATCH", "/nodes/a?force=true", {"address": pool.stores["b"].address})
    pool.put("k0", b"new")
    pool.proxy.stop()
    pool.proxy.start().call("PATCH", "/nodes/a?force=true", {"address": pool.stores["a"].address})
    pool.settle()
    assert read_all(pool.proxy) == {404: len(KEYS)}


def replicate(run, primary):
    replica = run(Redis(["--replicaof", "127.0.0.1", primary.port]))
    primary.say((b"CONFIG", b"SET", b"repl-diskless-sync-delay", b"0"))
    wait_until(lambda: b"master_link_status:up" in replica.say((b"INFO", b"replication")))
    return replica


@pytest.mark.parametrize("primary", ["dead", "alive"])
def test_a_synced_replica_takes_its_primarys_place_with_every_key(run, primary):
    pool = Pool(run, Redis, "ab")
    old, replica = pool.stores["a"], replicate(run, pool.stores["a"])
    write_all(pool.proxy)
    old.say((b"SET", b"synced", b"1"))
    wait_until(lambda: replica.get(b"synced"))
    if primary == "dead":
        old.kill()
    replica.say((b"REPLICAOF", b"NO", b"ONE"), (b"DEL", b"synced"))
    pool.proxy.call("PATCH", "/nodes/a", {"address": replica.address})
    pool.stores["a"] = replica
    assert pool.is_whole()
    assert pool.proxy.metric("keys_moved_total") == 0


@pytest.mark.parametrize("primary", ["dead", "alive"])
def test_a_replica_that_lags_serves_no_old_value(run, primary):
    pool = Pool(run, Redis, "a")
    replica = replicate(run, pool.stores["a"])
    write_all(pool.proxy, b"old")
    wait_until(lambda: len(replica.keys()) == len(KEYS))
    replica.say((b"REPLICAOF", b"NO", b"ONE"))
    write_all(pool.proxy)
    if primary == "dead":
        pool.stores["a"].kill()
    pool.proxy.call("PATCH", "/nodes/a", {"address": replica.address})
    pool.settle()
    assert read_all(pool.proxy) == (WHOLE if primary == "alive" else {404: len(KEYS)})


def test_a_host_name_that_returns_to_an_earlier_server_revives_nothing(run):
    port, ips = free_port(), ["127.0.0.2", "127.0.0.3"]
    stores = run(*(Memcached(["-l", f"{ip}:{port}"]) for ip in ips))
    services = [("_cache._tcp.test", "pod.test", port)]
    dns = run(Dnsmasq({"pod.test": ips[:1]}, services))
    discovery = {"srv": "_cache._tcp.test", "nameservers": [dns.address]}
    proxy = run(Proxy(backend="memcached", discovery=discovery, health={"interval": 0.1}))
    proxy.wait_serving("pod.test")
    assert proxy.request("PUT", "/k", body=b"old").status == 204

    dns.set_records({"pod.test": ips[1:]}, services)
    proxy.restart().wait_serving("pod.test")
    assert proxy.request("PUT", "/k", body=b"new").status == 204
    assert [store.get(b"ringproxy:k") for store in stores] == [b"old", b"new"]

    def read():
        response = proxy.get("/k")
        assert response.text != "old"
        return response.status

    dns.set_records({"pod.test": ips[:1]}, services)
    stores[1].kill()
    wait_until(lambda: read() == 404)


def test_a_store_that_leaves_dns_is_drained_and_servers_that_trade_ips_keep_their_keys(run):
    port, ips = free_port(), ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
    stores = run(*(Redis() for _ in ips))
    cables = [run(Cable(store.port, at=(ip, port))) for store, ip in zip(stores, ips, strict=True)]
    dns = run(Dnsmasq({"cache.test": ips}))
    discovery = {"dns": f"cache.test:{port}", "nameservers": [dns.address], "interval": 0.1}
    proxy = run(
        Proxy(backend="redis", discovery=discovery | {"grace": 1}, health={"interval": 0.1})
    )
    write_all(proxy)
    dns.set_records({"cache.test": ips[:2]})
    wait_until(lambda: read_all(proxy) != WHOLE or len(proxy.nodes()) == 2)
    assert (read_all(proxy), stores[2].keys()) == (WHOLE, set())

    for cable, store in zip(cables, stores[1::-1], strict=False):
        cable.close()
        cable.target = store.port
    for cable in cables[:2]:
        cable.start()
    wait_until(lambda: proxy.call("GET", "/history")["changes"][1]["source"] == "stamps")
    proxy.settle()
    assert read_all(proxy) == WHOLE


@pytest.mark.parametrize("shared", [False, True], ids=["alone", "on a new etcd prefix"])
def test_another_redis_database_is_refused_since_the_old_one_would_keep_its_copies(run, shared):
    proxy = run(Proxy([run(Redis()).address], backend="redis"))
    proxy.kill()
    proxy.configure(store={"database": 1})
    if shared:
        proxy.configure(state=on(run(Etcd())))
    assert "store.database is 1 here but 0 in the last run" in proxy.failed_start()
