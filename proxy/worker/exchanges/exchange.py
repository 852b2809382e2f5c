"""What every kind of exchange has: a client, perhaps a node, and an end that is counted."""

from __future__ import annotations

from bisect import bisect_left
from time import perf_counter
from typing import TYPE_CHECKING

from proxy.ipc.counters import DURATION_BOUNDS
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer
from proxy.protocols.http1.fields import CLOSE, HEAD_END, KEEP_ALIVE
from proxy.protocols.http1.request import Request
from proxy.worker.listeners.downstream import BODY, Downstream

if TYPE_CHECKING:
    from proxy.worker.pools.node import Node


class Exchange:
    """One request and its response. Downstream calls the methods down to `check_deadlines`."""

    __slots__ = (
        *("downstream", "request", "started", "node", "status", "keep_alive"),
        *("request_bytes", "response_bytes"),
    )

    def __init__(self, downstream: Downstream, request: Request) -> None:
        self.downstream = downstream
        self.request = request
        self.started = perf_counter()
        self.node: Node | None = None
        self.status = 0  # until the client has been sent a final head
        self.keep_alive = request.rules.keep_alive
        self.request_bytes = 0
        self.response_bytes = 0

    def start(self) -> None:
        raise NotImplementedError

    def on_request_body(self, content: bytes, trailers: bytes | None) -> None:
        """Take some of the body; perhaps before `start`. `trailers` is None until the last call."""

    def pause_response(self) -> None:
        """The client is not keeping up."""

    def resume_response(self) -> None:
        """The client has caught up."""

    def on_client_gone(self) -> None:
        self.leave_node()
        self.downstream.worker.log_exchange(self, perf_counter(), "client_gone")

    def note_age(self, now: float) -> None:
        """Called at each sweep."""

    def has_lost_client(self, now: float) -> bool:
        """Called at each sweep after the client's EOF, which may only be a half-close.

        A write tells them apart, since a closed socket answers it with a reset. So the first byte
        of the response, which is always the same, is sent early.
        """
        if not self.status:
            self.downstream.write_early(b"H")
        return False

    def fail(self, answer: Answer) -> None:
        """End the exchange with the proxy's own answer."""
        self.leave_node()
        self.downstream.worker.counters.local_statuses[answer.status] += 1
        self.send_whole(answer.status, answer.head(), answer.body)
        self.end(perf_counter(), answer.error)

    def check_deadlines(self, now: float) -> None:
        downstream = self.downstream
        if (
            downstream.state is BODY
            and now - downstream.since > downstream.worker.config.body_timeout
        ):
            self.fail(answers.CLIENT_TIMEOUT)

    def conclude(self, answer: Answer) -> None:
        """As `fail`, for an answer that has taken a while: the client may have left."""
        if self.downstream.exchange is self:
            self.fail(answer)

    def leave_node(self) -> None:
        """Stop using the node, which has not finished."""
        if self.node is not None:
            self.node.inflight -= 1
            self.node.total.inflight -= 1

    def connection_field(self) -> bytes:
        """Decide whether the client's connection outlives this exchange, and say so."""
        downstream = self.downstream
        # After an early response, nobody knows whether the client will send the rest of its body.
        if downstream.state is BODY or downstream.worker.stopping:
            self.keep_alive = False
        if not self.keep_alive:
            return CLOSE
        return KEEP_ALIVE if self.request.rules.is_http10 else b""

    def send_whole(self, status: int, head: bytes, body: bytes) -> None:
        if self.request.rules.is_head:
            body = b""
        self.status, self.response_bytes = status, len(body)
        self.downstream.write(b"".join((head, self.connection_field(), HEAD_END, body)))

    def count(self, node: Node) -> float:
        """Count the node's response. Return the time."""
        now = perf_counter()
        seconds = now - self.started
        counters = node.counters
        counters.statuses[self.status] += 1
        counters.durations[bisect_left(DURATION_BOUNDS, seconds)] += 1
        counters.seconds += seconds
        counters.request_bytes += self.request_bytes
        counters.response_bytes += self.response_bytes
        return now

    def end(self, now: float, error: str = "") -> None:
        downstream = self.downstream
        if downstream.worker.access_log is not None:
            downstream.worker.log_exchange(self, now, error)
        downstream.end_exchange(self.keep_alive, now)


class WholeBodyExchange(Exchange):
    """An exchange that needs the request's whole body before it can act."""

    __slots__ = ("_body", "_max_body", "_reading")

    def __init__(self, downstream: Downstream, request: Request, max_body: int) -> None:
        Exchange.__init__(self, downstream, request)
        self._body = bytearray()
        self._max_body = max_body
        self._reading = False

    def on_whole_body(self, body: bytes) -> None:
        raise NotImplementedError

    def read_body(self) -> None:
        """Have `on_whole_body` called, now or later."""
        rules = self.request.rules
        if max(self.request.length, self.request_bytes) > self._max_body:
            self._refuse_size()
        elif self.downstream.state is not BODY:
            self.on_whole_body(bytes(self._body))
        else:
            self._reading = True
            if rules.expects_continue and not rules.is_http10:
                self.downstream.write(b"HTTP/1.1 100 Continue" + HEAD_END)

    def on_request_body(self, content: bytes, trailers: bytes | None) -> None:
        self.request_bytes += len(content)
        self._body += content
        if self._reading:
            if self.request_bytes > self._max_body:
                self._refuse_size()
            elif self.request_bytes > 65536 and not self.downstream.worker.reserve(len(content)):
                self.fail(answers.NO_MEMORY)
            elif trailers is not None:
                self.on_whole_body(bytes(self._body))

    def check_deadlines(self, now: float) -> None:
        self.downstream.worker.hold(self.request_bytes)
        super().check_deadlines(now)

    def _refuse_size(self) -> None:
        cause = f"the body exceeds the limit of {self._max_body:,} bytes"
        self.fail(answers.failure(413, "http_request_error", cause))
