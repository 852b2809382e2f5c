"""A pipelined connection to a store, whichever its protocol."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from proxy.http import answers
from proxy.http.answers import Answer, HttpError
from proxy.link.connection import Connection, Turn
from proxy.link.dialing import Dialer, Endpoint, Login

# How long the supervisor waits for the replies to a batch of commands.
BATCH_TIMEOUT = 10
# A claim that its mover has abandoned goes away by itself.
CLAIM_SECONDS = 30


@dataclass(frozen=True)
class Failure:
    """Stands in for a reply: the store's own error or, if `lost`, the end of the connection."""

    answer: Answer
    lost: bool = False

    @classmethod
    def of_store(cls, message: str, status: int = 502) -> Self:
        return cls(
            answers.failure(status, "http_protocol_error", f"the node says: {message[:200]}")
        )


@dataclass(frozen=True)
class Item:
    """A stored value with all that a move must keep. `seconds` is None if it never expires."""

    value: bytes
    seconds: float | None
    flags: int = 0


# Takes a reply: for `get_command`, bytes are a hit, and all else but a Failure is a miss.
Callback = Callable[[Any], None]


class StoreConnection(Connection):
    """Replies come in the order of the commands, and each goes to its command's callback."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self.callbacks: deque[Callback] = deque()
        self.heard = False  # set whenever bytes arrive
        self.is_open = True

    @classmethod
    async def open(
        cls, dialer: Dialer, endpoint: Endpoint, login: Login, timeout: float, turn: Turn
    ) -> Self:
        """Connect and log in, or raise HttpError."""
        connection = await dialer.connect(endpoint, lambda: cls(turn), timeout)
        try:
            await connection.log_in(login, timeout)
        except BaseException:
            connection.close()
            raise
        return connection

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # A write that has been given up on must not be retransmitted, and land after a newer one.
        self.discard_on_close()

    def send(self, command: bytes, callback: Callback) -> None:
        self.callbacks.append(callback)
        self.write(command)

    async def ask(
        self, commands: Sequence[bytes], timeout: float = BATCH_TIMEOUT, tolerant: bool = False
    ) -> list[Any]:
        """The replies. Raise HttpError for any Failure or, if `tolerant`, only for a lost one."""
        if not self.is_open:
            raise HttpError(answers.TERMINATED)
        replies: list[Any] = []
        finished = asyncio.Event()

        def collect(reply: Any) -> None:
            replies.append(reply)
            if len(replies) == len(commands):
                finished.set()

        if commands:
            self.callbacks.extend([collect] * len(commands))
            self.write(b"".join(commands))
            try:
                async with asyncio.timeout(timeout):
                    await finished.wait()
            except TimeoutError:
                self.close(answers.READ_TIMEOUT)
        for reply in replies:
            if isinstance(reply, Failure) and (reply.lost or not tolerant):
                raise HttpError(reply.answer)
        return replies

    def close(self, answer: Answer = answers.TERMINATED) -> None:
        """Drop the connection, and fail the commands that have had no reply."""
        self.is_open = False
        self.transport.abort()
        while self.callbacks:
            self.callbacks.popleft()(Failure(answer, lost=True))

    def eof_received(self) -> None:
        self.close()

    def connection_lost(self, error: Exception | None) -> None:
        self.close()

    async def ping(self, timeout: float) -> None:
        await self.ask([self.ping_command()], timeout)

    async def delete(self, keys: Sequence[bytes], timeout: float = BATCH_TIMEOUT) -> None:
        await self.ask([self.delete_command(key) for key in keys], timeout)

    # What each protocol supplies.

    @staticmethod
    def key_fault(key: bytes) -> str | None:
        """Why the store cannot hold this key."""
        raise NotImplementedError

    async def log_in(self, login: Login, timeout: float) -> None:
        """Raise HttpError if the store must not be used."""

    async def mark_swept(self, login: Login) -> None:
        """Note that nothing is left from before the store last started."""

    @staticmethod
    def ping_command() -> bytes:
        raise NotImplementedError

    @staticmethod
    def get_command(key: bytes) -> bytes:
        raise NotImplementedError

    @staticmethod
    def set_command(key: bytes, value: bytes, seconds: int | None) -> bytes:
        raise NotImplementedError

    @staticmethod
    def delete_command(key: bytes) -> bytes:
        raise NotImplementedError

    def scan(self, prefix: bytes) -> AsyncIterator[list[bytes]]:
        """Every key with the prefix, some at a time. Nothing else may be asked meanwhile."""
        raise NotImplementedError

    async def claim(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Put a placeholder, which reads as a miss, at each key that has no value.

        Return a token for each placeholder, and None where there is a value.
        """
        raise NotImplementedError

    async def export(self, keys: Sequence[bytes]) -> list[Item | None]:
        raise NotImplementedError

    async def fill(self, claims: Sequence[tuple[bytes, bytes, Item | None]]) -> list[bool]:
        """Replace each (key, token)'s placeholder by the item, or remove it if there is none.

        Return False where the placeholder had gone. An item that the store has no room for
        counts as placed and then evicted.
        """
        raise NotImplementedError
