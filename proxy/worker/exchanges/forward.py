"""The exchange that relays a request to an HTTP node, and its response back."""

from enum import Enum, auto
from time import perf_counter
from typing import Final

from proxy.net import failures
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer
from proxy.protocols.http1.body import as_chunk
from proxy.protocols.http1.cache_result import is_hit
from proxy.protocols.http1.fields import HEAD_END, WEBSOCKET
from proxy.protocols.http1.head import Head
from proxy.protocols.http1.request import Request
from proxy.protocols.http1.response import ResponseRules, downstream_head
from proxy.protocols.scanning import joined
from proxy.worker.exchanges.attempts import READS, Attempts
from proxy.worker.exchanges.exchange import BODY, Client, Exchange
from proxy.worker.exchanges.failures import answer_to
from proxy.worker.exchanges.tunnel import open_tunnel
from proxy.worker.pools.connections import ALWAYS, Reuse
from proxy.worker.pools.http_pool import HttpPool
from proxy.worker.pools.sources import Sources
from proxy.worker.pools.upstream import Upstream

# A request's body is kept up to this size, so that it can be sent again.
MAX_HELD_BODY: Final = 64 * 1024
# A response up to this size waits to be whole, so that a node's death cannot cut it short.
MAX_HELD_RESPONSE: Final = 32 * 1024
# How long a response may be quiet before a client that has closed its side is taken to have left.
QUIET: Final = 0.8


class Phase(Enum):
    """How far the response has got."""

    AWAITED = auto()
    INTERIM = auto()  # A 1xx response has come.
    HELD = auto()  # It is small, and waits to be whole.
    RELAYED = auto()
    CHUNKED = auto()  # as RELAYED, in chunks of our own
    PADDED = auto()  # as CHUNKED; the client has had a zero, which the next chunk's size continues


AWAITED: Final = Phase.AWAITED
HELD: Final = Phase.HELD
RELAYED: Final = Phase.RELAYED


class Forward(Attempts):
    __slots__ = ("_phase", "_head", "_held", "_unsent", "_was_stored")

    _head: bytes

    def __init__(self, client: Client, request: Request, pool: HttpPool) -> None:
        Attempts.__init__(self, client, request, pool)
        self._phase = AWAITED
        self._held: bytes | None = b""  # the body so far; None once it cannot be sent again
        self._unsent = b""  # what the client has yet to be sent
        self._was_stored = False  # the cache had all of it, so it is fetching nothing

    # The request, on its way to a node.

    def start(self) -> None:
        request, peer, pool = self.request, self.client.peer, self.http
        forwarding = self.config.forwarding
        if request.rules.may_end_here and (answer := peer.own_answer(request, forwarding)):
            return self.fail(answer)
        self._router = router = pool.router
        self._key = key = pool.key_of(request, peer)
        if router.replicas == 1:
            node = router.route(key)
        else:
            node = router.route_to_replica(key, request.method in READS)
        if node is None:
            return self.fail(answer_to(failures.NO_NODE))
        sampler = pool.sampler
        sampler.countdown -= 1
        if not sampler.countdown:
            sampler.take(key, node.name)
        self._head = peer.upstream_head(request, forwarding)
        repeatable = request.rules.idempotent and 0 <= request.length <= MAX_HELD_BODY
        self._try(node, ALWAYS if repeatable else Reuse.IF_SURELY_OPEN)

    def _attach(self, upstream: Upstream) -> None:
        self.upstream = upstream
        upstream.exchange = self
        if self.client.blocked:
            upstream.pause()

    def on_connected(self, upstream: Upstream, now: float) -> None:
        if now:
            self.active_at = now
        self._attach(upstream)
        held = self._held
        assert held is not None
        router = self._router
        sources = None if router is None else router.sources
        handoff = b"" if sources is None else self._handoff_field(sources)
        upstream.write_message(joined(self._head, handoff) + HEAD_END, held)
        if len(held) > MAX_HELD_BODY:
            self._held = None
            if not upstream.blocked:
                self.client.resume_body()

    def _handoff_field(self, sources: Sources) -> bytes:
        """Tell the cache which other cache to ask, if it lacks the key."""
        if self.request.method not in READS:
            return b""
        source = sources.of(self._key, self._asked, self._tried)
        return b"" if source is None else b"\r\nRing-Handoff: " + source.label

    def on_request_body(self, content: bytes, trailers: bytes | None) -> None:
        self.request_bytes += len(content)
        data = as_chunk(content, trailers) if self.request.length < 0 else content
        held, upstream = self._held, self.upstream
        if upstream is not None:
            if held is not None:
                self._held = held + data if len(held) + len(data) <= MAX_HELD_BODY else None
            self.active_at = perf_counter()
            upstream.write(data)
        elif held is not None:
            self._held = joined(held, data)
            if len(self._held) > MAX_HELD_BODY:
                self.client.pause_body()

    def pause_request(self) -> None:
        self.client.pause_body()

    def resume_request(self) -> None:
        self.active_at = perf_counter()
        self.client.resume_body()

    # The response, on its way to the client.

    def on_interim(self, head: Head, rules: ResponseRules) -> None:
        self._phase = Phase.INTERIM
        self._drop_first()
        self.active_at = self.client.since = perf_counter()
        asked = self.request.rules
        if not asked.is_http10:  # RFC 9110 §15.2
            self._held = None
            self.client.write(downstream_head(head, rules, 0, asked) + HEAD_END)

    def on_response(self, head: Head, rules: ResponseRules, length: int) -> bool:
        asked, node = self.request.rules, self._asked
        self.status = rules.status
        self._phase = HELD if 0 < length <= MAX_HELD_RESPONSE else RELAYED
        if self._first is not None:
            self._drop_first()
        if rules.hit_test is not None:
            hit = is_hit(head, rules.hit_test)
            self._was_stored = hit and length >= 0  # ESI's parts may yet be fetched.
            node.counters.count_lookup(hit)
        if length < 0:
            if asked.is_http10:
                self.keep_alive = False
            else:
                self._phase = Phase.CHUNKED
        added = self.connection_field()
        # A handoff's response is stored by a cache, where our naming of the node would go stale.
        if self.config.node_header and self._router is not None:
            added = self.config.node_header + node.label + added
        if rules.is_relayable and not added:
            self.response_bytes = -int(head.size)
            return True
        self._unsent = downstream_head(head, rules, length, asked) + added + HEAD_END
        return False

    def on_response_body(self, content: bytes, trailers: bytes | None) -> None:
        node, upstream, client, phase = self._asked, self.upstream, self.client, self._phase
        assert upstream is not None
        node.silent_since = 0.0
        self.response_bytes += len(content)
        data = content if phase is HELD or phase is RELAYED else as_chunk(content, trailers)
        unsent, self._unsent = self._unsent, b""
        if trailers is None:
            self.active_at = perf_counter()
            if phase is HELD:
                self._unsent = joined(unsent, data)
            else:
                client.write_message(unsent, data)
            return
        # The connection goes back first: the write may block the client, which would pause it.
        self._part()
        now = self.count(node)
        upstream.release(client.state is not BODY, now)
        client.write_message(unsent, data)
        self.end(now)

    def bare_fd(self) -> int | None:
        return self.client.bare_fd()

    def on_spliced(self, size: int) -> None:
        self.response_bytes += size

    def on_switching_protocols(self, head: Head, rules: ResponseRules, rest: bytes) -> None:
        node, upstream, request, config = self._asked, self.upstream, self.request, self.config
        assert upstream is not None
        if not (request.rules.websocket and rules.websocket):
            raise answers.bad_response("it switches to a protocol that was not offered")
        self.status, node.silent_since = 101, 0.0
        self._part()
        self._drop_first()
        self.log(self.count(node), "")
        added = config.node_header + node.label if config.node_header else b""
        edited = downstream_head(head, rules, 0, request.rules) + added + WEBSOCKET
        self.client.write(edited + HEAD_END + rest)
        open_tunnel(self.client, upstream, config.read_timeout)

    def pause_response(self) -> None:
        if self.upstream is not None:
            self.upstream.pause()

    def resume_response(self) -> None:
        self.active_at = perf_counter()
        if self.upstream is not None:
            self.upstream.resume()

    # Failures.

    def _is_untouched(self) -> bool:
        """Whether the client has been sent nothing of the final response."""
        return not self.status or self._phase is HELD

    def _is_repeatable(self) -> bool:
        """RFC 9110 §9.2.2"""
        return self.request.rules.idempotent and self._held is not None and self._is_untouched()

    def _restart(self) -> None:
        self.status = self.response_bytes = 0
        self._unsent, self._phase = b"", AWAITED
        self.active_at = perf_counter()
        if self._held is not None and len(self._held) <= MAX_HELD_BODY:
            self.client.resume_body()

    def fail(self, answer: Answer) -> None:
        self._drop_first()
        if self._is_untouched():
            return Exchange.fail(self, answer)
        # Too late for an answer: the response must be seen to be cut short (RFC 9112 §8).
        self.leave_node()
        self.keep_alive = False
        if self.request.rules.is_http10 or self._phase is Phase.PADDED:
            self.client.exchange = None
            self.client.reset()
        self.end(self.count(self._asked), answer.error)

    def has_lost_client(self, now: float) -> bool:
        if self._is_untouched():
            return Exchange.has_lost_client(self, now)
        if self._phase is RELAYED:
            # Nothing can be written. A client that means to wait half-closes before the response.
            return self.client.ended_midway and now - self.active_at > QUIET
        if self._phase is Phase.CHUNKED:
            self._phase = Phase.PADDED
            self.client.write(b"0")
        return False

    def on_client_gone(self) -> None:
        self._drop_first()
        if self.status and self.node is not None:
            self.count(self.node)
        Exchange.on_client_gone(self)

    def on_sweep(self, now: float) -> None:
        """A response that goes on for longer than the read timeout is taken for a stream."""
        Exchange.on_sweep(self, now)
        is_stream = self.status and now - self.started > self.config.read_timeout
        if self.request.method in READS and not (self._was_stored or is_stream):
            self.http.fetches.note(self.started)

    def check_deadlines(self, now: float) -> None:
        upstream, client = self.upstream, self.client
        if upstream is None:
            return  # The lender watches over the wait for a connection.
        if self._phase is HELD and now - self.started > 0.05:
            self._flush()
        if self._asked.is_frozen and not (self.status or self._first) and self._is_repeatable():
            if client.state is BODY:  # The node cannot be at work on it yet.
                return self._give_up_on_node(failures.FROZEN, retry=True)
            self._try_another_too(upstream)
        client_may_wait = self.request.rules.expects_continue and self._phase is AWAITED
        awaiting_client = client.state is BODY and not (
            upstream.blocked or self.status or (client_may_wait and not self.request_bytes)
        )
        if awaiting_client:
            Exchange.check_deadlines(self, now)
        elif now - self.active_at > self.config.read_timeout:
            self._give_up_on_node(failures.READ_TIMEOUT, retry=False)

    def _flush(self) -> None:
        """Stop holding a small response that is slow: its beginning may be of use."""
        unsent, self._unsent, self._phase = self._unsent, b"", RELAYED
        self.client.write(unsent)
