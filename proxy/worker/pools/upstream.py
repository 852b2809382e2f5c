"""A connection to an HTTP node: reads responses, and hands them to the exchange that it serves."""

import contextlib
import os

from proxy.net import failures, splice
from proxy.net.connection import Connection
from proxy.net.failures import Cause, Failure
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import HttpError
from proxy.protocols.http1.body import Body, EndlessBody, SizedBody, open_body
from proxy.protocols.http1.fields import HEAD_END, MAX_HEAD
from proxy.protocols.http1.head import Head
from proxy.protocols.http1.request import Request
from proxy.protocols.http1.response import (
    SCANNER,
    ResponseRules,
    check_partial_response,
    read_response,
)
from proxy.worker.context import Context
from proxy.worker.pools.node import Link


class Borrower:
    """An exchange, as the connection that it has borrowed calls it."""

    __slots__ = ("request",)

    request: Request

    def on_connected(self, upstream: "Upstream", now: float) -> None:
        """Send the request. `now` is 0 if there has been no wait."""

    def on_connect_failed(self, failure: Failure) -> None:
        """Nothing has been sent."""

    def on_interim(self, head: Head, rules: ResponseRules) -> None:
        """Take a 1xx response."""

    def on_switching_protocols(self, head: Head, rules: ResponseRules, rest: bytes) -> None:
        """Take the connection over, or raise HttpError."""

    def on_response(self, head: Head, rules: ResponseRules, length: int) -> bool:
        """Take the head. Return True if it needs no change, and should come again with the body."""
        return False

    def on_response_body(self, content: bytes, trailers: bytes | None) -> None:
        """Take more of the body. `trailers` is None until the last call."""

    def bare_fd(self) -> int | None:
        """Where the body may be sent directly, if anywhere."""
        return None

    def on_spliced(self, size: int) -> None:
        """So much of the body has been."""

    def pause_request(self) -> None:
        """The node is not keeping up."""

    def resume_request(self) -> None:
        """The node has caught up."""

    def on_bad_response(self, failure: Failure) -> None:
        """The node has not spoken proper HTTP."""

    def on_upstream_closed(self, failure: Failure, was_stale: bool) -> None:
        """`was_stale`: the connection had been idle, and closed with no word of an answer."""

    def return_to_first(self) -> None:
        """A connection that it has left on standby has spoken."""


class Lender(Link):
    """Where a connection belongs."""

    def take_back(self, upstream: "Upstream") -> None:
        raise NotImplementedError

    def forget(self, upstream: "Upstream") -> None:
        """The connection is closed, or is no longer this one's."""
        raise NotImplementedError


class Upstream(Connection):
    __slots__ = (
        *("lender", "exchange", "standby", "idle_since", "blocked"),
        *("_buffer", "_body", "_reusable", "_paused", "_splicer"),
    )

    def __init__(self, lender: Lender, context: Context) -> None:
        Connection.__init__(self, context.turn)
        self.lender = lender
        self.exchange: Borrower | None = None
        self.standby: Borrower | None = None  # It tries another node, until this one speaks.
        self.idle_since = 0.0  # when it last went back to its lender, if ever
        self.blocked = False  # the node is not keeping up with what we write
        self._buffer = b""  # part of a head
        self._body: Body | None = None
        self._reusable = True
        self._paused = False
        self._splicer = context.splicer

    def data_received(self, data: bytes) -> None:
        exchange = self.exchange
        if exchange is None:
            if self.standby is None:
                return self.abort()  # RFC 9112 §6.3: what follows a response reaches nobody
            self.standby.return_to_first()
            return self.data_received(data)
        try:
            if self._body is None:
                self._read_head(exchange, data)
            else:
                self._relay(exchange, self._body, data)
        except HttpError as error:
            return exchange.on_bad_response(Failure(Cause.PROTOCOL, str(error)))
        if self._body is not None and len(data) >= splice.LEAST:
            self._splice(self._body)

    def _splice(self, body: Body) -> None:
        """So large a read suggests that more has arrived."""
        exchange = self.exchange
        if exchange is None or not isinstance(body, SizedBody) or body.remaining < splice.LEAST:
            return
        splicer, source, sink = self._splicer, self.bare_fd(), exchange.bare_fd()
        if splicer is not None and source is not None and sink is not None:
            moved, rest = splicer.move(source, sink, body.remaining - 1)
            body.remaining -= moved
            exchange.on_spliced(moved)
            if rest:
                self._relay(exchange, body, rest)

    def _read_head(self, exchange: Borrower, data: bytes) -> None:
        is_resumed = len(self._buffer) > 0
        if is_resumed:
            data, self._buffer = self._buffer + data, b""
        while True:
            # A head that comes bytewise is not scanned again for each.
            head = None if is_resumed and HEAD_END not in data else SCANNER.scan(data)
            if head is None:
                check_partial_response(data)
                self._buffer = data
                return
            rules, length = read_response(head, exchange.request.rules.is_head)
            if rules.status >= 200:
                break
            data = data[head.size :]
            if rules.status == 101:
                return exchange.on_switching_protocols(head, rules, data)
            exchange.on_interim(head, rules)

        self._reusable = rules.keep_alive
        end = int(head.size)
        if length < 0:
            # Bad framing in the first bytes can still be answered with a 502.
            content, trailers = self._read_body(open_body(length, answers.bad_response), data[end:])
            exchange.on_response(head, rules, length)
            return exchange.on_response_body(content, trailers)
        if exchange.on_response(head, rules, length):
            length += end
        else:
            data = data[end:]
        if len(data) == length:
            exchange.on_response_body(data, b"")
        else:
            self._relay(exchange, SizedBody(length), data)

    def _relay(self, exchange: Borrower, body: Body, data: bytes) -> None:
        content, trailers = self._read_body(body, data)
        exchange.on_response_body(content, trailers)

    def _read_body(self, body: Body, data: bytes) -> tuple[bytes, bytes | None]:
        content, rest = body.feed(data)
        if not body.done:
            self._body = body
            return content, None
        self._body = None
        if rest:
            self._reusable = False
        return content, body.trailers

    def release(self, request_was_whole: bool, now: float) -> None:
        """The response is over. The connection is used again only if both directions are."""
        self.exchange = None
        if self._reusable and request_was_whole and not self.blocked:
            if self._paused:
                self.resume()
            self.idle_since = now
            self.lender.take_back(self)
        else:
            self.abort()

    def abort(self) -> None:
        self.exchange = self.standby = None
        self.transport.abort()
        self.lender.forget(self)

    def hang_up(self) -> bool:
        """Close our side only, if that can be done. The node's next word closes the rest."""
        self.flush()
        if self.transport.is_closing() or not self.transport.can_write_eof():
            return False
        self.exchange = self.standby = None
        self.lender.forget(self)
        self.transport.write_eof()
        self.resume()
        return True

    def pause(self) -> None:
        self._paused = True
        self.transport.pause_reading()

    def resume(self) -> None:
        self._paused = False
        self.transport.resume_reading()

    def pause_writing(self) -> None:
        self.blocked = True
        if self.exchange is not None:
            self.exchange.pause_request()

    def resume_writing(self) -> None:
        self.blocked = False
        if self.exchange is not None:
            self.exchange.resume_request()

    def eof_received(self) -> bool:
        self._reusable = False
        if self.exchange is not None and isinstance(self._body, EndlessBody):
            self.exchange.on_response_body(b"", b"")
        else:
            self._closed()
        return False

    def connection_lost(self, error: Exception | None) -> None:
        self._reusable = False
        if error is None:
            self.eof_received()  # which TLS transports do not always call
            return
        if self.exchange is not None and self.exchange.request.length:
            self._read_early_response()
        self._closed()

    def _read_early_response(self) -> None:
        """A node that refuses an upload and closes fails our write, but its answer has arrived."""
        if self.transport.can_write_eof() and (sock := self.transport.get_extra_info("socket")):
            self.blocked = True  # so that `release` does not give it back
            with contextlib.suppress(OSError):
                if data := os.read(sock.fileno(), MAX_HEAD):
                    self.data_received(data)

    def _closed(self) -> None:
        exchange = self.exchange
        self.abort()
        if exchange is not None:
            begun = bool(self._buffer or self._body)
            failure = failures.INCOMPLETE if begun else failures.TERMINATED
            exchange.on_upstream_closed(failure, was_stale=bool(self.idle_since) and not begun)
