"""A client's command whose keys may be on several nodes. Each node gets one part."""

from time import perf_counter
from typing import Final

from mypy_extensions import i64

from proxy.net import failures
from proxy.net.failures import Failure
from proxy.net.stores.receivers import Source
from proxy.protocols.scanning import cut
from proxy.worker.exchanges.native.call import LOAD_BITS, Call
from proxy.worker.exchanges.native.pipeline import LARGE, Pipeline
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_steps import PINS, READS, Effect

# A command with more keys has those that are moving fetched in batches, even if it only reads.
MAX_APART: Final = 1000


class Spread:
    """A subclass makes each part's command, and puts their replies together."""

    def __init__(self, pipeline: Pipeline, keys: list[bytes], effect: Effect) -> None:
        self.pipeline = pipeline
        self.keys = keys
        self.effect = effect
        self.failure: Failure | None = None
        self.slot = 0
        self.has_script = False
        self._writes = effect is not READS and effect is not PINS
        self._load = self._open_parts = self._gathered = 0
        self._answered: list[Part] = []

    def sets_moving_keys_apart(self) -> bool:
        """Whether each key that is moving has a part of its own."""
        return False

    def accepts(self, parts: "list[Part]") -> bool:
        """Whether the keys may go to their nodes in these parts."""
        return True

    def prepare(self, part: "Part") -> None:
        """Say how many `replies` the part gets, if not one, and in which protocol."""

    def command_for(self, part: "Part") -> bytes:
        raise NotImplementedError

    def on_part_failed(self, failure: Failure) -> None:
        self.failure = self.failure or failure

    def reply(self, parts: "list[Part]") -> bytes:
        """From the parts that have been answered."""
        raise NotImplementedError

    def start(self, size: int) -> None:
        self._load = len(self.keys) + (size >> LOAD_BITS)
        self.slot = self.pipeline.reserve(self._load, self._writes)
        self._open_parts = 1
        self.distribute(None, self.pipeline.now)
        self.end_part()

    def distribute(self, indexes: list[int] | None, now: float) -> None:
        """Send some of the keys on their way, or all."""
        pool, keys = self.pipeline.pool, self.keys
        router = pool.router
        apart = not router.is_settled and len(keys) <= MAX_APART and self.sets_moving_keys_apart()
        parts: list[Part] = []
        by_node: dict[StoreNode | None, Part] = {}
        for number in range(len(keys) if indexes is None else len(indexes)):
            index = number if indexes is None else indexes[number]
            node = router.place(keys[index], self._writes, apart)
            part = None if apart and node is None else by_node.get(node)
            if part is None:
                parts.append(part := Part(self, keys[index]))
                by_node[node] = part
                if node is not None:
                    part.place(node, router)
            part.indexes.append(index)
        if not self.accepts(parts):
            return self.on_part_failed(failures.SCATTERED)
        self._open_parts += len(parts)
        for part in parts:
            self.prepare(part)
            part.has_several = len(part.indexes) > 1 or part.replies > 1
            pool.run(part, now)

    def take(self, part: "Part") -> None:
        """Its reply waits whole for the others, so that each key's share of it is short-lived."""
        size = len(part.reply)
        self._gathered += size
        if self._gathered >= LARGE and not part.has_room_for(size):
            self.failure = failures.NO_ROOM
        elif size and self.failure is None:
            self._answered.append(part)
        self.pipeline.hold(size)

    def end_part(self) -> None:
        self._open_parts -= 1
        if not self._open_parts:
            parts, self._answered = self._answered, _NO_PARTS
            self.pipeline.hold(-self._gathered)
            self.pipeline.answer(self.slot, self._load, self.reply(parts))


class Part(Call):
    """`indexes` are those of its keys among the spread's."""

    __slots__ = ("indexes", "replies", "read_to", "_spread")

    def __init__(self, spread: Spread, key: bytes) -> None:
        Call.__init__(self, spread.pipeline, key, spread.effect)
        self.indexes: list[int] = []
        self.replies = 1
        self.read_to: i64 = 0  # in its reply
        self._spread, self.slot = spread, spread.slot

    def keys(self) -> list[bytes]:
        return [self._spread.keys[index] for index in self.indexes]

    def command_for(self, node: StoreNode) -> bytes:
        command = self._spread.command_for(self)
        self.sent, self.salt = len(command), node.link.salt
        return command

    def uses_whole_tags(self) -> bool:
        return self._spread.has_script

    def expects(self) -> int:
        return self.replies

    def read_reply(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        self.reply = cut(data, start, end, b"")
        self.received = len(self.reply)

    def on_scattered(self) -> None:
        """The ring has changed while it waited."""
        self.wind_up()
        self._spread.distribute(self.indexes, perf_counter())
        self._spread.end_part()

    def on_done(self) -> None:
        self.wind_up()
        if self.failure is not None:
            self._spread.on_part_failed(self.failure)
        else:
            self._spread.take(self)
        self._spread.end_part()


_NO_PARTS: Final[list[Part]] = []
