"""The one module that touches httptools.

Each head gets a new parser with no callbacks, which only says whether the head is valid. That costs
less than a callback per field. One parser for all would save 2%, but would carry state from
client to client.
"""

import re
from collections.abc import Callable
from typing import Final

from httptools import (
    HttpParserCallbackError,
    HttpParserError,
    HttpParserUpgrade,
    HttpRequestParser,
    HttpResponseParser,
)

from proxy.protocols.http1.answers import UNKNOWN_METHOD, HttpError, bad_request, bad_response
from proxy.protocols.http1.fields import HEAD_END, MAX_HEAD
from proxy.protocols.scanning import joined

# Compiled code looks an imported name up at each use, but not a final one.
_RequestParser: Final = HttpRequestParser
_ResponseParser: Final = HttpResponseParser
_METHOD: Final = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+ ")
_HIGH_BYTES_AS_X: Final = bytes(range(128)) + b"x" * 128


def check_request(data: bytes, purge_methods: frozenset[bytes]) -> None:
    """Raise HttpError unless `data` is a request's head with its blank line, or begins one."""
    try:
        _RequestParser(None).feed_data(data)
    except HttpParserUpgrade:
        pass
    except HttpParserError as error:
        # llhttp knows nothing of BAN and the like, and refuses the raw UTF-8 that curl sends.
        line, newline, rest = data.partition(b"\n")
        method, space, target = line.partition(b" ")
        method = b"GET" if method in purge_methods else method
        tolerable = method + space + target.translate(_HIGH_BYTES_AS_X) + newline + rest
        if tolerable != data:
            check_request(tolerable, purge_methods)
        elif _METHOD.match(data) and "method" in str(error):
            raise HttpError(UNKNOWN_METHOD) from None
        else:
            raise bad_request(f"malformed request: {error}") from None


def is_standard_method(method: bytes) -> bool:
    """Whether llhttp knows it."""
    try:
        check_request(method + b" / HTTP/1.1" + HEAD_END, frozenset())
    except HttpError:
        return False
    return True


def check_response(data: bytes) -> None:
    """Raise HttpError unless `data` is a response's head with its blank line, or begins one."""
    try:
        _ResponseParser(None).feed_data(data)
    except HttpParserUpgrade:
        pass
    except HttpParserError as error:
        raise bad_response(str(error)) from None


class ChunkDecoder:
    """Decodes a chunked body (RFC 9112 §7.1)."""

    def __init__(self, fault: Callable[[str], HttpError]) -> None:
        self._fault = fault
        self._events = _ChunkEvents()
        self._parser = HttpResponseParser(self._events)
        # "close" makes the parser stop at the end of the body, rather than read on.
        self._parser.feed_data(
            b"HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        self._events.start(b"")

    def feed(self, data: bytes) -> tuple[bytes, bytes | None, bytes]:
        """The content; the trailers, once the body has ended; and what follows the body."""
        events, trailers = self._events, None
        events.wire = joined(events.wire, data)
        try:
            self._parser.feed_data(data)
        except HttpParserCallbackError:
            raise  # Our own bug, not the sender's.
        except HttpParserError as error:
            if not events.complete:
                raise self._fault(f"malformed chunk: {error}") from None
        content, framing, rest = b"".join(events.pieces), events.wire[events.offset :], b""
        if events.complete:
            framing, _, rest = (b"\r\n" + framing).partition(HEAD_END)
            trailers = framing
        if len(framing) > MAX_HEAD:
            raise self._fault("the trailers or a chunk's extensions exceed 64 KiB")
        events.start(framing)
        return content, trailers, rest


class _ChunkEvents:
    """Follows the parser through the bytes, since httptools does not say where a message ends."""

    complete = False

    def start(self, wire: bytes) -> None:
        self.wire = wire
        self.offset = 0
        self.pieces: list[bytes] = []

    def on_chunk_header(self) -> None:
        # The first two bytes are the last chunk's line break, or else too early for this one's.
        self.offset = self.wire.index(b"\n", self.offset + 2) + 1

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)
        self.offset += len(piece)

    def on_message_complete(self) -> None:
        self.complete = True
