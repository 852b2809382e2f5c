"""What reads and writes of a store share: finding the key's nodes, and talking to one."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any
from urllib.parse import unquote_to_bytes

from proxy.net.stores.base import RESERVED, Failure
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer
from proxy.worker.exchanges.exchange import Exchange
from proxy.worker.pools.node import Node

MAX_TTL = 10 * 365 * 86400
# How long a request waits for a node that is due back, or for its instance to learn a new ring.
BRIEF_WAIT = 1.5

BAD_QUERY = answers.bad_request(
    f"the only query is a PUT's ttl=SECONDS, from 1 to {MAX_TTL}; in a key, write ? as %3F"
).answer
PRECONDITION_FAILED = answers.failure(412, "http_request_error", "the precondition is false")

_PERCENT = ord("%")  # A search for a number is many times quicker than one for a byte string.
_NOWHERE: Sequence[Node] = ()


class StoreExchange(Exchange):
    """`_primary` takes the key's writes. While keys move, `_others` may hold it too."""

    __slots__ = ()
    _key: bytes
    _primary: Node
    _others: Sequence[Node]
    _command: bytes  # empty once it has been repeated
    _waiting_since: float
    _writes = False

    def route(self) -> None:
        """Go on, now that the key is known; or try again, after a wait."""
        raise NotImplementedError

    def on_reply(self, reply: Any) -> None:
        raise NotImplementedError

    def _take_key(self, path: bytes) -> bool:
        worker, key, fault = self.downstream.worker, path[1:], None
        if _PERCENT in path:
            key = unquote_to_bytes(key)
            fault = "the key is the proxy's own" if RESERVED in key else None
        self._key, self._waiting_since = worker.config.key_prefix + key, 0.0
        if not key:
            fault = "the key is empty; use /KEY"
        elif (foreign := worker.gate.view.foreign_prefixes) and self._key.startswith(foreign):
            fault = "the key falls under the longer store.key_prefix of another pool on these nodes"
        if fault := fault or worker.protocol.key_fault(self._key):
            self.fail(answers.bad_request(fault).answer)
            return False
        sampler = worker.sampler
        sampler.countdown -= 1
        if not sampler.countdown:
            ring = worker.router.ring
            sampler.take(key, ring.owner(self._key) if ring.names else "")
        return True

    def _find_nodes(self) -> bool:
        """False if the exchange has ended, or is waiting."""
        worker = self.downstream.worker
        router, gate = worker.router, worker.gate
        if gate.view.is_behind:
            if not (perf_counter() < gate.behind_since + BRIEF_WAIT and gate.wait(self.route)):
                self.give_up(answers.BEHIND)
            return False
        if not router.ring.names:
            self.give_up(answers.NO_NODE)
            return False
        if router.before is None:
            self._primary = primary = router.nodes[router.ring.owner(self._key)]
            self._others = _NOWHERE
            return not (primary.is_due and self._wait(BRIEF_WAIT))
        holder, self._others = router.holders(self._key)
        if holder is None or holder.unadmitted:
            if not ((holder is None or holder.is_due) and self._wait(BRIEF_WAIT)):
                self.give_up(answers.NO_NODE)
            return False
        self._primary = holder
        return not (any(n.is_due for n in (holder, *self._others)) and self._wait(BRIEF_WAIT))

    def _wait(self, seconds: float) -> bool:
        """Have `route` called again later, unless the exchange has waited this long already."""
        now = perf_counter()
        self._waiting_since = self._waiting_since or now
        return now - self._waiting_since < seconds and self.downstream.worker.gate.wait(self.route)

    def give_up(self, answer: Answer) -> None:
        self.conclude(answer)

    def _send(self, node: Node, command: bytes) -> None:
        self.node, self._command = node, command
        if not node.usable:
            return self.on_reply(Failure(answers.NO_NODE))
        node.inflight += 1
        node.store.send(command, self._receive, self._writes)

    def _receive(self, reply: Any) -> None:
        node = self.node
        assert node is not None
        if type(reply) is Failure:
            # The store may have closed the connection for idleness, or a firewall forgotten it.
            is_passing = reply.answer is answers.TERMINATED or reply.answer is answers.STALLED
            in_time = perf_counter() < self.downstream.worker.gate.lease
            if is_passing and in_time and node.usable and self._command:
                command, self._command = self._command, b""  # Each of ours is idempotent.
                return node.store.send(command, self._receive, self._writes)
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


def as_client_sees(answer: Answer) -> Answer:
    return answers.NO_NODE if answer in (answers.REFUSED, answers.UNROUTABLE) else answer
