"""A connection to Redis (6 and later). hiredis decodes the replies that the proxy has to read."""

import re
from collections.abc import Callable, Sequence
from hashlib import sha1
from typing import Any, ClassVar, Final

import hiredis
from hiredis import ProtocolError, Reader
from mypy_extensions import i64

from proxy.net.connection import Turn
from proxy.net.dialing import Login
from proxy.net.failures import Failure, NodeError, bad_reply, store_error, unfit
from proxy.net.stores import redis_copies
from proxy.net.stores import redis_scripts as lua
from proxy.net.stores.base import ABSENT, RESERVED, StoreConnection, Swap
from proxy.net.stores.dialect import Dialect, Item
from proxy.net.stores.dialogue import Steps
from proxy.net.stores.pipelined import BATCH_TIMEOUT
from proxy.net.stores.redis_scripts import CLAIMED, OLD_CLAIM
from proxy.protocols.resp.frames import BULK, INTEGER, command, is_null, measure
from proxy.protocols.scanning import line_end, number_in

MAX_KEY: Final = 4096
# Redis makes a copy of each reply, so what is asked for at once must be bounded.
PEEK_BYTES: Final = 128 << 10
_LAST_PEEKED: Final = b"%d" % (PEEK_BYTES - 1)

# Its own annotation allows only one word.
pack_command: Final[Callable[[tuple[object, ...]], bytes]] = hiredis.pack_command  # type: ignore[assignment]

_OUT_OF_STEP: Final = bad_reply("it is not Redis's protocol")


def _token(value: bytes | None) -> bytes:
    return ABSENT if value is None else sha1(value, usedforsecurity=False).hexdigest().encode()


class RedisDialect(Dialect):
    def key_fault(self, key: bytes) -> str | None:
        if len(key) > MAX_KEY:
            return f"the key is too long: the limit is {MAX_KEY:,} bytes with the prefix"
        return None

    def get_command(self, key: bytes) -> bytes:
        return command([b"GET", key])

    def peek_command(self, key: bytes) -> bytes:
        return command([b"GETRANGE", key, b"0", _LAST_PEEKED])

    def size_command(self, key: bytes) -> bytes:
        return command([b"STRLEN", key])

    def set_command(self, key: bytes, value: bytes, seconds: int | None, flags: int) -> bytes:
        return command(
            [b"SET", key, value, b"EX", b"%d" % seconds] if seconds else [b"SET", key, value]
        )

    def delete_command(self, key: bytes) -> bytes:
        return command([b"DEL", key, key + CLAIMED])


class Redis(StoreConnection):
    dialect: ClassVar[Dialect] = RedisDialect(has_flags=False, peek_bytes=PEEK_BYTES)
    out_of_step: ClassVar[Failure] = _OUT_OF_STEP
    has_snapshots: ClassVar[bool] = True

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._new_reader()

    def _new_reader(self) -> None:
        reader = Reader(replyError=store_error)  # type: ignore[arg-type]
        self._feed: Callable[[bytes], None] = reader.feed
        self._next_reply: Callable[[], Any] = reader.gets

    def measure(self, data: bytes, at: i64, left: i64) -> tuple[i64, i64, i64]:
        return measure(data, at, left)

    def decode(self, data: bytes, start: i64, end: i64) -> Any:
        if data[start] == BULK and not is_null(data, start):
            value = data[line_end(data, start) + 2 : end - 2]
            return None if value.startswith(OLD_CLAIM) else value
        if data[start] == INTEGER and (number := number_in(data, start + 1, end - 2)) >= 0:
            return number
        self._feed(data[start:end])
        try:
            return self._next_reply()
        except ProtocolError:
            self._new_reader()
            return _OUT_OF_STEP

    async def log_in(self, login: Login, timeout: float) -> None:
        commands = []
        if login.password:
            commands.append(pack_command(("AUTH", login.username or "default", login.password)))
        if login.is_resp3:
            commands.append(pack_command(("HELLO", 3)))
        if login.database:
            commands.append(pack_command(("SELECT", login.database)))
        if login.stamped_prefix is not None:
            commands.append(pack_command(("INFO", "server")))
        replies = await self.ask(commands, timeout)
        if login.stamped_prefix is not None:
            run = re.search(rb"run_id:(\w+)", replies[-1])
            self.run = run[1].decode() if run else "unknown"

    async def check(self, login: Login, timeout: float) -> None:
        """Redis looks at permissions before arguments, so none of these has to do anything."""
        key = (login.stamped_prefix or b"") + RESERVED + b"check"
        trials: list[tuple[object, ...]] = [("PING",)]
        if login.stamped_prefix is not None:
            trials += [(verb, key) for verb in ("GET", "STRLEN", "TYPE", "PTTL", "DEL")]
            trials += [("GETRANGE", key, 0, 0), ("SET", key, "", "XX"), ("SCAN", "x")]
            trials.append(("EVAL", "return 1", 1, key))
            trials.append(("INCRBY", key, "x"))
        if login.needs_dump:
            trials += [("DUMP", key), ("RESTORE", key, "x", ""), ("MEMORY", "USAGE", key)]
        if login.needs_multi:  # Were it refused, a transaction's commands would run one by one.
            trials += [("MULTI",), ("EXEC",)]
        replies = await self.ask(list(map(pack_command, trials)), timeout, tolerant=True)
        for (verb, *_), reply in zip(trials, replies, strict=True):
            if isinstance(reply, Failure):
                error = NodeError(reply)
                if "READONLY" in str(error):
                    raise unfit("the node is a read-only replica; promote it first")
                if "NOPERM" in str(error) or "unknown command" in str(error):
                    raise unfit(f"the proxy needs the command {verb}, but {error}")
                if "LOADING" in str(error) or "NOAUTH" in str(error) or "BUSY" in str(error):
                    raise error

    @staticmethod
    def holds_command(key: bytes) -> bytes:
        return pack_command(("EVAL", lua.HELD, 1, key))

    @staticmethod
    def says_held(reply: Any) -> bool:
        return type(reply) is int

    @staticmethod
    def count_command(key: bytes) -> bytes:
        return pack_command(("EVAL", lua.COUNT, 1, key))

    @staticmethod
    def swap_command(key: bytes, token: bytes, item: Item | None) -> bytes:
        script = lua.EVEN_IF_FULL + lua.SWAP if RESERVED in key else lua.SWAP
        return pack_command(("EVAL", script, 1, key, token, *_storing(item)[1:]))

    @staticmethod
    def has_swapped(reply: Any) -> bool:
        return bool(reply)

    async def scan(self, prefix: bytes, take: Callable[[list[bytes]], bool]) -> bool:
        pattern = re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", prefix) + b"*"
        cursor = b"0"
        while True:
            scan = pack_command(("SCAN", cursor, "MATCH", pattern, "COUNT", 1000))
            ((cursor, keys),) = await self.ask([scan])
            if not take([key.removesuffix(CLAIMED) for key in keys]):
                return False
            if cursor == b"0":
                return True

    async def look(
        self, keys: Sequence[bytes], timeout: float = BATCH_TIMEOUT
    ) -> list[tuple[Item | None, bytes]]:
        values = await self.ask([self.dialect.get_command(key) for key in keys], timeout)
        return [(None if value is None else Item(value), _token(value)) for value in values]

    async def claim(self, keys: Sequence[bytes]) -> list[bytes | Failure | None]:
        ours = self.new_token()
        commands = [pack_command(("EVAL", lua.CLAIM, 2, key, key + CLAIMED, ours)) for key in keys]
        replies = await self.ask(commands, tolerant=True)
        return [None if self.says_held(reply) else reply for reply in replies]

    async def fill(self, swaps: Sequence[Swap]) -> list[bool | Failure]:
        commands = [
            pack_command(("EVAL", lua.FILL, 2, key, key + CLAIMED, token, *_storing(item)))
            for key, token, item in swaps
        ]
        replies = await self.ask(commands, tolerant=True, writes=True)
        return [reply if type(reply) is Failure else bool(reply) for reply in replies]

    async def void_claims(self, keys: Sequence[bytes]) -> None:
        await self.ask([command([b"DEL", *[key + CLAIMED for key in keys]])])

    def pinning(self, keys: list[bytes]) -> Steps[list[bytes | Failure]]:
        return redis_copies.pinning(self, keys)

    def overwriting(self, swaps: list[Swap]) -> Steps[list[bool | Failure]]:
        return redis_copies.overwriting(self, swaps)

    def exporting(self, keys: list[bytes], limit: int = 0) -> Steps[list[Item | None]]:
        return redis_copies.exporting(self, keys, limit)


def _storing(item: Item | None) -> tuple[object, ...]:
    """The command that stores an item, less its key."""
    if item is None:
        return ()
    milliseconds = redis_copies.milliseconds_of(item)
    if item.is_dump:
        return "RESTORE", milliseconds, item.value
    return ("SET", item.value, "PX", milliseconds) if milliseconds else ("SET", item.value)
