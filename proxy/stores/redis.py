"""Redis's RESP2 (Redis 6 and later), read and written by hiredis."""

import re
import secrets
from collections.abc import AsyncIterator, Callable, Sequence

import hiredis
from hiredis import ProtocolError, Reader

from proxy.http import answers
from proxy.http.answers import HttpError
from proxy.link.connection import Turn
from proxy.link.dialing import Login
from proxy.stores.base import BATCH_TIMEOUT, CLAIM_SECONDS, Failure, Item, StoreConnection

MAX_KEY = 4096
RUN_KEY = b"\x00ringproxy-run"

# Its own annotation allows only one word.
pack_command: Callable[[tuple[object, ...]], bytes] = hiredis.pack_command  # type: ignore[assignment]

_PLACEHOLDER = b"\x00ringproxy is moving this key\x00"
_OUT_OF_STEP = answers.bad_response("it is not Redis's protocol").answer

# WATCH would not do: deleting a key that does not exist trips no watch. An older placeholder is
# taken over, so that its mover loses.
_CLAIM = f"""
local kind = redis.call('TYPE', KEYS[1]).ok
if kind == 'none' or (kind == 'string' and
        redis.call('GETRANGE', KEYS[1], 0, #ARGV[2] - 1) == ARGV[2]) then
    redis.call('SET', KEYS[1], ARGV[1], 'EX', {CLAIM_SECONDS})
    return 1
end
return 0"""
# With no further arguments, the placeholder is only removed.
_FILL = """
if redis.pcall('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1])
if ARGV[2] then redis.pcall('SET', KEYS[1], unpack(ARGV, 2)) end
return 1"""


class Redis(StoreConnection):
    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._reader = Reader(replyError=Failure.of_store, notEnoughData=...)  # type: ignore[arg-type]

    def data_received(self, data: bytes) -> None:
        self.heard = True
        reader, callbacks = self._reader, self.callbacks
        reader.feed(data)
        try:
            while (reply := reader.gets()) is not ...:
                if not callbacks:
                    return self.close(_OUT_OF_STEP)
                if type(reply) is bytes and reply.startswith(_PLACEHOLDER):
                    reply = None
                callbacks.popleft()(reply)
        except ProtocolError:
            self.close(_OUT_OF_STEP)

    async def log_in(self, login: Login, timeout: float) -> None:
        commands = []
        if login.password:
            commands.append(pack_command(("AUTH", login.username or "default", login.password)))
        if login.database:
            commands.append(pack_command(("SELECT", login.database)))
        await self.ask(commands, timeout)
        if login.run_key:
            # A snapshot brings back values that were overwritten since, and with them the note of
            # an earlier run. The note is a hash, so that sweeps and moves pass over it.
            run = await self._run_id(timeout)
            note = [("HSETNX", login.run_key, "run", run), ("HGET", login.run_key, "run")]
            _, noted = await self.ask(list(map(pack_command, note)), timeout, tolerant=True)
            if isinstance(noted, bytes) and noted != run:
                raise HttpError(answers.RESTORED)

    async def mark_swept(self, login: Login) -> None:
        if login.run_key:
            run = await self._run_id(BATCH_TIMEOUT)
            await self.ask([pack_command(("HSET", login.run_key, "run", run))])

    async def _run_id(self, timeout: float) -> bytes:
        (info,) = await self.ask([pack_command(("INFO", "server"))], timeout)
        return bytes(info).partition(b"run_id:")[2].partition(b"\r")[0]

    @staticmethod
    def key_fault(key: bytes) -> str | None:
        if len(key) > MAX_KEY:
            return f"the key is too long: the limit is {MAX_KEY:,} bytes with the prefix"
        return "the key is the proxy's own" if key.endswith(RUN_KEY) else None

    @staticmethod
    def ping_command() -> bytes:
        return pack_command((b"PING",))

    @staticmethod
    def get_command(key: bytes) -> bytes:
        return pack_command((b"GET", key))

    @staticmethod
    def set_command(key: bytes, value: bytes, seconds: int | None) -> bytes:
        return pack_command((b"SET", key, value, *((b"EX", seconds) if seconds else ())))

    @staticmethod
    def delete_command(key: bytes) -> bytes:
        return pack_command((b"DEL", key))

    async def scan(self, prefix: bytes) -> AsyncIterator[list[bytes]]:
        pattern = re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", prefix) + b"*"
        cursor = b"0"
        while True:
            # A key of another type was not written through the proxy.
            command = ("SCAN", cursor, "MATCH", pattern, "COUNT", 1000, "TYPE", "string")
            ((cursor, keys),) = await self.ask([pack_command(command)])
            yield keys
            if cursor == b"0":
                return

    async def claim(self, keys: Sequence[bytes]) -> list[bytes | None]:
        token = _PLACEHOLDER + secrets.token_bytes(8)
        commands = [pack_command(("EVAL", _CLAIM, 1, key, token, _PLACEHOLDER)) for key in keys]
        return [token if claimed else None for claimed in await self.ask(commands)]

    async def export(self, keys: Sequence[bytes]) -> list[Item | None]:
        commands = [pack_command((verb, key)) for key in keys for verb in ("GET", "PTTL")]
        replies = await self.ask(commands)
        return [
            Item(value, None if milliseconds == -1 else milliseconds / 1000)
            if value is not None and (milliseconds == -1 or milliseconds > 0)
            else None
            for value, milliseconds in zip(replies[::2], replies[1::2], strict=True)
        ]

    async def fill(self, claims: Sequence[tuple[bytes, bytes, Item | None]]) -> list[bool]:
        commands = []
        for key, token, item in claims:
            value = (item.value,) if item else ()
            lifetime = ("PX", round(item.seconds * 1000)) if item and item.seconds else ()
            commands.append(pack_command(("EVAL", _FILL, 1, key, token, *value, *lifetime)))
        return [bool(placed) for placed in await self.ask(commands)]
