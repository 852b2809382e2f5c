"""Moving the middle of a large body from socket to socket inside the kernel, with no copies.

It waits for nothing and keeps nothing. Whatever it cannot move at once goes the usual way, which
therefore still handles backpressure, errors and the body's end.
"""

import contextlib
import fcntl
import os
from typing import Final

# Less is copied as quickly.
LEAST: Final = 128 << 10
# More in one go would keep other connections waiting.
MOST: Final = 2 << 20
# What a slow client has no room for ends up in our memory, so a step is no larger than a read.
STEP: Final = 256 << 10
# A pipe holds one packet in each of its pages.
PIPE_SIZE: Final = 1 << 20


class Splicer:
    """A worker's one pipe, which is empty between calls."""

    def __init__(self) -> None:
        self._outlet, self._inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with contextlib.suppress(OSError):  # The default size will do.
            fcntl.fcntl(self._inlet, fcntl.F_SETPIPE_SZ, PIPE_SIZE)

    def move(self, source: int, sink: int, size: int) -> tuple[int, bytes]:
        """Move up to `size` bytes. Return how many arrived, and any that are left in our hands."""
        size, moved, held = min(size, MOST), 0, 0
        with contextlib.suppress(OSError):
            while moved < size and not held:
                if not (held := os.splice(source, self._inlet, min(size - moved, STEP))):
                    break
                given = os.splice(self._outlet, sink, held)
                moved, held = moved + given, held - given
        return moved, os.read(self._outlet, held) if held else b""
