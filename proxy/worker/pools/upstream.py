"""A connection to an HTTP node: reads responses, and hands them to the exchange that it serves."""

from __future__ import annotations

import contextlib
import os
from time import perf_counter
from typing import TYPE_CHECKING

from proxy.net import splice
from proxy.net.connection import Connection, Turn
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import HttpError
from proxy.protocols.http1.body import Body, EndlessBody, SizedBody, open_body
from proxy.protocols.http1.fields import HEAD_END, MAX_HEAD
from proxy.protocols.http1.response import check_partial_response, read_response

if TYPE_CHECKING:
    from proxy.worker.exchanges.attempts import Attempts
    from proxy.worker.exchanges.forward import Forward
    from proxy.worker.pools.connections import Pool


class Upstream(Connection):
    __slots__ = (
        *("pool", "exchange", "standby", "idle_since", "blocked"),
        *("_buffer", "_body", "_reusable", "_paused"),
    )

    def __init__(self, pool: Pool, turn: Turn) -> None:
        Connection.__init__(self, turn)
        self.pool = pool
        self.exchange: Forward | None = None
        self.standby: Attempts | None = None  # It tries another node, until this one speaks.
        self.idle_since = 0.0  # when it last went back to the pool, if ever
        self.blocked = False  # the node is not keeping up with what we write
        self._buffer = b""  # part of a head
        self._body: Body | None = None
        self._reusable = True
        self._paused = False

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
                exchange.on_response_body(*self._read_body(self._body, data))
        except HttpError as error:
            return exchange.on_bad_response(error.answer)
        if self._body is not None and len(data) >= splice.LEAST:
            self._splice(self._body)

    def _splice(self, body: Body) -> None:
        """So large a read suggests that more has arrived."""
        exchange = self.exchange
        if exchange is None or not isinstance(body, SizedBody) or body.remaining < splice.LEAST:
            return
        downstream = exchange.downstream
        splicer, source, sink = downstream.worker.splicer, self.bare_fd(), downstream.bare_fd()
        if splicer is not None and source is not None and sink is not None:
            moved, rest = splicer.move(source, sink, body.remaining - 1)
            body.remaining -= moved
            exchange.response_bytes += moved
            if rest:
                exchange.on_response_body(*self._read_body(body, rest))

    def _read_head(self, exchange: Forward, data: bytes) -> None:
        if self._buffer:
            data, self._buffer = self._buffer + data, b""
        while True:
            end = data.find(HEAD_END)
            if end < 0:
                check_partial_response(data)
                self._buffer = data
                return
            head = data[:end]
            rules, length = read_response(head, exchange.request.rules.is_head)
            if rules.status >= 200:
                break
            data = data[end + 4 :]
            if rules.status == 101:
                return exchange.on_switching_protocols(head, rules, data)
            exchange.on_interim(head, rules)

        self._reusable = rules.keep_alive
        end += 4
        if length < 0:
            # Bad framing in the first bytes can still be answered with a 502.
            first = self._read_body(open_body(length, answers.bad_response), data[end:])
            exchange.on_response(head, rules, length)
            return exchange.on_response_body(*first)
        if exchange.on_response(head, rules, length):
            length += end
        else:
            data = data[end:]
        if len(data) == length:
            exchange.on_response_body(data, b"")
        else:
            exchange.on_response_body(*self._read_body(SizedBody(length), data))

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
            self.pool.take_back(self)
        else:
            self.abort()

    def abort(self) -> None:
        self.exchange = self.standby = None
        self.transport.abort()
        self.pool.forget(self)

    def hang_up(self) -> bool:
        """Close our side only, if that can be done. The node's next word closes the rest."""
        self.flush()
        if self.transport.is_closing() or not self.transport.can_write_eof():
            return False
        self.exchange = self.standby = None
        self.pool.forget(self)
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
            self.exchange.downstream.pause_body()

    def resume_writing(self) -> None:
        self.blocked = False
        if self.exchange is not None:
            self.exchange.active_at = perf_counter()
            self.exchange.downstream.resume_body()

    def eof_received(self) -> None:
        self._reusable = False
        if self.exchange is not None and isinstance(self._body, EndlessBody):
            self.exchange.on_response_body(b"", b"")
        else:
            self._closed()

    def connection_lost(self, error: Exception | None) -> None:
        self._reusable = False
        if error is None:
            return self.eof_received()  # which TLS transports do not always call
        if self.exchange is not None and self.exchange.request.length:
            self._read_early_response()
        self._closed()

    def _read_early_response(self) -> None:
        """A node that refuses an upload and closes fails our write, but its answer has arrived."""
        if self.transport.can_write_eof() and (sock := self.transport.get_extra_info("socket")):
            self.blocked = True  # so that `release` does not pool it
            with contextlib.suppress(OSError):
                if data := os.read(sock.fileno(), MAX_HEAD):
                    self.data_received(data)

    def _closed(self) -> None:
        exchange = self.exchange
        self.abort()
        if exchange is not None:
            begun = bool(self._buffer or self._body)
            answer = answers.INCOMPLETE if begun else answers.TERMINATED
            exchange.on_upstream_closed(answer, was_stale=bool(self.idle_since) and not begun)
