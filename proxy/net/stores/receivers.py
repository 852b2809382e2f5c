"""Where the replies of a store go. Each is handed over as its **frame**: the bytes that came."""

import asyncio
from collections.abc import Callable
from typing import Any

from mypy_extensions import i64

from proxy.net import failures
from proxy.net.connection import MAX_DEFERRED, Connection
from proxy.net.failures import Failure
from proxy.protocols.scanning import cut


class Source(Connection):
    """A store's connection, as a receiver sees it."""

    heard_at: float  # when bytes last came, by `perf_counter`; a sweep sets it back to 0

    def decode(self, data: bytes, start: i64, end: i64) -> Any:
        """A frame's meaning. An error is a Failure, and bytes are a hit for `get_command`."""
        raise NotImplementedError


class Receiver:
    """Whoever waits for a frame. It is given that by `receive`, or else told why not by `lose`."""

    __slots__ = ()

    def expects(self) -> int:
        """How many replies make up its frame."""
        return 1

    def has_room_for(self, size: int) -> bool:
        """Asked while a frame grows over several reads. If not, it is dropped."""
        return True

    def receive(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        raise NotImplementedError

    def lose(self, failure: Failure) -> None:
        raise NotImplementedError


class Replies(Receiver):
    """Gathers so many replies, each as its meaning or its frame; or else as a Failure."""

    def __init__(self, count: int, as_frames: bool = False) -> None:
        self.all: list[Any] = []
        self.are_all_in = asyncio.Event()
        self._count = count
        self._as_frames = as_frames

    def receive(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        self._add(data[start:end] if self._as_frames else source.decode(data, start, end))

    def lose(self, failure: Failure) -> None:
        self._add(failure)

    def _add(self, reply: Any) -> None:
        self.all.append(reply)
        if len(self.all) == self._count:
            self.are_all_in.set()


class Writes(Receiver):
    """Holds back the replies to a batch of writes until one more has come, which is the count."""

    def __init__(self, on_count: Callable[[int], None]) -> None:
        self.writers: list[Receiver] = []
        self._frames: list[bytes] = []
        self._last = b""
        self._size = 0
        self._on_count = on_count

    def expects(self) -> int:
        got = len(self._frames)
        return self.writers[got].expects() if got < len(self.writers) else 1

    def has_room_for(self, size: int) -> bool:
        got = len(self._frames)
        return got == len(self.writers) or self.writers[got].has_room_for(self._size + size)

    def receive(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        frames = self._frames
        if len(frames) < len(self.writers):
            size = int(end - start)
            if size > MAX_DEFERRED and not self.has_room_for(size):
                return frames.append(b"")
            self._last = cut(data, start, end, self._last)
            self._size += size
            return frames.append(self._last)
        count = source.decode(data, start, end)
        self._on_count(int(count) if type(count) is int or type(count) is bytes else 0)
        for index, writer in enumerate(self.writers):
            frame = frames[index]
            if len(frame):
                writer.receive(source, frame, 0, len(frame))
            else:
                writer.lose(failures.NO_ROOM)

    def lose(self, failure: Failure) -> None:
        if len(self._frames) < len(self.writers):
            return self._frames.append(b"")
        for writer in self.writers:
            writer.lose(failure)
