"""The loops that read bytes.

Compiled, a call to a method such as `find` or `partition` costs as much as a loop over a hundred
bytes, and a slice or a sum always makes a copy.
"""

from typing import Final

from librt.strings import BytesWriter, read_u64_le
from mypy_extensions import i64, u8, u64

TAB: Final = 9
LF: Final = 10
CR: Final = 13
SPACE: Final = 32
ZERO: Final = 48
NINE: Final = 57
_DELETE: Final = 127
_ONES: Final[u64] = 0x0101010101010101
_TOPS: Final[u64] = 0x8080808080808080


def line_end(data: bytes, start: i64) -> i64:
    """As `data.find(b"\\r\\n", start)`. To meet one of two bytes, every other one is enough."""
    size: i64 = len(data)
    for at in range(start + 1, size, 2):
        if data[at] <= CR:
            if data[at] == LF and data[at - 1] == CR:
                return at - 1
            if data[at] == CR and at + 1 < size and data[at + 1] == LF:
                return at
    return -1


def index_of(data: bytes, byte: i64, start: i64, end: i64) -> i64:
    """Where the byte first is in `data[start:end]`, or else `end`."""
    pattern = u64(byte) * _ONES
    while start + 8 <= end and not _has_below(read_u64_le(data, start) ^ pattern, 1):
        start += 8
    for at in range(start, end):
        if data[at] == byte:
            return at
    return end


def is_printable(data: bytes) -> bool:
    """Whether it has no space and no control character."""
    size: i64 = len(data)
    start: i64 = 0
    while start + 8 <= size:
        eight = read_u64_le(data, start)
        if _has_below(eight, SPACE + 1) or _has_below(eight ^ _DELETE * _ONES, 1):
            return False
        start += 8
    while start < size and SPACE < data[start] != _DELETE:
        start += 1
    return start == size


def _has_below(eight: u64, limit: u64) -> bool:
    """Whether any of eight bytes is below a limit of at most 128: only then does one borrow."""
    return (eight - limit * _ONES) & ~eight & _TOPS != 0


def after_blanks(data: bytes, start: i64, end: i64) -> i64:
    """Where `data[start:end]` begins, less the spaces and tabs before it."""
    while start < end and (data[start] == SPACE or data[start] == TAB):
        start += 1
    return start


def before_blanks(data: bytes, start: i64, end: i64) -> i64:
    """Where `data[start:end]` ends, less the spaces and tabs after it."""
    while start < end and (data[end - 1] == SPACE or data[end - 1] == TAB):
        end -= 1
    return end


def number_in(data: bytes, start: i64, end: i64) -> int:
    """The decimal number that `data[start:end]` is, or else -1."""
    number: i64 = 0
    for at in range(start, end):
        digit: i64 = data[at]
        if not ZERO <= digit <= NINE:
            return -1
        if at - start < 18:
            number = 10 * number + digit - ZERO
    return (
        -1 if start >= end else int(number) if end - start <= 18 else _long_number(data, start, end)
    )


def _long_number(data: bytes, start: i64, end: i64) -> int:
    """`int` refuses thousands of digits, even if they are leading zeros."""
    return int(data[start:end].lstrip(b"0")[:100] or b"0")


def write_number(out: BytesWriter, number: i64) -> None:
    """In decimal. It must not be negative."""
    if number >= 10:
        write_number(out, number // 10)
    out.append(u8(ZERO + number % 10))


def cut(data: bytes, start: i64, end: i64, likely: bytes) -> bytes:
    """`data[start:end]`, with no new object if that is all of `data`, or a short one's equal."""
    size: i64 = len(likely)
    if end - start == size and size <= 16:
        for at in range(size):
            if data[start + at] != likely[at]:
                return data[start:end]
        return likely
    return data if end - start == len(data) else data[start:end]


def ended_with(out: BytesWriter, last: bytes) -> bytes:
    """What has been written, and then `last`, which is copied only once if it is large."""
    if len(last) > 2048:
        return out.getvalue() + last
    out.write(last)
    return out.getvalue()


def joined(first: bytes, second: bytes) -> bytes:
    """Their sum, with no copy if either is empty."""
    if not len(first):
        return second
    return first + second if len(second) else first
