"""Reading a client's commands. None of its framing is passed on: a command is written afresh."""

import shlex
from typing import Final

from proxy.protocols.inbox import BadInput, Inbox
from proxy.protocols.resp.frames import ARRAY, BULK
from proxy.protocols.scanning import CR, LF, number_in

MAX_LINE: Final = 64 << 10
MAX_WORDS: Final = 1 << 20
_MAX_HEAD: Final = 16
_WORD_COST: Final = 48  # what Python spends on a word, beyond its bytes


class CommandReader:
    """A word past `max_word`, or a command past `max_command`, is read to its end and dropped."""

    def __init__(self, inbox: Inbox) -> None:
        self.max_word = self.max_command = 0
        self.size = 0  # of the command that is being read, or else of the last
        self.is_too_large = False  # of the same
        self._inbox = inbox
        self._words: list[bytes] = []
        self._left = 0
        self._length = -1  # of the next word, once its head has been read

    @property
    def is_midway(self) -> bool:
        return self._left > 0

    def read(self) -> list[bytes] | None:
        """The next command's words, if all have come. Raise BadInput."""
        inbox = self._inbox
        while not self._left:
            if not inbox.has(1):
                return None
            self.size, self.is_too_large = 0, False
            if inbox.data[inbox.at] != ARRAY:
                words = self._read_inline()
                if words is None or words:
                    return words
                continue
            count = self._read_head(MAX_WORDS, "invalid multibulk length")
            if count < 0:
                return None
            self._left, self._words = count, []
        while self._left:
            if not self._read_word():
                return None
            self._left -= 1
        words, self._words = self._words, _NO_WORDS
        return words

    def _read_word(self) -> bool:
        inbox, length = self._inbox, self._length
        if length < 0:
            if not inbox.has(1):
                return False
            if inbox.data[inbox.at] != BULK:
                raise BadInput(f"expected '$', got {chr(inbox.data[inbox.at])!a}")
            length = self._read_head(1 << 32, "invalid bulk length")
            if length < 0:
                return False
            if length > self.max_word or self.size + length > self.max_command or self.is_too_large:
                self.is_too_large = True
                inbox.skip(length + 2)
                return True
        if not inbox.has(length + 2):
            self._length = length
            return False
        data, start = inbox.data, inbox.at
        end = start + length
        if data[end] != CR or data[end + 1] != LF:
            raise BadInput("a string is longer than its length says")
        self._words.append(data[start:end])
        inbox.at, self._length = end + 2, -1
        self.size += length + _WORD_COST
        return True

    def _read_head(self, limit: int, fault: str) -> int:
        """The number on a line such as `$5`, or -1 if the line is not whole."""
        inbox = self._inbox
        end = inbox.line()
        if end < 0:
            if inbox.size > _MAX_HEAD:
                raise BadInput(fault)
            return -1
        data, start = inbox.data, inbox.at
        is_sound = end - start <= _MAX_HEAD and data[end - 1] == CR
        number = number_in(data, start + 1, end - 1) if is_sound else -1
        if not 0 <= number <= limit:
            raise BadInput(fault)
        inbox.at = end + 1
        return number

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


_NO_WORDS: Final[list[bytes]] = []
