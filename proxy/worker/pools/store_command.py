"""What all commands for a store share: finding their keys' nodes, and talking to one."""

from time import perf_counter
from typing import Final

from mypy_extensions import i64

from proxy.net import failures
from proxy.net.failures import Cause, Failure
from proxy.net.stores.receivers import Source
from proxy.worker.pools.store_link import StoreLink, StoreNode
from proxy.worker.pools.store_pool import Command
from proxy.worker.pools.store_router import StoreRouter

# How long a request waits for a node that is due back, or for its instance to learn a new ring.
BRIEF_WAIT: Final = 1.5
# How long a write waits for every instance to have a new ring. A silent one is given up on sooner.
RING_WAIT: Final = 8.0
SHUNNED_SWEEPS: Final = 10

_OUTAGES: Final = (
    *(Cause.REFUSED, Cause.UNROUTABLE, Cause.CONNECT_TIMEOUT, Cause.BAD_CERTIFICATE, Cause.TLS),
    *(Cause.TERMINATED, Cause.READ_TIMEOUT, Cause.STALLED, Cause.UNAVAILABLE),
)

_NOWHERE: Final[dict[StoreNode, list[bytes]]] = {}


class KeyCommand(Command):
    """`_primary` takes the keys' writes. While keys move, `_others` may hold some too."""

    __slots__ = (
        *("has_several", "is_resp3", "writes", "_placed_by"),
        *("_primary", "_others", "_sent", "_waiting_since", "is_replicated", "_failovers"),
    )

    _primary: StoreNode
    _others: dict[StoreNode, list[bytes]]
    _sent: bytes  # empty once it has been repeated

    def __init__(self, key: bytes, writes: bool) -> None:
        self.key, self.node, self.failure, self.writes = key, None, None, writes
        self.has_several = False  # keys, or replies
        self._placed_by: StoreRouter | None = None
        self.is_resp3 = False
        self._waiting_since = 0.0
        self.is_replicated = False  # the pool, when the command was last routed
        self._failovers = 0

    def place(self, primary: StoreNode, router: StoreRouter) -> None:
        """Spare it the lookups, for as long as this router is in force."""
        self._primary, self._placed_by = primary, router

    def keys(self) -> list[bytes]:
        return [self.key]

    def on_reply(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        raise NotImplementedError

    def on_failure(self, failure: Failure) -> None:
        raise NotImplementedError

    def on_detour(self) -> None:
        """It is not simply queued on its node, so a later command could overtake it."""

    def on_scattered(self) -> None:
        """The keys do not share a node. Nothing has been sent."""
        self._fail(failures.SCATTERED)

    def may_repeat(self, cause: Cause) -> bool:
        """Whether to send it again, if its connection ends with no reply."""
        return True

    def _fail(self, failure: Failure) -> None:
        self.failure = failure
        self.on_done()

    def _find_nodes(self, now: float) -> bool:
        """False if the command has ended, or is waiting."""
        router, gate = self.pool.router, self.pool.gate
        if gate.view.is_behind:
            if not (now < gate.behind_since + BRIEF_WAIT and self._wait(now, BRIEF_WAIT)):
                self._fail(failures.BEHIND)
            return False
        if router.is_empty:
            self._fail(failures.NO_NODE)
            return False
        is_placed = self._placed_by is router
        if (
            self.has_several
            and not is_placed
            and len({router.place(k, self.writes, False) for k in self.keys()}) > 1
        ):
            self.on_scattered()
            return False
        self.is_replicated = router.replicas is not None
        if self.is_replicated:
            return self._find_replicas(router, now)
        if router.before is not None:
            return self._find_holders(router, now)
        if not is_placed:
            self._primary = router.owner(self.key)
        self._others = _NOWHERE
        return not (self._primary.is_due and self._wait(now, BRIEF_WAIT))

    def _find_holders(self, router: StoreRouter, now: float) -> bool:
        self._others, primary = {}, None
        for key in self.keys():
            primary, others = router.holders(key)
            for other in others:
                self._others.setdefault(other, []).append(key)
        if primary is None or primary.unadmitted:
            if not ((primary is None or primary.is_due) and self._wait(now, BRIEF_WAIT)):
                self._fail(failures.NO_NODE)
            return False
        self._primary = primary
        is_due = any(node.is_due for node in [primary, *self._others])
        return not (is_due and self._wait(now, BRIEF_WAIT))

    def _find_replicas(self, router: StoreRouter, now: float) -> bool:
        replicas, node = router.replicas, router.place(self.key, self.writes, False)
        assert replicas is not None
        if node is None:
            if not self._wait(now, BRIEF_WAIT):
                self._fail(failures.NO_NODE)
            return False
        self._primary, self._others = node, _NOWHERE
        if not router.is_settled:
            self._others = {}
            for key in self.keys():
                for source in router.sources(replicas.of(key), node):
                    self._others.setdefault(source, []).append(key)
        if node.usable and not all(source.usable for source in self._others):
            return self._await_failover(now)
        return not (node.is_due and not self.writes and self._wait(now, BRIEF_WAIT))

    def _await_failover(self, now: float) -> bool:
        """Wait until a replica that is out is back, or is marked as away. Always False."""
        self._failovers += 1
        if self.pool.router.stores.is_stuck or not self._wait(now, 0.0):
            self._fail(failures.NO_FAILOVER)
        return False

    def _fail_over(self, failure: Failure) -> bool:
        """A replica is out. Try another now, or again once that is known; False if it is no use."""
        node, now = self.node, perf_counter()
        if not (self.is_replicated and is_outage(failure)) or node is None:
            return False
        # A command that stalls one node after another is itself the cause.
        if failure.cause is Cause.STALLED and self._failovers > 0 and not self.writes:
            return False
        router = self.pool.router
        replicas = router.replicas
        if replicas is not None and not router.may_serve(replicas.of(self.key)):
            return False
        self._failovers += 1
        self._placed_by, node.shunned = None, SHUNNED_SWEEPS
        if self.writes or self._failovers > 1:
            return self._wait(now, 0.0)
        self.on_detour()
        self.route(now)
        return True

    def _wait(self, now: float, seconds: float) -> bool:
        """Have `route` called again later, unless the command has waited this long already."""
        self.on_detour()
        self._placed_by = None  # With replicas, the same router may choose another node by then.
        return self._has_patience(now, seconds) and self.pool.gate.wait(self.route)

    def _has_patience(self, now: float, seconds: float) -> bool:
        if self._failovers:  # The node must be found to be out, and then the ring must change.
            seconds = RING_WAIT + 2 * self.pool.config.silence_timeout
        self._waiting_since = self._waiting_since or now
        return now - self._waiting_since < seconds

    def _link(self, node: StoreNode) -> StoreLink:
        return node.link.in_resp3() if self.is_resp3 else node.link

    def _send(self, node: StoreNode, command: bytes) -> None:
        self.node, self._sent = node, command
        if not node.usable:
            return self.on_failure(failures.NO_NODE)
        node.inflight += 1
        self._link(node).send(command, self, self.writes)

    def receive(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        node = self.node
        assert node is not None
        node.inflight -= 1
        node.silent_since = 0.0
        self.on_reply(source, data, start, end)

    def lose(self, failure: Failure) -> None:
        node = self.node
        assert node is not None
        # The store may have closed the connection for idleness, or a firewall forgotten it.
        cause = failure.cause
        is_passing = cause is Cause.TERMINATED or (
            cause is Cause.STALLED and not self.is_replicated
        )
        in_time = perf_counter() < self.pool.gate.lease
        if is_passing and in_time and node.usable and self._sent and self.may_repeat(cause):
            command, self._sent = self._sent, b""
            return self._link(node).send(command, self, self.writes)
        node.counters.count_error(failure.reason)
        node.inflight -= 1
        self.on_failure(failure)


def is_outage(failure: Failure) -> bool:
    """Whether the node is at fault, and not the command or this worker."""
    return failure.cause in _OUTAGES


def as_client_sees(failure: Failure) -> Failure:
    return failures.NO_NODE if failure.cause in (Cause.REFUSED, Cause.UNROUTABLE) else failure
