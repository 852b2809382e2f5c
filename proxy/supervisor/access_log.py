"""Writing the access log, in a thread, so that a slow disk or pipe stalls nothing."""

import logging
import os
import queue
import sys
import threading
from pathlib import Path
from typing import Literal

from proxy.supervisor.errors import StartError

log = logging.getLogger(__name__)

MAX_BACKLOG = 32 << 20


class AccessLog:
    def __init__(self, destination: Path | Literal["stdout", "stderr"]) -> None:
        self._destination = destination
        try:
            self._fd = self._open()
        except OSError as error:
            raise StartError(f"access_log: cannot open {destination}: {error.strerror}") from None
        self._batches: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Each count is written by one thread only.
        self._bytes_queued = self._bytes_done = 0
        self._lines_refused = self._lines_failed = 0
        self._thread = threading.Thread(target=self._write_batches, daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._lines_refused + self._lines_failed

    def write(self, lines: bytes) -> None:
        if self._bytes_queued - self._bytes_done > MAX_BACKLOG:
            self._lines_refused += lines.count(b"\n")
        else:
            self._bytes_queued += len(lines)
            self._batches.put(lines)

    def reopen(self) -> None:
        """Let go of a file that has been rotated."""
        try:
            fd = self._open()
        except OSError as error:
            log.error("access_log: cannot reopen %s: %s", self._destination, error.strerror)
        else:
            os.dup2(fd, self._fd, inheritable=False)
            os.close(fd)

    def close(self) -> None:
        self._batches.put(None)
        self._thread.join(timeout=2)

    def _open(self) -> int:
        if not isinstance(self._destination, Path):
            return os.dup(getattr(sys, self._destination).fileno())
        return os.open(self._destination, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)

    def _write_batches(self) -> None:
        failing = False
        while batch := self._batches.get():
            rest = batch
            try:
                while rest:
                    rest = rest[os.write(self._fd, rest) :]
                failing = False
            except OSError as error:
                if not failing:
                    log.error("access_log: dropping lines: %s", error.strerror)
                failing = True
                self._lines_failed += rest.count(b"\n")
            self._bytes_done += len(batch)
