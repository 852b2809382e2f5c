"""The little of memcached's binary protocol that a server which never evicts (`-M`) calls for.

When `ms` finds no memory it drops the key's value, whatever its condition, and `cas` takes no key
with spaces. The binary REPLACE and ADD take any key, and leave it as it is if they fail.
"""

import struct
from typing import Any, ClassVar, Final

from mypy_extensions import i64

from proxy.net.dialing import Login
from proxy.net.failures import Failure, NodeError, bad_reply
from proxy.net.stores.base import ABSENT, StoreConnection
from proxy.net.stores.dialect import Item
from proxy.net.stores.memcached_rules import expiry, refusal, run_in

# Magic, opcode, the lengths of the key and of the extras, status, the length of the body, CAS.
_HEADER: Final = struct.Struct(">BBHBxHI4xQ")
_HEADER_SIZE: Final = 24
_REQUEST, _RESPONSE = 0x80, 0x81
_ADD, _REPLACE, _STAT = 0x02, 0x03, 0x10
_CONDITION_FAILED: Final = (0x01, 0x02, 0x05)  # not found, exists, not stored
_MAX_BODY: Final = 4096
_OUT_OF_STEP: Final = bad_reply("it is not the binary protocol of memcached")


class MemcachedBinary(StoreConnection):
    """Good only for a `swap` that stores items."""

    out_of_step: ClassVar[Failure] = _OUT_OF_STEP

    def measure(self, data: bytes, at: i64, left: i64) -> tuple[i64, i64, i64]:
        while len(data) - at >= _HEADER_SIZE:
            magic, opcode, key_size, _, _, size, _ = _HEADER.unpack_from(data, at)
            if magic != _RESPONSE or size > _MAX_BODY:
                return at, 1, 0
            needed: i64 = _HEADER_SIZE + size
            if len(data) - at < needed:
                return at, 1, needed
            at += needed
            if not (opcode == _STAT and key_size):  # Statistics end with one that has no name.
                return at, 0, 1
        return at, 1, _HEADER_SIZE

    def decode(self, data: bytes, start: i64, end: i64) -> Any:
        statistics: dict[bytes, bytes] = {}
        while True:
            _, opcode, key_size, _, status, size, _ = _HEADER.unpack_from(data, start)
            body = data[start + _HEADER_SIZE : start + _HEADER_SIZE + size]
            start += _HEADER_SIZE + len(body)
            if status and status not in _CONDITION_FAILED:
                return refusal(body)
            if start == end:
                return statistics if opcode == _STAT else status == 0
            statistics[body[:key_size]] = body[key_size:]

    async def log_in(self, login: Login, timeout: float) -> None:
        (stats,) = await self.ask([_HEADER.pack(_REQUEST, _STAT, 0, 0, 0, 0, 0)], timeout)
        try:
            self.run = run_in(stats)
        except (TypeError, KeyError, ValueError):
            raise NodeError(_OUT_OF_STEP) from None

    @staticmethod
    def swap_command(key: bytes, token: bytes, item: Item | None) -> bytes:
        assert item
        opcode, cas = (_ADD, 0) if token == ABSENT else (_REPLACE, int(token))
        extras = struct.pack(">II", item.flags, expiry(item.seconds))
        body = extras + key + item.value
        return _HEADER.pack(_REQUEST, opcode, len(key), len(extras), 0, len(body), cas) + body

    @staticmethod
    def has_swapped(reply: Any) -> bool:
        return reply is True
