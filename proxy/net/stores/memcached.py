"""A connection to memcached (1.6.13 and later)."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Final
from urllib.parse import unquote_to_bytes

from librt.strings import BytesWriter
from mypy_extensions import i64

from proxy.net import failures
from proxy.net.connection import Turn
from proxy.net.dialing import Login
from proxy.net.failures import Failure, NodeError, bad_reply, store_error, unfit
from proxy.net.stores import memcached_copies
from proxy.net.stores.base import ABSENT, RESERVED, StoreConnection, Swap
from proxy.net.stores.dialect import Dialect, Item
from proxy.net.stores.dialogue import Steps
from proxy.net.stores.memcached_binary import MemcachedBinary
from proxy.net.stores.memcached_rules import CLAIM_SECONDS, run_in
from proxy.net.stores.memcached_text import (
    MemcachedDialect,
    Reply,
    classic_swap,
    meta_command,
    read_reply,
    write_swap,
)
from proxy.net.stores.pipelined import BATCH_TIMEOUT
from proxy.protocols.memcached.replies import MAX_LINE, measure
from proxy.protocols.scanning import is_printable

# Before this, meta commands took no binary keys, and answered OK rather than HD.
OLDEST_VERSION: Final = (1, 6, 13)

# The settings that a stamped store must not have turned off.
_NEEDED: Final = {
    b"cas_enabled": "memcached runs with -C, but keys cannot be moved safely without CAS",
    b"dump_enabled": "memcached runs with -X, but keys cannot be moved unless they can be listed",
    b"lru_crawler": "memcached runs with no_lru_crawler, but its keys cannot be listed without",
}

_UNREACHED_TOKEN: Final = b"%d" % (2**64 - 1)
_OUT_OF_STEP: Final = bad_reply("it is not the meta protocol of memcached")
_NO_SAFE_SWAP: Final = unfit(
    "memcached runs with -M and -B ascii, so this key is unsafe to swap"
).failure


class Memcached(StoreConnection):
    dialect: ClassVar[Dialect] = MemcachedDialect(has_flags=True, peek_bytes=0)
    out_of_step: ClassVar[Failure] = _OUT_OF_STEP

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._dump: asyncio.StreamReader | None = None
        self._settings: dict[bytes, bytes] = {}  # the server's, once a swap has needed them
        self._binary: StoreConnection | None = None
        self._opening_binary = asyncio.Lock()

    def data_received(self, data: bytes) -> None:
        if self._dump is None:
            StoreConnection.data_received(self, data)
        else:
            self._dump.feed_data(data)

    def measure(self, data: bytes, at: i64, left: i64) -> tuple[i64, i64, i64]:
        return measure(data, at, left)

    def decode(self, data: bytes, start: i64, end: i64) -> Any:
        return read_reply(data, start, end)

    @property
    def is_idle(self) -> bool:
        return not self.owed and (self._binary is None or self._binary.is_idle)

    def close(self, failure: Failure = failures.TERMINATED) -> None:
        if self._binary:
            self._binary.close(failure)
        super().close(failure)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        if self._dump is not None:
            self._dump.feed_eof()

    async def log_in(self, login: Login, timeout: float) -> None:
        (stats,) = await self.ask([b"stats\r\n"], timeout)
        try:
            version = tuple(map(int, re.findall(rb"[0-9]+", stats[b"version"])[:3]))
            self.run = run_in(stats)
        except (TypeError, KeyError, ValueError):
            raise NodeError(_OUT_OF_STEP) from None
        if version < OLDEST_VERSION:
            found, needed = (".".join(map(str, v)) for v in (version, OLDEST_VERSION))
            raise unfit(f"the node is memcached {found}, but the proxy needs {needed} or later")

    async def check(self, login: Login, timeout: float) -> None:
        settings, _ = await self.ask([b"stats settings\r\n", b"mn\r\n"], timeout)
        for name, cause in _NEEDED.items():
            if login.stamped_prefix is not None and settings.get(name) == b"no":
                raise unfit(cause)

    @staticmethod
    def holds_command(key: bytes) -> bytes:
        return meta_command(b"mg", key, b" s u")

    @staticmethod
    def says_held(reply: Any) -> bool:
        return isinstance(reply, Reply) and not reply.is_placeholder

    @staticmethod
    def count_command(key: bytes) -> bytes:
        return meta_command(b"ma", key, b" v")

    @staticmethod
    def swap_command(key: bytes, token: bytes, item: Item | None) -> bytes:
        if item is not None and is_printable(key):
            return classic_swap(key, token, item)
        out = BytesWriter()
        write_swap(out, key, token, item)
        return out.getvalue()

    @staticmethod
    def has_swapped(reply: Reply) -> bool:
        return reply.code == b"HD"

    async def swap(
        self, swaps: Sequence[Swap], timeout: float = BATCH_TIMEOUT, counted: bool = True
    ) -> list[bool | Failure]:
        """An `ms` whose item does not fit drops the key's value, even if the token has changed.

        So clients' keys that have no `cas` are swapped apart, with more care.
        """
        settled = await self._settle_awkward(swaps, timeout, counted)
        rest = [swap for index, swap in enumerate(swaps) if index not in settled]
        results = iter(await super().swap(rest, timeout, counted))
        return [settled[i] if i in settled else next(results) for i in range(len(swaps))]

    async def _settle_awkward(
        self, swaps: Sequence[Swap], timeout: float, counted: bool
    ) -> dict[int, bool | Failure]:
        """The results, by index, of the swaps that must not be left to `ms`."""
        awkward = {
            index: (key, token, item)
            for index, (key, token, item) in enumerate(swaps)
            if item and not is_printable(key) and RESERVED not in key
        }
        if not awkward:
            return {}
        if not self._settings:
            (self._settings,) = await self.ask([b"stats settings\r\n"], timeout)
        if self._settings.get(b"evictions") == b"off":
            done = await self._swap_in_binary(list(awkward.values()), timeout, counted)
            return dict(zip(awkward, done, strict=True))
        # This server may drop any key for want of memory, but must not for an item that is too
        # large. A `cas` that can store nothing finds those.
        trials = [
            classic_swap(b"_" * len(k), _UNREACHED_TOKEN, item) for k, _, item in awkward.values()
        ]
        replies = await self.ask(trials, timeout, tolerant=True)
        return {i: r for i, r in zip(awkward, replies, strict=True) if type(r) is Failure}

    async def _swap_in_binary(
        self, swaps: Sequence[Swap], timeout: float, counted: bool
    ) -> Sequence[bool | Failure]:
        try:
            if self._settings.get(b"binding_protocol") == b"ascii":
                raise NodeError(_NO_SAFE_SWAP)
            async with self._opening_binary:
                if not (self._binary and self._binary.is_open):
                    self._binary = await self.open_beside(MemcachedBinary)
        except NodeError as error:
            return [replace(error.failure, lost=False, refused=True)] * len(swaps)
        done = await self._binary.swap(swaps, timeout)
        await self.ask([b"mn\r\n"], timeout, writes=counted)  # to raise the count
        return done

    async def scan(self, prefix: bytes, take: Callable[[list[bytes]], bool]) -> bool:
        self._dump = dump = asyncio.StreamReader()
        dump.set_transport(self.transport)
        deadline = time.monotonic() + BATCH_TIMEOUT
        while True:
            self._require_open()
            # `metadump all` follows the LRU lists, and under load skips most keys.
            self.transport.write(b"lru_crawler metadump hash\r\n")
            partial, last = b"", b""
            while not last:
                *lines, partial = (partial + await _read_some(dump, partial)).split(b"\n")
                keys = (line.partition(b" ")[0][4:] for line in lines if line[:4] == b"key=")
                if not take([key for key in map(unquote_to_bytes, keys) if key.startswith(prefix)]):
                    return False
                # From 1.6.43 on, a dump begins with OK.
                if lines and not lines[-1].startswith((b"key=", b"OK")):
                    last = lines[-1].strip()
            if last == b"END":
                self._dump = None
                return True
            # The crawler does one job at a time, and none while the hash table grows.
            if not last.startswith((b"BUSY", b"ERROR locked")) or time.monotonic() > deadline:
                raise NodeError(store_error(last.decode(errors="replace")))
            await asyncio.sleep(0.05)

    async def look(
        self, keys: Sequence[bytes], timeout: float = BATCH_TIMEOUT
    ) -> list[tuple[Item | None, bytes]]:
        replies = await self.ask([meta_command(b"mg", key, b" v f c") for key in keys], timeout)
        if any(reply and reply.flags[b"c"] == b"0" for reply in replies):
            raise unfit("memcached runs with -C, so it cannot compare values")
        return [
            (self.dialect.item_in(reply), reply.flags[b"c"] if reply else ABSENT)
            for reply in replies
        ]

    async def claim(self, keys: Sequence[bytes]) -> list[bytes | Failure | None]:
        # On a miss, N makes a placeholder. It is marked W for us, and Z for whoever comes later.
        commands = [meta_command(b"mg", key, b" c s u N%d" % CLAIM_SECONDS) for key in keys]
        return [
            (reply.flags[b"c"] if reply.is_placeholder else None)
            if isinstance(reply, Reply)
            else reply or store_error("out of memory")
            for reply in await self.ask(commands, tolerant=True)
        ]

    async def fill(self, swaps: Sequence[Swap]) -> list[bool | Failure]:
        return await self.swap(swaps)

    async def void_claims(self, keys: Sequence[bytes]) -> None:
        """A set or a delete does that itself. Other commands must mind the placeholder."""

    def pinning(self, keys: list[bytes]) -> Steps[list[bytes | Failure]]:
        return memcached_copies.pinning(self, keys)

    def overwriting(self, swaps: list[Swap]) -> Steps[list[bool | Failure]]:
        return memcached_copies.overwriting(self, swaps)

    def exporting(self, keys: list[bytes], limit: int = 0) -> Steps[list[Item | None]]:
        return memcached_copies.exporting(self, keys)


async def _read_some(dump: asyncio.StreamReader, partial: bytes) -> bytes:
    try:
        async with asyncio.timeout(6 * BATCH_TIMEOUT):
            data = await dump.read(1 << 16)
    except TimeoutError:
        raise NodeError(failures.READ_TIMEOUT) from None
    if not data or len(partial) > MAX_LINE:
        raise NodeError(failures.TERMINATED)
    return data
