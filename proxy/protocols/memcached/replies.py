"""Finding where a node's reply ends, and turning a meta hit into a classic one."""

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from proxy.protocols.memcached.words import salted
from proxy.protocols.scanning import CR, NINE, SPACE, ZERO, cut, line_end, number_in

MAX_LINE: Final = 4096
MAX_VALUE: Final = 1 << 30
# What a `get` asks of `mg`. The size comes last, so that the rest is as a classic reply has it.
HIT_FLAGS: Final = b" v f s"

_V: Final = 86
_A: Final = 65
_STORED: Final = b"STORED"
_WHOLE_LINES: Final = frozenset(
    [
        *(b"HD", b"EN", b"NF", b"NS", b"EX", b"MN", b"END"),
        *(b"NOT_STORED", b"EXISTS", b"NOT_FOUND", b"DELETED", b"TOUCHED"),
    ]
)
# After any other error, more lines may be on their way.
_STARTS: Final = (
    *(b"HD ", b"EN ", b"NF ", b"NS ", b"EX ", b"ME ", b"SERVER_ERROR"),
    *(b"CLIENT_ERROR cannot increment", b"CLIENT_ERROR invalid or duplicate flag"),
)


def measure(data: bytes, at: i64, left: i64) -> tuple[i64, i64, i64]:
    """As `resp.frames.measure`."""
    size: i64 = len(data)
    while left:
        end = line_end(data, at)
        if end < 0:
            return at, left, size - at + 1 if size - at <= MAX_LINE else 0
        after = end + 2
        if is_value(data, at):
            length, past = _size_of_value(data, at)
            if length > MAX_VALUE or past == at + 3 or (past < end and data[past] != SPACE):
                return at, left, 0
            after += length + 2
            if after > size:
                return at, left, after - at
        elif (line := cut(data, at, end, _STORED)) is not _STORED and not _is_whole_reply(line):
            if not line.startswith(b"STAT "):
                return at, left, 0
            left += 1  # Statistics go on until END.
        at, left = after, left - 1
    return at, 0, 1


def _is_whole_reply(line: bytes) -> bool:
    return line in _WHOLE_LINES or number_in(line, 0, len(line)) >= 0 or line.startswith(_STARTS)


def is_value(data: bytes, start: i64) -> bool:
    return data[start] == _V and data[start + 1] == _A and data[start + 2] == SPACE


def is_placeholder(flags: list[bytes], size: int) -> bool:
    """Whether an item only marks a key that is being fetched: by a move, or by a client's `N`."""
    return not size and (b"W" in flags or b"Z" in flags) and b"X" not in flags


def write_hit(out: BytesWriter, name: bytes, data: bytes, start: i64, salt: int) -> i64:
    """Write a whole reply to HIT_FLAGS, and perhaps to `c`, as a classic one; a miss as nothing.

    Return where the reply ends.
    """
    if not is_value(data, start):
        return line_end(data, start) + 2
    size, flags_at = _size_of_value(data, start)
    size_at = flags_at = flags_at + 2
    while data[size_at] != SPACE:
        size_at += 1
    size_at += 2
    after = size_at + flags_at - start - 5  # The line gives the size twice.
    if data[after] == CR:
        end = after + size + 4
        rest = data[size_at:end]
    else:
        after = line_end(data, after)
        end = after + size + 4
        digits, *more = data[size_at:after].split()
        # With W, we have won the right to refill a stale item. A miss passes that on.
        if b"W" in more or is_placeholder(more, size):
            return end
        token = b" " + salted(more[0][1:], salt) if more[0][:1] == b"c" else b""
        rest = b"%b%b%b" % (digits, token, data[after:end])
    out.write(b"VALUE ")
    out.write(name)
    out.append(SPACE)
    for at in range(flags_at, size_at - 1):
        out.append(data[at])
    out.write(rest)
    return end


def _size_of_value(data: bytes, start: i64) -> tuple[i64, i64]:
    """The number after `VA` on a whole line, and where it ends."""
    size: i64 = 0
    at = start + 3
    while ZERO <= data[at] <= NINE and size <= MAX_VALUE:
        size, at = 10 * size + data[at] - ZERO, at + 1
    return size, at
