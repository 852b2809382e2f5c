"""Finding and removing fields in a head that the parser has accepted."""

import re
from collections.abc import Iterable

HEAD_END = b"\r\n\r\n"
MAX_HEAD = 64 * 1024
# The rules for a longer head are not remembered, since they could pin much memory.
MAX_REMEMBERED_HEAD = 4096

CLOSE = b"\r\nConnection: close"
KEEP_ALIVE = b"\r\nConnection: keep-alive"
CHUNKED = b"\r\nTransfer-Encoding: chunked"
WEBSOCKET = b"\r\nConnection: upgrade\r\nUpgrade: websocket"

# RFC 9110 §7.6.1
HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"te", b"upgrade")
# Caches act on these, so only the proxy may send them.
OUR_OWN = (b"ring-handoff", b"ring-fill", b"ring-purge", b"ring-selectors", b"ring-any-host")
# Removing one of these, because Connection names it, would change where a message goes or ends.
_ESSENTIAL = frozenset([b"host", b"content-length", b"transfer-encoding"])


def scanner(values: Iterable[bytes], names: Iterable[bytes]) -> re.Pattern[bytes]:
    """A pattern that finds some fields whole, and of others only the name. Both are patterns."""
    endings: dict[bytes, list[bytes]] = {}
    for choice in [name + rb":[^\r]*" for name in values] + [name + b":" for name in names]:
        endings.setdefault(choice[:1], []).append(choice[1:])
    # A class for each first letter lets the engine pass over most fields without trying a name.
    choices = (b"[%b%b](?i:%b)" % (c, c.upper(), b"|".join(ends)) for c, ends in endings.items())
    return re.compile(rb"\r\n(?:%b)" % b"|".join(choices))


def named(*names: bytes) -> re.Pattern[bytes]:
    """A pattern for whole fields with these names, whose one group is the value."""
    return re.compile(rb"\r\n(?i:%b):[ \t]*([^\r]*)" % b"|".join(map(re.escape, names)))


def spelling(found: Iterable[bytes], name: bytes) -> bytes:
    """How the head spells a field that a scanner finds by name, with its line break and colon."""
    return next((field for field in found if field[2:-1].lower() == name), b"")


def value_of(head: bytes, spelled: bytes) -> bytes:
    return head.partition(spelled)[2].partition(b"\r")[0].strip()


def content_length(head: bytes, spelled: bytes) -> int:
    """The parser has seen to it that there is only one, and that it is a number."""
    # int() refuses thousands of digits, even if they are leading zeros.
    return int(value_of(head, spelled)[-20:])


def by_name(found: Iterable[bytes]) -> dict[bytes, list[bytes]]:
    """Group what a scanner found: the values, by lower-case name."""
    fields: dict[bytes, list[bytes]] = {}
    for field in found:
        name, _, value = field[2:].partition(b":")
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

    def __init__(self, names: frozenset[bytes], found: Iterable[bytes]) -> None:
        lines = [line for line in found if line[2:].partition(b":")[0].lower() in names]
        seen_whole = names <= by_name(lines).keys() and not any(x.endswith(b":") for x in lines)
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
    return b"\r\n".join([first, *(x for x in lines if x.partition(b":")[0].lower() not in names)])
