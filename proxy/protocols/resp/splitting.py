"""Splitting a command among nodes, and making one reply of theirs."""

from librt.strings import BytesWriter

from proxy.protocols.resp import frames
from proxy.protocols.resp.commands import Spec
from proxy.protocols.resp.frames import (
    ARRAY,
    ERROR,
    INTEGER,
    SIMPLE,
    is_null,
    measure,
    write_bulk,
    write_head,
)
from proxy.protocols.scanning import line_end, number_in


class Split:
    """A command whose `keys` have the prefix. Its keys are referred to by their numbers in that.

    One that cannot be split has the prefix in its `words` too, and takes all its numbers at once.
    """

    def __init__(self, spec: Spec, words: list[bytes], keys: list[bytes], prefix: bytes) -> None:
        self.spec = spec
        self.keys = keys
        self._words = words[:1] if spec.splits and spec.step == 1 else words
        self._prefix = prefix
        self._whole = b""  # an error, or a reply that needs no putting together
        self._values: list[bytes] | None = None
        self._sum = 0

    def command(self, numbers: list[int]) -> bytes:
        spec, words, keys = self.spec, self._words, self.keys
        if not spec.splits:
            return frames.command(words)
        out = BytesWriter()
        write_head(out, ARRAY, 1 + len(numbers) * spec.step)
        write_bulk(out, words[0])
        for number in numbers:
            write_bulk(out, keys[number])
            if spec.step == 2:
                write_bulk(out, words[2 + 2 * number])
        return out.getvalue()

    def take(self, numbers: list[int], reply: bytes) -> int:
        """Return how many values an MGET has found."""
        spec, found = self.spec, 0
        if spec.looks_up and spec.splits and reply[0] == ARRAY:
            self._values = values = self._values or [b""] * len(self.keys)
            at = line_end(reply, 0) + 2
            for number in numbers:
                after = measure(reply, at, 1)[0]
                values[number] = reply[at:after]
                found += 0 if is_null(reply, at) else 1
                at = after
        elif spec.splits and reply[0] == INTEGER:
            self._sum += number_in(reply, 1, len(reply) - 2)
        elif not (len(self._whole) and self._whole[0] == ERROR):
            self._whole = without_prefix(reply, spec, self.keys, self._prefix)
        return found

    def reply(self) -> bytes:
        if len(self._whole):
            return self._whole
        return frames.integer(self._sum) if self._values is None else frames.array(self._values)


def without_prefix(reply: bytes, spec: Spec, keys: list[bytes], prefix: bytes) -> bytes:
    """Some replies name the command's keys, and some errors do."""
    if reply[0] == ERROR or (spec.is_script and reply[0] == SIMPLE):
        return error_without_prefix(reply, keys, prefix)
    if len(prefix) and spec.naming_depth and prefix in reply:
        names = {frames.bulk(key): frames.bulk(key[len(prefix) :]) for key in keys}
        return frames.renamed(reply, names, spec.naming_depth)
    return reply


def error_without_prefix(error: bytes, keys: list[bytes], prefix: bytes) -> bytes:
    """Redis may give only the start of a key, and gives its line breaks as spaces."""
    for key in keys[:100] if len(prefix) else []:
        start = key[len(prefix) :][:8].partition(b"\0")[0].replace(b"\r", b" ").replace(b"\n", b" ")
        error = error.replace(prefix + start, start)
    return error
