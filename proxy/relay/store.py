"""The exchanges that turn HTTP requests into a store's commands.

While a key is moving, it is on its previous owner, its new one, or briefly both. So a read tries
the new, the previous and the new again, and a write or delete clears the previous first.
"""

import re
from typing import Any
from urllib.parse import unquote_to_bytes

from proxy.http import answers
from proxy.http.answers import Answer
from proxy.http.request import Request
from proxy.relay.downstream import Downstream
from proxy.relay.exchange import Exchange, WholeBodyExchange
from proxy.relay.node import Node
from proxy.stores.base import Failure

MAX_TTL = 10 * 365 * 86400

_PERCENT = ord("%")  # A search for a number is many times quicker than one for a byte string.
_TTL = re.compile(rb"ttl=([0-9]{1,10})")
_HIT = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/octet-stream\r\nX-Content-Type-Options: nosniff"
    b"\r\nContent-Length: %d"
)
_MISS = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0"
_DONE = b"HTTP/1.1 204 No Content"
_NOT_ALLOWED = answers.failure(
    405, "http_request_error", "use GET, HEAD, PUT or DELETE", b"\r\nAllow: GET, HEAD, PUT, DELETE"
)
_BAD_QUERY = answers.bad_request(
    f"the only query is a PUT's ttl=SECONDS, from 1 to {MAX_TTL}; in a key, write ? as %3F"
).answer


class _StoreExchange(Exchange):
    """Finds the key's nodes, and talks to one of them at a time."""

    __slots__ = ()
    _key: bytes
    _owner: Node
    _previous: Node | None
    _command: bytes  # empty once it has been repeated

    def route(self) -> None:
        """Go on, now that the key is known and requests are not paused."""
        raise NotImplementedError

    def on_reply(self, reply: Any) -> None:
        raise NotImplementedError

    def _take_key(self, path: bytes) -> bool:
        worker = self.downstream.worker
        key = unquote_to_bytes(path[1:]) if _PERCENT in path else path[1:]
        self._key = worker.config.key_prefix + key
        if not key:
            self.fail(answers.bad_request("the key is empty; use /KEY").answer)
        elif fault := worker.protocol.key_fault(self._key):
            self.fail(answers.bad_request(fault).answer)
        else:
            return True
        return False

    def _find_nodes(self) -> bool:
        """False if the exchange cannot go on now."""
        worker = self.downstream.worker
        if worker.paused is not None:
            worker.paused.append(self.route)
            return False
        router, key = worker.router, self._key
        if not router.ring.names:
            self.conclude(answers.NO_NODE)
            return False
        owner, previous = router.nodes[router.ring.owner(key)], None
        if router.before is not None:
            previous = router.previous_owner(key)
            if previous is not None and owner.unswept:
                owner, previous = previous, None
        self._owner, self._previous = owner, previous
        sampler = worker.sampler
        sampler.countdown -= 1
        if not sampler.countdown:
            sampler.take(key[len(worker.config.key_prefix) :], owner.name)
        return True

    def _send(self, node: Node, command: bytes) -> None:
        self.node, self._command = node, command
        if not node.usable:
            return self.on_reply(Failure(answers.NO_NODE))
        node.inflight += 1
        node.store.send(command, self._receive)

    def _receive(self, reply: Any) -> None:
        node = self.node
        assert node is not None
        if type(reply) is Failure:
            if reply.answer is answers.TERMINATED and node.usable and self._command:
                # Most likely the connection was closed for idleness. Every command is idempotent.
                command, self._command = self._command, b""
                return node.store.send(command, self._receive)
            node.counters.errors[reply.answer.error] += 1
        else:
            node.silent_since = 0
        node.inflight -= 1
        self.on_reply(reply)

    def _respond(self, status: int, head: bytes, body: bytes = b"") -> None:
        node, downstream = self.node, self.downstream
        assert node is not None
        if downstream.exchange is self:
            self.send_whole(status, head + downstream.worker.date + node.field, body)
            self.end(self.count(node))

    def leave_node(self) -> None:
        """A command cannot be taken back, so the node is left when its reply comes."""


def _as_client_sees(failure: Failure) -> Answer:
    unreachable = failure.answer in (answers.REFUSED, answers.UNROUTABLE)
    return answers.NO_NODE if unreachable else failure.answer


class Read(_StoreExchange):
    __slots__ = ("_key", "_owner", "_previous", "_command", "_lookup")

    def start(self) -> None:
        path, _, query = self.request.target.partition(b"?")
        if query:
            self.fail(_BAD_QUERY)
        elif self._take_key(path):
            self._lookup = self.downstream.worker.protocol.get_command(self._key)
            self.route()

    def route(self) -> None:
        if self._find_nodes():
            self._send(self._owner, self._lookup)

    def on_reply(self, reply: Any) -> None:
        node, previous = self.node, self._previous
        assert node is not None
        if type(reply) is bytes:
            node.counters.cache_results["hit"] += 1
            if len(reply) < 65536 or self.downstream.worker.reserve(len(reply)):
                self._respond(200, _HIT % len(reply), reply)
            else:
                self.conclude(answers.NO_MEMORY)
        elif previous is not None and previous.usable:
            self._previous = None
            previous.counters.handoffs += 1
            self._send(previous, self._lookup)
        elif node is not self._owner:
            self._send(self._owner, self._lookup)  # It may have moved between our two looks.
        elif type(reply) is Failure:
            self.conclude(_as_client_sees(reply))
        else:
            node.counters.cache_results["miss"] += 1
            self._respond(404, _MISS)


class Write(_StoreExchange, WholeBodyExchange):
    """PUT or DELETE. Once begun it goes on to its end, even if the client leaves."""

    __slots__ = (
        "_key",
        "_owner",
        "_previous",
        "_command",
        "_final_command",
        "_to_clear",
        "_failure",
    )

    def __init__(self, downstream: Downstream, request: Request) -> None:
        WholeBodyExchange.__init__(self, downstream, request, downstream.worker.config.max_value)

    def start(self) -> None:
        request = self.request
        path, _, query = request.target.partition(b"?")
        if request.method not in (b"PUT", b"DELETE"):
            self.fail(_NOT_ALLOWED)
        elif query and (request.method != b"PUT" or not 0 < (self._seconds() or 0) <= MAX_TTL):
            self.fail(_BAD_QUERY)
        elif self._take_key(path):
            self.read_body()

    def _seconds(self) -> int | None:
        ttl = _TTL.fullmatch(self.request.target.partition(b"?")[2])
        return int(ttl[1]) if ttl else None

    def on_whole_body(self, body: bytes) -> None:
        protocol = self.downstream.worker.protocol
        if self.request.method == b"PUT":
            self._final_command = protocol.set_command(self._key, body, self._seconds())
        else:
            self._final_command = protocol.delete_command(self._key)
        self.route()

    def route(self) -> None:
        if self._find_nodes():
            worker = self.downstream.worker
            worker.open_writes[self] = worker.version
            holders = worker.router.nodes.values() if worker.router.strays else [self._previous]
            self._to_clear = [node for node in holders if node and node is not self._owner]
            self._next_step()

    def _next_step(self) -> None:
        if self._to_clear:
            delete = self.downstream.worker.protocol.delete_command(self._key)
            self._send(self._to_clear[-1], delete)
        else:
            self._send(self._owner, self._final_command)

    def on_reply(self, reply: Any) -> None:
        node, worker = self.node, self.downstream.worker
        assert node is not None
        if type(reply) is Failure:
            # The node may still hold the old value, or may get the new one late.
            self._failure = reply
            worker.invalidate(self._key, node.name, self._on_journaled)
        elif self._to_clear:
            self._to_clear.pop()
            self._next_step()
        else:
            del worker.open_writes[self]
            self._respond(204, _DONE)

    def _on_journaled(self, verdict: Answer) -> None:
        """Unless the verdict is an error, the node's copy has gone or will never be served."""
        if self._to_clear and not verdict.error:
            self._to_clear.pop()
            return self._next_step()
        del self.downstream.worker.open_writes[self]
        is_put = self.request.method == b"PUT"
        self.conclude(_as_client_sees(self._failure) if is_put and not verdict.error else verdict)
