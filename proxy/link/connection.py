"""What the proxy's connections share: they write at the end of the loop's turn.

A write wakes the process at the other end, which costs more than the write. When a turn's writes
leave together, most find it awake already, and our own code runs unbroken by the kernel's.
"""

import asyncio
import socket
import struct
from typing import cast

# More than this is written at once, so that backpressure acts before the next read.
MAX_DEFERRED = 16 * 1024


class Outbox(list["Connection"]):
    """The connections that have something to write."""

    def __init__(self) -> None:
        self.call_soon = asyncio.get_running_loop().call_soon

    def flush(self) -> None:
        connections = self[:]
        self.clear()
        for connection in connections:
            connection.flush()


class Connection(asyncio.Protocol):
    __slots__ = ("transport", "_outbox", "_deferred", "_skip")

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._deferred = b""
        self._skip = 0  # bytes at the start of the next write that have been sent in advance

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # A paused TLS transport would read on, and at EOF drop what it had not delivered.
        if hasattr(transport, "set_read_buffer_limits"):
            transport.set_read_buffer_limits(high=1, low=0)

    def write(self, data: bytes) -> None:
        if self._deferred:
            data = self._deferred + data
        else:
            outbox = self._outbox
            if not outbox:
                outbox.call_soon(outbox.flush)
            outbox.append(self)
        self._deferred = data
        if len(data) > MAX_DEFERRED:
            self.flush()

    def flush(self) -> None:
        data, self._deferred = self._deferred, b""
        if data and not self.transport.is_closing():
            if self._skip:
                data, self._skip = data[self._skip :], 0
            self.transport.write(data)

    def discard_on_close(self) -> None:
        """Make closing reset the connection, and drop whatever the kernel has yet to deliver."""
        if (sock := self.transport.get_extra_info("socket")) and sock.fileno() >= 0:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
