"""The command that sets or deletes a key's value, perhaps on a condition."""

import asyncio
import random
from collections.abc import Callable
from time import perf_counter

from mypy_extensions import i64

from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.base import MAX_ATTEMPTS
from proxy.net.stores.dialect import Item
from proxy.net.stores.receivers import Source
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_pool import Caller
from proxy.worker.pools.store_relay import Outcome
from proxy.worker.pools.store_replicated import Replicated
from proxy.worker.pools.store_steps import CHANGES, DELETES, REPLACES


class Write(Replicated):
    """Unless it fails, it ends with an `outcome`."""

    __slots__ = ("value", "flags", "_seconds", "_condition", "_caller")

    def __init__(
        self,
        key: bytes,
        value: bytes | None,
        seconds: int | None,
        flags: int,
        condition: Callable[[Item | None], bool] | None,
        caller: Caller,
    ) -> None:
        """A `value` of None deletes. `condition` says whether what the key has may be replaced."""
        Replicated.__init__(
            self, key, CHANGES if condition else DELETES if value is None else REPLACES
        )
        self.value, self.flags = value, flags
        self._seconds, self._condition, self._caller = seconds, condition, caller

    def on_done(self) -> None:
        self._caller.on_done()

    def command_for(self, node: StoreNode) -> bytes:
        dialect = self.pool.dialect
        if self.value is None:
            return dialect.delete_command(self.key)
        return dialect.set_command(self.key, self.value, self._seconds, self.flags)

    def on_reply(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        reply = source.decode(data, start, end)
        if type(reply) is not Failure:
            return self._on_answered(source.heard_at)
        self._primary.counters.count_error(reply.reason)
        if self.value is None:
            self.on_failure(reply)
        elif self.is_replicated:  # memcached has dropped the old value.
            self.failure = reply
            self._on_answered(source.heard_at)
        else:
            self._fail(reply)

    def drops_keys_in_doubt(self) -> bool:
        return True

    def takes_steps(self) -> bool:
        return self._condition is not None

    async def conclude(self) -> None:
        condition = self._condition
        if condition is None:
            return await Replicated.conclude(self)
        new = None if self.value is None else Item(self.value, self._seconds, self.flags)
        for attempt in range(MAX_ATTEMPTS):
            with self._using(self._primary):
                store = await self._primary.link.connection()
                if self._others:
                    await store.void_claims([self.key])
                ((old, token),) = await store.look([self.key])
                self._check(self._primary)
                if not condition(old):
                    self.outcome = Outcome.UNMET
                    return self._end()
                try:
                    (done,) = await store.swap([(self.key, token, new)]) if old or new else [True]
                except NodeError as error:  # Nobody knows whether it was carried out.
                    return self.on_failure(error.failure)
            if isinstance(done, Failure):
                raise NodeError(done)
            if done:
                return self._on_answered(perf_counter())
            await asyncio.sleep(random.uniform(0, attempt / 1000))
        raise NodeError(failures.CONTENDED)
