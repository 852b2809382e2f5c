"""Handoff, ramps and drains."""

import email.utils
import time

import pytest

from config.loading import validate_settings
from config.node import NodeSpec
from proxy.supervisor.cluster.transitions import plan
from proxy.supervisor.state.membership import Membership
from ring import Ring
from tests.support.caches import Deployment, nginx_cache, varnish_cache
from tests.support.client import Client
from tests.support.processes import wait_until
from tests.support.proxy import Proxy, ringproxy

PATHS = [f"/{n}" for n in range(300)]
both_caches = pytest.mark.parametrize("cache", [varnish_cache, nginx_cache])


def moving_to(name, names):
    return next(path for path in PATHS if Ring(list(names)).owner(path) == name)


@both_caches
def test_growing_and_draining_cost_the_origin_nothing(run, cache):
    pool = Deployment(run, "abc", "ab", cache, handoff={})
    proxy = pool.proxy
    pool.read_all(PATHS)
    change = pool.add("c")
    assert (change["transition"]["warm"], change["nodes"][2]["state"]) == (True, "joining")
    moved = sum(response.node == "c" for response in pool.read_all(PATHS))
    assert 70 < moved == proxy.metric("handoff_requests_total")
    assert proxy.metric("cache_results_total", node="c", result="miss") == moved
    assert proxy.metric("cache_results_total", result="hit") == len(PATHS)

    response = proxy.admin("POST", "/nodes/a/drain")
    assert (response.status_code, response.json()["nodes"][0]["state"]) == (202, "draining")
    proxy.restart()
    responses = pool.read_all(PATHS)
    assert {(response.node, response.text) for response in responses} == {("b", "1"), ("c", "1")}
    assert pool.site.fetches == dict.fromkeys(PATHS, 1)
    assert not [name for r in responses for name in r.fields if name.lower().startswith("ring-")]


@both_caches
def test_when_the_previous_owner_fails_the_origin_is_used(run, cache):
    pool = Deployment(run, "ab", "a", cache, handoff={}, health={"interval": 3600, "fall": 99})
    pool.add("b")
    pool.caches["a"].kill()
    response = pool.proxy.get(moving_to("b", "ab"))
    assert (response.status, response.node, response.text) == (200, "b", "1")
    assert pool.proxy.metric("handoff_requests_total") == 1


@both_caches
def test_a_copy_that_is_handed_over_keeps_its_remaining_lifetime(run, cache):
    def with_rules(*addresses):
        rules = "sub vcl_backend_response { set beresp.ttl = 4s; set beresp.grace = 0s; }"
        return varnish_cache(*addresses, rules)

    pool = Deployment(run, "ab", "a", with_rules if cache is varnish_cache else cache, handoff={})
    path, began = moving_to("b", "ab"), time.time()
    pool.site.fields["X-Accel-Expires"] = f"@{began + 4:.0f}"
    pool.proxy.get(path)
    fetched = time.time()
    pool.site.versions[path] += 1
    pool.site.fields = {"Expires": email.utils.formatdate(began + 3600, usegmt=True)}
    time.sleep(2)
    pool.add("b")
    pool.proxy.get(path)
    # With a new lifetime it would last until 6 s.
    time.sleep(max(0, fetched + 5.6 - time.time()))
    assert pool.proxy.get(path).text == "2"


def test_a_ban_by_tag_finds_a_copy_that_was_handed_over(run):
    def hiding_tags(*addresses):
        return varnish_cache(*addresses, "sub vcl_deliver { unset resp.http.Cache-Tags; }")

    pool, path = Deployment(run, "ab", "a", hiding_tags, handoff={}), moving_to("b", "ab")
    pool.proxy.get(path)
    pool.add("b")
    assert pool.proxy.get(path, {"Ring-Fill": "1"}).fields["Cache-Tags"] is None
    assert pool.update(path, "BAN", {"Ban-Tags": f"^{path[1:]}$"}).status == 200
    assert pool.proxy.get(path).text == "2"


def test_the_handoff_listener_takes_only_reads_for_a_usable_member(run):
    pool = Deployment(run, "ab", handoff={})
    pool.proxy.call("PATCH", "/nodes/b", {"enabled": False})
    with Client(pool.handoff_port) as client:
        assert client.get("/", {"Ring-Handoff": "a"}).text == "1"
        assert client.request("PURGE", "/", {"Ring-Handoff": "a"}).status == 405
        for fields in ({}, {"Ring-Handoff": "b"}, {"Ring-Handoff": pool.site.address}):
            assert client.get("/", fields).status == 503


def test_a_ramp_moves_each_key_once_on_every_worker_and_survives_a_restart(run, addresses):
    proxy = run(Proxy({"a": addresses[0], "b": addresses[1]}, workers=2))

    def on_new_node():
        with proxy.client() as client:
            return {path for path in PATHS if client.get(path).node == "c"}

    proxy.add("c", addresses[2], ramp_seconds=10)
    stages = [on_new_node()]
    proxy.restart()
    while proxy.call("GET", "/nodes")["transition"]:
        stages.append(on_new_node())
        assert stages[-1] >= stages[-2]
        time.sleep(0.2)
    final = {path for path in PATHS if Ring(["a", "b", "c"]).owner(path) == "c"}
    assert on_new_node() == final
    assert len(stages[0]) < len(final) / 2
    assert len({len(stage) for stage in stages}) > 3
    assert proxy.nodes()["c"]["state"] == "active"


def test_a_drain_can_be_cancelled_and_otherwise_ends_in_removal(run, addresses):
    proxy = run(Proxy({"a": addresses[0], "b": addresses[1]}))
    admin, key = ("--admin", proxy.admin_address), proxy.key_owned_by("a")
    assert "keys move gradually" in ringproxy("drain", "a", "--ramp", 1e6, "--no-wait", *admin)[1]
    assert (proxy.get(key).node, proxy.nodes()["a"]["share"]) == ("a", 0)
    assert proxy.admin("POST", "/nodes/b/drain").status_code == 409
    assert proxy.admin("POST", "/nodes", {"name": "a", "address": addresses[5]}).status_code == 409
    assert ringproxy("drain", "a", "--cancel", *admin)[0] == 0
    assert (proxy.nodes()["a"]["state"], proxy.call("GET", "/nodes")["transition"]) == (
        "active",
        None,
    )

    status, output = ringproxy("drain", "a", "--ramp", 1, *admin)
    assert (status, "a has been removed" in output, list(proxy.nodes())) == (0, True, ["b"])
    assert "starts cold" in ringproxy("add", addresses[0], *admin)[1]
    wait_until(lambda: "(timer): removed a, ended the transition" in proxy.log)


def node(name):
    return NodeSpec(name=name, address=f"{name}:1")


def changed(old, edit, now, ramp=None, **settings):
    return plan(old, edit(old), validate_settings(settings), ramp, now)


TWO = Membership().replace([node("a"), node("b")])
HANDOFF = {"handoff": {"listen": "127.0.0.1:1", "seconds": 100}}


def test_a_plain_change_a_removal_and_a_first_node_have_no_transition():
    assert changed(TWO, lambda m: m.add(node("c")), 0).transition is None
    assert changed(TWO, lambda m: m.drain("a"), 0) == TWO.remove("a")
    assert changed(TWO, lambda m: m.remove("a"), 0, ramp=9, **HANDOFF).transition is None
    assert (
        changed(Membership(), lambda m: m.add(node("a")), 0, ramp=9, **HANDOFF).transition is None
    )


def test_a_further_change_keeps_before_extends_the_time_and_turns_no_key_back():
    first = changed(TWO, lambda m: m.add(node("c")), 0, ramp=40, **HANDOFF)
    second = changed(first, lambda m: m.add(node("d")), 10, **HANDOFF).transition
    assert (first.transition.ends, second.ends, second.before) == (140, 140, TWO.weights)
    assert second.ramp.progress(10) == first.transition.ramp.progress(10) == 0.25

    third = changed(first, lambda m: m.add(node("d")), 50, ramp=20, **HANDOFF).transition
    assert (third.ends, third.before, third.ramp_source) == (170, TWO.weights, first.weights)
    assert third.ramp.progress(50) == 0


def test_nginx_does_not_cache_a_handed_over_page_that_the_origin_forbade_it_to(run):
    pool, path = Deployment(run, "ab", "a", nginx_cache, handoff={}), moving_to("b", "ab")
    pool.site.fields["X-Accel-Expires"] = "0"
    pool.add("b")
    pool.read_all([path] * 3)
    assert pool.site.fetches[path] == 3


def test_draining_a_node_that_is_still_joining_hands_its_keys_back():
    joining = changed(TWO, lambda m: m.add(node("c")), 0, **HANDOFF)
    draining = changed(joining, lambda m: m.drain("c"), 10, **HANDOFF)
    assert (draining.transition.before, draining.find("c").draining) == (joining.weights, True)
