"""A pipelined connection to a store, whichever its protocol."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Final, Self

from proxy.net import failures
from proxy.net.connection import Connection, Turn
from proxy.net.dialing import Dialer, Endpoint, Login
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.dialect import Dialect, Item
from proxy.net.stores.receivers import Receiver, Replies, Writes

# How long to wait for the replies to a batch of commands.
BATCH_TIMEOUT: Final = 10

# The proxy's own keys follow the prefix with this, which no client's key may contain.
RESERVED: Final = b"\x00ringproxy-"
STAMP: Final = RESERVED + b"stamp"
COUNT: Final = RESERVED + b"count"
# The token of a key that has neither a value nor a placeholder.
ABSENT: Final = b""


# A key, the token that it must still have, and its new item or None to delete it.
Swap = tuple[bytes, bytes, Item | None]


class StoreConnection(Connection):
    """Replies come in the order of the commands, and each goes to its command's receiver.

    In a store that has a stamp, each batch of writes ends by raising the store's count, and
    no write is answered before that has been. So contents that lack a write have a lower count.
    """

    dialect: ClassVar[Dialect]
    # Whether a restart can bring back older contents.
    has_snapshots: ClassVar[bool] = False

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self.heard = False  # set whenever bytes arrive
        self.is_open = True
        self.run = ""  # differs each time that the server is started
        self.on_count: Callable[[int], None] = lambda _: None  # takes 0 if the count is missing
        self._count_command = b""
        self._way: tuple[Dialer, Endpoint, float]
        self._writes: Writes | None = None  # of this turn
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
            self._writes = batch = self._writes or Writes(self.on_count)
            batch.writers.append(receiver)
            receiver = batch
        self._newest_last.append(receiver)
        self.write(command)

    def flush(self) -> None:
        if self._writes is not None:
            self._deferred += self._count_command
            self._newest_last.append(self._writes)
            self._writes = None
        Connection.flush(self)

    def deliver(self, reply: Any) -> None:
        """Call only while a reply is `owed`."""
        if not self._oldest_last:
            self._oldest_last, self._newest_last = self._newest_last, self._oldest_last
            self._oldest_last.reverse()
        self._oldest_last.pop().receive(reply)

    async def ask(
        self,
        commands: Sequence[bytes],
        timeout: float = BATCH_TIMEOUT,
        *,
        tolerant: bool = False,
        writes: bool = False,
    ) -> list[Any]:
        """The replies. Raise NodeError for any Failure or, if `tolerant`, only for a lost one."""
        self._require_open()
        replies = Replies(len(commands))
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
        while self.owed:
            self.deliver(replace(failure, lost=True))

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

    # What each protocol supplies.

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
        """Put a placeholder, which reads as a miss, at each key that has no value.

        Return a token for each placeholder, whoever put it there, and None where there is a value.
        """
        raise NotImplementedError

    async def export(self, keys: Sequence[bytes]) -> list[Item | None]:
        raise NotImplementedError
