"""Redis's commands that have keys: for one node, split among several, or in a transaction."""

from dataclasses import replace
from typing import Final

from mypy_extensions import i64

from proxy.net import failures
from proxy.net.failures import Failure
from proxy.net.stores.receivers import Source
from proxy.protocols.resp import frames
from proxy.protocols.resp.commands import Spec
from proxy.protocols.resp.frames import ERROR, is_null
from proxy.protocols.resp.splitting import Split, error_without_prefix, without_prefix
from proxy.protocols.scanning import cut
from proxy.worker.exchanges.native.call import Call
from proxy.worker.exchanges.native.pipeline import Pipeline
from proxy.worker.exchanges.native.spread import Part, Spread
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_steps import CHANGES, PINS, READS, Effect

_NONE_DELETED: Final = frames.integer(0)
_MULTI: Final = frames.command([b"MULTI"])
_EXEC: Final = frames.command([b"EXEC"])
_DISCARDED: Final = b"-EXECABORT Transaction discarded: "
_NO_MULTI: Final = b"-ERR the node refused MULTI, and may have run the commands one by one: "
_UNSPLIT: Final = replace(
    failures.SCATTERED, text=f"{failures.SCATTERED.text}, or set store.split_transactions"
)


def error_for(failure: Failure) -> bytes:
    is_scattered = failure is failures.SCATTERED or failure is _UNSPLIT
    return frames.error(f"{'CROSSSLOT' if is_scattered else 'ERR'} {failure.text}")


class RedisCall(Call):
    __slots__ = ("_spec", "_command", "_keys")

    def __init__(
        self,
        pipeline: Pipeline,
        key: bytes,
        keys: list[bytes] | None,
        effect: Effect,
        spec: Spec,
        command: bytes,
    ) -> None:
        """`keys` is None if there is only the one."""
        Call.__init__(self, pipeline, key, effect)
        self._spec, self._command, self._keys = spec, command, keys
        self.has_several = keys is not None
        self.reply = _NONE_DELETED  # which stands if a delete is left for a node that is away

    def keys(self) -> list[bytes]:
        return self._keys or [self.key]

    def command_for(self, node: StoreNode) -> bytes:
        return self._command

    def uses_whole_tags(self) -> bool:
        return self._spec.is_script

    def let_go(self) -> None:
        self._command = b""

    def read_reply(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        self.reply, spec, node = cut(data, start, end, frames.OK), self._spec, self.node
        if spec.naming_depth or data[start] == ERROR:
            self.reply = without_prefix(self.reply, spec, self.keys(), self.pool.config.key_prefix)
        elif spec.looks_up and node is not None:
            node.counters.count_lookup(not is_null(data, start))

    def reply_to_failure(self, failure: Failure) -> bytes:
        return error_for(failure)


class SplitCall(Spread):
    """MGET, MSET, DEL, UNLINK, EXISTS or TOUCH."""

    def __init__(self, pipeline: Pipeline, split: Split, effect: Effect, is_resp3: bool) -> None:
        Spread.__init__(self, pipeline, split.keys, effect)
        self._split, self._is_resp3 = split, is_resp3

    def sets_moving_keys_apart(self) -> bool:
        """Keys with one hash tag are always read at one moment."""
        router = self.pipeline.pool.router
        return self.effect is READS and len({router.tag_of(key) for key in self.keys}) > 1

    def prepare(self, part: Part) -> None:
        part.is_resp3 = self._is_resp3

    def command_for(self, part: Part) -> bytes:
        return self._split.command(part.indexes)

    def reply(self, parts: list[Part]) -> bytes:
        if self.failure is not None:
            return error_for(self.failure)
        for part in parts:
            found, node = self._split.take(part.indexes, part.reply), part.node
            if self._split.spec.looks_up and node is not None:
                node.counters.hits += found
                node.counters.misses += len(part.indexes) - found
        return self._split.reply()


class Transaction(Spread):
    """`queued` has each command that has keys, and the reply to each that has none."""

    def __init__(self, pipeline: Pipeline, queued: list[Split | bytes], is_resp3: bool) -> None:
        splits = [each for each in queued if isinstance(each, Split)]
        effect = CHANGES if any(split.spec.writes for split in splits) else PINS
        Spread.__init__(self, pipeline, [key for split in splits for key in split.keys], effect)
        self._queued, self._is_resp3 = queued, is_resp3
        self._places = [(split, number) for split in splits for number in range(len(split.keys))]
        self.has_script = any(split.spec.is_script for split in splits)
        self._may_split = pipeline.pool.config.split_transactions

    def _commands_in(self, indexes: list[int]) -> dict[Split, list[int]]:
        commands: dict[Split, list[int]] = {}
        for index in indexes:
            split, number = self._places[index]
            commands.setdefault(split, []).append(number)
        return commands

    def accepts(self, parts: list[Part]) -> bool:
        if len(parts) > 1 and not self._may_split:
            self.failure = _UNSPLIT
            return False
        return len(parts) < 2 or all(
            split.spec.splits or len(numbers) == len(split.keys)
            for part in parts
            for split, numbers in self._commands_in(part.indexes).items()
        )

    def prepare(self, part: Part) -> None:
        part.is_resp3, part.replies = self._is_resp3, len(self._commands_in(part.indexes)) + 2

    def command_for(self, part: Part) -> bytes:
        commands = self._commands_in(part.indexes).items()
        return b"".join([_MULTI, *[split.command(numbers) for split, numbers in commands], _EXEC])

    def reply(self, parts: list[Part]) -> bytes:
        if self.failure is not None:
            return error_for(self.failure)
        for part in parts:
            said = frames.values(part.reply, 0)
            if error := next((each for each in said if each[0] == ERROR), b""):
                error = error_without_prefix(error, self.keys, part.pool.config.key_prefix)
                return (_NO_MULTI if said[0][0] == ERROR else _DISCARDED) + error[1:]
            replies = frames.elements(said[-1])
            for index, (split, numbers) in enumerate(self._commands_in(part.indexes).items()):
                split.take(numbers, replies[index])
        return frames.array([x.reply() if isinstance(x, Split) else x for x in self._queued])
