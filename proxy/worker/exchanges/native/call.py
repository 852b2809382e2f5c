"""A client's command for one node."""

from typing import Final

from proxy.net import failures
from proxy.net.failures import Cause, Failure
from proxy.worker.exchanges.failures import answer_to
from proxy.worker.exchanges.native.pipeline import LARGE, Pipeline
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_replicated import Replicated
from proxy.worker.pools.store_steps import Effect

LOAD_BITS: Final = 12
_ANSWERED: Final = 200  # Metrics count by HTTP's statuses.


class Call(Replicated):
    """A subclass's `read_reply` sets `reply`."""

    __slots__ = (
        "pipeline",
        "reply",
        "slot",
        "salt",
        "sent",
        "received",
        "_load",
        "_started",
        "_detours",
    )

    def __init__(self, pipeline: Pipeline, key: bytes, effect: Effect) -> None:
        Replicated.__init__(self, key, effect)
        self.pipeline = pipeline
        self.reply = b""
        self.slot = self.sent = self.received = self._load = 0
        self.salt = 0  # for cas tokens: that of the node, as it was when it was asked
        self._started = pipeline.now
        self._detours = False

    def reply_to_failure(self, failure: Failure) -> bytes:
        raise NotImplementedError

    def let_go(self) -> None:
        """A write has been sent, so its bytes are not needed again."""

    def _send(self, node: StoreNode, command: bytes) -> None:
        Replicated._send(self, node, command)
        if self.writes:
            self._sent = b""
            if not self.is_replicated:
                self.let_go()

    def start(self, size: int) -> None:
        """`size` is that of the client's command."""
        pipeline = self.pipeline
        self.sent, self._load = size, 1 + (size >> LOAD_BITS)
        self.slot = pipeline.reserve(self._load, self.writes)
        pipeline.pool.run(self, pipeline.now)

    def may_repeat(self, cause: Cause) -> bool:
        """A read only, and only if it cannot then see what its client has written since.

        It may itself be what has stalled the node.
        """
        return cause is not Cause.STALLED and self.pipeline.last_write < self.slot

    def has_room_for(self, size: int) -> bool:
        return self.pipeline.has_room_for(size, self.writes)

    def on_detour(self) -> None:
        if not self._detours:
            self._detours = True
            self.pipeline.note_detour(self.keys(), 1)

    def on_done(self) -> None:
        self.received = size = len(self.reply)
        if size >= LARGE and not self.has_room_for(size):
            self.failure = failures.NO_ROOM
        self.wind_up()
        failure = self.failure
        reply = self.reply if failure is None else self.reply_to_failure(failure)
        self.pipeline.answer(self.slot, self._load, reply)

    def wind_up(self) -> None:
        """Count the call, and let later commands for its keys go on."""
        if self._detours:
            self.pipeline.note_detour(self.keys(), -1)
        node = self.node
        if self.failure is not None:
            self.pool.counters.count_answer(answer_to(self.failure).status)
        elif node is not None and self.answered_at:
            seconds = self.answered_at - self._started
            node.counters.count_response(_ANSWERED, seconds, self.sent, self.received)
