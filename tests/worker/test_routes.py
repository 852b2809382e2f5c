"""Which pool a request goes to, and which pools a purge goes to."""

import json

import pytest

from proxy.ipc.messages import Receipt
from tests.support.rig import Rig, http, settle

ALLOW = {"purge": {"allow": "127.0.0.1"}}
SITE = {
    "pools": {"api": {}, "static": {}, "blog": ALLOW, "carts": {"backend": "memcached"}},
    "routes": [
        {"host": "shop.test", "path": ["/api/", "/v1+"], "pool": "api"},
        {"path": "/static/", "pool": "static"},
        {"path": "/carts/", "pool": "carts"},
        {"host": "*.blog.test", "pool": "blog"},
        {"path": "/static/never", "pool": "api"},
    ],
    **ALLOW,
}


@pytest.mark.parametrize(
    ("host", "target", "pool"),
    [
        ("shop.test", "/api/x", "api"),
        ("SHOP.test.:8080", "/v1+x", "api"),
        ("shop.test", "/v11", "default"),
        ("other.test", "/api/x", "default"),
        ("other.test", "http://shop.test/api/x", "api"),
        ("a.blog.test", "/static/never", "static"),
        ("a.b.blog.test", "/", "blog"),
        ("blog.test", "/", "default"),
        ("xblog.test", "/", "default"),
    ],
)
async def test_the_first_route_that_matches_wins(host, target, pool):
    async with Rig(**SITE) as rig:
        await rig.ask(http(f"GET {target} HTTP/1.1|Host: {host}||"))
        assert [name for name, each in rig.worker.pools.items() if each.traffic(1).inflight] == [
            pool
        ]


@pytest.mark.parametrize(
    ("head", "pools"),
    [
        ("PURGE /static/x HTTP/1.1|Host: shop.test", {"default", "api", "static"}),
        ("BAN / HTTP/1.1|Host: a.blog.test", {"blog", "static"}),
        ("PURGE / HTTP/1.1", {"default", "api", "static", "blog"}),
    ],
)
async def test_a_purge_goes_to_every_pool_of_caches_that_its_host_can_reach(head, pools):
    async with Rig(**SITE) as rig:
        client = await rig.ask(http(head + "||"))
        assert {message.pool for message in rig.told} == pools
        for message in rig.told:
            assert client.take() == b""
            statuses = {"a": 200, "b": None if message.pool == "static" else 200}
            rig.context.outbox.on_receipt(Receipt(message.ticket, None, statuses))
            await settle()
        head, _, body = client.take().partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 202 ")
        assert json.loads(body)["nodes"]["static/b"] == {"result": "queued", "status": None}


async def test_a_purger_needs_the_leave_of_each_pool_that_has_a_list():
    pools = SITE["pools"] | {"static": {"purge": {"allow": "127.0.0.2"}}}
    async with Rig(**SITE | {"pools": pools}) as rig:
        answer = (await rig.ask(http("PURGE / HTTP/1.1|Host: h||"))).take()
        assert answer.startswith(b"HTTP/1.1 403 ") and b"pools.static.purge.allow" in answer
        assert rig.told == []


async def test_one_pools_purge_method_is_not_relayed_by_another():
    pools = SITE["pools"] | {"static": {"purge": {"methods": "PURGE"}}}
    async with Rig(**SITE | {"pools": pools}) as rig:
        answer = (await rig.ask(http("BAN /static/ HTTP/1.1|Host: h||"))).take()
        assert (answer[:12], rig.upstreams) == (b"HTTP/1.1 501", [])
