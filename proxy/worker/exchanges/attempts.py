"""Which HTTP node a request is with, and where it goes when that one fails or freezes."""

from typing import Final

from proxy.ipc.messages import Symptom
from proxy.net import failures
from proxy.net.failures import Cause, Failure
from proxy.protocols.http1.request import Request
from proxy.worker.exchanges.exchange import Client, Exchange
from proxy.worker.exchanges.failures import answer_to
from proxy.worker.pools.connections import Connections, HttpNode, Reuse
from proxy.worker.pools.http_pool import HttpPool
from proxy.worker.pools.router import Router
from proxy.worker.pools.upstream import Upstream

READS: Final = (b"GET", b"HEAD")


class Attempts(Exchange):
    """The half of Forward that deals with nodes. The other half deals with bytes."""

    __slots__ = (
        *("http", "config", "upstream", "active_at"),
        *("_asked", "_lender", "_router", "_key", "_tried", "_first"),
    )

    _asked: HttpNode  # the same as `node`, from the first attempt on
    _key: bytes

    def __init__(self, client: Client, request: Request, pool: HttpPool) -> None:
        Exchange.__init__(self, client, request, pool)
        self.http = pool
        self.config = pool.config
        self.upstream: Upstream | None = None
        self.active_at = self.started  # when the node last made progress
        self._lender: Connections | None = None  # set while the node counts the request
        self._router: Router | None = None  # without one, no other node is tried
        self._tried: tuple[HttpNode, ...] = ()
        # It stays open while another is tried.
        self._first: tuple[HttpNode, Connections, Upstream] | None = None

    def _attach(self, upstream: Upstream) -> None:
        """Take the response from this connection."""
        raise NotImplementedError

    def _is_repeatable(self) -> bool:
        raise NotImplementedError

    def _restart(self) -> None:
        """Forget what has come of the response."""
        raise NotImplementedError

    def _try(self, node: HttpNode, reuse: Reuse | None) -> None:
        """The node counts the request until `_part`. With no `reuse`, it has a connection."""
        self.node = self._asked = node
        self._lender = lender = node.connections
        node.inflight += 1
        node.total.inflight += 1
        if reuse is not None:
            lender.lend(self, reuse)

    def _part(self) -> None:
        """The node no longer has the request. The caller sees to the connection."""
        self._lender = self.upstream = None
        node = self._asked
        node.inflight -= 1
        node.total.inflight -= 1

    def on_connect_failed(self, failure: Failure) -> None:
        """Nothing was sent, so any request may go elsewhere, unless the lack is our own."""
        if failure.cause in (Cause.BUSY, Cause.NO_RESOURCES):
            self._give_up_on_node(failure, retry=False)
        elif self.config.failover:
            self._give_up_on_node(failure, retry=True)
        else:  # as it will be once the node is known to be down
            self._asked.counters.count_error(failure.reason)
            self.fail(answer_to(failures.NO_NODE))

    def on_upstream_closed(self, failure: Failure, was_stale: bool) -> None:
        node = self._asked
        if was_stale and node.usable and self._is_repeatable():
            # Most likely it was closed for idleness as we wrote, which is no fault of the node's.
            self.leave_node()
            self._restart()
            self._try(node, Reuse.NEVER)
        else:
            self.http.suspect(node.name, Symptom.SILENT)
            self._give_up_on_node(failure, retry=self._is_repeatable())

    def on_bad_response(self, failure: Failure) -> None:
        self.http.suspect(self._asked.name, Symptom.SILENT)
        self._give_up_on_node(failure, retry=False)

    def _stand_in(self, tried: tuple[HttpNode, ...]) -> HttpNode | None:
        """Asks the newest router, since nodes may have come back while the request waited."""
        if self._router is None or not self.config.failover or len(tried) >= self.config.attempts:
            return None
        self._router = router = self.http.router
        return router.retry(self._key, tried)

    def _give_up_on_node(self, failure: Failure, retry: bool) -> None:
        node = self._asked
        node.counters.count_error(failure.reason)
        self._tried = (*self._tried, node)
        if retry and (stand_in := self._stand_in(self._tried)):
            self.leave_node()
            self._restart()
            self._try(stand_in, Reuse.IF_SURELY_OPEN)
        elif self._first and self._first[2].standby and failure is not failures.READ_TIMEOUT:
            self.return_to_first()
        else:
            self.fail(answer_to(failure))

    def _try_another_too(self, upstream: Upstream) -> None:
        """The node does not answer probes, but it may only be busy, perhaps with this request."""
        node, lender = self._asked, self._lender
        if lender is not None and (stand_in := self._stand_in((*self._tried, node))):
            node.counters.count_error(failures.FROZEN.reason)
            self._tried = (*self._tried, node)
            self._first = node, lender, upstream
            upstream.exchange, upstream.standby = None, self
            self._part()
            self._restart()
            self._try(stand_in, Reuse.IF_SURELY_OPEN)

    def return_to_first(self) -> None:
        """The first node has spoken, or the other has failed."""
        assert self._first is not None
        self.leave_node()
        self._restart()
        node, lender, upstream = self._first
        self._try(node, None)
        self._lender, upstream.standby = lender, None
        self._attach(upstream)

    def _drop_first(self) -> None:
        if self._first and self._first[2].standby:
            self._abandon(self._first[2])

    def leave_node(self) -> None:
        lender, upstream = self._lender, self.upstream
        if lender is not None:
            self._part()
            if upstream is None:
                lender.withdraw(self)
            elif self.status:
                upstream.abort()
            else:
                self._abandon(upstream)

    def _abandon(self, upstream: Upstream) -> None:
        if self.request.method in READS and not self.request.length:
            self.http.fetches.abandon(upstream, self.started)
        else:
            upstream.abort()
