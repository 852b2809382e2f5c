"""Finding and removing fields in a head that the parser has accepted."""

import re
from collections.abc import Iterable
from typing import Final, TypeVar

T = TypeVar("T")

HEAD_END: Final = b"\r\n\r\n"
MAX_HEAD: Final = 64 * 1024
# Senders repeat the same few combinations of the fields that concern us, so the rules that follow
# from each are remembered: for so many, of up to so many bytes.
MAX_REMEMBERED: Final = 512
MAX_REMEMBERED_SIZE: Final = 500

CLOSE: Final = b"\r\nConnection: close"
KEEP_ALIVE: Final = b"\r\nConnection: keep-alive"
CHUNKED: Final = b"\r\nTransfer-Encoding: chunked"
WEBSOCKET: Final = b"\r\nConnection: upgrade\r\nUpgrade: websocket"

# RFC 9110 §7.6.1
HOP_BY_HOP: Final = (b"connection", b"keep-alive", b"proxy-connection", b"te", b"upgrade")
# Caches act on these, so only the proxy may send them.
OUR_OWN: Final = (b"ring-handoff", b"ring-fill", b"ring-purge", b"ring-selectors", b"ring-any-host")
# Removing one of these, because Connection names it, would change where a message goes or ends.
_ESSENTIAL: Final = frozenset([b"host", b"content-length", b"transfer-encoding"])


def remember(table: dict[bytes, T], key: bytes, rules: T) -> None:
    if len(key) <= MAX_REMEMBERED_SIZE:
        if len(table) >= MAX_REMEMBERED:
            table.clear()
        table[key] = rules


def named(*names: bytes) -> re.Pattern[bytes]:
    """A pattern for whole fields with these names, whose one group is the value."""
    return re.compile(rb"\r\n(?i:%b):[ \t]*([^\r]*)" % b"|".join(map(re.escape, names)))


def by_name(found: bytes) -> dict[bytes, list[bytes]]:
    """Group what a scanner found: the values, by lower-case name."""
    fields: dict[bytes, list[bytes]] = {}
    for field in found.split(b"\r\n")[1:]:
        name, _, value = field.partition(b":")
        fields.setdefault(name.lower(), []).append(value.strip())
    return fields


def tokens(values: Iterable[bytes]) -> list[bytes]:
    """The members of a comma-separated list, in lower case (RFC 9110 §5.6.1)."""
    return [token for part in b",".join(values).lower().split(b",") if (token := part.strip())]


def hop_by_hop(fields: dict[bytes, list[bytes]]) -> frozenset[bytes]:
    """The names that must not be relayed, among `fields` or named by its Connection field."""
    listed = frozenset(tokens(fields.get(b"connection", ()))) - _ESSENTIAL
    # These two are nearly always options rather than names, and scanners find them as names.
    return listed - {b"close", b"keep-alive"} | (fields.keys() & HOP_BY_HOP)


def is_persistent(is_http10: bool, fields: dict[bytes, list[bytes]]) -> bool:
    """Whether the sender of a message will keep its connection open (RFC 9112 §9.3)."""
    options = tokens(fields.get(b"connection", ()))
    return b"close" not in options and (not is_http10 or b"keep-alive" in options)


class Remover:
    """Removes the fields with certain names from heads in which a scanner found `found`."""

    __slots__ = ("_lines", "_names")

    def __init__(self, names: frozenset[bytes], found: bytes) -> None:
        lines = [b"\r\n" + x for x in found.split(b"\r\n")[1:] if _name_of(x) in names]
        seen_whole = names <= by_name(found).keys() and not any(x.endswith(b":") for x in lines)
        # Longest first, since one line may be the beginning of another.
        self._lines = sorted(set(lines), key=len, reverse=True) if seen_whole else []
        self._names = names if not seen_whole or len(lines) > 8 else None

    def remove(self, head: bytes) -> bytes:
        if self._names is not None:
            return without(head, self._names)
        for line in self._lines:
            head = head.replace(line, b"")
        return head


def without(head: bytes, names: frozenset[bytes]) -> bytes:
    """A head, or some fields, less those with these lower-case names."""
    first, *lines = head.split(b"\r\n")
    return b"\r\n".join([first, *(x for x in lines if _name_of(x) not in names)])


def _name_of(line: bytes) -> bytes:
    return line.partition(b":")[0].lower()
