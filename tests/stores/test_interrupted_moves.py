"""Once keys have reached their new owners, a transition remembers that, whatever it waits for."""

from tests.support.cable import Cable
from tests.support.pools import KEYS, Pool, read_all, write_all
from tests.support.processes import free_port, wait_until
from tests.support.stores import Redis


def is_admitted(pool, name):
    return f"admitted {name}" in pool.proxy.log


def test_moved_keys_are_kept_when_a_node_has_to_join_again_and_the_ring_changes(run):
    pool = Pool(run, Redis, "abcd", "abd", store={"move_rate": 20})
    proxy, redis = pool.proxy, pool.stores["d"]
    proxy.remove("d")
    pool.settle()
    redis.say((b"SAVE",))  # with the stamp of a former member
    write_all(proxy)
    cable = run(Cable(redis.port))
    nodes = pool.nodes("abc") | {"e": cable.address}
    proxy.call("PUT", "/nodes", {"nodes": [{"name": n, "address": a} for n, a in nodes.items()]})
    wait_until(lambda: is_admitted(pool, "c") and is_admitted(pool, "e"))
    keys = [key for key in KEYS if proxy.locate(key)["node"] == "c"][:10]
    write_all(proxy, b"new", keys)

    def refuse_listing(data):
        if b"MATCH" in data:
            raise OSError

    cable.watch = refuse_listing  # so that it cannot be admitted again yet
    redis.kill()
    redis.start()
    wait_until(lambda: "checked the stores" in proxy.log)
    proxy.remove("c")
    assert read_all(proxy, keys) == {b"new": len(keys)}
    proxy.remove("e")
    pool.settle()
    assert (read_all(proxy, keys), pool.keys_of("c")) == ({b"new": len(keys)}, [])


def test_what_was_written_in_a_nodes_absence_is_kept_when_it_is_back_and_the_ring_changes(
    start_pool,
):
    pool = start_pool("abcd", "ab")
    proxy, late = pool.proxy, pool.stores["d"]
    of_b = [key for key in KEYS if proxy.locate(key)["node"] == "b"]
    late.kill()
    others = pool.nodes("ac") | {"never": f"127.0.0.1:{free_port()}"}
    nodes = [{"name": name, "address": address} for name, address in others.items()]
    nodes.append({"name": "b", "address": late.address, "keys": "wipe"})
    proxy.call("PUT", "/nodes?force=true", {"nodes": nodes})
    wait_until(lambda: is_admitted(pool, "c"))
    keys = [key for key in of_b if proxy.locate(key)["node"] == "c"]
    write_all(proxy, b"new", keys)
    late.start()
    wait_until(lambda: is_admitted(pool, "b"))
    proxy.remove("c")
    assert read_all(proxy, keys) == {b"new": len(keys)}
    proxy.remove("never")
    pool.settle()
    assert (read_all(proxy, keys), pool.keys_of("c")) == ({b"new": len(keys)}, [])


def test_a_draining_node_that_returns_as_a_former_member_is_dropped_and_not_waited_for(run):
    pool = Pool(run, Redis, "ab")
    proxy, redis = pool.proxy, pool.stores["b"]
    write_all(proxy, b"old")
    redis.say((b"SAVE",))
    proxy.remove("b")
    pool.settle()
    pool.add("b")
    pool.settle()
    write_all(proxy)
    lost = len(pool.keys_of("b"))
    redis.kill()
    proxy.call("POST", "/nodes/b/drain")
    redis.start()
    wait_until(lambda: list(proxy.nodes()) == ["a"] and 503 not in read_all(proxy))
    assert read_all(proxy) == {b"v": len(KEYS) - lost, 404: lost}
