"""ETags, conditional requests and memcached's flags."""

import concurrent.futures

import pytest

from proxy.protocols.http1.answers import HttpError
from proxy.protocols.http1.preconditions import read_preconditions
from tests.support.pools import SharedPool
from tests.support.stores import Memcached


def test_a_write_happens_only_if_its_precondition_holds(start_pool):
    pool = start_pool("a")

    def status(method, fields, body=None):
        return pool.proxy.request(method, "/k", fields, body).status

    assert status("PUT", {"If-Match": "*"}, b"no") == status("DELETE", {"If-Match": "*"}) == 412
    assert status("DELETE", {"If-None-Match": "*"}) == 204
    created = pool.proxy.request("PUT", "/k?ttl=500", {"If-None-Match": "*"}, b"first")
    tag = pool.proxy.get("/k").fields["ETag"]
    assert (created.status, created.fields["ETag"]) == (204, tag)
    assert pool.stores["a"].seconds_left(b"ringproxy:k") == pytest.approx(500, abs=30)
    for fields, expected in [
        ({"If-None-Match": "*"}, 412),
        ({"if-none-match": f'"x", W/{tag}'}, 412),
        ({"If-Match": '"other"'}, 412),
        ({"If-Match": f"W/{tag}"}, 412),
        ({"If-Match": tag.strip('"')}, 400),
        ({"If-Match": ""}, 400),
        ({"Content-Range": "bytes 0-1/5"}, 400),
    ]:
        assert status("PUT", fields, b"no") == expected, fields
    assert pool.get("k") == b"first"

    unchanged = pool.proxy.get("/k", {"If-None-Match": tag})
    assert (unchanged.status, unchanged.fields["ETag"], unchanged.body) == (304, tag, b"")
    assert (status("GET", {"If-Match": '"other"'}), status("GET", {"If-Match": tag})) == (412, 200)
    assert status("PUT", {"If-Match": f'"a,b" , {tag}'}, b"") == 204
    assert (status("DELETE", {"If-Match": tag}), pool.get("k")) == (412, b"")
    assert status("DELETE", {"If-Match": pool.proxy.get("/k").fields["ETag"]}) == 204
    assert status("GET", {"If-Match": "*"}) == 404


@pytest.mark.parametrize("value", [b'"a" "b"', b'"a', b'*, "a"', b'"a b"', b"," * 30_000 + b"x"])
def test_a_malformed_list_of_tags_is_refused(value):
    with pytest.raises(HttpError, match="If-Match takes"):
        read_preconditions(b"\r\nIf-Match: " + value)


def test_counters_kept_with_if_match_through_two_instances_are_exact_during_resizes(run, kind):
    pool = SharedPool(run, kind, "abc", "a", store={"move_rate": 10})
    keys = [f"/counter{n}" for n in range(12)]
    pool.etcd_cable.lag = 0.15  # The first learns of each ring from the stamps, before etcd.

    def count_up(proxy):
        done = 0
        with proxy.client() as client:
            while not resized and done < 100_000:
                key = keys[done % len(keys)]
                old = client.get(key)
                assert old.status in (200, 404)
                condition = (
                    {"If-Match": old.fields["ETag"]}
                    if old.status == 200
                    else {"If-None-Match": "*"}
                )
                put = client.request("PUT", key, condition, b"%d" % (int(old.body or 0) + 1))
                assert put.status in (204, 412), put.body
                done += put.status == 204
                plain = client.request("PUT", f"{key}-plain", body=b"v")
                assert plain.status == 204, plain.body
        return done

    resized = False
    with concurrent.futures.ThreadPoolExecutor() as threads:
        counters = [threads.submit(count_up, proxy) for proxy in (pool.first, pool.second) * 2]
        try:
            for change in (
                lambda: pool.add("b"),
                lambda: pool.add("c"),
                lambda: pool.proxy.remove("a"),
            ):
                change()
                pool.settle()
        finally:
            resized = True
    total = sum(counter.result() for counter in counters)
    assert sum(int(pool.first.get(key).body or 0) for key in keys) == total > 0


def test_flags_survive_a_get_and_a_put(start_pool, kind):
    pool = start_pool("a")
    proxy, store = pool.proxy, pool.stores["a"]
    for bad in ("-1", "x", "4294967296", "1, 2", ""):
        assert proxy.request("PUT", "/k", {"Memcached-Flags": bad}, b"v").status == 400
    assert proxy.request("PUT", "/k", {"Memcached-Flags": "0"}, b"v").status == 204
    plain = proxy.get("/k")
    assert "Memcached-Flags" not in plain.fields
    if kind is not Memcached:
        assert proxy.request("PUT", "/k", {"Memcached-Flags": "1"}, b"v").status == 400
        return
    store.say(b"set ringproxy:k 4294967295 0 1\r\nv\r\n")
    got = proxy.get("/k")
    assert (got.body, got.fields["ETag"] != plain.fields["ETag"]) == (b"v", True)
    flags = {"Memcached-Flags": got.fields["Memcached-Flags"]}
    assert proxy.request("PUT", "/copy", flags, got.body).status == 204
    assert proxy.request("PUT", "/k", flags | {"If-Match": got.fields["ETag"]}, b"w").status == 204
    assert store.say(b"mg ringproxy:copy f\r\nmg ringproxy:k f\r\n") == b"HD f4294967295\r\n" * 2
