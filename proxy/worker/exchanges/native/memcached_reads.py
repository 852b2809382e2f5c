"""memcached's get, gets, gat and gats. Nodes are asked with `mg`, which shows up a placeholder."""

from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from proxy.net.failures import Cause, Failure
from proxy.net.stores.memcached_text import meta_command, write_meta
from proxy.net.stores.receivers import Source
from proxy.protocols.memcached.replies import HIT_FLAGS, write_hit
from proxy.protocols.memcached.requests import Request
from proxy.worker.exchanges.native.call import Call
from proxy.worker.exchanges.native.pipeline import Pipeline
from proxy.worker.exchanges.native.spread import Part, Spread
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_steps import CHANGES, PINS, READS

END: Final = b"END\r\n"
_OUR_OWN: Final = (Cause.NOT_NOW, Cause.BUSY, Cause.NO_RESOURCES, Cause.TOO_LARGE)


def error_for(failure: Failure) -> bytes:
    side = b"CLIENT" if failure.cause is Cause.BAD_KEY else b"SERVER"
    return b"%b_ERROR %b\r\n" % (side, " ".join(failure.text.split()).encode())


def is_miss(failure: Failure) -> bool:
    """A read from a dead node is one."""
    return failure.cause not in _OUR_OWN


class Get(Call):
    """The usual case: a `get` of one key."""

    __slots__ = ()

    def command_for(self, node: StoreNode) -> bytes:
        return meta_command(b"mg", self.key, HIT_FLAGS)

    def read_reply(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        out = BytesWriter()
        _write_hit(out, self, self.key, data, start)
        out.write(END)
        self.reply = out.getvalue()

    def reply_to_failure(self, failure: Failure) -> bytes:
        return END if is_miss(failure) else error_for(failure)


class GetMany(Spread):
    def __init__(self, pipeline: Pipeline, request: Request, keys: list[bytes]) -> None:
        verb, flags = request.verb, HIT_FLAGS
        effect = CHANGES if verb.touches else PINS if verb.gives_token else READS
        Spread.__init__(self, pipeline, keys, effect)
        if verb.gives_token:
            flags += b" c"
        self._flags = flags + b" T" + request.words[1] if verb.touches else flags

    def sets_moving_keys_apart(self) -> bool:
        return True

    def prepare(self, part: Part) -> None:
        part.replies = len(part.indexes)

    def command_for(self, part: Part) -> bytes:
        out = BytesWriter()
        for index in part.indexes:
            write_meta(out, b"mg", self.keys[index], self._flags)
        return out.getvalue()

    def on_part_failed(self, failure: Failure) -> None:
        if not is_miss(failure):
            Spread.on_part_failed(self, failure)

    def reply(self, parts: list[Part]) -> bytes:
        if self.failure is not None:
            return error_for(self.failure)
        holders: list[Part | None] = [None] * len(self.keys)
        for part in parts:
            for index in part.indexes:
                holders[index] = part
        out = BytesWriter()
        for index, holder in enumerate(holders):
            if holder is not None:
                key = self.keys[index]
                holder.read_to = _write_hit(out, holder, key, holder.reply, holder.read_to)
        out.write(END)
        return out.getvalue()


def _write_hit(out: BytesWriter, call: Call, key: bytes, data: bytes, start: i64) -> i64:
    name, node, before = key[len(call.pool.config.key_prefix) :], call.node, len(out)
    assert node is not None
    end = write_hit(out, name, data, start, call.salt)
    node.counters.count_lookup(len(out) > before)
    return end
