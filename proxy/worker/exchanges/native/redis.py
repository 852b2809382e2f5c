"""A session with a client of Redis."""

from typing import Final

from proxy.net.failures import NodeError
from proxy.net.stores.redis import MAX_KEY
from proxy.protocols.inbox import MAX_KEYS, BadInput
from proxy.protocols.resp import frames
from proxy.protocols.resp.commands import (
    Refusal,
    Spec,
    key_positions,
    overwrites,
    spec_of,
    unsupported,
)
from proxy.protocols.resp.frames import ERROR, OK, quoted
from proxy.protocols.resp.requests import CommandReader
from proxy.protocols.resp.scripts import writes_only_its_keys
from proxy.protocols.resp.splitting import Split
from proxy.worker.exchanges.native.pipeline import Pipeline
from proxy.worker.exchanges.native.redis_calls import RedisCall, SplitCall, Transaction, error_for
from proxy.worker.exchanges.native.redis_handshake import NO_LOGIN, Handshake
from proxy.worker.exchanges.native.session import MAX_BEFORE_LOGIN, MAX_BEYOND_VALUE
from proxy.worker.pools.store_steps import CHANGES, DELETES, READS, REPLACES, Effect

_BEFORE_LOGIN: Final = ("auth", "hello", "quit", "reset")
_ENDING_MULTI: Final = ("discard", "exec", "multi", "quit", "reset")
_WITHIN_MULTI: Final = ("echo", "info", "ping", "select", "time", "unwatch")
# These wait until nothing is in flight, since they change or pass by what keeps commands in order.
_ALONE: Final = ("flushall", "flushdb", "hello", "reset", "script")
_QUEUED: Final = b"+QUEUED\r\n"
_QUEUED_COST: Final = 500  # what Python spends on a queued command, beyond its words
_TOO_LARGE: Final = "ERR the command is too large: see store.max_value_bytes"
_MAY_DERIVE: Final = (
    "ERR the script may write keys that it is not given, which no replica would get; "
    "write each as KEYS[n], or set store.trust_scripts"
)
_LONGEST_CHECKED: Final = 32 << 10
_MAX_HARMLESS: Final = 256
_harmless: Final[set[bytes]] = set()  # the scripts that have passed the check


class RedisSession(Handshake):
    def __init__(self, pipeline: Pipeline, password: bytes) -> None:
        Handshake.__init__(self, pipeline, password)
        self._reader = CommandReader(self.inbox)
        self._waiting: list[bytes] | None = None
        self._queued: list[Split | bytes] | None = None  # since MULTI
        self._queued_size = 0
        self._is_spoiled = False  # A command since MULTI has been refused.

    @property
    def is_midway(self) -> bool:
        return self._reader.is_midway

    @property
    def held(self) -> int:
        begun = self._reader.size if self._reader.is_midway else 0
        return self.inbox.size + begun + self._queued_size

    def start_next(self) -> bool:
        reader, words = self._reader, self._waiting
        if words is None:
            reader.max_word = max(self.max_value, MAX_KEY)
            room = self.max_value + MAX_BEYOND_VALUE
            reader.max_command = room if self.is_logged_in else MAX_BEFORE_LOGIN
            words = reader.read()
            if words is None:
                return False
            if not self.is_logged_in:
                self.count_stranger()
        try:
            is_started = self._start(words)
        except Refusal as refusal:
            is_started = self._refuse(words, frames.error(str(refusal)))
        except NodeError as error:
            is_started = self._refuse(words, error_for(error.failure))
        self._waiting, self.is_waiting = None if is_started else words, not is_started
        return is_started

    def _refuse(self, words: list[bytes], error: bytes) -> bool:
        if words and words[0].upper() in (b"POST", b"HOST:"):  # A web page may have sent it.
            raise BadInput("this is Redis's protocol, not HTTP")
        self._is_spoiled = self._queued is not None
        self.pipeline.say(error)
        return True

    def _start(self, words: list[bytes]) -> bool:
        """False if it must wait."""
        if self._reader.is_too_large:
            raise Refusal(_TOO_LARGE if self.is_logged_in else NO_LOGIN)
        spec, pipeline = spec_of(words), self.pipeline
        if not (self.is_logged_in or spec.name in _BEFORE_LOGIN):
            raise Refusal(NO_LOGIN)
        if self._queued is not None and spec.name not in _ENDING_MULTI:
            is_started = self._queue(self._queued, spec, words)
        elif spec.is_local:
            is_started = self._answer(spec.name, words)
        elif spec.has_one_key:
            key = pipeline.pool.take_key(words[1])
            is_started = not pipeline.must_wait(key)
            if is_started:
                words[1] = key
                self._call(spec, _effect_of(spec, words), frames.command(words), key, None)
        else:
            is_started = self._start_on_several(spec, words)
        if is_started:
            pipeline.pool.counters.count_command(spec.name)
        return is_started

    def _call(
        self, spec: Spec, effect: Effect, command: bytes, key: bytes, keys: list[bytes] | None
    ) -> None:
        call = RedisCall(self.pipeline, key, keys, effect, spec, command)
        call.is_resp3 = self.is_resp3
        call.start(len(command))

    def _start_on_several(self, spec: Spec, words: list[bytes]) -> bool:
        pipeline, split = self.pipeline, self._with_keys(spec, words)
        keys = split.keys
        if pipeline.any_must_wait(keys):
            return False
        effect = _effect_of(spec, words)
        if spec.splits and (len(keys) > 1 or spec.looks_up):
            SplitCall(pipeline, split, effect, self.is_resp3).start(self._reader.size)
        else:
            self._call(spec, effect, split.command([0]), keys[0], keys if len(keys) > 1 else None)
        return True

    def _with_keys(self, spec: Spec, words: list[bytes]) -> Split:
        pool = self.pipeline.pool
        if spec.name == "eval":
            self._check_script(words[1])
        if spec.splits:
            if len(words) > 1 + MAX_KEYS * spec.step:
                raise Refusal(f"ERR a command can have at most {MAX_KEYS:,} keys")
            keys = [b""] * ((len(words) - 1) // spec.step)
            for number in range(len(keys)):
                keys[number] = pool.take_key(words[1 + number * spec.step])
        else:
            words, keys = words.copy(), []
            for at in key_positions(spec, words):
                words[at] = key = pool.take_key(words[at])
                keys.append(key)
        return Split(spec, words, keys, pool.config.key_prefix)

    def _check_script(self, script: bytes) -> None:
        pool = self.pipeline.pool
        if pool.router.replicas is None or pool.config.trust_scripts or script in _harmless:
            return
        if len(script) > _LONGEST_CHECKED or not writes_only_its_keys(script):
            raise Refusal(_MAY_DERIVE)
        if len(_harmless) >= _MAX_HARMLESS:
            _harmless.clear()
        _harmless.add(script)

    def _queue(self, queued: list[Split | bytes], spec: Spec, words: list[bytes]) -> bool:
        size = self._queued_size + self._reader.size + _QUEUED_COST
        if size > self._reader.max_command:
            raise Refusal("ERR the transaction is too large: see store.max_value_bytes")
        if not spec.is_local:
            queued.append(self._with_keys(spec, words))
        elif spec.name in _WITHIN_MULTI:
            queued.append(self.answer(spec.name, words[1:]))
        else:
            raise unsupported(words[0] + b" in a transaction", "it is not for one node")
        self._queued_size = size
        self.pipeline.say(_QUEUED)
        return True

    def _answer(self, name: str, words: list[bytes]) -> bool:
        pipeline = self.pipeline
        if name in _ALONE and pipeline.load:
            return False
        if name in ("discard", "exec", "multi"):
            return self._transact(name)
        if name == "script":
            self._script(words)
        elif name in ("flushall", "flushdb"):
            self._flush(words)
        else:
            if name == "reset":
                self._leave_multi()
            pipeline.say(self.answer(name, words[1:]))
        return True

    def _transact(self, name: str) -> bool:
        pipeline, queued = self.pipeline, self._queued
        if queued is None:
            self._queued = [] if name == "multi" else None
            pipeline.say(
                OK if name == "multi" else frames.error(f"ERR {name.upper()} without MULTI")
            )
            return True
        if name == "multi":
            pipeline.say(frames.error("ERR MULTI calls can not be nested"))
            return True
        if name == "discard":
            pipeline.say(OK)
        elif self._is_spoiled:
            pipeline.say(
                frames.error("EXECABORT Transaction discarded because of previous errors.")
            )
        else:
            transaction = Transaction(pipeline, queued, self.is_resp3)
            if pipeline.any_must_wait(transaction.keys):
                return False
            if transaction.keys:
                transaction.start(self._queued_size)
            else:
                pipeline.say(transaction.reply([]))
        self._leave_multi()
        return True

    def _leave_multi(self) -> None:
        self._queued, self._queued_size, self._is_spoiled = None, 0, False

    def _script(self, words: list[bytes]) -> None:
        if words[1].upper() not in (b"LOAD", b"EXISTS"):
            raise unsupported(
                b" ".join(words[:2]), "it is for administration, so send it to a node"
            )
        if words[1].upper() == b"LOAD":
            self._check_script(words[-1])
        self.run_alone(self._ask_about_scripts(frames.command(words)))

    async def _ask_about_scripts(self, command: bytes) -> bytes:
        """A script exists only if every node has it."""
        replies = await self.pipeline.pool.ask_all(command)
        if error := next((reply for reply in replies if reply[0] == ERROR), b""):
            return error
        if replies[0][0] != frames.ARRAY:
            return replies[0]
        answers = [frames.elements(reply) for reply in replies]
        return frames.array([min(column) for column in zip(*answers, strict=True)])

    def _flush(self, words: list[bytes]) -> None:
        if [word.upper() for word in words[1:]] not in ([], [b"SYNC"], [b"ASYNC"]):
            raise Refusal("ERR syntax error")
        if not self.pipeline.pool.config.allow_flush:
            raise Refusal(f"ERR {quoted(words[0].upper())} needs store.allow_flush")
        self.run_alone(self._flushed())

    async def _flushed(self) -> bytes:
        await self.pipeline.pool.flush()
        return OK


def _effect_of(spec: Spec, words: list[bytes]) -> Effect:
    if not spec.writes:
        return READS
    return DELETES if spec.deletes else REPLACES if overwrites(spec, words) else CHANGES
