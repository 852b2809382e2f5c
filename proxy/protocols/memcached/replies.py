"""Finding where a node's reply ends, and turning a meta hit into a classic one."""

from typing import Final

from mypy_extensions import i64

from proxy.protocols.memcached.words import salted
from proxy.protocols.scanning import CR, SPACE, cut, index_of, line_end, number_in

MAX_LINE: Final = 4096
MAX_VALUE: Final = 1 << 30
# What a `get` asks of `mg`. The size comes last, so that the rest is as a classic reply has it.
HIT_FLAGS: Final = b" v f s"

_V: Final = 86
_A: Final = 65
_WHOLE_LINES: Final = frozenset(
    [
        *(b"HD", b"EN", b"NF", b"NS", b"EX", b"MN", b"END"),
        *(b"STORED", b"NOT_STORED", b"EXISTS", b"NOT_FOUND", b"DELETED", b"TOUCHED"),
    ]
)
# After any other error, more lines may be on their way.
_STARTS: Final = (
    *(b"HD ", b"EN ", b"NF ", b"NS ", b"EX ", b"ME ", b"SERVER_ERROR"),
    *(b"CLIENT_ERROR cannot increment", b"CLIENT_ERROR invalid or duplicate flag"),
)


def measure(data: bytes, at: i64) -> tuple[i64, i64, i64]:
    """As `resp.frames.measure`, for one reply."""
    size: i64 = len(data)
    while True:
        end = line_end(data, at)
        if end < 0:
            return at, 1, size - at + 1 if size - at <= MAX_LINE else 0
        if is_value(data, at):
            length = number_in(data, at + 3, index_of(data, SPACE, at + 3, end))
            if not 0 <= length <= MAX_VALUE:
                return at, 1, 0
            after = end + length + 4
            return (after, 0, 1) if after <= size else (at, 1, after - at)
        line = cut(data, at, end, b"STORED")
        if line in _WHOLE_LINES or number_in(data, at, end) >= 0 or line.startswith(_STARTS):
            return end + 2, 0, 1
        if not line.startswith(b"STAT "):
            return at, 1, 0
        at = end + 2


def is_value(data: bytes, start: i64) -> bool:
    return data[start] == _V and data[start + 1] == _A and data[start + 2] == SPACE


def is_placeholder(flags: list[bytes], size: int) -> bool:
    """Whether an item only marks a key that is being fetched: by a move, or by a client's `N`."""
    return not size and (b"W" in flags or b"Z" in flags) and b"X" not in flags


def classic_hit(name: bytes, data: bytes, start: i64, end: i64, salt: int, then: bytes) -> bytes:
    """From a `VA` reply to HIT_FLAGS, and perhaps to `c`. A placeholder gives only `then`."""
    flags_at = index_of(data, SPACE, start + 3, end) + 2
    size_at = index_of(data, SPACE, flags_at, end) + 2
    digits = flags_at - start - 5
    if size_at + digits < end and data[size_at + digits] == CR:
        flags = data[flags_at : size_at - 2]
        return b"VALUE %b %b %b%b" % (name, flags, data[size_at:end], then)
    after = line_end(data, start)
    _, size, flags, _, *more = data[start:after].split()
    if is_placeholder(more, int(size)):
        return then
    token = b" " + salted(more[0][1:], salt) if more and more[0][:1] == b"c" else b""
    return b"VALUE %b %b %b%b%b%b" % (name, flags[1:], size, token, data[after:end], then)
