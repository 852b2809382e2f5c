"""A session with a client of memcached."""

import os
import time
from typing import Final

from proxy.net.failures import Cause, Failure, NodeError
from proxy.protocols.memcached.requests import (
    GET,
    LOCAL,
    MAX_LINE,
    SET,
    TOO_LARGE,
    Request,
    RequestReader,
)
from proxy.protocols.scanning import CR, is_printable
from proxy.worker.exchanges.native.memcached_reads import Get, GetMany, error_for
from proxy.worker.exchanges.native.memcached_writes import Classic, MetaCall, forget
from proxy.worker.exchanges.native.pipeline import Pipeline
from proxy.worker.exchanges.native.session import MAX_BEFORE_LOGIN, Session
from proxy.worker.pools.store_steps import READS

# Clients go by this to learn what they may send. It is the oldest that a node may be.
VERSION: Final = b"1.6.13-ringproxy"
_STARTED: Final = time.time()
_OK: Final = b"OK\r\n"
_UNSAYABLE: Final = Failure(Cause.BAD_KEY, "this command cannot take a key with such bytes")


class MemcachedSession(Session):
    def __init__(self, pipeline: Pipeline, password: bytes) -> None:
        Session.__init__(self, pipeline, password)
        self._reader = RequestReader(self.inbox)
        self._waiting: Request | None = None

    @property
    def is_midway(self) -> bool:
        return self._reader.is_midway

    def reply_to_bad_input(self, text: str) -> bytes:
        return b"CLIENT_ERROR %b\r\n" % text.encode()

    def reply_to_failure(self, failure: Failure) -> bytes:
        return error_for(failure)

    def start_next(self) -> bool:
        reader = self._reader
        reader.max_value = self.max_value if self.is_logged_in else MAX_BEFORE_LOGIN
        reader.max_line = MAX_LINE if self.is_logged_in else MAX_BEFORE_LOGIN
        request = self._waiting or reader.read()
        if request is None:
            return False
        try:
            is_started = self._start(request)
        except NodeError as error:
            is_started = self._say(request, error_for(error.failure))
        self._waiting, self.is_waiting = None if is_started else request, not is_started
        if is_started and len(request.verb.name):
            self.pipeline.pool.counters.count_command(request.verb.name)
        return is_started

    def _start(self, request: Request) -> bool:
        """False if it must wait."""
        pipeline, verb, words, meta = self.pipeline, request.verb, request.words, request.meta
        if not self.is_logged_in:
            return self._log_in(request)
        if len(request.error):
            return self._refuse(request)
        if verb.kind is GET:
            return self._get(request)
        if verb.kind is LOCAL:
            return self._answer(request)
        key = pipeline.pool.take_key(meta.name) if meta else self._classic_key(words[1])
        if pipeline.must_wait(key):
            return False
        if meta is None:
            Classic(pipeline, key, request).start(len(request.value))
        elif meta.verb == b"me" and not is_printable(key):
            raise NodeError(_UNSAYABLE)
        else:
            MetaCall(pipeline, key, meta, request.value).start(len(request.value))
        return True

    def _get(self, request: Request) -> bool:
        pipeline, verb, words = self.pipeline, request.verb, request.words
        pool = pipeline.pool
        if len(words) == 2 and not verb.gives_token:
            key = pool.take_key(words[1])
            if pipeline.must_wait(key):
                return False
            Get(pipeline, key, READS).start(0)
            return True
        first = 2 if verb.touches else 1
        keys = [b""] * (len(words) - first)
        for number in range(len(keys)):
            keys[number] = pool.take_key(words[first + number])
        if pipeline.any_must_wait(keys):
            return False
        GetMany(pipeline, request, keys).start(0)
        return True

    def _classic_key(self, name: bytes) -> bytes:
        if not is_printable(name) and (0 in name or CR in name):
            raise NodeError(_UNSAYABLE)
        return self.pipeline.pool.take_key(name)

    def _refuse(self, request: Request) -> bool:
        meta = request.meta
        if request.error == TOO_LARGE and (request.verb is SET or (meta and meta.is_plain_set)):
            key = self.pipeline.pool.take_key(meta.name if meta else request.words[1])
            if self.pipeline.must_wait(key):
                return False
            forget(self.pipeline, key)
        return self._say(request, request.error)

    def _log_in(self, request: Request) -> bool:
        """As memcached's own: a `set` of any key, whose value is a user's name and the password."""
        self.count_stranger()
        if request.verb is not SET or request.error:
            return self._say(request, b"CLIENT_ERROR unauthenticated\r\n")
        if self.log_in(request.value[:-2].partition(b" ")[2]):
            return self._say(request, b"STORED\r\n")
        return self._say(request, b"CLIENT_ERROR authentication failure\r\n")

    def _answer(self, request: Request) -> bool:
        name, arguments = request.verb.name, request.words[1:]
        if name == "flush_all":
            return self._flush(request)
        if name == "stats" and arguments:
            return self._say(request, b"CLIENT_ERROR ask a node for these statistics\r\n")
        if name == "stats":
            now = int(time.time())
            numbers = os.getpid(), now - int(_STARTED), now, VERSION
            lines = b"STAT pid %d\r\nSTAT uptime %d\r\nSTAT time %d\r\nSTAT version %b\r\nEND\r\n"
            return self._say(request, lines % numbers)
        self.has_quit = name == "quit"
        replies = {"mn": b"MN\r\n", "version": b"VERSION %b\r\n" % VERSION, "verbosity": _OK}
        return self._say(request, replies.get(name, b""))

    def _flush(self, request: Request) -> bool:
        if request.words[1:] not in ([], [b"0"]):
            return self._say(request, b"CLIENT_ERROR flush_all cannot have a delay\r\n")
        if not self.pipeline.pool.config.allow_flush:
            return self._say(request, b"CLIENT_ERROR flush_all needs store.allow_flush\r\n")
        if self.pipeline.load:
            return False
        self.run_alone(self._flushed(), request.noreply)
        return True

    async def _flushed(self) -> bytes:
        await self.pipeline.pool.flush()
        return _OK

    def _say(self, request: Request, reply: bytes) -> bool:
        if not request.noreply:
            self.pipeline.say(reply)
        return True
