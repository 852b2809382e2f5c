"""The exchange that relays a request to an HTTP node, and its response back."""

from time import perf_counter

from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer
from proxy.protocols.http1.body import as_chunk
from proxy.protocols.http1.cache_result import cache_result
from proxy.protocols.http1.fields import HEAD_END, WEBSOCKET
from proxy.protocols.http1.request import Request
from proxy.protocols.http1.response import ResponseRules, downstream_head
from proxy.worker.exchanges.attempts import READS, Attempts
from proxy.worker.exchanges.tunnel import open_tunnel
from proxy.worker.listeners.downstream import BODY, Downstream
from proxy.worker.pools.connections import ALWAYS, Reuse
from proxy.worker.pools.router import Router
from proxy.worker.pools.upstream import Upstream

# A request's body is kept up to this size, so that it can be sent again.
MAX_HELD_BODY = 64 * 1024
# A response up to this size waits to be whole, so that a node's death cannot cut it short.
MAX_HELD_RESPONSE = 32 * 1024
# How long a response may be quiet before a client that has closed its side is taken to have left.
QUIET = 0.8


class Forward(Attempts):
    __slots__ = (
        *("_head", "_held", "_unsent", "_holding", "_in_chunks"),
        *("_interim", "_was_stored", "_padded"),
    )

    def __init__(self, downstream: Downstream, request: Request) -> None:
        Attempts.__init__(self, downstream, request)
        self._held: bytes | None = b""  # the body so far; None once it cannot be sent again
        self._unsent = b""  # what the client has yet to be sent
        self._holding = False  # the response is small, and waits to be whole
        self._in_chunks = False  # how the response goes to the client
        self._interim = False  # a 1xx response has come
        self._was_stored = False  # the cache had all of it, so it is fetching nothing
        self._padded = False  # the client has had a zero, which the next chunk's size continues

    # The request, on its way to a node.

    def start(self) -> None:
        request, peer, worker = self.request, self.downstream.peer, self.downstream.worker
        if request.rules.may_end_here and (answer := peer.own_answer(request)):
            return self.fail(answer)
        self._router = router = worker.router
        self._key = key = worker.key_of(request, peer)
        node = router.route(key)
        if node is None:
            return self.fail(answers.NO_NODE)
        sampler = worker.sampler
        sampler.countdown -= 1
        if not sampler.countdown:
            sampler.take(key, node.name)
        self._head = peer.upstream_head(request)
        repeatable = request.rules.idempotent and 0 <= request.length <= MAX_HELD_BODY
        self._try(node, ALWAYS if repeatable else Reuse.IF_SURELY_OPEN)

    def _attach(self, upstream: Upstream) -> None:
        self.upstream = upstream
        upstream.exchange = self
        if self.downstream.blocked:
            upstream.pause()

    def on_connected(self, upstream: Upstream) -> None:
        self._attach(upstream)
        held = self._held
        assert held is not None
        router = self._router
        handoff = b"" if router is None or router.before is None else self._handoff_field(router)
        upstream.write(self._head + handoff + HEAD_END + held)
        if len(held) > MAX_HELD_BODY:
            self._held = None
            if not upstream.blocked:
                self.downstream.resume_body()

    def _handoff_field(self, router: Router) -> bytes:
        """Tell the cache which other cache probably has a key that has moved."""
        previous = router.previous_owner(self._key)
        if previous is None or previous is self.node or not previous.usable:
            return b""
        is_read = self.request.method in READS
        return b"\r\nRing-Handoff: " + previous.name.encode() if is_read else b""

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
            self._held = held + data
            if len(self._held) > MAX_HELD_BODY:
                self.downstream.pause_body()

    # The response, on its way to the client.

    def on_interim(self, head: bytes, rules: ResponseRules) -> None:
        self._interim = True
        self._drop_first()
        self.active_at = self.downstream.since = perf_counter()
        client = self.request.rules
        if not client.is_http10:  # RFC 9110 §15.2
            self._held = None
            self.downstream.write(downstream_head(head, rules, 0, client) + HEAD_END)

    def on_response(self, head: bytes, rules: ResponseRules, length: int) -> bool:
        """Take the head. Return True if it needs no change, and should come again with the body."""
        client, node = self.request.rules, self.node
        assert node is not None
        self.status = rules.status
        self._holding = 0 < length <= MAX_HELD_RESPONSE
        if self._first is not None:
            self._drop_first()
        if rules.hit_test is not None:
            result = cache_result(head, rules.hit_test)
            self._was_stored = length >= 0 and result == "hit"  # ESI's parts may yet be fetched.
            node.counters.cache_results[result] += 1
        if length < 0:
            if client.is_http10:
                self.keep_alive = False
            else:
                self._in_chunks = True
        added = self.connection_field()
        # A handoff's response is stored by a cache, where our naming of the node would go stale.
        if node.field and self._router is not None:
            added = node.field + added
        if rules.is_relayable and not added:
            self.response_bytes = -len(head) - len(HEAD_END)
            return True
        self._unsent = downstream_head(head, rules, length, client) + added + HEAD_END
        return False

    def on_response_body(self, content: bytes, trailers: bytes | None) -> None:
        """Take more of the body. `trailers` is None until the last call."""
        node, upstream, downstream = self.node, self.upstream, self.downstream
        assert node is not None and upstream is not None
        node.silent_since = 0
        self.response_bytes += len(content)
        data = as_chunk(content, trailers) if self._in_chunks else content
        if self._unsent:
            data, self._unsent = self._unsent + data, b""
        if trailers is None:
            self.active_at = perf_counter()
            if self._holding:
                self._unsent = data
            else:
                downstream.write(data)
            return
        # The connection goes back first: the write may block the client, which would pause it.
        self.upstream = self.pool = None
        node.inflight -= 1
        node.total.inflight -= 1
        now = self.count(node)
        upstream.release(downstream.state is not BODY, now)
        downstream.write(data)
        self.end(now)

    def on_switching_protocols(self, head: bytes, rules: ResponseRules, rest: bytes) -> None:
        node, upstream, request = self.node, self.upstream, self.request
        assert node is not None and upstream is not None
        if not (request.rules.websocket and rules.websocket):
            raise answers.bad_response("it switches to a protocol that was not offered")
        self.status, self.upstream, self.pool = 101, None, None
        self._drop_first()
        node.inflight -= 1
        node.total.inflight -= 1
        node.silent_since = 0
        self.downstream.worker.log_exchange(self, self.count(node), "")
        head = downstream_head(head, rules, 0, request.rules) + node.field + WEBSOCKET
        self.downstream.write(head + HEAD_END + rest)
        open_tunnel(self.downstream, upstream)

    def pause_response(self) -> None:
        if self.upstream is not None:
            self.upstream.pause()

    def resume_response(self) -> None:
        self.active_at = perf_counter()
        if self.upstream is not None:
            self.upstream.resume()

    # Failures.

    def _is_repeatable(self) -> bool:
        """RFC 9110 §9.2.2"""
        untouched = not self.status or self._holding
        return self.request.rules.idempotent and self._held is not None and untouched

    def _restart(self) -> None:
        self.status = self.response_bytes = 0
        self._unsent, self._holding = b"", False
        self.active_at = perf_counter()
        if self._held is not None and len(self._held) <= MAX_HELD_BODY:
            self.downstream.resume_body()

    def fail(self, answer: Answer) -> None:
        self._drop_first()
        if not self.status or self._holding:
            return super().fail(answer)
        # Too late for an answer: the response must be seen to be cut short (RFC 9112 §8).
        assert self.node is not None
        self.leave_node()
        self.keep_alive = False
        if self.request.rules.is_http10 or self._padded:
            self.downstream.exchange = None
            self.downstream.reset()
        self.end(self.count(self.node), answer.error)

    def has_lost_client(self, now: float) -> bool:
        if not self.status or self._holding:
            return super().has_lost_client(now)
        if not self._in_chunks:
            # Nothing can be written. A client that means to wait half-closes before the response.
            return self.downstream.ended_midway and now - self.active_at > QUIET
        if not self._padded:
            self._padded = True
            self.downstream.write(b"0")
        return False

    def on_client_gone(self) -> None:
        self._drop_first()
        if self.status and self.node is not None:
            self.count(self.node)
        super().on_client_gone()

    def note_age(self, now: float) -> None:
        """A response that goes on for longer than the read timeout is taken for a stream."""
        worker = self.downstream.worker
        is_stream = self.status and now - self.started > worker.config.read_timeout
        if self.request.method in READS and not (self._was_stored or is_stream):
            worker.fetches.note(self.started)

    def check_deadlines(self, now: float) -> None:
        node, upstream, downstream = self.node, self.upstream, self.downstream
        if node is None or upstream is None:
            return  # The pool watches over the wait for a connection.
        if self._holding and now - self.started > 0.05:
            self._flush()
        if node.is_frozen and not (self.status or self._first) and self._is_repeatable():
            if downstream.state is BODY:  # The node cannot be at work on it yet.
                return self._give_up_on_node(answers.FROZEN, retry=True)
            self._try_another_too(node, upstream)
        client_may_wait = self.request.rules.expects_continue and not self._interim
        awaiting_client = downstream.state is BODY and not (
            upstream.blocked or self.status or (client_may_wait and not self.request_bytes)
        )
        if awaiting_client:
            super().check_deadlines(now)
        elif now - self.active_at > downstream.worker.config.read_timeout:
            self._give_up_on_node(answers.READ_TIMEOUT, retry=False)

    def _flush(self) -> None:
        """Stop holding a small response that is slow: its beginning may be of use."""
        unsent, self._unsent, self._holding = self._unsent, b"", False
        self.downstream.write(unsent)
