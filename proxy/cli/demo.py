"""`ringproxy demo`: a whole deployment in one command."""

import asyncio
import contextlib
import logging
import random
import socket
import tempfile

import aiohttp
import typer

from config.loading import validate_settings
from proxy.cli.demo_servers import Cache, Origin, start_server
from proxy.cli.service import run_proxy
from ring import Ring

PAGES = 100
REQUESTS_PER_SECOND = 40

_TOUR = """
ringproxy is on {proxy}, in front of three caches and an origin, with light traffic.
In another terminal, try these. Ctrl-C here stops everything.

  Fetch a page twice; X-Ring-Node names its owner, and X-Cache turns to HIT:
    curl -i {proxy}/products/1042

  Open the ring page in a browser: {admin}

  See the nodes, and where a key lands:
    curl {admin}/nodes
    curl '{admin}/locate?key=/products/1042'

  Add a fourth cache, which is already running. A quarter of the keys move to it, but it
  fills itself from their previous owners, so the origin's count stays as it is:
    curl {origin}/fetches
    curl {admin}/nodes -d '{{"name": "cache-4", "address": "{spare}"}}'
    curl -i {proxy}{moving}
    curl {origin}/fetches

  Purge a page from every cache:
    curl -X PURGE {proxy}/products/1042

  Watch each node's traffic:
    curl -s {admin}/metrics | grep ^ringproxy_requests_total
"""


async def run_demo(listen: str | None, admin: str | None) -> None:
    # aiohttp would log each liveness probe as a malformed request.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
    async with contextlib.AsyncExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="ringproxy-demo-"))
        session = await stack.enter_async_context(
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        )
        origin = await start_server(stack, Origin().handle)
        handoff = _free_address(0)
        *caches, spare = [
            await start_server(stack, Cache(session, origin, handoff).handle) for _ in range(4)
        ]
        settings = validate_settings(
            {
                "listen": listen or _free_address(8080),
                "admin": {"listen": admin or _free_address(8081)},
                "workers": 1,
                "node_header": "X-Ring-Node",
                "nodes": [f"cache-{n}={address}" for n, address in enumerate(caches, 1)],
                "state": {"path": f"{directory}/ringproxy.db"},
                "handoff": {"listen": handoff, "seconds": 60},
                "purge": {"allow": ["127.0.0.0/8", "::1"]},
                "shutdown": {"timeout": 0.5},
            }
        )

        async def show() -> None:
            pages = [f"/products/{number}" for number in range(1, PAGES + 1)]
            grown = Ring(f"cache-{number}" for number in range(1, 5))
            # An unpopular page, so that the light traffic seldom gets to it before the reader.
            moving = next(page for page in reversed(pages) if grown.owner(page) == "cache-4")
            await asyncio.gather(*(_visit(session, settings.listen.url + page) for page in pages))
            urls = {"proxy": settings.listen.url, "admin": settings.admin.listen.url}
            typer.echo(_TOUR.format(origin=f"http://{origin}", spare=spare, moving=moving, **urls))
            popularity = [1 / rank for rank in range(1, PAGES + 1)]
            while True:
                await _visit(session, settings.listen.url + random.choices(pages, popularity)[0])
                await asyncio.sleep(1 / REQUESTS_PER_SECOND)

        def on_ready() -> None:
            stack.callback(asyncio.create_task(show()).cancel)

        await run_proxy(lambda *_: settings, on_ready=on_ready)


def _free_address(preferred_port: int) -> str:
    try:
        sock = socket.create_server(("127.0.0.1", preferred_port))
    except OSError:
        sock = socket.create_server(("127.0.0.1", 0))
    with sock:
        return f"127.0.0.1:{sock.getsockname()[1]}"


async def _visit(session: aiohttp.ClientSession, url: str) -> None:
    with contextlib.suppress(aiohttp.ClientError):
        async with session.get(url) as response:
            await response.read()
