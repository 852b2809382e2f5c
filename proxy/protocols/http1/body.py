"""Where a body ends (RFC 9112 §6), and how it is framed on the way out."""

from collections.abc import Callable
from typing import Final, Protocol

from proxy.protocols.http1.answers import HttpError
from proxy.protocols.http1.fields import HEAD_END, HOP_BY_HOP, OUR_OWN, scanner
from proxy.protocols.http1.parser import ChunkedBody

# A body's length is a number of bytes, or one of these.
IN_CHUNKS: Final = -1
UNTIL_EOF: Final = -2

# A recipient that merges trailers into the head must not get fields that we would have removed.
_NOT_TRAILERS = scanner(
    [*HOP_BY_HOP, *OUR_OWN, b"host", b"transfer-encoding", rb"x-forwarded-[^:]*"], []
)


class Body(Protocol):
    done: bool
    trailers: bytes

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        """Split bytes from the wire into the body's content and whatever follows the body."""


class SizedBody:
    __slots__ = ("remaining", "done", "trailers")

    def __init__(self, length: int) -> None:
        self.remaining = length
        self.done = False
        self.trailers = b""

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        remaining = self.remaining
        if len(data) < remaining:
            self.remaining = remaining - len(data)
            return data, b""
        self.done = True
        return data[:remaining], data[remaining:]


class EndlessBody:
    """A body that only the end of the connection ends."""

    done = False
    trailers = b""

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
