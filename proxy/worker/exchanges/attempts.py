"""Which HTTP node a request is with, and where it goes when that one fails or freezes."""

from proxy.ipc.messages import Symptom
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer
from proxy.protocols.http1.request import Request
from proxy.worker.exchanges.exchange import Exchange
from proxy.worker.listeners.downstream import Downstream
from proxy.worker.pools.connections import Pool, Reuse
from proxy.worker.pools.node import Node
from proxy.worker.pools.router import Router
from proxy.worker.pools.upstream import Upstream

READS = (b"GET", b"HEAD")


class Attempts(Exchange):
    """The half of Forward that deals with nodes. The other half deals with bytes."""

    __slots__ = ("pool", "upstream", "active_at", "_router", "_key", "_tried", "_first")

    _key: bytes

    def __init__(self, downstream: Downstream, request: Request) -> None:
        Exchange.__init__(self, downstream, request)
        self.pool: Pool | None = None  # set while a connection from it is awaited or in use
        self.upstream: Upstream | None = None
        self.active_at = self.started  # when the node last made progress
        self._router: Router | None = None  # without one, no other node is tried
        self._tried: tuple[Node, ...] = ()
        self._first: tuple[Node, Upstream] | None = None  # stays open while another is tried

    def on_connected(self, upstream: Upstream) -> None:
        """Send the request."""
        raise NotImplementedError

    def _attach(self, upstream: Upstream) -> None:
        """Take the response from this connection."""
        raise NotImplementedError

    def _is_repeatable(self) -> bool:
        raise NotImplementedError

    def _restart(self) -> None:
        """Forget what has come of the response."""
        raise NotImplementedError

    def _try(self, node: Node, reuse: Reuse) -> None:
        self.node = node
        self.pool = pool = node.pool
        node.inflight += 1
        node.total.inflight += 1
        pool.lend(self, reuse)

    def on_connect_failed(self, answer: Answer) -> None:
        """Nothing was sent, so any request may go elsewhere, unless the lack is our own."""
        if answer.status == 503:
            self._give_up_on_node(answer, retry=False)
        elif self.downstream.worker.config.failover:
            self._give_up_on_node(answer, retry=True)
        else:  # as it will be once the node is known to be down
            assert self.node is not None
            self.node.counters.errors[answer.error] += 1
            self.fail(answers.NO_NODE)

    def on_upstream_closed(self, answer: Answer, was_stale: bool) -> None:
        """`was_stale`: the connection came from the pool, and closed with no word of an answer."""
        node = self.node
        assert node is not None
        if was_stale and node.usable and self._is_repeatable():
            # Most likely it was closed for idleness as we wrote, which is no fault of the node's.
            self.leave_node()
            self._restart()
            self._try(node, Reuse.NEVER)
        else:
            self.downstream.worker.suspect(node.name, Symptom.SILENT)
            self._give_up_on_node(answer, retry=self._is_repeatable())

    def on_bad_response(self, answer: Answer) -> None:
        assert self.node is not None
        self.downstream.worker.suspect(self.node.name, Symptom.SILENT)
        self._give_up_on_node(answer, retry=False)

    def _stand_in(self, tried: tuple[Node, ...]) -> Node | None:
        """Asks the newest router, since nodes may have come back while the request waited."""
        if self._router is None:
            return None
        self._router = self.downstream.worker.router
        return self._router.retry(self._key, tried)

    def _give_up_on_node(self, answer: Answer, retry: bool) -> None:
        node = self.node
        assert node is not None
        node.counters.errors[answer.error] += 1
        self._tried += (node,)
        if retry and (stand_in := self._stand_in(self._tried)):
            self.leave_node()
            self._restart()
            self._try(stand_in, Reuse.IF_SURELY_OPEN)
        elif self._first and self._first[1].standby and answer is not answers.READ_TIMEOUT:
            self.return_to_first()
        else:
            self.fail(answer)

    def _try_another_too(self, node: Node, upstream: Upstream) -> None:
        """The node does not answer probes, but it may only be busy, perhaps with this request."""
        if stand_in := self._stand_in((*self._tried, node)):
            node.counters.errors[answers.FROZEN.error] += 1
            self._tried += (node,)
            self._first, self.pool, self.upstream = (node, upstream), None, None
            upstream.exchange, upstream.standby = None, self
            Exchange.leave_node(self)
            self._restart()
            self._try(stand_in, Reuse.IF_SURELY_OPEN)

    def return_to_first(self) -> None:
        """The first node has spoken, or the other has failed."""
        assert self._first is not None
        self.leave_node()
        self._restart()
        node, upstream = self._first
        self.node, self.pool, upstream.standby = node, upstream.pool, None
        node.inflight += 1
        node.total.inflight += 1
        self._attach(upstream)

    def _drop_first(self) -> None:
        if self._first and self._first[1].standby:
            self._abandon(self._first[1])

    def leave_node(self) -> None:
        pool, upstream = self.pool, self.upstream
        if pool is not None:
            Exchange.leave_node(self)
            self.pool = self.upstream = None
            if upstream is None:
                pool.withdraw(self)
            elif self.status:
                upstream.abort()
            else:
                self._abandon(upstream)

    def _abandon(self, upstream: Upstream) -> None:
        if self.request.method in READS and not self.request.length:
            self.downstream.worker.fetches.abandon(upstream, self.started)
        else:
            upstream.abort()
