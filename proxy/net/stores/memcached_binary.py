"""The little of memcached's binary protocol that a server which never evicts (`-M`) calls for.

When `ms` finds no memory it drops the key's value, whatever its condition, and `cas` takes no key
with spaces. The binary REPLACE and ADD take any key, and leave it as it is if they fail.
"""

import struct
from typing import Any, Final

from proxy.net.connection import Turn
from proxy.net.dialing import Login
from proxy.net.failures import NodeError, bad_reply
from proxy.net.stores.base import ABSENT, StoreConnection
from proxy.net.stores.dialect import Item
from proxy.net.stores.memcached_rules import expiry, refusal, run_in

# Magic, opcode, the lengths of the key and of the extras, status, the length of the body, CAS.
_HEADER: Final = struct.Struct(">BBHBxHI4xQ")
_REQUEST, _RESPONSE = 0x80, 0x81
_ADD, _REPLACE, _STAT = 0x02, 0x03, 0x10
_CONDITION_FAILED: Final = (0x01, 0x02, 0x05)  # not found, exists, not stored
_MAX_BODY: Final = 4096
_OUT_OF_STEP: Final = bad_reply("it is not the binary protocol of memcached")


class MemcachedBinary(StoreConnection):
    """Good only for a `swap` that stores items."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._buffer = b""
        self._statistics: dict[bytes, bytes] = {}

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            magic, opcode, key_size, _, status, size, _ = _HEADER.unpack_from(self._buffer)
            if magic != _RESPONSE or size > _MAX_BODY or not self.owed:
                return self.close(_OUT_OF_STEP)
            if len(self._buffer) < (end := _HEADER.size + size):
                return
            body, self._buffer = self._buffer[_HEADER.size : end], self._buffer[end:]
            if status and status not in _CONDITION_FAILED:
                self.deliver(refusal(body))
            elif opcode != _STAT:
                self.deliver(status == 0)
            elif key_size and len(self._statistics) < _MAX_BODY:
                self._statistics[body[:key_size]] = body[key_size:]
            else:
                self.deliver(self._statistics)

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
