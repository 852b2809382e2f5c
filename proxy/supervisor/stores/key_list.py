"""A store's keys, listed before anything is done to them."""

import contextlib
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path

from proxy.net.failures import unfit
from proxy.net.stores.base import RESERVED


class KeyList:
    """The list waits on disk: memcached holds locks for as long as its crawler is kept waiting.

    It leaves out the keys of any pool whose prefix extends ours, which its stamp gives away.
    """

    def __init__(self, prefix: bytes, foreign: set[bytes], directory: Path) -> None:
        self.foreign = set(foreign)
        self._prefix = prefix
        self._file = tempfile.SpooledTemporaryFile(1 << 20, dir=str(directory))  # noqa: SIM115

    def add(self, keys: list[bytes]) -> None:
        if reserved := [key for key in keys if RESERVED in key]:
            self.foreign |= {key.partition(RESERVED)[0] for key in reserved} - {self._prefix}
            keys = [key for key in keys if RESERVED not in key]
        try:
            if keys:
                pickle.dump(keys, self._file)
        except OSError as error:
            raise unfit(f"there is no room to list the node's keys: {error}") from None

    def __iter__(self) -> Iterator[list[bytes]]:
        """Some keys at a time."""
        self._file.seek(0)
        foreign = tuple(self.foreign)
        with contextlib.suppress(EOFError):
            while True:
                yield [key for key in pickle.load(self._file) if not key.startswith(foreign)]

    def count(self) -> int:
        return sum(map(len, self))

    def close(self) -> None:
        self._file.close()
