"""One pass over a head, which finds its end and the few fields that concern a proxy.

It judges nothing. What it finds means something only once llhttp has accepted the head.
"""

from collections.abc import Iterable, Sequence
from typing import Final

from mypy_extensions import i64, mypyc_attr

from proxy.protocols.scanning import (
    CR,
    LF,
    after_blanks,
    before_blanks,
    index_of,
    joined,
    line_end,
    number_in,
)

_COLON: Final = 58
_LENGTH: Final = b"content-length"
_LOWER: Final = bytes(range(256)).lower()

Span = tuple[i64, i64]


@mypyc_attr(acyclic=True, free_list_len=1)
class Head:
    """Where things are in `data`, which begins with a head."""

    __slots__ = ("data", "fields_at", "end", "size", "found", "picked", "length")

    def __init__(self, data: bytes, fields_at: i64) -> None:
        self.data = data
        self.fields_at = fields_at  # the end of the first line
        self.end = fields_at  # before the blank line
        self.size = fields_at  # after it
        self.found = b""  # the watched fields; of those whose values do not matter, only the names
        self.picked: Span = (0, 0)  # these two: a field's value, or zeros for no such field
        self.length: Span = (0, 0)

    def text(self) -> bytes:
        return self.data[: self.end]

    def with_blank_line(self) -> bytes:
        data = self.data
        return data if self.size == len(data) else data[: self.size]

    def picked_value(self) -> bytes:
        start, end = self._trim(self.picked)
        return self.data[start:end]

    def content_length(self) -> int:
        start, end = self._trim(self.length)
        length = number_in(self.data, start, end)
        assert length >= 0  # llhttp has seen to it that there is only one, and that it is a number.
        return length

    def _trim(self, span: Span) -> Span:
        start = after_blanks(self.data, span[0], span[1])
        return start, before_blanks(self.data, start, span[1])


class _Watched:
    def __init__(self, name: bytes, is_whole: bool, rank: int) -> None:
        self.is_prefix = name.endswith(b"-")
        self.word = name if self.is_prefix else name + b":"
        self.usual = self.word.title()
        self.size: i64 = len(self.word)
        self.last: i64 = self.word[-1]
        self.label = b"\r\n" + self.word
        self.is_whole = is_whole
        self.is_length = name == _LENGTH
        self.rank: i64 = rank


class Scanner:
    def __init__(
        self, values: Iterable[bytes], names: Iterable[bytes], picks: Sequence[bytes]
    ) -> None:
        """Watch for these fields, in lower case, and Content-Length. `x-` stands for every `x-…`.

        Of `picks`, the first that a head has is picked; if it is repeated, then its last line.
        """
        self._by_initial: list[list[_Watched]] = [[] for _ in range(256)]
        for field in [
            *[_Watched(name, True, 0) for name in values],
            *[_Watched(name, False, 0) for name in [_LENGTH, *names]],
            *[_Watched(name, False, len(picks) - picks.index(name)) for name in picks],
        ]:
            self._by_initial[field.word[0]].append(field)
            self._by_initial[field.word.upper()[0]].append(field)

    def scan(self, data: bytes) -> Head | None:
        """None if the head's blank line has yet to come."""
        end = line_end(data, 0)
        head, size = Head(data, end), len(data)
        rank: i64 = 0
        while end >= 0 and end + 4 <= size:
            start = end + 2
            if data[start] == CR and data[start + 1] == LF:
                head.end, head.size = end, end + 4
                return head
            end = line_end(data, start)
            for field in self._by_initial[data[start]]:
                stop = start + field.size
                if stop > end or data[stop - 1] != field.last:
                    continue
                word = data[start:stop]
                if word == field.usual or word.translate(_LOWER) == field.word:
                    _note(head, field, start, end)
                    if field.rank and field.rank >= rank:
                        rank, head.picked = field.rank, (stop, end)
                    break
        return None


def _note(head: Head, field: _Watched, start: i64, end: i64) -> None:
    data = head.data
    if field.is_whole:
        head.found += data[start - 2 : end]
    elif field.is_prefix:
        head.found += data[start - 2 : index_of(data, _COLON, start, end) + 1]
    else:
        head.found = joined(head.found, field.label)
        if field.is_length:
            head.length = start + field.size, end
