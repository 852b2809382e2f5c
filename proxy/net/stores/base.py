"""What the proxy itself asks of a store, whichever its protocol."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Final, Self

from proxy.net import failures
from proxy.net.connection import Turn
from proxy.net.dialing import Dialer, Endpoint, Login
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.dialect import Dialect, Item
from proxy.net.stores.dialogue import Steps, converse
from proxy.net.stores.pipelined import BATCH_TIMEOUT, Pipelined

# The proxy's own keys follow the prefix with this, which no client's key may contain.
RESERVED: Final = b"\x00ringproxy-"
STAMP: Final = RESERVED + b"stamp"
COUNT: Final = RESERVED + b"count"
# The token of a key that has neither a value nor a placeholder.
ABSENT: Final = b""
# How often a command is tried whose key changes between a look at it and the command.
MAX_ATTEMPTS: Final = 50


# A key, the token that it must still have, and its new item or None to delete it.
Swap = tuple[bytes, bytes, Item | None]


class StoreConnection(Pipelined):
    dialect: ClassVar[Dialect]
    # Whether a restart can bring back older contents.
    has_snapshots: ClassVar[bool] = False

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self.run = ""  # differs each time that the server is started
        self._nonce, self._tokens = secrets.token_hex(8), 0
        self._way: tuple[Dialer, Endpoint, float]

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

    def new_token(self) -> bytes:
        self._tokens += 1
        return f"{self._nonce}{self._tokens}".encode()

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

    async def export(self, keys: Sequence[bytes]) -> list[Item | None]:
        return await converse(self.exporting(list(keys))) if keys else []

    # What each protocol supplies.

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

    def pinning(self, keys: list[bytes]) -> Steps[list[bytes | Failure]]:
        """A token for each key, with or without a value. It lasts until the key is overwritten."""
        raise NotImplementedError

    def overwriting(self, swaps: list[Swap]) -> Steps[list[bool | Failure]]:
        """As `swap`, with the tokens of `pinning`. A key that is refused may lose its value."""
        raise NotImplementedError

    def exporting(self, keys: list[bytes], limit: int = 0) -> Steps[list[Item | None]]:
        """With a `limit`, a list, a set or the like that takes more bytes is given as TOO_LARGE."""
        raise NotImplementedError
