"""An instance that was cut off finds its way back to the stores and etcd, but not all at once."""

import concurrent.futures
import time

import pytest

from proxy.ipc.snapshots import StoreView
from proxy.worker.pools.store_gate import StoreGate
from tests.support.pools import SharedPool, write_all
from tests.support.processes import wait_until


def cut_off(pool):
    for cable in pool.cables.values():
        cable.bar(pool.first)
    pool.etcd_cable.close()
    wait_until(lambda: "cut off" in pool.second.admin("GET", "/instances").text)


def delete_while_reconnecting(pool, key, lag):
    """What the other instance gives for the key once that is acknowledged. `a` stays cut off."""

    def delete():
        wait_until(lambda: pool.first.request("DELETE", f"/{key}").status < 300)
        return pool.get(key)

    with concurrent.futures.ThreadPoolExecutor() as threads:
        seen = threads.submit(delete)
        pool.etcd_cable.lag = lag
        pool.etcd_cable.start()
        pool.cables["b"].bar(None)
        return seen.result()


def test_a_delete_holds_when_one_store_is_back_before_etcd_and_the_keys_own(run, kind):
    pool = SharedPool(run, kind, "ab")
    write_all(pool.first)
    key = pool.keys_of("a")[0]
    cut_off(pool)
    assert delete_while_reconnecting(pool, key, lag=0.5) in (404, 503)


@pytest.mark.parametrize("change", ["add", "drain"])
def test_a_delete_by_the_ring_of_before_the_cut_is_not_acknowledged(run, kind, change):
    pool = SharedPool(run, kind, "ab", "a" if change == "add" else "ab")
    write_all(pool.first)
    was_on_a = set(pool.keys_of("a"))
    cut_off(pool)
    pool.add("b") if change == "add" else pool.proxy.remove("a")
    pool.settle()
    key = min(was_on_a.intersection(pool.keys_of("b")))
    assert delete_while_reconnecting(pool, key, lag=0.05) in (404, 503)


def test_a_write_is_overtaken_only_by_a_ring_that_came_while_the_lease_had_lapsed():
    gate, soon = StoreGate(), time.perf_counter() + 60
    gate.apply(StoreView(epoch=1), 0.0)
    gate.apply(StoreView(epoch=2), soon)
    gate.apply(StoreView(epoch=3), soon)
    assert [gate.was_awaited(epoch) for epoch in (1, 2, 3)] == [False, True, True]
