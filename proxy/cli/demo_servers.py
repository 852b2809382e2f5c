"""The demo's origin and caches: just enough of each to show the proxy at work."""

import asyncio
import contextlib
import socket
from collections import OrderedDict

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

CACHE_ENTRIES = 10_000


async def start_server(stack: contextlib.AsyncExitStack, handler: Handler) -> str:
    """Serve on a free port until the stack closes. Return the address."""
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    sock = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, sock).start()
    return f"127.0.0.1:{sock.getsockname()[1]}"


class Origin:
    """Slow, as origins are, and counts how often it is troubled."""

    def __init__(self) -> None:
        self.fetches = 0

    async def handle(self, request: web.Request) -> web.Response:
        if request.path == "/fetches":
            return web.Response(text=f"The origin has been asked for {self.fetches} pages.\n")
        self.fetches += 1
        text = f"This is {request.raw_path}, the origin's fetch number {self.fetches}.\n"
        await asyncio.sleep(0.02)
        return web.Response(text=text)


class Cache:
    """Does what the configs in deploy/ make Varnish and nginx do."""

    def __init__(self, session: aiohttp.ClientSession, origin: str, handoff: str) -> None:
        self._session = session
        self._origin = origin
        self._handoff = handoff
        self._pages: OrderedDict[str, bytes] = OrderedDict()

    async def handle(self, request: web.Request) -> web.Response:
        path = request.raw_path
        if request.method == "PURGE":
            self._pages.pop(path, None)
            return web.Response()
        page, result = self._pages.get(path), "HIT"
        if page is None:
            page, result = await self._fetch(path, request.headers.get("Ring-Handoff"))
            self._pages[path] = page
            if len(self._pages) > CACHE_ENTRIES:
                self._pages.popitem(last=False)
        return web.Response(body=page, content_type="text/plain", headers={"X-Cache": result})

    async def _fetch(self, path: str, previous_owner: str | None) -> tuple[bytes, str]:
        if previous_owner:
            with contextlib.suppress(aiohttp.ClientError):
                page = await self._get(self._handoff, path, {"Ring-Handoff": previous_owner})
                return page, f"MISS (filled from {previous_owner})"
        return await self._get(self._origin, path, {}), "MISS (filled from the origin)"

    async def _get(self, server: str, path: str, fields: dict[str, str]) -> bytes:
        url = URL(f"http://{server}{path}", encoded=True)
        async with self._session.get(url, headers=fields, raise_for_status=True) as response:
            return await response.read()
