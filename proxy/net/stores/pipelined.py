"""Sending commands to a store in batches, and finding each one's reply."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, ClassVar, Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from proxy.net import failures
from proxy.net.connection import MAX_DEFERRED, Turn
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.receivers import Receiver, Replies, Source, Writes
from proxy.protocols.inbox import Inbox

# How long to wait for the replies to a batch of commands.
BATCH_TIMEOUT: Final = 10
MAX_REPLY: Final = (1 << 30) + (1 << 20)
# More than this is written at once, and not at the end of the turn.
MAX_GATHERED: Final = 32 << 10


class Pipelined(Source):
    """Replies come in the order of the commands, and each goes to its command's receiver.

    In a store that has a stamp, each batch of writes ends by raising the store's count, and
    no write is answered before that has been. So contents that lack a write have a lower count.
    """

    out_of_step: ClassVar[Failure]

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self.heard_at = 0.0
        self.is_open = True
        self.on_count: Callable[[int], None] = lambda _: None  # takes 0 if the count is missing
        self._count_command = b""
        self._commands = BytesWriter()  # these two of this turn
        self._writes: Writes | None = None
        self._inbox = Inbox()
        self._begun: list[bytes] = []  # these five of a frame that is not yet whole
        self._begun_size = 0
        self._is_dropped = False
        self._values_left: i64 = 0
        self._bytes_needed: i64 = 1
        # A queue as two stacks, since compiled code is quick with lists and not with deques.
        self._newest_last: list[Receiver] = []
        self._oldest_last: list[Receiver] = []

    def measure(self, data: bytes, at: i64, left: i64) -> tuple[i64, i64, i64]:
        """As `resp.frames.measure`."""
        raise NotImplementedError

    def _require_open(self) -> None:
        if not self.is_open:
            raise NodeError(failures.TERMINATED)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # A write that has been given up on must not be retransmitted, and land after a newer one.
        self.discard_on_close()

    @property
    def owed(self) -> int:
        """How many commands have had no reply."""
        return len(self._newest_last) + len(self._oldest_last)

    @property
    def is_idle(self) -> bool:
        return not self.owed

    def send(self, command: bytes, receiver: Receiver, writes: bool = False) -> None:
        if writes and len(self._count_command):
            batch = self._writes
            if batch is None:
                self._writes = batch = Writes(self.on_count)
            batch.writers.append(receiver)
            receiver = batch
        self._newest_last.append(receiver)
        if not len(self._commands):
            self._turn.flush_later(self)
        if len(command) > MAX_DEFERRED:
            self._send_gathered(command)
        else:
            self._commands.write(command)
            if len(self._commands) > MAX_GATHERED:
                self.flush()

    def flush(self) -> None:
        if self._writes is not None:
            self._commands.write(self._count_command)
            self._newest_last.append(self._writes)
            self._writes = None
        if len(self._commands):
            self._send_gathered(b"")

    def _send_gathered(self, large: bytes) -> None:
        gathered = self._commands.getvalue()
        self._commands.truncate(0)
        if not self._is_closing():
            self.transport.writelines([gathered, large]) if len(large) else self._send(gathered)

    def data_received(self, data: bytes) -> None:
        self.heard_at, inbox = perf_counter(), self._inbox
        inbox.feed(data)
        while self.is_open and inbox.has(self._bytes_needed):
            if not (self._oldest_last or self._newest_last):
                return self.close(self.out_of_step)
            receiver, data, start = self._next_receiver(), inbox.data, inbox.at
            end, left, needed = self.measure(data, start, self._values_left or receiver.expects())
            inbox.at, self._values_left, self._bytes_needed = end, left, needed
            if left:
                self._oldest_last.append(receiver)
                if not needed:
                    return self.close(self.out_of_step)
            if left or self._begun_size:
                self._piece_together(receiver, data[start:end], is_last=not left)
            else:
                receiver.receive(self, data, start, end)

    def _piece_together(self, receiver: Receiver, piece: bytes, is_last: bool) -> None:
        """A frame for which there is no room is read to its end all the same."""
        self._begun_size += len(piece)
        size = self._begun_size
        if size > MAX_GATHERED and (size > MAX_REPLY or not receiver.has_room_for(size)):
            self._is_dropped = True
            self._begun.clear()
        elif len(piece) and not self._is_dropped:
            self._begun.append(piece)
        if is_last:
            frame = b"".join(self._begun)
            self._begun, self._begun_size, self._is_dropped = [], 0, False
            if len(frame):
                receiver.receive(self, frame, 0, len(frame))
            else:
                receiver.lose(failures.NO_ROOM)

    def _next_receiver(self) -> Receiver:
        """Call only while a reply is `owed`."""
        if not self._oldest_last:
            self._oldest_last, self._newest_last = self._newest_last, self._oldest_last
            self._oldest_last.reverse()
        return self._oldest_last.pop()

    async def ask(
        self,
        commands: Sequence[bytes],
        timeout: float = BATCH_TIMEOUT,
        *,
        tolerant: bool = False,
        writes: bool = False,
        as_frames: bool = False,
    ) -> list[Any]:
        """The replies. Raise NodeError for any Failure or, if `tolerant`, only for a lost one."""
        self._require_open()
        replies = Replies(len(commands), as_frames)
        if commands:
            for command in commands:
                self.send(command, replies, writes)
            try:
                async with asyncio.timeout(timeout):
                    await replies.are_all_in.wait()
            except TimeoutError:
                self.close(failures.READ_TIMEOUT)
        for reply in replies.all:
            if isinstance(reply, Failure) and (reply.lost or not tolerant):
                raise NodeError(reply)
        return replies.all

    def close(self, failure: Failure = failures.TERMINATED) -> None:
        """Drop the connection, and fail the commands that have had no reply."""
        self.is_open = False
        self.transport.abort()
        self.flush()
        self._inbox, self._begun, lost = Inbox(), [], replace(failure, lost=True)
        while self.owed:
            self._next_receiver().lose(lost)

    def eof_received(self) -> bool:
        self.close()
        return False

    def connection_lost(self, error: Exception | None) -> None:
        self.close()
