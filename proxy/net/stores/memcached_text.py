"""memcached's text protocol: how commands are written, and what replies mean."""

from base64 import b64encode
from dataclasses import dataclass
from typing import Any, Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from proxy.net.stores.base import ABSENT
from proxy.net.stores.dialect import Dialect, Item
from proxy.net.stores.memcached_rules import expiry, refusal
from proxy.protocols.memcached.replies import is_placeholder, is_value
from proxy.protocols.scanning import SPACE, index_of, is_printable, line_end, write_number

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
        return is_placeholder(list(self.flags), len(self.value) or int(self.flags.get(b"s", 0)))


# What most writes and misses get is made once.
_BARE: Final[dict[bytes, Reply | None]] = {
    b"EN": None,
    **{code: Reply(code, {}) for code in _CODES},
    **{line: Reply(code, {}) for line, code in _CLASSIC.items()},
}


class MemcachedDialect(Dialect):
    def key_fault(self, key: bytes) -> str | None:
        if len(key) > 186 and (len(key) > 250 or not is_printable(key)):
            return "the key is too long: 250 bytes with the prefix, or 186 with spaces or controls"
        return None

    def get_command(self, key: bytes) -> bytes:
        return meta_command(b"mg", key, b" v f")

    def item_in(self, reply: Reply | None) -> Item | None:
        if reply is None or reply.is_placeholder:
            return None
        return Item(reply.value, None, int(reply.flags[b"f"]))

    def set_command(self, key: bytes, value: bytes, seconds: int | None, flags: int) -> bytes:
        return meta_set(key, value, seconds, b" F%d" % flags if flags else b"")

    def delete_command(self, key: bytes) -> bytes:
        return meta_command(b"md", key, b"")


def meta_command(verb: bytes, key: bytes, rest: bytes) -> bytes:
    out = BytesWriter()
    write_meta(out, verb, key, rest)
    return out.getvalue()


def write_meta(out: BytesWriter, verb: bytes, key: bytes, rest: bytes) -> None:
    """`rest` begins with a space. In base64, no byte of a key can be read as protocol."""
    is_encoded = not is_printable(key)
    out.write(verb)
    out.append(SPACE)
    out.write(b64encode(key) if is_encoded else key)
    out.write(rest)
    out.write(b" b\r\n" if is_encoded else b"\r\n")


def meta_set(key: bytes, value: bytes, seconds: float | None, more: bytes = b"") -> bytes:
    line = meta_command(b"ms", key, b" %d T%d%b" % (len(value), expiry(seconds), more))
    return b"%b%b\r\n" % (line, value)


def write_swap(out: BytesWriter, key: bytes, token: bytes, item: Item | None) -> None:
    if item is None:
        return write_meta(out, b"md", key, b" C" + token)
    rest = BytesWriter()
    rest.append(SPACE)
    write_number(rest, len(item.value))
    if item.seconds is not None:
        rest.write(b" T")
        write_number(rest, expiry(item.seconds))
    if item.flags:
        rest.write(b" F")
        write_number(rest, item.flags)
    rest.write(b" C" if len(token) else b" ME")
    rest.write(token)
    write_meta(out, b"ms", key, rest.getvalue())
    out.write(item.value)
    out.write(b"\r\n")


def classic_swap(key: bytes, token: bytes, item: Item) -> bytes:
    """For plain keys only. Unlike `ms`, it leaves the key as it is if the item does not fit."""
    verb, condition = (b"add", b"") if token == ABSENT else (b"cas", b" " + token)
    numbers = item.flags, expiry(item.seconds), len(item.value)
    return b"%b %b %d %d %d%b\r\n%b\r\n" % (verb, key, *numbers, condition, item.value)


def read_reply(data: bytes, start: i64, end: i64) -> Any:
    """The meaning of a frame: a Reply, a Failure, statistics, None for a miss, or a plain hit."""
    after = line_end(data, start)
    if is_value(data, start):
        flags, value = (
            data[index_of(data, SPACE, start + 3, after) : after],
            data[after + 2 : end - 2],
        )
        return value if flags in (b"", b" f0") else Reply.parse([b"VA", *flags.split()], value)
    line = data[start:after]
    if line in _BARE:
        return _BARE[line]
    if line.startswith(b"STAT "):
        return dict(each[5:].partition(b" ")[::2] for each in data[start:end].splitlines()[:-1])
    if line.startswith((b"SERVER_ERROR", b"CLIENT_ERROR")):
        return refusal(line)
    return Reply.parse(line.split())
