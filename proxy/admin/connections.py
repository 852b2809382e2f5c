"""The admin listener's connections, bounded in number and in idleness.

They share the supervisor's descriptors with its probes and purges. aiohttp's own listener would
take any number, and keep one that never sends a request for ever.
"""

import asyncio
import contextlib
import socket
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

MAX_CONNECTIONS = 256
FIRST_REQUEST_TIMEOUT = 10  # for a TLS handshake and a whole head
IDLE_TIMEOUT = 75


@dataclass
class _Connection:
    socket: socket.socket
    deadline: float
    is_busy: bool = False


class Connections:
    def __init__(self, file_limit: int) -> None:
        self._limit = min(MAX_CONNECTIONS, file_limit // 8)
        self._open: dict[asyncio.BaseProtocol, _Connection] = {}

    def middleware(self) -> Middleware:
        @web.middleware
        async def note_activity(request: web.Request, handler: Handler) -> web.StreamResponse:
            connection = self._open.get(request.protocol)
            if connection is None:
                raise web.HTTPServiceUnavailable
            connection.is_busy = True
            try:
                return await handler(request)
            finally:
                connection.is_busy, connection.deadline = False, time.monotonic() + IDLE_TIMEOUT

        return note_activity

    async def serve(
        self,
        listener: socket.socket,
        factory: Callable[[], asyncio.Protocol],
        tls: Callable[[], ssl.SSLContext | None],
    ) -> None:
        """Accept until cancelled."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        with listener:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._expire())
                while True:
                    try:
                        sock, _ = await loop.sock_accept(listener)
                    except OSError:
                        await asyncio.sleep(0.1)  # Out of descriptors; callers wait meanwhile.
                        continue
                    if self._make_room():
                        protocol = factory()
                        deadline = time.monotonic() + FIRST_REQUEST_TIMEOUT
                        self._open[protocol] = _Connection(sock, deadline)
                        group.create_task(_attach(protocol, sock, tls()))
                    else:
                        sock.close()

    def _make_room(self) -> bool:
        """Idle connections give way, so that they cannot lock an operator out."""
        if len(self._open) >= self._limit:
            self._forget_closed()
        if len(self._open) < self._limit:
            return True
        idle = [protocol for protocol, each in self._open.items() if not each.is_busy]
        if idle:
            self._end(min(idle, key=lambda protocol: self._open[protocol].deadline))
        return bool(idle)

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._forget_closed()
            for protocol, connection in list(self._open.items()):
                if not connection.is_busy and time.monotonic() > connection.deadline:
                    self._end(protocol)

    def _forget_closed(self) -> None:
        self._open = {key: each for key, each in self._open.items() if each.socket.fileno() >= 0}

    def _end(self, protocol: asyncio.BaseProtocol) -> None:
        """The transport then sees the connection end, whatever stage it is at, and closes it."""
        with contextlib.suppress(OSError):
            self._open.pop(protocol).socket.shutdown(socket.SHUT_RDWR)


async def _attach(
    protocol: asyncio.Protocol, sock: socket.socket, tls: ssl.SSLContext | None
) -> None:
    with contextlib.suppress(OSError):  # such as a TLS handshake that fails
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, sock, ssl=tls)
