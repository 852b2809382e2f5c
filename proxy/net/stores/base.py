"""A pipelined connection to a store, whichever its protocol."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, ClassVar, Final, Self

from librt.strings import BytesWriter
from mypy_extensions import i64

from proxy.net import failures
from proxy.net.connection import MAX_DEFERRED, Turn
from proxy.net.dialing import Dialer, Endpoint, Login
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.dialect import Dialect, Item
from proxy.net.stores.receivers import Receiver, Replies, Source, Writes
from proxy.protocols.inbox import Inbox

# How long to wait for the replies to a batch of commands.
BATCH_TIMEOUT: Final = 10
MAX_REPLY: Final = (1 << 30) + (1 << 20)
# More than this is written at once, and not at the end of the turn.
MAX_GATHERED: Final = 32 << 10

# The proxy's own keys follow the prefix with this, which no client's key may contain.
RESERVED: Final = b"\x00ringproxy-"
STAMP: Final = RESERVED + b"stamp"
COUNT: Final = RESERVED + b"count"
# The token of a key that has neither a value nor a placeholder.
ABSENT: Final = b""


# A key, the token that it must still have, and its new item or None to delete it.
Swap = tuple[bytes, bytes, Item | None]


class StoreConnection(Source):
    """Replies come in the order of the commands, and each goes to its command's receiver.

    In a store that has a stamp, each batch of writes ends by raising the store's count, and
    no write is answered before that has been. So contents that lack a write have a lower count.
    """

    dialect: ClassVar[Dialect]
    out_of_step: ClassVar[Failure]
    # Whether a restart can bring back older contents.
    has_snapshots: ClassVar[bool] = False

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self.heard_at = 0.0
        self.is_open = True
        self.run = ""  # differs each time that the server is started
        self.on_count: Callable[[int], None] = lambda _: None  # takes 0 if the count is missing
        self._count_command = b""
        self._way: tuple[Dialer, Endpoint, float]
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

    @classmethod
    async def open(
        cls, dialer: Dialer, endpoint: Endpoint, login: Login, timeout: float, turn: Turn
    ) -> Self:
        """Connect and log in, or raise NodeError."""
        connection = await dialer.connect(endpoint, lambda: cls(turn), timeout)
        try:
            await connection.log_in(login, timeout)
            if endpoint.run and endpoint.run != connection.run:
                raise NodeError(failures.RESTARTED)
        except BaseException:
            connection.close()
            raise
        connection._way = dialer, endpoint, timeout
        if login.stamped_prefix is not None:
            connection._count_command = cls.count_command(login.stamped_prefix + COUNT)
        return connection

    async def open_beside(self, protocol: type["StoreConnection"]) -> "StoreConnection":
        """Another connection to this very run of the server, unless this one closes first."""
        self._require_open()
        dialer, endpoint, timeout = self._way
        endpoint = replace(endpoint, run=self.run)
        other = await protocol.open(dialer, endpoint, Login(), timeout, self._turn)
        if not self.is_open:
            other.close()
        self._require_open()
        return other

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

    async def delete(self, keys: Sequence[bytes], timeout: float = BATCH_TIMEOUT) -> None:
        await self.ask([self.dialect.delete_command(key) for key in keys], timeout, writes=True)

    async def swap(
        self, swaps: Sequence[Swap], timeout: float = BATCH_TIMEOUT, counted: bool = True
    ) -> list[bool | Failure]:
        """Change each key that still has its token. Say whether it had, or why the store won't."""
        commands = [self.swap_command(*swap) for swap in swaps]
        replies = await self.ask(commands, timeout, tolerant=True, writes=counted)
        return [reply if type(reply) is Failure else self.has_swapped(reply) for reply in replies]

    async def holds(self, keys: Sequence[bytes]) -> list[bool]:
        replies = await self.ask([self.holds_command(key) for key in keys])
        return [self.says_held(reply) for reply in replies]

    # What each protocol supplies.

    def measure(self, data: bytes, at: i64, left: i64) -> tuple[i64, i64, i64]:
        """As `resp.frames.measure`."""
        raise NotImplementedError

    @staticmethod
    def holds_command(key: bytes) -> bytes:
        """Ask whether a key has a value, of any type."""
        raise NotImplementedError

    @staticmethod
    def says_held(reply: Any) -> bool:
        raise NotImplementedError

    async def log_in(self, login: Login, timeout: float) -> None:
        """Set `run`. Raise NodeError if the store must not be used."""
        raise NotImplementedError

    async def check(self, login: Login, timeout: float) -> None:
        """Raise NodeError unless the store answers, and allows all that will be asked of it."""
        raise NotImplementedError

    @staticmethod
    def count_command(key: bytes) -> bytes:
        """Add 1 to the key, if it exists."""
        raise NotImplementedError

    @staticmethod
    def swap_command(key: bytes, token: bytes, item: Item | None) -> bytes:
        raise NotImplementedError

    @staticmethod
    def has_swapped(reply: Any) -> bool:
        raise NotImplementedError

    async def scan(self, prefix: bytes, take: Callable[[list[bytes]], bool]) -> bool:
        """Give `take` every key with the prefix, some at a time. If it returns False, so does this.

        Nothing else may be asked meanwhile, or after such a stop.
        """
        raise NotImplementedError

    async def look(
        self, keys: Sequence[bytes], timeout: float = BATCH_TIMEOUT
    ) -> list[tuple[Item | None, bytes]]:
        """Each key's value and flags, and a token for `swap`. This counts as a use of the key."""
        raise NotImplementedError

    async def claim(self, keys: Sequence[bytes]) -> list[bytes | Failure | None]:
        """Lay claim to each key that has no value. It still reads as a miss.

        Return a token for each claim, whoever made it, and None where there is a value.
        """
        raise NotImplementedError

    async def fill(self, swaps: Sequence[Swap]) -> list[bool | Failure]:
        """As `swap`, with the tokens of claims. With no item, a claim is only withdrawn."""
        raise NotImplementedError

    async def void_claims(self, keys: Sequence[bytes]) -> None:
        """Call before a command that changes keys which may be moving here."""
        raise NotImplementedError

    async def export(self, keys: Sequence[bytes]) -> list[Item | None]:
        raise NotImplementedError
