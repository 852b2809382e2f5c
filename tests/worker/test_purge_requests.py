"""Which requests a worker takes for purges, and what it hands to the supervisor."""

import pytest

from proxy.ipc.messages import Receipt
from tests.support.rig import Rig, http, settle

METHODS = ["PURGE", "BAN", "PURGEKEYS", "URIBAN", "SOFTPURGE", "REFRESH"]
PATHS = ["/purge/x", "/%70urge/x", "//purge/x", "/a/../purge/x", "/./purge%2Fx", "http://h/purge/x"]


@pytest.mark.parametrize("line", [f"{m} /x" for m in METHODS] + [f"GET {path}" for path in PATHS])
async def test_every_kind_of_purge_is_guarded_and_goes_to_the_supervisor(line):
    request = http(f"{line} HTTP/1.1|Host: h||")
    async with Rig(purge={"paths": "/purge/"}) as rig:
        assert (await rig.ask(request, step=1)).take().startswith(b"HTTP/1.1 403 ")
        assert rig.upstreams == rig.told == []
    async with Rig(purge={"paths": "/purge/", "allow": "localhost"}) as rig:
        await rig.ask(request, step=1)
        assert rig.upstreams == []
        assert b"\r\nRing-Purge: %b\r\n" % line.split()[0].encode() in rig.told[0].payload


@pytest.mark.parametrize("method", ["PURGE", "BAN", "FULLBAN"])
async def test_a_method_that_is_not_listed_gets_a_501_that_names_the_setting(method):
    async with Rig(purge={"methods": "ban_all", "allow": "localhost"}) as rig:
        answer = (await rig.ask(http(f"{method} / HTTP/1.1|Host: h||"))).take()
        assert answer.startswith(b"HTTP/1.1 501 ") and b"purge.methods" in answer
        await rig.ask(http("BAN_ALL / HTTP/1.1||"), step=1)
        assert (rig.upstreams, len(rig.told)) == ([], 1)


async def test_a_reader_cannot_pass_a_request_off_as_a_purge():
    async with Rig(purge={"paths": "/purge/"}, handoff={"listen": "127.0.0.1:1"}) as rig:
        await rig.ask(http("GET /purged HTTP/1.1|Host: h|Ring-Purge: GET|ring-selectors: x||"))
        assert b"ring-" not in rig.upstreams[0].take().lower()
        cache = rig.client(listener=1)
        await cache.send(http("GET /purge/x HTTP/1.1|Host: h|Ring-Handoff: a||"))
        assert cache.take().startswith(b"HTTP/1.1 403 ")


async def test_a_purge_in_several_spellings_gets_the_worst_of_their_answers():
    async with Rig(purge={"allow": "localhost"}) as rig:
        client = await rig.ask(http("PURGE /%D0%b0 HTTP/1.1|Host: h||"))
        targets = [message.payload.split()[1] for message in rig.told]
        assert targets == [b"/%D0%b0", b"/%D0%B0", b"/%d0%b0"]
        for message, status in zip(rig.told, (200, 403, None), strict=True):
            assert client.take() == b""
            rig.context.outbox.on_receipt(Receipt(message.ticket, None, {"a": 200, "b": status}))
            await settle()
        assert client.take().startswith(b"HTTP/1.1 502 ")


async def test_query_settings_leave_the_request_as_it_came():
    async with Rig(query={"ignore": "utm_*", "sort": True}) as rig:
        await rig.ask(http("GET /p?utm_a=1&b&&a HTTP/1.1|Host: h||"))
        assert rig.upstreams[0].take().startswith(b"GET /p?utm_a=1&b&&a HTTP/1.1")
