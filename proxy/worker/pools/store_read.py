"""The command that reads a key's value, within the budget for large ones.

A key that is moving is copied before it is deleted. So a read that tries the primary, the others
and the primary again cannot miss it.
"""

from enum import Enum, auto
from time import perf_counter
from typing import Final

from mypy_extensions import i64

from proxy.net import failures
from proxy.net.failures import Failure
from proxy.net.stores.receivers import Source
from proxy.worker.pools.store_command import BRIEF_WAIT, KeyCommand, as_client_sees
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_pool import Caller

# With fewer requests than this on their way to a node, values are asked for whatever their size.
FEW: Final = 4


class Step(Enum):
    """What a node has been asked for. Room is reserved for a large value before it is fetched."""

    PEEK = auto()
    SIZE = auto()
    WHOLE = auto()


PEEK: Final = Step.PEEK
SIZE: Final = Step.SIZE
WHOLE: Final = Step.WHOLE


class Read(KeyCommand):
    """Unless it fails, it ends with a `value` and its `flags`, or with None for a miss."""

    __slots__ = (
        "value",
        "flags",
        "reserved",
        "is_wanted",
        "_epoch",
        "_step",
        "_tried",
        "_doubt",
        "_caller",
    )

    _epoch: int
    _step: Step
    _tried: int
    _doubt: Failure | None  # why one of the others could not be asked

    def __init__(self, key: bytes, caller: Caller) -> None:
        KeyCommand.__init__(self, key, False)
        self._caller = caller
        self.value: bytes | None = None
        self.flags = 0
        self.reserved = 0  # of the budget, which the caller must go on holding
        self.is_wanted = True

    def on_done(self) -> None:
        self._caller.on_done()

    def route(self, now: float) -> None:
        gate = self.pool.gate
        if not self._find_nodes(now):
            return
        if now < gate.lease or not (self._others or self._primary.usable):
            self._epoch, self._tried, self._doubt = gate.view.epoch, 0, None
            self._ask(self._primary)
        elif not self._wait(now, BRIEF_WAIT):
            self._fail(failures.BEHIND)

    def _ask(self, node: StoreNode) -> None:
        dialect = self.pool.dialect
        if dialect.peek_bytes and node.inflight >= FEW:
            self._step = PEEK
            self._send(node, dialect.peek_command(self.key))
        else:
            self._step = WHOLE
            self._send(node, dialect.get_command(self.key))

    def on_failure(self, failure: Failure) -> None:
        if not self._fail_over(failure):
            self._try_next(as_client_sees(failure))

    def on_reply(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        dialect, reply = self.pool.dialect, source.decode(data, start, end)
        if type(reply) is bytes:
            if self._step is WHOLE or 0 < len(reply) < dialect.peek_bytes:
                self._hit(reply)
            elif reply:
                self._look_closer(SIZE, dialect.size_command(self.key))
            else:  # an empty value, or none
                self._look_closer(WHOLE, dialect.get_command(self.key))
        elif type(reply) is Failure:
            assert self.node is not None
            self.node.counters.count_error(reply.reason)
            self._try_next(reply)
        elif self._step is SIZE:
            if not (self.is_wanted and self.pool.context.budget.reserve(reply)):
                return self._fail(failures.NO_MEMORY)
            self.reserved = reply
            self._look_closer(WHOLE, dialect.get_command(self.key))
        elif item := dialect.item_in(reply):
            self.flags = item.flags
            self._hit(item.value)
        else:
            self._try_next(None)

    def _look_closer(self, step: Step, command: bytes) -> None:
        assert self.node is not None
        self._step = step
        self._send(self.node, command)

    def _hit(self, value: bytes) -> None:
        assert self.node is not None
        self.node.counters.count_lookup(is_hit=True)
        self.value = value
        self.on_done()

    def _try_next(self, failure: Failure | None) -> None:
        """The last node did not have the key, or could not say."""
        node, others, tried = self.node, list(self._others), self._tried
        assert node is not None
        self._tried += 1
        if node is not self._primary:
            self._doubt = self._doubt or failure
        if tried < len(others):
            others[tried].counters.handoffs += 1
            self._ask(others[tried])
        elif node is not self._primary:
            self._ask(self._primary)
        elif self._epoch != self.pool.gate.view.epoch:
            self.route(perf_counter())  # The key may have moved by the newer ring.
        elif trouble := failure or self._doubt:
            self._fail(trouble)
        else:
            node.counters.count_lookup(is_hit=False)
            self.on_done()
