"""What the proxy's connections share: they leave work until the end of the loop's turn.

A write wakes the process at the other end, which costs more than the write. When a turn's writes
leave together, most find it awake already. And our own code is quicker when it runs for many
requests on end, with no system calls between them to evict it from the CPU's caches.
"""

import asyncio
import contextlib
import select
import socket
import struct
from collections import deque
from typing import Final, cast

# More than this is written at once, so that backpressure acts before the next read.
MAX_DEFERRED: Final = 16 * 1024


class Turn:
    """What is put off until the end of the loop's turn: first the reads, and then the writes."""

    __slots__ = ("reads", "writes", "is_due", "call_soon")

    def __init__(self) -> None:
        self.reads: deque[Connection] = deque()
        self.writes: deque[Connection] = deque()
        self.is_due = False
        self.call_soon = asyncio.get_running_loop().call_soon

    def schedule(self) -> None:
        """Call after adding to either queue, unless `is_due` already."""
        self.is_due = True
        self.call_soon(self._finish)

    def _finish(self) -> None:
        reads, writes = self.reads, self.writes
        try:
            while reads:
                (connection := reads.popleft()).read_buffer()
            while writes:
                (connection := writes.popleft()).flush()
        except Exception:
            connection.transport.abort()  # as the loop does for a bug in `data_received`
            raise
        finally:
            self.is_due = False
            if reads or writes:  # One connection's exception must not strand the others.
                self.schedule()


class Connection:
    """An asyncio protocol in all but its base, which a compiled class could not have."""

    __slots__ = ("transport", "_turn", "_deferred", "_skip")

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._deferred = b""
        self._skip = 0  # bytes at the start of the next write that have been sent in advance

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # A paused TLS transport would read on, and at EOF drop what it had not delivered.
        if hasattr(transport, "set_read_buffer_limits"):
            transport.set_read_buffer_limits(high=1, low=0)

    def data_received(self, data: bytes) -> None:
        raise NotImplementedError

    def eof_received(self) -> bool:
        """Return whether the connection stays open for writing."""
        return False

    def connection_lost(self, error: Exception | None) -> None:
        pass

    def pause_writing(self) -> None:
        pass

    def resume_writing(self) -> None:
        pass

    def read_buffer(self) -> None:
        """Called for a connection that has put itself among the turn's reads."""

    def write(self, data: bytes) -> None:
        if self._deferred:
            data = self._deferred + data
        else:
            turn = self._turn
            turn.writes.append(self)
            if not turn.is_due:
                turn.schedule()
        self._deferred = data
        if len(data) > MAX_DEFERRED:
            self.flush()

    def write_early(self, start: bytes) -> None:
        """Send the start of the next write in advance, unless that has been done."""
        self.flush()
        if not self._skip:
            self.write(start)
            self.flush()
            self._skip = len(start)

    def flush(self) -> None:
        data, self._deferred = self._deferred, b""
        if data and not self.transport.is_closing():
            if self._skip:
                data, self._skip = data[self._skip :], 0
            self.transport.write(data)

    def has_event(self, events: int) -> bool:
        """Whether the kernel has one of these poll events for the socket, or an error."""
        sock = self.transport.get_extra_info("socket")
        if sock is None or sock.fileno() < 0:
            # A TLS transport gives up its socket a turn before it says that it is lost.
            return not self.transport.can_write_eof()
        poller = select.poll()
        poller.register(sock.fileno(), events)
        return bool(poller.poll(0))

    def bare_fd(self) -> int | None:
        """The descriptor, if the transport can be bypassed: it has no TLS, and nothing to send."""
        transport = self.transport
        if self._deferred or transport.is_closing() or transport.get_write_buffer_size():
            return None
        sock = transport.get_extra_info("socket") if transport.can_write_eof() else None
        return sock.fileno() if sock else None

    def discard_on_close(self) -> None:
        """Make closing reset the connection, and drop whatever the kernel has yet to deliver."""
        if (sock := self.transport.get_extra_info("socket")) and sock.fileno() >= 0:
            with contextlib.suppress(OSError):  # macOS refuses if the other end has reset it.
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def was_reset(self) -> bool:
        sock = self.transport.get_extra_info("socket")
        if sock is None or self.transport.is_closing():
            return False
        try:
            return bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
        except OSError:
            return True
