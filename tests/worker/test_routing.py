"""The whole proxy, in front of real servers."""

import hashlib
import random
from collections import Counter

import pytest

from ring import Ring
from tests.support.client import Load
from tests.support.origin import Origin
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Varnish


def named(addresses):
    return {f"n{number}": address for number, address in enumerate(addresses)}


def test_each_key_is_fetched_once_and_the_metrics_agree_with_the_caches(run):
    origin = run(Origin())
    caches = run(*(Varnish(origin.address) for _ in range(4)))
    proxy = run(Proxy(named(cache.address for cache in caches), workers=2))
    keys = [f"/item/{n}" for n in random.Random(1).choices(range(400), k=2000)]
    for start in range(0, len(keys), 100):
        with proxy.client() as client:
            assert all(client.get(key).text == key for key in keys[start : start + 100])

    assert origin.fetches == dict.fromkeys(keys, 1)
    counted = [proxy.metric("requests_total", node=f"n{n}", code="200") for n in range(4)]
    assert sum(counted) == proxy.metric("request_duration_seconds_count") == len(keys)
    assert proxy.metric("response_bytes_total") == sum(map(len, keys))
    probed = [count + 1 for count in counted]  # Each node is made to speak once, when it is new.
    wait_until(lambda: [cache.counter("MAIN.client_req") for cache in caches] == probed)


def test_a_fifth_node_takes_a_fifth_of_the_keys_under_load_and_gives_them_back(run, addresses):
    proxy = run(Proxy(named(addresses[:4]), workers=2))

    def routing():
        with proxy.client() as client:
            return [client.get(f"/key/{n}").text for n in range(1000)]

    with Load(proxy.port) as load:
        before = routing()
        assert proxy.add("n4", addresses[4])["moved"] == pytest.approx(0.2, abs=0.01)
        moved = [new for old, new in zip(before, routing(), strict=True) if new != old]
        proxy.remove("n4")
        assert routing() == before
    assert set(moved) == {addresses[4].split(":")[1]}
    assert 160 < len(moved) < 240
    assert load.count > 0
    assert load.failures == []


def test_with_no_nodes_the_proxy_answers_503_until_one_is_added(run, addresses):
    proxy = run(Proxy())
    response = proxy.get("/")
    assert response.status == proxy.admin("GET", "/readyz").status_code == 503
    assert "error=destination_unavailable" in response.fields["Proxy-Status"]
    assert proxy.locate("/")["node"] is None
    proxy.add("a", addresses[0])
    assert proxy.get("/").status == proxy.admin("GET", "/readyz").status_code == 200
    assert proxy.metric("local_responses_total", code="503") == 1


def test_requests_without_the_keys_field_spread_and_are_counted(run, addresses):
    nodes = named(addresses[:4])
    proxy = run(Proxy(nodes, key="{header:X-User}"))
    with proxy.client() as client:
        lacking = [client.get(f"/{n}", {"X-User": ""} if n % 2 else {}) for n in range(1000)]
        keyed = {client.get(f"/{n}", {"X-User": "u1"}).node for n in range(20)}
    spread = Counter(response.node for response in lacking)
    assert len(spread) == 4
    assert min(spread.values()) > 200
    assert keyed == {Ring(list(nodes)).owner("u1")}
    assert proxy.metric("key_fallbacks_total") == 1000


def test_any_method_and_a_large_body_pass_both_ways(run):
    origin = run(Origin(lambda request: request.reply(request.command.encode() + request.body())))
    proxy = run(Proxy({"a": origin.address}))
    body = hashlib.shake_128(b"body").digest(3_000_000)
    with proxy.client() as client:
        for method in ("POST", "PUT", "PATCH", "DELETE", "PROPFIND", "QUERY"):
            assert client.request(method, "/", body=body).body == method.encode() + body
    assert proxy.metric("request_bytes_total") == 6 * len(body)


def test_a_request_in_flight_finishes_on_a_node_that_is_removed(run, addresses):
    def remove_myself(request):
        proxy.remove("a")
        request.reply(b"finished")

    origin = run(Origin(remove_myself))
    proxy = run(Proxy({"a": origin.address, "b": addresses[0]}))
    key = proxy.key_owned_by("a")
    assert proxy.get(key).body == b"finished"
    assert proxy.get(key).node == "b"
