"""The connection of a client that speaks memcached's protocol or Redis's."""

import asyncio
from enum import Enum, auto
from time import perf_counter
from typing import Any, Final

from proxy.net import failures
from proxy.net.connection import MAX_DEFERRED, Connection
from proxy.net.failures import Cause, Failure
from proxy.protocols.inbox import BadInput
from proxy.worker.context import Context, Swept
from proxy.worker.exchanges.native.memcached import MemcachedSession
from proxy.worker.exchanges.native.pipeline import LARGE, Pipeline
from proxy.worker.exchanges.native.redis import RedisSession
from proxy.worker.exchanges.native.session import MAX_BEYOND_VALUE, Session
from proxy.worker.listeners.listener import LAST_IDLE_SECONDS, LINGER_QUIET, LINGER_TOTAL, Listener
from proxy.worker.pools.store_pool import StorePool

MAX_PER_TURN: Final = 512
# How long the first replies to a batch of commands may wait for the others.
BATCH_WAIT: Final = 0.002
# What is read ahead while commands wait for nodes.
READ_AHEAD: Final = 256 << 10
# How long a client gets to read a last reply that has reached it.
LAST_REPLY_SECONDS: Final = 0.15
_TOO_MANY_CLIENTS: Final = Failure(Cause.BUSY, "max number of clients reached")


class Phase(Enum):
    OPEN = auto()
    RETIRING = auto()  # No more commands are started; then the connection is reset.
    ENDING = auto()  # The same; then it is closed.
    CLOSING = auto()


OPEN: Final = Phase.OPEN
RETIRING: Final = Phase.RETIRING
ENDING: Final = Phase.ENDING
CLOSING: Final = Phase.CLOSING


class NativeDownstream(Swept):
    """It has no limit on idleness, since libraries keep connections for as long as they run.

    The commands that have been read are run even if the client has gone: it may have said
    `noreply`.
    """

    def __init__(self, context: Context, listener: Listener, ip: str) -> None:
        Connection.__init__(self, context.turn)
        pool = listener.routes.default.pool
        assert isinstance(pool, StorePool)
        self._context, self._listener, self._ip = context, listener, ip
        self._config = listener.config
        self._pipeline = Pipeline(self, context, pool)
        self._session: Session
        if listener.config.protocol == "redis":
            self._session = RedisSession(self._pipeline, listener.config.password)
        else:
            self._session = MemcachedSession(self._pipeline, listener.config.password)
        self._phase = OPEN
        self._is_read_due = False
        self._has_moved = False  # Bytes have, since the last sweep.
        self._is_stalled = False  # Commands wait until some replies have come, or been taken.
        self._is_paused = self._is_blocked = self._at_eof = self._is_lost = False
        self._since = self._closed_at = perf_counter()  # the first is when bytes last moved
        self._unsent = 0
        self._is_one_batch = False  # All the commands in flight have come together.
        self._timer: Any = None
        self._input_held = 0  # as the budget knows it

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        Connection.connection_made(self, transport)
        self.keep_alive()
        self._context.clients.add(self)
        if len(self._context.clients) > self._listener.clients.max_connections:
            self._end_with(self._session.reply_to_failure(_TOO_MANY_CLIENTS))

    def data_received(self, data: bytes) -> None:
        if self._phase is OPEN:
            self._session.inbox.feed(data)
            self._read_later()
        self._has_moved |= self._phase is not RETIRING

    def _read_later(self) -> None:
        if not self._is_read_due:
            self._is_read_due = True
            self._turn.read_later(self)

    def read_buffer(self) -> None:
        self._is_read_due = False
        if self._listener.config is not self._config:
            self._take_up_settings()
        if self._phase is OPEN:
            self._session.max_value = self._pipeline.pool.config.max_value
            self._pipeline.now = perf_counter()
            try:
                self._start_commands()
            except BadInput as error:
                self._listener.complain(f"closed a connection from {self._ip}: {error}")
                self._end_with(self._session.reply_to_bad_input(str(error)))
        self._limit_input()
        self._close_if_done()

    def _start_commands(self) -> None:
        session, pipeline = self._session, self._pipeline
        self._is_stalled, self._is_one_batch, is_first = True, False, pipeline.is_empty
        for _ in range(MAX_PER_TURN):
            if not pipeline.may_start:
                return
            if not session.start_next():
                self._is_stalled = session.is_waiting
                self._is_one_batch = is_first and not self._is_stalled
                if self._at_eof and not self._is_stalled:
                    self._phase = ENDING
                return
            if session.has_quit:
                self._phase = ENDING
                return
        self._is_stalled, self._is_read_due = False, True
        self._turn.call_soon(self.read_buffer)  # Other clients have their turn first.

    def _take_up_settings(self) -> None:
        listener, was = self._listener, self._config
        self._config = now = listener.config
        self._session.password = now.password
        self._session.is_logged_in |= not now.password
        is_alike = (was.protocol, was.proxy_protocol) == (now.protocol, now.proxy_protocol)
        is_alike = is_alike and bool(was.certificates) == bool(now.certificates)
        if self._phase is OPEN and not (
            is_alike and listener.routes.default.pool is self._pipeline.pool
        ):
            self._phase = RETIRING

    def _limit_input(self) -> None:
        """Many clients read no reply until they have sent a whole pipeline, so we read on."""
        held, budget = self._session.held, self._context.budget
        if held < LARGE and not self._input_held:
            return
        grown = (held if held >= LARGE else 0) - self._input_held
        self._input_held += grown
        budget.hold(grown)
        is_behind = self._is_stalled or self._is_read_due
        if budget.room < 0 < grown and self._phase is OPEN and not is_behind:
            self._end_with(self._session.reply_to_failure(failures.NO_MEMORY))
        limit = MAX_BEYOND_VALUE if self._is_blocked and budget.room > 0 else READ_AHEAD
        is_full = is_behind and held > limit and self._phase is OPEN
        if is_full != self._is_paused and not (self._at_eof or self._is_closing()):
            self._is_paused = is_full
            self.transport.pause_reading() if is_full else self.transport.resume_reading()

    def flush(self) -> None:
        pipeline = self._pipeline
        pipeline.is_flush_due = False
        if self._is_one_batch and pipeline.load and pipeline.held < MAX_DEFERRED:
            # A write costs as much as several commands, and the rest should be in at any moment.
            if self._timer is None:
                self._timer = self._turn.call_later(BATCH_WAIT, self._stop_waiting)
            return
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        while not (self._is_blocked or pipeline.is_empty):
            replies = pipeline.take()
            if not len(replies):
                break
            if not self._is_closing():
                self._send(replies)
                self._has_moved = True
        if self._is_stalled:
            self._read_later()
        self._close_if_done()

    def _stop_waiting(self) -> None:
        self._is_one_batch = False
        self.flush()

    def pause_writing(self) -> None:
        self._is_blocked, self._unsent, self._since = True, 0, perf_counter()

    def resume_writing(self) -> None:
        self._is_blocked, self._since = False, perf_counter()
        self._turn.flush_later(self)

    def _end_with(self, reply: bytes) -> None:
        self._phase = ENDING
        self._pipeline.say(reply)

    def _close_if_done(self) -> None:
        """Closing with unread input would reset the connection, and could cost the last replies."""
        if self._phase is OPEN or not self._pipeline.is_empty:
            return
        if self._is_lost:
            self._context.clients.discard(self)
        elif self._phase is ENDING:
            self._phase, transport = CLOSING, self.transport
            self._since = self._closed_at = perf_counter()
            if self._at_eof or transport.is_closing() or not transport.can_write_eof():
                transport.close()
            else:
                transport.write_eof()
                transport.resume_reading()

    def eof_received(self) -> bool:
        self._at_eof = True
        self._read_later()
        return self._phase is not CLOSING and self.transport.can_write_eof()

    def connection_lost(self, error: Exception | None) -> None:
        if self._is_blocked and self._phase is OPEN:  # It may be far ahead, and has given up.
            self._phase = ENDING
        self._at_eof = self._is_lost = True
        self._is_blocked = False
        self._read_later()
        self._turn.flush_later(self)

    def _reset(self) -> None:
        """After an orderly close a client's next write would seem to work, and so be lost."""
        self._phase = CLOSING
        self.discard_on_close()
        self.transport.abort()

    def check_deadlines(self, now: float) -> None:
        pipeline, listener = self._pipeline, self._listener
        pipeline.pool.busy_until = max(pipeline.pool.busy_until, now)
        unsent = 0 if self._is_lost else self.transport.get_write_buffer_size()
        self._context.budget.hold(pipeline.held + self._input_held + unsent)
        if listener.config is not self._config:
            self._take_up_settings()
        is_ending = self._phase is not OPEN or listener.is_closing
        if (unsent or self._is_blocked or is_ending) and not self._is_lost:
            unsent += self.undelivered()
        if self._is_stalled:
            self._read_later()  # The budget may have room again.
        if unsent != self._unsent or self._has_moved or (pipeline.load and not unsent):
            self._unsent, self._since, self._has_moved = unsent, now, False
        if self._phase is OPEN and listener.is_closing and self._may_retire(now - self._since):
            self._phase = RETIRING
        self._close_if_done() if self._is_lost else self._time_out(now, now - self._since)

    def _time_out(self, now: float, quiet: float) -> None:
        is_overdue = quiet > self._listener.clients.body_timeout
        if self._unsent or self._is_blocked:
            if is_overdue:
                self._listener.complain(f"closed a connection from {self._ip}: it takes no replies")
                self._reset()
        elif self._phase is CLOSING:
            if quiet > LINGER_QUIET or now - self._closed_at > LINGER_TOTAL:
                self.transport.abort()
        elif self._phase is RETIRING:
            if self._pipeline.is_empty and quiet > LAST_REPLY_SECONDS:
                self._reset()
        elif self._phase is OPEN and is_overdue and self._is_awaited():
            self._end_with(self._session.reply_to_bad_input("the client has stopped sending"))

    def _is_awaited(self) -> bool:
        session = self._session
        is_midway = session.is_midway or session.inbox.size > 0 or session.inbox.is_skipping
        return is_midway or self._input_held > 0 or not session.is_logged_in

    def _may_retire(self, quiet: float) -> bool:
        """A client cannot be asked to reconnect, so an upgrade leaves a busy one alone."""
        seconds = self._listener.idle_timeout
        is_hurried = seconds <= LAST_IDLE_SECONDS and not (self._is_stalled or self._is_read_due)
        return is_hurried or quiet > seconds
