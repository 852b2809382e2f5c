"""The private connection between the supervisor and one worker."""

import asyncio
import mmap
import os
import pickle
import socket
import weakref
from typing import Any

from proxy.net.files import nameless_file

FILES_AT_ONCE = 128


class SharedTable:
    """A ring's table in a nameless file, which workers map rather than copy."""

    def __init__(self, table: memoryview) -> None:
        with nameless_file(table) as file:
            self.fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.fd)


def map_table(fd: int) -> memoryview:
    return memoryview(mmap.mmap(fd, 0, access=mmap.ACCESS_READ))


class Channel:
    """Pickled messages on one socket; descriptors on a second, since streams cannot carry them."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, files: socket.socket
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._unsent: list[bytes] = []
        self.files = files

    @classmethod
    async def open(cls, messages: socket.socket, files: socket.socket) -> "Channel":
        files.setblocking(False)
        return cls(*await asyncio.open_unix_connection(sock=messages, limit=1 << 20), files)

    @property
    def backlog(self) -> int:
        """How many bytes the other end has yet to take."""
        return self._writer.transport.get_write_buffer_size()

    def send(self, message: object) -> None:
        """The messages of one turn of the loop leave together, so they wake the other end once."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent += len(data).to_bytes(4), data

    def _flush(self) -> None:
        pieces, self._unsent = self._unsent, []
        if pieces and not self._writer.is_closing():
            self._writer.writelines(pieces)

    async def receive(self) -> Any:
        """The next message, or None once the other end has gone."""
        try:
            size = int.from_bytes(await self._reader.readexactly(4))
            return pickle.loads(await self._reader.readexactly(size))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    def send_files(self, fds: list[int]) -> None:
        """Send descriptors ahead of the message that refers to them."""
        for start in range(0, len(fds), FILES_AT_ONCE):
            socket.send_fds(self.files, [b"."], fds[start : start + FILES_AT_ONCE])

    def receive_files(self, count: int) -> list[int]:
        """Those of one call of `send_files`."""
        fds: list[int] = []
        while len(fds) < count:
            if not (some := socket.recv_fds(self.files, 1, FILES_AT_ONCE)[1]):
                raise OSError("a descriptor from the supervisor has not arrived")
            fds += some
        return fds

    @classmethod
    async def offer(cls, files: socket.socket) -> "Channel":
        """Send a new socket for messages to a worker that waits in `reopen`. Raise OSError."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(files, [b"."], [theirs.fileno()])
        return await cls.open(ours, files)

    async def reopen(self) -> "Channel | None":
        """Wait for a new supervisor's `offer`. None if its process has ended instead."""
        await self.close_messages()
        loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.files.fileno(), is_readable.set)
        try:
            await is_readable.wait()
            (fd,) = self.receive_files(1)
        except OSError:
            return None
        finally:
            loop.remove_reader(self.files.fileno())
        return await self.open(socket.socket(fileno=fd), self.files)

    async def close(self) -> None:
        """Send what is queued, if the other end is still there, and close."""
        self.files.close()
        await self.close_messages()

    async def close_messages(self) -> None:
        self._flush()
        self._writer.close()
        await asyncio.gather(self._writer.wait_closed(), return_exceptions=True)
