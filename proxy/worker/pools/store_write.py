"""The command that sets or deletes a key.

A key that is moving is first fetched to its primary, so that one command on one node decides the
write, and any condition on it.
"""

import asyncio
import contextlib
import random
from collections.abc import Callable, Iterator
from enum import Enum, auto
from time import perf_counter
from typing import Any, Final

from proxy.ipc.messages import Receipt
from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.dialect import Item
from proxy.net.stores.moving import move
from proxy.worker.pools.store_command import KeyCommand, as_client_sees
from proxy.worker.pools.store_link import StoreNode

# How long a write waits for every instance to have a new ring. A silent one is given up on sooner.
RING_WAIT: Final = 8
MAX_ATTEMPTS: Final = 50


class _Unmoved(NodeError):
    """Both nodes answer, yet the key has stayed where it was."""


class _Overtaken(Exception):
    """The ring has changed under a write that has not been carried out yet."""


class Outcome(Enum):
    DONE = auto()
    UNMET = auto()  # The condition is false.
    DELETED_AGAIN = auto()  # The supervisor has done a delete that failed at first.
    QUEUED = auto()  # The delete will be done before the node is next used.


DONE: Final = Outcome.DONE


class Write(KeyCommand):
    """Unless it fails, it ends with an `outcome`. It goes on to its end if the client leaves."""

    __slots__ = ("value", "flags", "outcome", "_seconds", "_condition", "_task")

    _task: asyncio.Task[None]

    def __init__(
        self,
        key: bytes,
        value: bytes | None,
        seconds: int | None,
        flags: int,
        condition: Callable[[Item | None], bool] | None,
    ) -> None:
        """A `value` of None deletes. `condition` says whether what the key has may be replaced."""
        KeyCommand.__init__(self, key, True)
        self.value, self.flags, self.outcome = value, flags, DONE
        self._seconds, self._condition = seconds, condition

    def route(self) -> None:
        gate = self.pool.gate
        if not self._find_nodes():
            return
        if gate.view.holds_writes:
            if not self._wait(RING_WAIT):
                self._fail(failures.RING_CHANGING)
        elif perf_counter() >= gate.lease and (self._others or self._primary.usable):
            # It does not wait: its client may long have given up, and written again elsewhere.
            self._fail(failures.BEHIND)
        else:
            gate.open_writes[self] = gate.written_epoch = gate.view.epoch
            if self._others or self._condition:
                self._task = asyncio.create_task(self._write_in_steps())
            else:
                self._send(self._primary, self._final_command())

    def _final_command(self) -> bytes:
        dialect = self.pool.dialect
        if self.value is None:
            return dialect.delete_command(self.key)
        return dialect.set_command(self.key, self.value, self._seconds, self.flags)

    def on_reply(self, reply: Any) -> None:
        gate = self.pool.gate
        if type(reply) is not Failure:
            if perf_counter() < gate.lease and gate.was_awaited(gate.open_writes[self]):
                self._end(DONE)
            else:  # The key may have moved on meanwhile, and this copy must not come back.
                self._invalidate(failures.BEHIND)
        elif reply.refused and self.value is not None:
            self._fail(reply)
        else:  # The node may still hold the old value, or may get the new one late.
            self._invalidate(None if self.value is None else as_client_sees(reply))

    def _invalidate(self, failure: Failure | None) -> None:
        """Have the key deleted from the primary, now or before it is next used; then end."""
        pool = self.pool

        def end(receipt: Receipt) -> None:
            if trouble := failure or receipt.failure:
                self._fail(trouble)
            elif not pool.gate.was_awaited(pool.gate.open_writes[self]):
                self._fail(failures.BEHIND)
            else:
                self._end(Outcome.DELETED_AGAIN if receipt.statuses else Outcome.QUEUED)

        pool.context.outbox.invalidate(pool.name, self.key, end, self._primary.id, bool(failure))

    def _end(self, outcome: Outcome) -> None:
        del self.pool.gate.open_writes[self]
        self.outcome = outcome
        self.caller.on_done()

    def _fail(self, failure: Failure) -> None:
        self.pool.gate.open_writes.pop(self, None)
        KeyCommand._fail(self, failure)

    async def _write_in_steps(self) -> None:
        self.node = self._primary
        try:
            for other in self._others:
                await self._clear(other)
            if self._condition:
                return await self._compare_and_write(self._condition)
            self._check(self._primary if self.value is not None else None)
        except NodeError as error:
            return self._fail(as_client_sees(error.failure))
        except _Overtaken:
            del self.pool.gate.open_writes[self]
            self._waiting_since = 0.0
            return self.route()
        self._send(self._primary, self._final_command())

    async def _clear(self, other: StoreNode) -> None:
        """See to it that a node other than the primary will never serve the key."""
        try:
            return await self._fetch_from(other)
        except NodeError as error:
            # A PUT that is bound to fail does not cost the key its old value.
            can_do_without = isinstance(error, _Unmoved) or not other.usable or self.value is None
            if self._condition or not can_do_without:
                raise
        self._check(None)
        pool = self.pool
        awaited: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        pool.context.outbox.invalidate(pool.name, self.key, awaited.set_result, other.id)
        if failure := (await awaited).failure:
            raise NodeError(failure)

    async def _fetch_from(self, other: StoreNode) -> None:
        for _ in range(3):
            with self._using(self._primary), self._using(other):
                source, target = (
                    await other.link.connection(),
                    await self._primary.link.connection(),
                )
                moved = await move([self.key], source, target, lambda: self._check(other))
            if not moved.left:
                return
        if moved.refusal and self.value is not None and not self._condition:
            # The old value is about to be deleted, which it must not be if the new is refused too.
            await target.ask([self._final_command()], writes=True)
        raise _Unmoved(moved.refusal or failures.CONTENDED)

    async def _compare_and_write(self, condition: Callable[[Item | None], bool]) -> None:
        new = None if self.value is None else Item(self.value, self._seconds, self.flags)
        for attempt in range(MAX_ATTEMPTS):
            with self._using(self._primary):
                store = await self._primary.link.connection()
                ((old, token),) = await store.look([self.key])
                self._check(self._primary)
                if not condition(old):
                    return self._end(Outcome.UNMET)
                try:
                    (done,) = await store.swap([(self.key, token, new)]) if old or new else [True]
                except NodeError as error:  # Nobody knows whether it was carried out.
                    return self._invalidate(error.failure)
            if isinstance(done, Failure):
                raise NodeError(done)
            if done:
                return self.on_reply(None)
            await asyncio.sleep(random.uniform(0, attempt / 1000))
        raise NodeError(failures.CONTENDED)

    @contextlib.contextmanager
    def _using(self, node: StoreNode) -> Iterator[None]:
        self._check(node)
        node.inflight += 1
        try:
            yield
            node.silent_since = 0.0
        finally:
            node.inflight -= 1

    def _check(self, node: StoreNode | None) -> None:
        gate = self.pool.gate
        if perf_counter() >= gate.lease or not gate.was_awaited(gate.open_writes[self]):
            raise NodeError(failures.BEHIND)
        if node is not None and not node.usable:
            is_overtaken = gate.open_writes[self] != gate.view.epoch
            raise _Overtaken if is_overtaken else NodeError(failures.NO_NODE)
