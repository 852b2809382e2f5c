"""A WebSocket: after the handshake, bytes are copied both ways until both have ended."""

import asyncio
from time import perf_counter
from typing import cast

from proxy.net.connection import Connection
from proxy.worker.context import Context, Swept
from proxy.worker.exchanges.exchange import Client
from proxy.worker.pools.upstream import Upstream


def open_tunnel(client: Client, upstream: Upstream, timeout: float) -> None:
    """Take both connections over. The tunnel counts as a client, but not against the node."""
    near = _End(client.context, client.transport, timeout)
    far = _End(client.context, upstream.transport, timeout)
    near.other, far.other = far, near
    upstream.exchange = None
    upstream.lender.forget(upstream)
    upstream.transport.set_protocol(cast(asyncio.Protocol, far))
    early = client.hand_over(near)
    client.context.clients.add(near)
    if client.blocked:  # Its transport will not say so again.
        near.pause_writing()
    client.transport.resume_reading()
    near.data_received(early)


class _End(Swept):
    """One connection of a tunnel. What it reads, it writes to the other."""

    other: "_End"

    def __init__(self, context: Context, transport: asyncio.Transport, timeout: float) -> None:
        Connection.__init__(self, context.turn)
        self.connection_made(transport)
        self._context = context
        self._timeout = timeout
        self._active_at = perf_counter()
        self._at_eof = False
        self._lost = False

    def data_received(self, data: bytes) -> None:
        self._active_at = perf_counter()
        if not self.other.transport.is_closing():
            self.other.transport.write(data)

    def eof_received(self) -> bool:
        self._at_eof = True
        mine, theirs = self.transport, self.other.transport
        can_half_close = mine.can_write_eof() and theirs.can_write_eof()
        if can_half_close and not (self.other._at_eof or theirs.is_closing()):
            theirs.write_eof()
            return True
        return False

    def connection_lost(self, error: Exception | None) -> None:
        self._lost = True
        self.other.transport.close()
        if self.other._lost:
            self._context.clients -= {self, self.other}

    def pause_writing(self) -> None:
        if not self.other.transport.is_closing():
            self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        self._active_at = perf_counter()
        if not (self.other._at_eof or self.other.transport.is_closing()):
            self.other.transport.resume_reading()

    def check_deadlines(self, now: float) -> None:
        if now - max(self._active_at, self.other._active_at) > self._timeout:
            self.transport.abort()
            self.other.transport.abort()
            self._context.clients.discard(self)
