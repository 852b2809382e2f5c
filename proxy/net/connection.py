"""What the proxy's connections share: they leave work until the end of the loop's turn.

A write wakes the process at the other end, which costs more than the write. When a turn's writes
leave together, most find it awake already. And our own code is quicker when it runs for many
requests on end, with no system calls between them to evict it from the CPU's caches.
"""

import asyncio
import contextlib
import fcntl
import select
import socket
import struct
import sys
import termios
from collections.abc import Callable
from typing import Any, Final, cast

from proxy.protocols.scanning import joined

# More than this is written at once, so that backpressure acts before the next read.
MAX_DEFERRED: Final = 16 * 1024


class Turn:
    """What is put off until the end of the loop's turn: first the reads, and then the writes."""

    __slots__ = ("_reads", "_writes", "_is_due", "_loop", "_finish_turn", "call_soon", "call_later")

    def __init__(self) -> None:
        self._reads: list[Connection] = []
        self._writes: list[Connection] = []
        self._is_due = False
        self._loop = asyncio.get_running_loop()
        self._finish_turn: Callable[[], None] = self._finish  # bound once
        self.call_soon: Callable[[Callable[[], None]], object] = self._loop.call_soon
        self.call_later: Callable[[float, Callable[[], None]], Any] = self._loop.call_later

    def read_later(self, connection: "Connection") -> None:
        self._reads.append(connection)
        self._schedule()

    def flush_later(self, connection: "Connection") -> None:
        self._writes.append(connection)
        self._schedule()

    def _schedule(self) -> None:
        if not self._is_due:
            self._is_due = True
            self.call_soon(self._finish_turn)

    def _finish(self) -> None:
        while self._reads or self._writes:
            is_reading = bool(self._reads)
            queue = self._reads if is_reading else self._writes
            for connection in queue:  # It may grow meanwhile.
                try:
                    connection.read_buffer() if is_reading else connection.flush()
                except Exception as error:  # As for a bug in `data_received`, the others go on.
                    connection.transport.abort()
                    report = {"message": "Fatal error on a connection", "exception": error}
                    self._loop.call_exception_handler(report)
            queue.clear()
        self._is_due = False


class Connection:
    """An asyncio protocol in all but its base, which a compiled class could not have."""

    __slots__ = ("transport", "_turn", "_deferred", "_skip", "_send", "_is_closing")

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._deferred = b""
        self._skip = 0  # bytes at the start of the next write that have been sent in advance

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = own = cast(asyncio.Transport, transport)
        self._send: Callable[[bytes], None] = own.write  # these two bound once
        self._is_closing: Callable[[], bool] = own.is_closing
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
        """Called for a connection that has called `read_later`."""

    def write(self, data: bytes) -> None:
        if not len(self._deferred):
            self._turn.flush_later(self)
        self._deferred = joined(self._deferred, data)
        if len(self._deferred) > MAX_DEFERRED:
            self.flush()

    def write_message(self, head: bytes, body: bytes) -> None:
        """As `write`, with no copy of a large body."""
        if len(body) <= MAX_DEFERRED or not len(head) or len(self._deferred) or self._skip:
            self.write(joined(head, body))
        elif not self._is_closing():
            self.transport.writelines([head, body])

    def write_early(self, start: bytes) -> None:
        """Send the start of the next write in advance, unless that has been done."""
        self.flush()
        if not self._skip:
            self.write(start)
            self.flush()
            self._skip = len(start)

    def flush(self) -> None:
        data, self._deferred = self._deferred, b""
        if len(data) and not self._is_closing():
            if self._skip:
                data, self._skip = data[self._skip :], 0
            self._send(data)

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

    def undelivered(self) -> int:
        """The bytes that the kernel has taken from us, and the other end has yet to."""
        sock = self.transport.get_extra_info("socket")
        if sys.platform != "linux" or sock is None or sock.fileno() < 0:
            return 0
        return int.from_bytes(fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4)), sys.byteorder)

    def keep_alive(self) -> None:
        """Have the kernel find out if the other end vanishes while the connection is idle."""
        if (sock := self.transport.get_extra_info("socket")) and sock.fileno() >= 0:
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                if sys.platform == "linux":
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 300)

    def was_reset(self) -> bool:
        sock = self.transport.get_extra_info("socket")
        if sock is None or self.transport.is_closing():
            return False
        try:
            return bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
        except OSError:
            return True
