"""memcached's text protocol: how commands are written, and how the lines of replies are read."""

import re
from base64 import b64encode
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from proxy.net.stores.base import ABSENT, Item
from proxy.net.stores.memcached_rules import expiry, refusal

# Turns each byte that cannot stand in a command into 0; thrice as quick as a pattern's search.
_UNSAFE_AS_ZERO: Final = bytes(byte if 32 < byte != 127 else 0 for byte in range(256))
value_line = re.compile(rb"VA ([0-9]{1,10})(?: f0|((?: [^\r]*)?))\r\n").match
LOST_PLACE: Final = object()
_CODES: Final = frozenset([b"HD", b"NF", b"NS", b"EX", b"MN"])
# The replies of the classic `cas` and `add`, as the meta commands spell them.
_CLASSIC: Final = {b"STORED": b"HD", b"NOT_FOUND": b"NF", b"NOT_STORED": b"NS", b"EXISTS": b"EX"}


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


# What most writes and misses get is made once.
_BARE: dict[bytes, Reply | None] = {b"EN": None} | {code: Reply(code, {}) for code in _CODES}
_BARE |= {line: _BARE[code] for line, code in _CLASSIC.items()}


class Statistic(NamedTuple):
    name: bytes
    value: bytes


def meta_command(verb: bytes, key: bytes, rest: bytes) -> bytes:
    """`rest` begins with a space. In base64, no byte of a key can be read as protocol."""
    if 0 in key.translate(_UNSAFE_AS_ZERO):
        return b"%b %b%b b\r\n" % (verb, b64encode(key), rest)
    return b"".join((verb, b" ", key, rest, b"\r\n"))


def is_plain(key: bytes) -> bool:
    return 0 not in key.translate(_UNSAFE_AS_ZERO)


def meta_set(key: bytes, value: bytes, seconds: float | None, more: bytes = b"") -> bytes:
    line = meta_command(b"ms", key, b" %d T%d%b" % (len(value), expiry(seconds), more))
    return b"".join((line, value, b"\r\n"))


def classic_swap(key: bytes, token: bytes, item: Item) -> bytes:
    """For plain keys only. Unlike `ms`, it leaves the key as it is if the item does not fit."""
    verb, condition = (b"add", b"") if token == ABSENT else (b"cas", b" " + token)
    numbers = item.flags, expiry(item.seconds), len(item.value)
    return b"%b %b %d %d %d%b\r\n%b\r\n" % (verb, key, *numbers, condition, item.value)


def read_line(line: bytes) -> Any:
    """The reply that a line without a value stands for."""
    if line in _BARE:
        return _BARE[line]
    if line[:2] in _CODES and line[2:3] == b" ":
        return Reply.parse(line.split())
    if line.startswith(b"STAT "):
        return Statistic(*line[5:].partition(b" ")[::2])
    if line.startswith(b"SERVER_ERROR"):
        return refusal(line)
    return LOST_PLACE  # After any other error, more lines may be on their way.
