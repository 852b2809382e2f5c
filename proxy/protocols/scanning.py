"""The loops that read bytes one at a time.

Compiled, a call to a method such as `find` or `partition` costs as much as a loop over a hundred
bytes, and a slice or a sum always makes a copy.
"""

from typing import Final

from mypy_extensions import i64

TAB: Final = 9
LF: Final = 10
CR: Final = 13
SPACE: Final = 32
ZERO: Final = 48
NINE: Final = 57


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
    for at in range(start, end):
        if data[at] == byte:
            return at
    return end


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


def cut(data: bytes, start: i64, end: i64, likely: bytes) -> bytes:
    """`data[start:end]`, with no new object if that is all of `data`, or a short one's equal."""
    size: i64 = len(likely)
    if end - start == size and size <= 16:
        for at in range(size):
            if data[start + at] != likely[at]:
                return data[start:end]
        return likely
    return data if end - start == len(data) else data[start:end]


def joined(first: bytes, second: bytes) -> bytes:
    """Their sum, with no copy if either is empty."""
    if not len(first):
        return second
    return first + second if len(second) else first
