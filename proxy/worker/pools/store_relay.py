"""Any command for the node that has its keys. It goes on to its end if the client leaves."""

from enum import Enum, auto
from time import perf_counter
from typing import Final

from mypy_extensions import i64

from proxy.ipc.messages import Receipt
from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.receivers import Source
from proxy.worker.pools.store_command import BRIEF_WAIT, RING_WAIT, as_client_sees
from proxy.worker.pools.store_steps import DELETES, READS, REPLACES, Effect, Overtaken, Steps
from proxy.worker.pools.tasks import start_task


class Outcome(Enum):
    DONE = auto()
    UNMET = auto()  # The condition is false.
    DELETED_AGAIN = auto()  # The supervisor has deleted the keys, since the command failed.
    QUEUED = auto()  # They will be deleted before the node is next used.


DONE: Final = Outcome.DONE


class Relay(Steps):
    """A subclass gives the command's bytes, and keeps what it needs of the reply."""

    __slots__ = ("outcome", "answered_at")

    def __init__(self, key: bytes, effect: Effect) -> None:
        Steps.__init__(self, key, effect)
        self.outcome = DONE
        self.answered_at = 0.0

    def read_reply(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        raise NotImplementedError

    def takes_steps(self) -> bool:
        """Whether `conclude` is needed even though no other node can hold the keys."""
        return False

    def drops_keys_in_doubt(self) -> bool:
        """Whether to delete the keys if it fails, so that no node serves what it was to replace."""
        return self.effect is REPLACES or self.effect is DELETES

    async def conclude(self) -> None:
        """The last step, once only the primary can hold the keys. It may raise as they all do."""
        primary = self._primary
        if self.writes and (primary.usable or self.effect is not DELETES):
            try:
                with self._using(primary):
                    await (await primary.link.connection()).void_claims(self.keys())
            except NodeError as error:
                if self.effect is not DELETES:
                    raise
                return self.on_failure(error.failure)
        self._check(None if self.effect is DELETES else primary)
        self._send(primary, self.command_for(primary))

    def route(self, now: float) -> None:
        gate = self.pool.gate
        if not self._find_nodes(now):
            return
        is_moving = len(self._others) > 0
        if gate.view.holds_writes and (self.writes or (is_moving and not self._searches())):
            if not self._wait(now, RING_WAIT):
                self._fail(failures.RING_CHANGING)
        elif now >= gate.lease and (is_moving or self._primary.usable):
            # A write does not wait: its client may long have given up, and written elsewhere.
            if self.writes or not self._wait(now, BRIEF_WAIT):
                self._fail(failures.BEHIND)
        else:
            self._enter_epoch()
            if is_moving or self.takes_steps() or (self.is_replicated and self._may_meet_claims()):
                self.on_detour()
                start_task(self._take_steps())
            else:
                self._send(self._primary, self.command_for(self._primary))

    def _may_meet_claims(self) -> bool:
        return False

    def _searches(self) -> bool:
        return self.effect is READS and not (self.has_several or self.uses_whole_tags())

    async def _take_steps(self) -> None:
        self.node = self._primary
        try:
            if self._searches() or not await self._fetch():
                found = await self._search()
                if found is not None:
                    return self._take(found[0], found[1])
            await self.conclude()
        except NodeError as error:
            self._on_step_failed(error.failure)
        except Overtaken:
            self._leave_epoch()
            self._waiting_since = 0.0
            self.route(perf_counter())

    def _on_step_failed(self, failure: Failure) -> None:
        """The command itself has not been sent."""
        self._fail(as_client_sees(failure))

    async def _fetch(self) -> bool:
        """False if the key has not moved, but can be read where it is."""
        try:
            await self._fetch_all()
        except NodeError:
            if self.writes or self.has_several or self.uses_whole_tags():
                raise
            return False
        return True

    def _take(self, source: Source, frame: bytes) -> None:
        """End with a reply that a step has got."""
        self.read_reply(source, frame, 0, len(frame))
        self._on_answered(perf_counter())

    def on_reply(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        self.read_reply(source, data, start, end)
        self._on_answered(source.heard_at)

    def on_failure(self, failure: Failure) -> None:
        if self.drops_keys_in_doubt():  # The node may hold the old value, or get the new one late.
            self._invalidate(
                self.keys(), None if self.effect is DELETES else as_client_sees(failure)
            )
        else:
            self._fail(as_client_sees(failure))

    def _on_answered(self, now: float) -> None:
        self.answered_at = now
        if not self.writes:
            self._end()
        elif self._is_awaited(now):
            self._on_written()
        elif self.drops_keys_in_doubt():  # A key may have moved on, and this copy must not return.
            self._invalidate(self.keys(), failures.BEHIND)
        else:
            self.on_detour()
            self._judge_late_change(now)

    def _on_written(self) -> None:
        self._end()

    def _judge_late_change(self, now: float) -> None:
        """A list or a counter is not deleted on a doubt. The next lease shows if it has moved."""
        gate = self.pool.gate
        if self._is_awaited(now):
            self._on_written()
        elif now < gate.lease:
            router, node = self.pool.router, self._primary
            self._invalidate(
                [k for k in self.keys() if not router.may_hold(node, k)], failures.BEHIND
            )
        elif not (now < self.answered_at + RING_WAIT and gate.wait(self._judge_late_change)):
            self._fail(failures.BEHIND)

    def _invalidate(self, keys: list[bytes], failure: Failure | None) -> None:
        """Have keys deleted from the primary, now or before it is next used; then end."""
        pool, epoch = self.pool, self._epoch
        receipts: list[Receipt] = []

        def take(receipt: Receipt) -> None:
            receipts.append(receipt)
            if len(receipts) < len(keys):
                return
            trouble = next((each.failure for each in receipts if each.failure), None)
            if not (trouble or (epoch and pool.gate.was_awaited(epoch.number))):
                trouble = failures.BEHIND
            if trouble is None:
                are_gone = all(each.statuses for each in receipts)
                self.outcome = Outcome.DELETED_AGAIN if are_gone else Outcome.QUEUED
            self.failure = failure or trouble
            self._end()

        self.on_detour()
        if not keys:
            take(Receipt(failure=failure))
        for key in keys:
            pool.context.outbox.invalidate(pool.name, key, take, self._primary.id, bool(failure))

    def _enter_epoch(self) -> None:
        gate = self.pool.gate
        self._epoch = epoch = gate.epoch
        epoch.open += 1
        if self.writes:
            gate.written_epoch = epoch.number

    def _leave_epoch(self) -> None:
        epoch, self._epoch = self._epoch, None
        if epoch is not None:
            epoch.open -= 1

    def _end(self) -> None:
        self._leave_epoch()
        self.on_done()

    def _fail(self, failure: Failure) -> None:
        self.failure = failure
        self._end()
