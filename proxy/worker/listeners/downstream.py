"""A client's connection: reads one request at a time, and writes the responses."""

import asyncio
import select
from time import perf_counter
from typing import Final, cast

from proxy.net.connection import Connection
from proxy.protocols.http1 import answers
from proxy.protocols.http1.addresses import Networks
from proxy.protocols.http1.answers import Answer, HttpError
from proxy.protocols.http1.body import Body, open_body
from proxy.protocols.http1.fields import CLOSE, HEAD_END, MAX_HEAD
from proxy.protocols.http1.forwarding import Peer
from proxy.protocols.http1.request import Request, check_partial_request, read_request
from proxy.protocols.scanning import CR, joined
from proxy.worker.context import Context
from proxy.worker.exchanges.access_log import format_line
from proxy.worker.exchanges.exchange import BODY, Client, State
from proxy.worker.listeners.listener import LINGER_QUIET, LINGER_TOTAL, Listener
from proxy.worker.pools.http_pool import HttpPool

_PEER_CLOSED: Final = getattr(select, "POLLRDHUP", select.POLLHUP)


IDLE: Final = State.IDLE
HEAD: Final = State.HEAD
BUSY: Final = State.BUSY
CLOSING: Final = State.CLOSING


class Downstream(Client):
    __slots__ = (
        *("_listener", "_routes", "_ip", "_scheme", "_came_by_proxy", "_good_host"),
        *("_buffer", "_body", "_at_eof", "_unsent", "_closed_at"),
    )

    def __init__(self, context: Context, listener: Listener, ip: str, scheme: bytes) -> None:
        Connection.__init__(self, context.turn)
        self.context, self.state, self.since, self.exchange = context, IDLE, perf_counter(), None
        self.blocked = self.ended_midway = False
        self._listener = listener
        self._ip = ip
        self._scheme = scheme
        self._came_by_proxy = listener.config.proxy_protocol
        self._buffer = self._good_host = b""
        self._body: Body | None = None
        self._at_eof = False
        self._unsent = 0
        self._closed_at = 0.0
        self._take_up_settings()

    def _take_up_settings(self) -> None:
        listener = self._listener
        # With the PROXY protocol newly on, the trusted address may be a TCP balancer's.
        is_alike = self._came_by_proxy == listener.config.proxy_protocol
        is_alike = is_alike and listener.config.protocol == "http"
        is_alike = is_alike and (self._scheme == b"http") == (listener.tls is None)
        self.config, self.is_last = listener.clients, listener.is_closing or not is_alike
        trusted = self.config.trusted if is_alike else Networks()
        self.peer = Peer(self._ip, trusted, self._scheme, listener.address.encode())
        self._routes = listener.routes

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        Connection.connection_made(self, transport)
        self.context.clients.add(self)
        if len(self.context.clients) > self.config.max_connections:
            self._refuse(answers.TOO_MANY_CLIENTS)

    def data_received(self, data: bytes) -> None:
        state = self.state
        if state is IDLE:
            self._buffer, self.state = data, BUSY
            self._turn.read_later(self)
        elif state is BODY:
            self._read_body(data)
        elif state is HEAD:
            # Only the new bytes are searched, or a head sent bytewise would take quadratic time.
            if HEAD_END in self._buffer[-3:] + data:
                self._buffer, self.state = self._buffer + data, BUSY
                self.read_buffer()
            else:
                self._await_rest_of_head(self._buffer + data)
        elif state is BUSY:
            self._hold(data)
        else:
            self.since = perf_counter()

    def read_buffer(self) -> None:
        """Start on the next request, unless something has come between."""
        if self.state is not BUSY or self.exchange is not None or self.blocked:
            return
        if self._routes is not self._listener.routes:
            self._take_up_settings()
        data, self._buffer = self._buffer, b""
        if len(data) > MAX_HEAD and not self._at_eof:  # `_hold` may have paused it.
            self.transport.resume_reading()
        if len(data) and data[0] <= CR:
            data = data.lstrip(b"\r\n")  # RFC 9112 §2.2
        try:
            request = read_request(data, self._good_host, self.config.purge_methods)
        except HttpError as error:
            return self._refuse(error.answer)
        if request is None:
            self.state = IDLE
            return self._await_rest_of_head(data)

        rest = data[request.size :]
        self._good_host = request.host if len(request.host) < 300 else b""
        routes = self._routes
        destination = routes.find(request) if routes.has_choices else routes.default
        self.exchange = exchange = destination.open(self, request)
        # The body's first bytes are read before the start, so that they leave with the head.
        if request.length:
            self.state = BODY
            self._body = open_body(request.length, answers.bad_request)
            self._read_body(rest)
            if exchange.is_over:
                return
        elif len(rest):
            self._hold(rest)
        exchange.start()

    def _await_rest_of_head(self, data: bytes) -> None:
        if data:
            head = data[:-3] if MAX_HEAD < len(data) < MAX_HEAD + 4 else data
            try:
                check_partial_request(head, self.config.purge_methods)
            except HttpError as error:
                return self._refuse(error.answer)
            self._buffer = data
            if self.state is IDLE:
                self.state, self.since = HEAD, perf_counter()
        if self._at_eof:
            self.close()

    def _read_body(self, data: bytes) -> None:
        body, exchange = self._body, self.exchange
        assert body is not None and exchange is not None
        try:
            content, rest = body.feed(data)
        except HttpError as error:
            return exchange.fail(error.answer)
        if body.done:
            self.state, self._body = BUSY, None
            self._hold(rest)
            exchange.on_request_body(content, body.trailers)
        elif self._at_eof:
            exchange.fail(answers.TRUNCATED_REQUEST)
        else:
            self.since = perf_counter()
            exchange.on_request_body(content, None)

    def _hold(self, data: bytes) -> None:
        """Keep pipelined requests until their turn."""
        self._buffer = joined(self._buffer, data)
        if len(self._buffer) > MAX_HEAD:
            self.transport.pause_reading()

    def pools_to_purge(self, request: Request) -> list[HttpPool]:
        return self._routes.pools_to_purge(request)

    def former_pools(self, request: Request) -> list[HttpPool]:
        return self._routes.former_pools(request, self._listener.address)

    def routed_by(self) -> tuple[str, str]:
        return self._listener.address, self._listener.config.routing

    def end_exchange(self, keep_alive: bool, now: float) -> None:
        exchange, self.exchange = self.exchange, None
        self.since = now
        if not keep_alive:
            # A client that asked for the close has no more to say; but a CRLF may follow a body.
            request = exchange.request if exchange else None
            asked = request is not None and not (request.rules.keep_alive or request.length)
            self.close(at_once=asked and self.state is BUSY and not self._buffer)
        elif len(self._buffer) or self._at_eof or self.blocked:
            # Not at once: a long pipeline would recurse, and starve other clients.
            self._turn.call_soon(self.read_buffer)
        else:
            self.state = IDLE

    def hand_over(self, protocol: Connection) -> bytes:
        self.flush()
        self.exchange = None
        self.context.clients.discard(self)
        self.transport.set_protocol(cast(asyncio.Protocol, protocol))
        return self._buffer

    def _refuse(self, answer: Answer) -> None:
        """Answer what never became a request."""
        pool, lines = self._listener.routes.default.pool, self.context.access_log
        pool.counters.count_answer(answer.status)
        if lines is not None:
            lines.append(format_line(self.peer, None, answer.status, answer.error, pool.name))
        self.write(answer.head() + CLOSE + HEAD_END + answer.body)
        self.close()

    def close(self, at_once: bool = False) -> None:
        """Close in stages, since closing with unread input would reset it (RFC 9112 §9.6)."""
        self.flush()
        transport = self.transport
        self.state, self.exchange, self._body, self._buffer = CLOSING, None, None, b""
        self.since = self._closed_at = perf_counter()
        if at_once or self._at_eof or transport.is_closing() or not transport.can_write_eof():
            transport.close()
        else:
            transport.write_eof()
            transport.resume_reading()

    def reset(self) -> None:
        self.flush()
        self.discard_on_close()
        self.transport.abort()
        self._abandon()

    def eof_received(self) -> bool:
        self._at_eof = True
        self.ended_midway = self.exchange is not None and bool(self.exchange.status)
        if self.state is BODY and self.exchange is not None:
            self.exchange.fail(answers.TRUNCATED_REQUEST)
        elif self.state is not BUSY:
            self.close()
        # A client that has half-closed still gets its answer; TLS transports cannot do that.
        return self.transport.can_write_eof()

    def connection_lost(self, error: Exception | None) -> None:
        self.context.clients.discard(self)
        self._abandon()

    def _abandon(self) -> None:
        exchange, self.exchange, self.state = self.exchange, None, CLOSING
        if exchange is not None:
            exchange.on_client_gone()

    def pause_writing(self) -> None:
        self.blocked, self._unsent = True, 0
        if self.exchange is not None:
            self.exchange.pause_response()
        elif self.state is not CLOSING:
            self.state = BUSY  # The next request waits until the last response has been taken.

    def resume_writing(self) -> None:
        self.blocked, self.since = False, perf_counter()
        if self.exchange is not None:
            self.exchange.resume_response()
        else:
            self._turn.call_soon(self.read_buffer)

    def check_deadlines(self, now: float) -> None:
        state, config = self.state, self.config
        self.is_last = self.is_last or self._listener.is_closing
        if self.exchange is not None:
            self.exchange.on_sweep(now)
        if state is IDLE:
            if now - self.since > self._listener.idle_timeout:
                self.close()
        elif state is HEAD:
            if now - self.since > config.head_timeout:
                self._refuse(answers.CLIENT_TIMEOUT)
        elif (self.blocked or state is CLOSING) and (
            unsent := self.transport.get_write_buffer_size()
        ):
            self.context.budget.hold(unsent)
            if unsent != self._unsent:
                self._unsent = unsent
                self.since = self._closed_at = now
            elif now - self.since > config.body_timeout:
                self.reset()
        elif state is CLOSING:
            # A TLS transport does not count what it has yet to send, so it gets longer.
            lingered = now - self.since > LINGER_QUIET or now - self._closed_at > LINGER_TOTAL
            if lingered and (
                self.transport.can_write_eof() or now - self.since > config.body_timeout
            ):
                self.transport.abort()
        elif self._has_left(now) if self._at_eof else self._has_dropped_tls(now):
            self.reset()
        elif self.exchange is not None:
            self.exchange.check_deadlines(now)

    def _has_dropped_tls(self, now: float) -> bool:
        """After a FIN with no close_notify, uvloop discards our writes, and does not say so while
        it has older ones to send. Asking the kernel costs, so that is done once a second.
        """
        if self.state is not BUSY or now - self.since < 1 or self.transport.can_write_eof():
            return False
        self.since = now
        return self.has_event(_PEER_CLOSED)

    def _has_left(self, now: float) -> bool:
        """Tell a client that has closed from one that has half-closed and is waiting."""
        is_lost = self.exchange is not None and self.exchange.has_lost_client(now)
        self.flush()
        return is_lost or self.was_reset()
