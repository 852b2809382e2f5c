"""memcached's other commands on one key, classic and meta."""

import asyncio
import random
from time import perf_counter
from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.base import ABSENT, MAX_ATTEMPTS, StoreConnection
from proxy.net.stores.memcached_text import meta_command
from proxy.net.stores.receivers import Source
from proxy.protocols.memcached.meta import Meta
from proxy.protocols.memcached.replies import is_placeholder
from proxy.protocols.memcached.requests import CAS, DELETE, SET, STORE, Request
from proxy.protocols.memcached.words import salted
from proxy.protocols.scanning import CR, LF, SPACE, cut, ended_with, line_end
from proxy.worker.exchanges.native.call import Call
from proxy.worker.exchanges.native.memcached_reads import error_for, is_miss
from proxy.worker.exchanges.native.pipeline import Pipeline
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_relay import DONE
from proxy.worker.pools.store_steps import CHANGES, DELETES, PINS, READS, REPLACES, Effect

_GONE: Final[list[bytes]] = []
_STORED: Final = b"STORED\r\n"
_NOT_FOUND: Final = b"NOT_FOUND\r\n"
_NOT_STORED: Final = b"NOT_STORED\r\n"
_NOT_A_NUMBER: Final = b"CLIENT_ERROR cannot"
_NOT_DONE: Final = (b"NOT_", b"EX", b"NF", b"NS", _NOT_A_NUMBER)


class _Careful(Call):
    """A move may put its placeholder at any absent key, and memcached takes that for a value.

    So while the key may be moving, the command follows a look at it, and holds only for what was
    seen. It is sent again only if its reply says that it has done nothing.
    """

    __slots__ = ()

    def is_careful(self) -> bool:
        """Whether a placeholder could change the result."""
        raise NotImplementedError

    def frame_if_absent(self) -> bytes:
        """What a node says if it lacks the key. Empty if the command then makes it."""
        raise NotImplementedError

    def command_with_token(self, token: bytes) -> bytes:
        """The command, for that version of the key only. Empty if a placeholder would refuse it."""
        raise NotImplementedError

    def takes_steps(self) -> bool:
        return self.pool.gate.view.preparing and self.is_careful()

    async def conclude(self) -> None:
        primary, tried, frame = self._primary, b"", b""
        if not (self.is_careful() and primary.usable):
            return await Call.conclude(self)
        for attempt in range(MAX_ATTEMPTS):
            with self._using(primary):
                self.salt, store = primary.link.salt, await primary.link.connection()
                token = await _token_of_value(store, self.key)
                self._check(primary)
                if not token and self.frame_if_absent():
                    return self._take(store, self.frame_if_absent())
                if token and token == tried:
                    return self._take(store, frame)
                guarded, tried = self.command_with_token(token) if token else b"", token
                try:
                    command = guarded or self.command_for(primary)
                    (frame,) = await store.ask([command], writes=True, as_frames=True)
                except NodeError as error:
                    return self.on_failure(error.failure)
            may_be_misled = bool(guarded) or not token or frame.startswith(_NOT_A_NUMBER)
            if not (may_be_misled and frame.startswith(_NOT_DONE)):
                return self._take(store, frame)
            await asyncio.sleep(random.uniform(0, attempt / 1000))
        raise NodeError(failures.CONTENDED)


async def _token_of_value(store: StoreConnection, key: bytes) -> bytes:
    """ABSENT if there is none. No move has a value to bring by now, so its placeholder goes."""
    for _ in range(MAX_ATTEMPTS):
        ((item, token),) = await store.look([key])
        if item or not token or await store.swap([(key, token, None)]) == [True]:
            return token if item else ABSENT
    raise NodeError(failures.CONTENDED)


class Classic(_Careful):
    __slots__ = ("_verb", "_words", "_value", "_noreply")

    def __init__(self, pipeline: Pipeline, key: bytes, request: Request) -> None:
        verb = request.verb
        Call.__init__(
            self, pipeline, key, REPLACES if verb is SET else DELETES if verb is DELETE else CHANGES
        )
        self._verb, self._words, self._value = verb, request.words, request.value
        self._words[1], self._noreply = key, request.noreply
        self.reply = _NOT_FOUND  # which stands if a delete is left for a node that is away

    def command_for(self, node: StoreNode) -> bytes:
        words = self._words
        if self._verb is CAS:
            words = [*words[:5], salted(words[5], node.link.salt)]
        out, value = BytesWriter(), self._value
        for word in words:
            out.write(word)
            out.append(SPACE)
        out[-1] = CR
        out.append(LF)
        return ended_with(out, value)

    def let_go(self) -> None:
        self._words, self._value = _GONE, b""

    def read_reply(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        self.reply = cut(data, start, end, _STORED)

    def reply_to_failure(self, failure: Failure) -> bytes:
        return b"" if self._noreply else error_for(failure)

    def on_done(self) -> None:
        if self._noreply:
            self.reply = b""
            is_unheard = self.failure is not None and self.outcome is DONE
            if is_unheard and self._verb.name not in ("add", "touch", "delete"):
                forget(self.pipeline, self.key)
        Call.on_done(self)

    def is_careful(self) -> bool:
        return self.effect is not REPLACES

    def frame_if_absent(self) -> bytes:
        verb = self._verb
        if verb.kind is not STORE or verb is CAS:
            return _NOT_FOUND
        return b"" if verb.name == "add" else _NOT_STORED

    def command_with_token(self, token: bytes) -> bytes:
        name, words, value = self._verb.name, self._words, self._value
        if name == "replace":
            return b"cas %b %b\r\n%b" % (b" ".join(words[1:]), token, value)
        if name in ("append", "prepend"):
            mode = b"A" if name == "append" else b"P"
            return meta_command(b"ms", self.key, b" %b M%b C%b" % (words[4], mode, token)) + value
        return meta_command(b"md", self.key, b" C" + token) if name == "delete" else b""

    def _take(self, source: Source, frame: bytes) -> None:
        done = b"DELETED\r\n" if self.effect is DELETES else _STORED
        Call._take(self, source, {b"HD\r\n": done, b"NS\r\n": _NOT_STORED}.get(frame, frame))


class MetaCall(_Careful):
    __slots__ = ("_meta", "_value")

    def __init__(self, pipeline: Pipeline, key: bytes, meta: Meta, value: bytes) -> None:
        Call.__init__(self, pipeline, key, _effect_of(meta))
        self._meta, self._value = meta, value
        if self.effect is DELETES:
            self.reply = meta.reply([b"NF"], b"", 0)

    def command_for(self, node: StoreNode) -> bytes:
        self.salt = node.link.salt
        return self._command(b"")

    def _command(self, more: bytes) -> bytes:
        meta, value = self._meta, self._value
        size = b" %d" % (len(value) - 2) if meta.verb == b"ms" else b""
        return meta_command(meta.verb, self.key, size + meta.for_node(self.salt) + more) + value

    def read_reply(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        meta, after = self._meta, line_end(data, start)
        words, value = data[start:after].split(b" "), data[after + 2 : end]
        if meta.verb == b"mg" and self.node is not None:
            expects_one = b"N" in meta.flags or b"R" in meta.flags
            if not expects_one and is_placeholder(words, int(b"s0" not in words)):
                words, value = [b"EN"], b""
            self.node.counters.count_lookup(words[0] != b"EN")
        self.reply = meta.reply(words, value, self.salt) if len(words[0]) == 2 else data[start:end]

    def reply_to_failure(self, failure: Failure) -> bytes:
        if self._meta.verb in (b"mg", b"me") and is_miss(failure):
            return self._meta.reply([b"EN"], b"", 0)
        return error_for(failure)

    def leaves_no_copy(self) -> bool:
        """Whoever first reads an item that is marked as stale wins the right to refill it."""
        return b"I" in self._meta.flags

    def is_careful(self) -> bool:
        return self._meta.verb not in (b"mg", b"me") and self.effect is not REPLACES

    def frame_if_absent(self) -> bytes:
        flags, mode = self._meta.flags, self._meta.flags.get(b"M", b"S")
        if self._meta.verb != b"ms":
            return b"" if self._meta.verb == b"ma" and b"N" in flags else b"NF\r\n"
        if mode == b"E" or (mode == b"A" and b"N" in flags):
            return b""
        code = b"NF" if b"C" in flags and mode in b"SR" else b"NS"
        return code + (b" c0\r\n" if b"c" in flags else b"\r\n")

    def command_with_token(self, token: bytes) -> bytes:
        meta = self._meta
        is_refused = meta.verb == b"ma" or meta.flags.get(b"M") == b"E" or b"C" in meta.flags
        return b"" if is_refused else self._command(b" C" + token)


class _Forget(MetaCall):
    __slots__ = ()

    def on_done(self) -> None:
        self.reply, self.failure = b"", None
        Call.on_done(self)


def forget(pipeline: Pipeline, key: bytes) -> None:
    """Delete a key whose write has failed, as memcached does, lest its old value be served."""
    pipeline.now = perf_counter()
    _Forget(pipeline, key, Meta([b"md", key]), b"").start(0)


def _effect_of(meta: Meta) -> Effect:
    verb, flags = meta.verb, meta.flags.keys()
    if verb in (b"mg", b"me"):
        if not flags.isdisjoint([b"N", b"R", b"T"]):
            return CHANGES
        return PINS if b"c" in flags else READS
    if verb == b"md" and flags.isdisjoint([b"C", b"I", b"x"]):
        return DELETES
    return REPLACES if meta.is_plain_set else CHANGES
