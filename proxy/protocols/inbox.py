"""Bytes that have arrived and have yet to be read."""

from typing import Final

from mypy_extensions import i64

from proxy.protocols.scanning import LF, index_of

# In one command. While a worker deals with them, it serves nobody else.
MAX_KEYS: Final = 250_000


class Inbox:
    """A reader takes from `data` and advances `at`. `has` and `line` may replace both.

    Pieces are joined only once they hold what is asked for, so a trickle takes linear time.
    """

    def __init__(self) -> None:
        self.data = b""
        self.at: i64 = 0
        self._later: list[bytes] = []
        self._later_size = 0
        self._searched = -1  # how many of those have no LF, once `data` is known to have none
        self._to_skip = 0

    @property
    def size(self) -> int:
        return len(self.data) - int(self.at) + self._later_size

    @property
    def is_skipping(self) -> bool:
        return self._to_skip > 0

    def feed(self, data: bytes) -> None:
        if self._to_skip:
            data, self._to_skip = data[self._to_skip :], max(0, self._to_skip - len(data))
        if self.at == len(self.data) and not self._later_size:
            self.data, self.at, self._searched = data, 0, -1
        else:
            self._later.append(data)
            self._later_size += len(data)

    def has(self, count: i64) -> bool:
        """Whether `data` has so many bytes from `at` on."""
        return i64(len(self.data)) - self.at >= count or self._gather(count)

    def _gather(self, count: i64) -> bool:
        if self.size < count:
            self._let_go()
            return False
        self._join()
        return True

    def line(self) -> i64:
        """Where in `data` the next LF is, or -1."""
        if self._searched < 0:
            size: i64 = len(self.data)
            end = index_of(self.data, LF, self.at, size)
            if end < size:
                return end
            self._searched = 0
        while self._searched < len(self._later):
            if LF in self._later[self._searched]:
                self._join()
                return self.line()
            self._searched += 1
        self._let_go()
        return -1

    def skip(self, count: i64) -> None:
        """Drop so many bytes, even if they have yet to come."""
        if self.has(count):
            self.at += count
        else:
            self._to_skip = count - self.size
            self.data, self.at, self._later, self._later_size = b"", 0, [], 0

    def _join(self) -> None:
        self.data = b"".join([self.data[self.at :], *self._later])
        self.at, self._later, self._later_size, self._searched = 0, [], 0, -1

    def _let_go(self) -> None:
        """An idle connection must not keep the last of what it has read."""
        if self.at:
            self.data, self.at = self.data[self.at :], 0


class BadInput(Exception):
    """What follows cannot be made sense of, so the connection has to end."""
