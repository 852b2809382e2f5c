"""What every kind of exchange has: a client, a pool, perhaps a node, and an end that is counted."""

from enum import Enum, auto
from time import perf_counter
from typing import Final

from proxy.ipc.config import ClientConfig
from proxy.net.connection import Connection
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer
from proxy.protocols.http1.fields import CLOSE, KEEP_ALIVE
from proxy.protocols.http1.forwarding import Peer
from proxy.protocols.http1.request import Request
from proxy.worker.context import Context, Swept
from proxy.worker.exchanges.access_log import format_line
from proxy.worker.pools.http_pool import HttpPool
from proxy.worker.pools.node import Node
from proxy.worker.pools.pool import Pool
from proxy.worker.pools.upstream import Borrower


class State(Enum):
    """That of a client's connection."""

    IDLE = auto()  # between requests
    HEAD = auto()  # part of a head is in the buffer
    BODY = auto()  # an exchange is under way, and its request's body is arriving
    BUSY = auto()  # whatever has come waits in the buffer, for the exchange's or the turn's end
    CLOSING = auto()


BODY: Final = State.BODY


class Client(Swept):
    """A downstream connection, as its exchange uses it."""

    __slots__ = (
        *("context", "config", "peer", "state", "since", "exchange"),
        *("blocked", "ended_midway", "is_last"),
    )

    context: Context
    config: ClientConfig  # as it was when the request began
    peer: Peer
    state: State
    since: float  # when the client last did what this state waits for
    exchange: "Exchange | None"
    blocked: bool  # The client is not keeping up with what we write.
    ended_midway: bool  # The client's EOF came after a response had begun.
    is_last: bool  # The connection is to close after the next response.

    def pause_body(self) -> None:
        if self.state is BODY:
            self.transport.pause_reading()

    def resume_body(self) -> None:
        if self.state is BODY:
            self.since = perf_counter()
            self.transport.resume_reading()

    def pools_to_purge(self, request: Request) -> list[HttpPool]:
        """Every pool that takes purges, and to which the request's host can be routed."""
        raise NotImplementedError

    def former_pools(self, request: Request) -> list[HttpPool]:
        """As `pools_to_purge`, by the routes of the last few days."""
        raise NotImplementedError

    def routed_by(self) -> tuple[str, str]:
        """As in an Invalidation."""
        raise NotImplementedError

    def end_exchange(self, keep_alive: bool, now: float) -> None:
        """The response is written. Go on to the next request, or close."""
        raise NotImplementedError

    def hand_over(self, protocol: Connection) -> bytes:
        """Give the connection to another protocol. Return the bytes that followed the request."""
        raise NotImplementedError

    def reset(self) -> None:
        """Drop the connection so that the client sees an error rather than an end."""
        raise NotImplementedError


class Exchange(Borrower):
    """One request and its response. The client calls the methods down to `check_deadlines`.

    Only a Forward borrows connections, but a compiled class can have only one base.
    """

    __slots__ = (
        *("client", "pool", "started", "node", "status", "keep_alive"),
        *("request_bytes", "response_bytes"),
    )

    def __init__(self, client: Client, request: Request, pool: Pool) -> None:
        self.client = client
        self.request = request
        self.pool = pool
        self.started = perf_counter()
        self.node: Node | None = None
        self.status = 0  # until the client has been sent a final head
        self.keep_alive = request.rules.keep_alive
        self.request_bytes = 0
        self.response_bytes = 0

    @property
    def is_over(self) -> bool:
        """Whether it has been answered, or its client has left."""
        return self.client.exchange is not self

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
        self.log(perf_counter(), "client_gone")

    def on_sweep(self, now: float) -> None:
        self.pool.busy_until = max(self.pool.busy_until, now)

    def has_lost_client(self, now: float) -> bool:
        """Called at each sweep after the client's EOF, which may only be a half-close.

        A write tells them apart, since a closed socket answers it with a reset. So the first byte
        of the response, which is always the same, is sent early.
        """
        if not self.status:
            self.client.write_early(b"H")
        return False

    def fail(self, answer: Answer) -> None:
        """End the exchange with the proxy's own answer."""
        self.leave_node()
        self.pool.counters.count_answer(answer.status)
        self.send_whole(answer.status, answer.head(), b"", answer.body)
        self.end(perf_counter(), answer.error)

    def check_deadlines(self, now: float) -> None:
        client = self.client
        if client.state is BODY and now - client.since > client.config.body_timeout:
            self.fail(answers.CLIENT_TIMEOUT)

    def conclude(self, answer: Answer) -> None:
        """As `fail`, for an answer that has taken a while: the client may have left."""
        if not self.is_over:
            self.fail(answer)

    def leave_node(self) -> None:
        """Stop using the node, which has not finished."""

    def connection_field(self) -> bytes:
        """Decide whether the client's connection outlives this exchange, and say so."""
        client = self.client
        # After an early response, nobody knows whether the client will send the rest of its body.
        if client.state is BODY or client.is_last:
            self.keep_alive = False
        if not self.keep_alive:
            return CLOSE
        return KEEP_ALIVE if self.request.rules.is_http10 else b""

    def send_whole(self, status: int, head: bytes, added: bytes, body: bytes) -> None:
        if self.request.rules.is_head:
            body = b""
        self.status, self.response_bytes = status, len(body)
        self.client.write_message(b"%b%b%b\r\n\r\n" % (head, added, self.connection_field()), body)

    def count(self, node: Node) -> float:
        """Count the node's response. Return the time."""
        now = perf_counter()
        seconds = now - self.started
        node.counters.count_response(self.status, seconds, self.request_bytes, self.response_bytes)
        return now

    def end(self, now: float, error: str = "") -> None:
        client = self.client
        if client.context.access_log is not None:
            self.log(now, error)
        client.end_exchange(self.keep_alive, now)

    def log(self, now: float, error: str) -> None:
        lines = self.client.context.access_log
        if lines is not None:
            node = self.node.name if self.node else None
            sizes, seconds = (self.request_bytes, self.response_bytes), now - self.started
            peer, request, pool = self.client.peer, self.request, self.pool.name
            lines.append(format_line(peer, request, self.status, error, pool, node, sizes, seconds))
