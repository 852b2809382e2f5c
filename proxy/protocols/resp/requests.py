"""Reading a client's commands. None of its framing is passed on: a command is written afresh."""

import shlex
from typing import Final

from mypy_extensions import i64

from proxy.protocols.inbox import BadInput, Inbox
from proxy.protocols.resp.frames import ARRAY, BULK
from proxy.protocols.scanning import CR, LF, NINE, ZERO, cut

MAX_LINE: Final = 64 << 10
MAX_WORDS: Final = 1 << 20
_MAX_HEAD: Final = 16
_WORD_COST: Final = 48  # what Python spends on a word, beyond its bytes
_NO_WORDS: Final[list[bytes]] = []


class CommandReader:
    """A word past `max_word`, or a command past `max_command`, is read to its end and dropped."""

    def __init__(self, inbox: Inbox) -> None:
        self.max_word: i64 = 0
        self.max_command: i64 = 0
        self.size: i64 = 0  # of the command that is being read, or else of the last
        self.is_too_large = False  # of the same
        self._inbox = inbox
        self._words = _NO_WORDS
        self._left: i64 = 0
        self._needed: i64 = 1  # The next word takes at least so many bytes.
        self._last_name = b""

    @property
    def is_midway(self) -> bool:
        return self._left > 0

    def read(self) -> list[bytes] | None:
        """The next command's words, if all have come. Raise BadInput."""
        inbox = self._inbox
        while inbox.has(self._needed):
            if self._left:
                self._read_words()
            elif inbox.data[inbox.at] == ARRAY:
                self._begin()
            else:
                self.is_too_large, self._needed, typed = False, 1, self._read_inline()
                if typed is None or typed:
                    return typed
            if not self._left and self._words is not _NO_WORDS:
                words, self._words = self._words, _NO_WORDS
                return words
        return None

    def _begin(self) -> None:
        inbox = self._inbox
        count, after = _read_head(inbox.data, inbox.at, MAX_WORDS, "invalid multibulk length")
        if count < 0:
            self._needed = after - inbox.at
            return
        self.size, self.is_too_large = 0, False
        self._left, self._needed, inbox.at = count, 1, after
        if count:
            self._words = []
            self._read_words()

    def _read_words(self) -> None:
        inbox, words = self._inbox, self._words
        data, at, left = inbox.data, inbox.at, self._left
        size: i64 = len(data)
        self._needed = 1
        while left and at < size:
            if data[at] != BULK:
                raise BadInput(f"expected '$', got {chr(data[at])!a}")
            length, start = _read_head(data, at, 1 << 32, "invalid bulk length")
            end = start + length
            if length < 0:
                self._needed = start - at
                break
            if length > self.max_word or self.size + length > self.max_command or self.is_too_large:
                self.is_too_large, self._left, inbox.at = True, left - 1, start
                return inbox.skip(length + 2)
            if end + 2 > size:
                self._needed = end + 2 - at
                break
            if data[end] != CR or data[end + 1] != LF:
                raise BadInput("a string is longer than its length says")
            if self.size:
                words.append(data[start:end])
            else:
                name = cut(data, start, end, self._last_name)
                self._last_name = name if length <= _MAX_HEAD else b""
                words.append(name)
            self.size += length + _WORD_COST
            at, left = end + 2, left - 1
        inbox.at, self._left = at, left

    def _read_inline(self) -> list[bytes] | None:
        """A line as people and health checks type it."""
        inbox = self._inbox
        end = inbox.line()
        if (inbox.size if end < 0 else int(end - inbox.at)) > MAX_LINE:
            raise BadInput("too big inline request")
        if end < 0:
            return None
        line, inbox.at = inbox.data[inbox.at : end], end + 1
        self.size = len(line)
        if b'"' not in line and b"'" not in line:
            return line.split()
        if b"\\" in line:
            raise BadInput("an inline request cannot have escapes in quotes; send an array")
        try:
            return [word.encode("latin-1") for word in shlex.split(line.decode("latin-1"))]
        except ValueError:
            raise BadInput("unbalanced quotes in request") from None


def _read_head(data: bytes, start: i64, limit: i64, fault: str) -> tuple[i64, i64]:
    """The number on a line such as `$5`, and where the line ends.

    If it is not whole: -1, and the least that it ends at.
    """
    size: i64 = len(data)
    number: i64 = 0
    at = start + 1
    while at < size and at - start < _MAX_HEAD and ZERO <= data[at] <= NINE:
        number, at = 10 * number + data[at] - ZERO, at + 1
    if at == size or (at + 1 == size and data[at] == CR):
        return -1, size + 1
    if at == start + 1 or data[at] != CR or data[at + 1] != LF or number > limit:
        raise BadInput(fault)
    return number, at + 2
