"""Where a body ends (RFC 9112 §6), and how it is framed on the way out."""

import re
from collections.abc import Callable
from typing import Final

from proxy.protocols.http1.answers import HttpError
from proxy.protocols.http1.fields import HEAD_END, HOP_BY_HOP, OUR_OWN
from proxy.protocols.http1.parser import ChunkDecoder

# A body's length is a number of bytes, or one of these.
IN_CHUNKS: Final = -1
UNTIL_EOF: Final = -2

# A recipient that merges trailers into the head must not get fields that we would have removed.
_NOT_TRAILERS: Final = re.compile(
    rb"\r\n(?i:%b|host|transfer-encoding|x-forwarded-[^:]*):[^\r]*"
    % b"|".join([*HOP_BY_HOP, *OUR_OWN])
)


class Body:
    __slots__ = ("done", "trailers")

    def __init__(self) -> None:
        self.done = False
        self.trailers = b""

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        """Split bytes from the wire into the body's content and whatever follows the body."""
        raise NotImplementedError


class SizedBody(Body):
    __slots__ = ("remaining",)

    def __init__(self, length: int) -> None:
        Body.__init__(self)
        self.remaining = length

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        remaining = self.remaining
        self.done = len(data) >= remaining
        if len(data) > remaining:
            return data[:remaining], data[remaining:]
        self.remaining = remaining - len(data)
        return data, b""


class ChunkedBody(Body):
    __slots__ = ("_decoder",)

    def __init__(self, fault: Callable[[str], HttpError]) -> None:
        Body.__init__(self)
        self._decoder = ChunkDecoder(fault)

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        content, trailers, rest = self._decoder.feed(data)
        if trailers is not None:
            self.done, self.trailers = True, trailers
        return content, rest


class EndlessBody(Body):
    """A body that only the end of the connection ends."""

    __slots__ = ()

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        return data, b""


def open_body(length: int, fault: Callable[[str], HttpError]) -> Body:
    if length >= 0:
        return SizedBody(length)
    return ChunkedBody(fault) if length == IN_CHUNKS else EndlessBody()


def as_chunk(content: bytes, trailers: bytes | None) -> bytes:
    """Frame some content. `trailers` is None until the body ends."""
    chunk = b"%x\r\n%b\r\n" % (len(content), content) if content else b""
    if trailers is None:
        return chunk
    return b"%b0%b%b" % (chunk, _NOT_TRAILERS.sub(b"", trailers), HEAD_END)
