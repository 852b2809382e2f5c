"""Redis's RESP2 (Redis 6 and later), read and written by hiredis."""

import re
import secrets
from collections.abc import Callable, Sequence
from hashlib import sha1
from typing import Any, ClassVar, Final, NamedTuple

import hiredis
from hiredis import ProtocolError, Reader

from proxy.net.connection import Turn
from proxy.net.dialing import Login
from proxy.net.failures import Failure, NodeError, bad_reply, store_error, unfit
from proxy.net.stores.base import ABSENT, BATCH_TIMEOUT, RESERVED, StoreConnection
from proxy.net.stores.dialect import Dialect, Item

MAX_KEY: Final = 4096
# Redis makes a copy of each reply, so what is asked for at once must be bounded.
PEEK_BYTES: Final = 128 << 10
_LAST_PEEKED: Final = b"%d" % (PEEK_BYTES - 1)

# Its own annotation allows only one word.
pack_command: Final[Callable[[tuple[object, ...]], bytes]] = hiredis.pack_command  # type: ignore[assignment]

_PLACEHOLDER: Final = b"\x00ringproxy is moving this key\x00"
_OUT_OF_STEP: Final = bad_reply("it is not Redis's protocol")

# WATCH would not do: deleting a key that does not exist trips no watch. A placeholder has no
# lifetime, or the volatile-ttl policy would evict each before it could be filled.
_CLAIM: Final = """
local kind = redis.call('TYPE', KEYS[1]).ok
if kind == 'none' then redis.call('SET', KEYS[1], ARGV[1]) return ARGV[1] end
if kind == 'string' and redis.call('GETRANGE', KEYS[1], 0, #ARGV[2] - 1) == ARGV[2] then
    return redis.call('GET', KEYS[1])
end"""
# With no further arguments, the key is deleted.
_SWAP: Final = """
local old = redis.call('GET', KEYS[1])
if (old and redis.sha1hex(old) or '') ~= ARGV[1] then return 0 end
if ARGV[2] then redis.call('SET', KEYS[1], unpack(ARGV, 2)) else redis.call('DEL', KEYS[1]) end
return 1"""
# A full Redis lets a script go on once it has begun to write, and the stamp must be kept up.
_EVEN_IF_FULL: Final = "redis.call('DEL', KEYS[1] .. '-')"
_COUNT: Final = f"""
if redis.call('GET', KEYS[1]) then {_EVEN_IF_FULL} return redis.call('INCRBY', KEYS[1], 1) end"""


class _Placeholder(NamedTuple):
    value: bytes


def _token(value: bytes | _Placeholder | None) -> bytes:
    if value is None:
        return ABSENT
    data = value.value if isinstance(value, _Placeholder) else value
    return sha1(data, usedforsecurity=False).hexdigest().encode()


class RedisDialect(Dialect):
    def key_fault(self, key: bytes) -> str | None:
        if len(key) > MAX_KEY:
            return f"the key is too long: the limit is {MAX_KEY:,} bytes with the prefix"
        return None

    def get_command(self, key: bytes) -> bytes:
        return pack_command((b"GET", key))

    def peek_command(self, key: bytes) -> bytes:
        return pack_command((b"GETRANGE", key, b"0", _LAST_PEEKED))

    def size_command(self, key: bytes) -> bytes:
        return pack_command((b"STRLEN", key))

    def set_command(self, key: bytes, value: bytes, seconds: int | None, flags: int) -> bytes:
        return pack_command(
            (b"SET", key, value, b"EX", seconds) if seconds else (b"SET", key, value)
        )

    def delete_command(self, key: bytes) -> bytes:
        return pack_command((b"DEL", key))


class Redis(StoreConnection):
    dialect: ClassVar[Dialect] = RedisDialect(has_flags=False, peek_bytes=PEEK_BYTES)
    has_snapshots: ClassVar[bool] = True

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        reader = Reader(replyError=store_error, notEnoughData=...)  # type: ignore[arg-type]
        self._feed: Callable[[bytes], None] = reader.feed
        self._next_reply: Callable[[], Any] = reader.gets

    def data_received(self, data: bytes) -> None:
        self.heard = True
        self._feed(data)
        try:
            while (reply := self._next_reply()) is not ...:
                if not self.owed:
                    return self.close(_OUT_OF_STEP)
                if type(reply) is bytes and reply.startswith(_PLACEHOLDER):
                    reply = _Placeholder(reply)
                self.deliver(reply)
        except ProtocolError:
            self.close(_OUT_OF_STEP)

    async def log_in(self, login: Login, timeout: float) -> None:
        commands = []
        if login.password:
            commands.append(pack_command(("AUTH", login.username or "default", login.password)))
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
    def count_command(key: bytes) -> bytes:
        return pack_command(("EVAL", _COUNT, 1, key))

    @staticmethod
    def swap_command(key: bytes, token: bytes, item: Item | None) -> bytes:
        script = _EVEN_IF_FULL + _SWAP if RESERVED in key else _SWAP
        value = (item.value,) if item else ()
        lifetime = ("PX", round(item.seconds * 1000)) if item and item.seconds else ()
        return pack_command(("EVAL", script, 1, key, token, *value, *lifetime))

    @staticmethod
    def has_swapped(reply: Any) -> bool:
        return bool(reply)

    async def scan(self, prefix: bytes, take: Callable[[list[bytes]], bool]) -> bool:
        pattern = re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", prefix) + b"*"
        cursor = b"0"
        while True:
            # A key of another type was not written through the proxy.
            command = ("SCAN", cursor, "MATCH", pattern, "COUNT", 1000, "TYPE", "string")
            ((cursor, keys),) = await self.ask([pack_command(command)])
            if not take(keys):
                return False
            if cursor == b"0":
                return True

    async def look(
        self, keys: Sequence[bytes], timeout: float = BATCH_TIMEOUT
    ) -> list[tuple[Item | None, bytes]]:
        values = await self.ask([self.dialect.get_command(key) for key in keys], timeout)
        return [(Item(value) if type(value) is bytes else None, _token(value)) for value in values]

    async def claim(self, keys: Sequence[bytes]) -> list[bytes | Failure | None]:
        ours = _PLACEHOLDER + secrets.token_bytes(8)
        commands = [pack_command(("EVAL", _CLAIM, 1, key, ours, _PLACEHOLDER)) for key in keys]
        replies = await self.ask(commands, tolerant=True)
        return [_token(reply) if type(reply) is _Placeholder else reply for reply in replies]

    async def export(self, keys: Sequence[bytes]) -> list[Item | None]:
        commands = [pack_command((verb, key)) for key in keys for verb in ("GET", "PTTL")]
        replies = await self.ask(commands)
        return [
            Item(value, None if milliseconds == -1 else milliseconds / 1000)
            if type(value) is bytes and (milliseconds == -1 or milliseconds > 0)
            else None
            for value, milliseconds in zip(replies[::2], replies[1::2], strict=True)
        ]
