"""A WebSocket: after the handshake, bytes are copied both ways until both have ended."""

from __future__ import annotations

import asyncio
from time import perf_counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from proxy.worker.listeners.downstream import Downstream
    from proxy.worker.pools.upstream import Upstream
    from proxy.worker.worker import Worker


def open_tunnel(downstream: Downstream, upstream: Upstream) -> None:
    """Take both connections over. The tunnel counts as a client, but not against the pool."""
    client = _End(downstream.worker, downstream.transport)
    node = _End(downstream.worker, upstream.transport)
    client.other, node.other = node, client
    upstream.exchange = None
    upstream.pool.forget(upstream)
    upstream.transport.set_protocol(node)
    early = downstream.hand_over(client)
    downstream.worker.clients.add(client)
    if downstream.blocked:  # Its transport will not say so again.
        client.pause_writing()
    downstream.transport.resume_reading()
    client.data_received(early)


class _End(asyncio.Protocol):
    """One connection of a tunnel. What it reads, it writes to the other."""

    other: _End

    def __init__(self, worker: Worker, transport: asyncio.Transport) -> None:
        self._worker = worker
        self._transport = transport
        self._active_at = perf_counter()
        self._at_eof = False
        self._lost = False

    def data_received(self, data: bytes) -> None:
        self._active_at = perf_counter()
        if not self.other._transport.is_closing():
            self.other._transport.write(data)

    def eof_received(self) -> bool:
        self._at_eof = True
        mine, theirs = self._transport, self.other._transport
        can_half_close = mine.can_write_eof() and theirs.can_write_eof()
        if can_half_close and not (self.other._at_eof or theirs.is_closing()):
            theirs.write_eof()
            return True
        return False

    def connection_lost(self, error: Exception | None) -> None:
        self._lost = True
        self.other._transport.close()
        if self.other._lost:
            self._worker.clients -= {self, self.other}

    def pause_writing(self) -> None:
        if not self.other._transport.is_closing():
            self.other._transport.pause_reading()

    def resume_writing(self) -> None:
        self._active_at = perf_counter()
        if not (self.other._at_eof or self.other._transport.is_closing()):
            self.other._transport.resume_reading()

    def check_deadlines(self, now: float) -> None:
        if now - max(self._active_at, self.other._active_at) > self._worker.config.read_timeout:
            self._transport.abort()
            self.other._transport.abort()
            self._worker.clients.discard(self)
