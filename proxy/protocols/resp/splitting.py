"""Splitting a command among nodes, and making one reply of theirs."""

from mypy_extensions import i64

from proxy.protocols.resp import frames
from proxy.protocols.resp.commands import Spec
from proxy.protocols.resp.frames import ARRAY, ERROR, INTEGER, is_null
from proxy.protocols.scanning import number_in


class Split:
    """A command whose `keys` have the prefix. Its keys are referred to by their numbers in that.

    One that cannot be split must be given all of its numbers at once.
    """

    def __init__(self, spec: Spec, words: list[bytes], keys: list[bytes], prefix: bytes) -> None:
        self.spec = spec
        self.keys = keys
        self._words = words
        self._prefix = prefix
        self._whole = b""  # an error, or a reply that needs no putting together
        self._values = [b""] * len(keys) if spec.looks_up else []
        self._sum = 0

    def command(self, numbers: list[int]) -> bytes:
        spec, words = self.spec, self._words
        if len(numbers) == len(self.keys):
            return frames.command(words)
        some = [words[0]]
        for number in numbers:
            some.append(words[1 + number * spec.step])
            if spec.step == 2:
                some.append(words[2 + 2 * number])
        return frames.command(some)

    def take(self, numbers: list[int], data: bytes, start: i64, end: i64) -> int:
        """Return how many values an MGET has found."""
        spec, found = self.spec, 0
        if spec.splits and data[start] == ARRAY:
            for index, value in enumerate(frames.elements(data, start, end)):
                self._values[numbers[index]] = value
                found += not is_null(value, 0)
        elif spec.splits and data[start] == INTEGER:
            self._sum += number_in(data, start + 1, end - 2)
        elif not (len(self._whole) and self._whole[0] == ERROR):
            self._whole = without_prefix(data[start:end], spec, self.keys, self._prefix)
        return found

    def reply(self) -> bytes:
        if len(self._whole):
            return self._whole
        return frames.array(self._values) if self._values else frames.integer(self._sum)


def without_prefix(reply: bytes, spec: Spec, keys: list[bytes], prefix: bytes) -> bytes:
    """Some replies name the command's keys, and some errors do."""
    if len(prefix) and reply[0] == ERROR:
        for key in keys[:100]:
            reply = reply.replace(key, key[len(prefix) :])
    elif len(prefix) and spec.naming_depth and prefix in reply:
        names = {frames.bulk(key): frames.bulk(key[len(prefix) :]) for key in keys}
        return frames.renamed(reply, names, spec.naming_depth)
    return reply
