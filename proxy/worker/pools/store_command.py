"""What reads and writes of a store share: finding the key's nodes, and talking to one."""

from time import perf_counter
from typing import Any, Final

from proxy.net import failures
from proxy.net.failures import Cause, Failure
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_pool import Command

# How long a request waits for a node that is due back, or for its instance to learn a new ring.
BRIEF_WAIT: Final = 1.5

_NOWHERE: Final[list[StoreNode]] = []


class KeyCommand(Command):
    """`_primary` takes the key's writes. While keys move, `_others` may hold it too."""

    __slots__ = ("_primary", "_others", "_sent", "_waiting_since", "_writes")

    _primary: StoreNode
    _others: list[StoreNode]
    _sent: bytes  # empty once it has been repeated

    def __init__(self, key: bytes, writes: bool) -> None:
        self.key, self.node, self.failure = key, None, None
        self._waiting_since, self._writes = 0.0, writes

    def on_reply(self, reply: Any) -> None:
        raise NotImplementedError

    def _fail(self, failure: Failure) -> None:
        self.failure = failure
        self.caller.on_done()

    def _find_nodes(self) -> bool:
        """False if the command has ended, or is waiting."""
        router, gate = self.pool.router, self.pool.gate
        if gate.view.is_behind:
            if not (perf_counter() < gate.behind_since + BRIEF_WAIT and gate.wait(self.route)):
                self._fail(failures.BEHIND)
            return False
        if router.is_empty:
            self._fail(failures.NO_NODE)
            return False
        if router.before is None:
            self._primary = primary = router.owner(self.key)
            self._others = _NOWHERE
            return not (primary.is_due and self._wait(BRIEF_WAIT))
        holder, self._others = router.holders(self.key)
        if holder is None or holder.unadmitted:
            if not ((holder is None or holder.is_due) and self._wait(BRIEF_WAIT)):
                self._fail(failures.NO_NODE)
            return False
        self._primary = holder
        return not (any(n.is_due for n in [holder, *self._others]) and self._wait(BRIEF_WAIT))

    def _wait(self, seconds: float) -> bool:
        """Have `route` called again later, unless the command has waited this long already."""
        now = perf_counter()
        self._waiting_since = self._waiting_since or now
        return now - self._waiting_since < seconds and self.pool.gate.wait(self.route)

    def _send(self, node: StoreNode, command: bytes) -> None:
        self.node, self._sent = node, command
        if not node.usable:
            return self.on_reply(failures.NO_NODE)
        node.inflight += 1
        node.link.send(command, self, self._writes)

    def receive(self, reply: Any) -> None:
        node = self.node
        assert node is not None
        if type(reply) is Failure:
            # The store may have closed the connection for idleness, or a firewall forgotten it.
            is_passing = reply.cause is Cause.TERMINATED or reply.cause is Cause.STALLED
            in_time = perf_counter() < self.pool.gate.lease
            if is_passing and in_time and node.usable and self._sent:
                command, self._sent = self._sent, b""  # Each of ours is idempotent.
                return node.link.send(command, self, self._writes)
            node.counters.count_error(reply.reason)
        else:
            node.silent_since = 0.0
        node.inflight -= 1
        self.on_reply(reply)


def as_client_sees(failure: Failure) -> Failure:
    return failures.NO_NODE if failure.cause in (Cause.REFUSED, Cause.UNROUTABLE) else failure
