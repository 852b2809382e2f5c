"""memcached's meta commands (1.6 and later)."""

import asyncio
import re
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes

from proxy.http import answers
from proxy.http.answers import HttpError
from proxy.link.connection import Turn
from proxy.stores.base import BATCH_TIMEOUT, CLAIM_SECONDS, Failure, Item, StoreConnection

MAX_LINE = 4096
MAX_VALUE = 1 << 30
# memcached reads a longer lifetime as a date.
THIRTY_DAYS = 30 * 86400

# Turns each byte that cannot stand in a command into 0; thrice as quick as a pattern's search.
_UNSAFE_AS_ZERO = bytes(byte if 32 < byte != 127 else 0 for byte in range(256))
_value_line = re.compile(rb"VA ([0-9]{1,10})((?: [^\r]*)?)\r\n").match
_LOST_PLACE = object()
_CODES = frozenset([b"HD", b"NF", b"NS", b"EX", b"MN"])
_OUT_OF_STEP = answers.bad_response("it is not the meta protocol of memcached 1.6").answer


@dataclass(frozen=True)
class Reply:
    """Any reply but a plain hit, a miss or an error. `flags` maps each letter to its argument."""

    code: bytes
    flags: dict[bytes, bytes]
    value: bytes = b""

    @classmethod
    def parse(cls, words: list[bytes], value: bytes = b"") -> "Reply":
        return cls(words[0], {word[:1]: word[1:] for word in words[1:]}, value)

    @property
    def is_placeholder(self) -> bool:
        return b"W" in self.flags or b"Z" in self.flags


def _command(verb: bytes, key: bytes, rest: bytes) -> bytes:
    """`rest` begins with a space. In base64, no byte of a key can be read as protocol."""
    if 0 in key.translate(_UNSAFE_AS_ZERO):
        return b"%b %b%b b\r\n" % (verb, b64encode(key), rest)
    return b"".join((verb, b" ", key, rest, b"\r\n"))


def _store(key: bytes, value: bytes, seconds: int | None, more: bytes = b"") -> bytes:
    expiry = seconds or 0
    if expiry > THIRTY_DAYS:
        expiry = min(int(time.time()) + expiry, 2**31 - 1)
    line = _command(b"ms", key, b" %d T%d%b" % (len(value), expiry, more))
    return b"".join((line, value, b"\r\n"))


def _read_line(line: bytes) -> Any:
    """The reply that a line without a value stands for."""
    if line == b"EN":
        return None
    if line[:2] in _CODES and line[2:3] in b" ":
        return Reply.parse(line.split())
    if line.startswith(b"SERVER_ERROR"):
        message = line.decode(errors="replace")
        return Failure.of_store(message, 413 if "too large" in message else 502)
    return _LOST_PLACE  # After any other error, more lines may be on their way.


class Memcached(StoreConnection):
    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._pieces: list[bytes] = []  # of a reply that is not yet whole
        self._missing = 0  # the least number of bytes that it lacks
        self._dump: asyncio.StreamReader | None = None

    def data_received(self, data: bytes) -> None:
        self.heard = True
        if self._dump is not None:
            return self._dump.feed_data(data)
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data, self._pieces = b"".join(self._pieces), []
        start, size, callbacks = 0, len(data), self.callbacks
        while start < size:
            if not callbacks:
                return self.close(_OUT_OF_STEP)
            reply: Any
            if hit := _value_line(data, start):
                line_end = hit.end()
                end = line_end + int(hit[1]) + 2
                if end > size:
                    return self._keep(data[start:], end - size)
                reply = data[line_end : end - 2]
                if hit[2]:
                    reply = Reply.parse([b"VA", *hit[2].split()], reply)
            elif (end := data.find(b"\r\n", start) + 2) > 1:
                reply = _read_line(data[start : end - 2])
                if reply is _LOST_PLACE:
                    return self.close(_OUT_OF_STEP)
            elif size - start > MAX_LINE:
                return self.close(_OUT_OF_STEP)
            else:
                return self._keep(data[start:], 1)
            start = end
            callbacks.popleft()(reply)

    def _keep(self, data: bytes, missing: int) -> None:
        self._pieces, self._missing = [data], missing
        if missing > MAX_VALUE:
            self.close(_OUT_OF_STEP)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        if self._dump is not None:
            self._dump.feed_eof()

    @staticmethod
    def key_fault(key: bytes) -> str | None:
        if len(key) > 186 and (len(key) > 250 or 0 in key.translate(_UNSAFE_AS_ZERO)):
            return "the key is too long: 250 bytes with the prefix, or 186 with spaces or controls"
        return None

    @staticmethod
    def ping_command() -> bytes:
        return b"mn\r\n"

    @staticmethod
    def get_command(key: bytes) -> bytes:
        return _command(b"mg", key, b" v")

    @staticmethod
    def set_command(key: bytes, value: bytes, seconds: int | None) -> bytes:
        return _store(key, value, seconds)

    @staticmethod
    def delete_command(key: bytes) -> bytes:
        return _command(b"md", key, b"")

    async def scan(self, prefix: bytes) -> AsyncIterator[list[bytes]]:
        self._dump = dump = asyncio.StreamReader()
        dump.set_transport(self.transport)
        # `metadump all` follows the LRU lists, and under load skips most keys.
        self.write(b"lru_crawler metadump hash\r\n")
        partial = b""
        while True:
            try:
                async with asyncio.timeout(6 * BATCH_TIMEOUT):
                    data = await dump.read(1 << 16)
            except TimeoutError:
                raise HttpError(answers.READ_TIMEOUT) from None
            if not data or len(partial) > MAX_LINE:
                raise HttpError(answers.TERMINATED)
            *lines, partial = (partial + data).split(b"\n")
            last = lines.pop().strip() if lines and not lines[-1].startswith(b"key=") else None
            if last not in (None, b"END"):  # such as BUSY, while another dump is running
                raise HttpError(Failure.of_store(last.decode(errors="replace")).answer)
            keys = (unquote_to_bytes(line.partition(b" ")[0][4:]) for line in lines)
            yield [key for key in keys if key.startswith(prefix)]
            if last:
                self._dump = None
                return

    async def claim(self, keys: Sequence[bytes]) -> list[bytes | None]:
        # N makes an empty item on a miss. It is marked W for us, and Z for whoever comes later.
        replies = await self.ask(
            [_command(b"mg", key, b" c u N%d" % CLAIM_SECONDS) for key in keys]
        )
        if None in replies:
            raise HttpError(Failure.of_store("no memory for a placeholder").answer)
        return [reply.flags[b"c"] if reply.is_placeholder else None for reply in replies]

    async def export(self, keys: Sequence[bytes]) -> list[Item | None]:
        items: list[Item | None] = []
        for reply in await self.ask([_command(b"mg", key, b" v f t u") for key in keys]):
            seconds = 0 if reply is None or reply.is_placeholder else int(reply.flags[b"t"])
            lifetime = None if seconds < 0 else seconds
            items.append(Item(reply.value, lifetime, int(reply.flags[b"f"])) if seconds else None)
        return items

    async def fill(self, claims: Sequence[tuple[bytes, bytes, Item | None]]) -> list[bool]:
        commands = [
            _store(key, item.value, int(item.seconds or 0), b" F%d C%b" % (item.flags, token))
            if item
            else _command(b"md", key, b" C" + token)
            for key, token, item in claims
        ]
        replies = await self.ask(commands, tolerant=True)
        return [isinstance(reply, Failure) or reply.code == b"HD" for reply in replies]
