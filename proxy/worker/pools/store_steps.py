"""What a command must do, in several steps, about keys that are moving.

A key is first fetched to its primary, so that one command on one node decides the result. A plain
read moves nothing: it looks where the key may be.
"""

import contextlib
from collections.abc import Iterator
from enum import Enum, auto
from time import perf_counter
from typing import Final

from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.base import StoreConnection
from proxy.net.stores.copying import MAX_BATCH_KEYS, held_by
from proxy.net.stores.moving import move
from proxy.worker.pools.store_command import KeyCommand
from proxy.worker.pools.store_gate import Epoch
from proxy.worker.pools.store_link import StoreNode


class Effect(Enum):
    """What a command does with its keys."""

    READS = auto()
    PINS = auto()  # It reads, but only the primary can answer: for a token, or of several keys.
    CHANGES = auto()  # The result depends on what the keys hold.
    REPLACES = auto()  # These two have the same result, whatever the keys hold.
    DELETES = auto()


READS: Final = Effect.READS
PINS: Final = Effect.PINS
CHANGES: Final = Effect.CHANGES
REPLACES: Final = Effect.REPLACES
DELETES: Final = Effect.DELETES


class _Unmoved(NodeError):
    """Both nodes answer, yet a key has stayed where it was."""


class Overtaken(Exception):
    """The ring has changed under a command that has not been carried out yet."""


class Steps(KeyCommand):
    """Each step raises NodeError or Overtaken."""

    __slots__ = ("effect", "_epoch")

    def __init__(self, key: bytes, effect: Effect) -> None:
        KeyCommand.__init__(self, key, effect is not READS and effect is not PINS)
        self.effect = effect
        self._epoch: Epoch | None = None  # that it was routed by, while it is open

    def command_for(self, node: StoreNode) -> bytes:
        raise NotImplementedError

    def uses_whole_tags(self) -> bool:
        """Whether it may use any key that has the same hash tag as one of its own."""
        return False

    async def _fetch_all(self) -> None:
        for other, keys in self._others.items():
            await self._clear(other, keys)
            if self.uses_whole_tags():
                await self._fetch_tags(other, keys)

    async def _fetch_tags(self, other: StoreNode, keys: list[bytes]) -> None:
        pool, prefix = self.pool, self.pool.config.key_prefix
        # With no prefix, the key `a` has the place of the tag in `{a}:b`.
        are_tags = pool.router.has_tags and not prefix
        tags = {tag for key in keys if (tag := pool.router.tag_of(key)) != key or are_tags}
        if not tags:
            return
        if self._epoch is not pool.gate.epoch:
            raise Overtaken
        listed = await pool.tags.on(other, pool.router, prefix)
        for tag in tags:
            is_key_too = are_tags and tag not in keys and pool.router.tag_of(tag) == tag
            if tagged := listed.get(tag, []) + ([tag] if is_key_too else []):
                await self._clear(other, tagged)
                with self._using(self._primary):
                    await (await self._primary.link.connection()).void_claims(tagged)
                listed.pop(tag, None)

    async def _search(self) -> tuple[StoreConnection, bytes] | None:
        """The reply of a node that holds the key. None if it is now on the primary, or nowhere."""
        doubt: Failure | None = None
        for node in [self._primary, *self._others]:
            try:
                with self._using(node):
                    store = await self._link(node).connection()
                    holds = store.holds_command(self.key)
                    asked = [holds, self.command_for(node), holds]
                    before, frame, after = await store.ask(asked, as_frames=True)
            except NodeError as error:
                doubt = doubt if node is self._primary else error.failure
                continue
            if node is not self._primary:
                node.counters.handoffs += 1
            said = [store.decode(each, 0, len(each)) for each in (before, after)]
            if all(store.says_held(each) for each in said):
                self.node = node
                return store, frame
            doubt = next((each for each in said if type(each) is Failure), doubt)
        if doubt:
            raise NodeError(doubt)
        return None

    async def _clear(self, other: StoreNode, keys: list[bytes]) -> None:
        """See to it that a node other than the primary will never serve these keys."""
        try:
            for start in range(0, len(keys), MAX_BATCH_KEYS):
                await self._fetch_from(other, keys[start : start + MAX_BATCH_KEYS])
            return
        except NodeError as error:
            # A write that is bound to fail does not cost the key its old value.
            can_do_without = isinstance(error, _Unmoved) or not other.usable
            if not (self.effect is DELETES or (self.effect is REPLACES and can_do_without)):
                raise
        for key in keys:
            self._check(None)
            await self.pool.context.outbox.until_invalidated(self.pool.name, key, other.id)

    async def _fetch_from(self, other: StoreNode, keys: list[bytes]) -> None:
        for _ in range(3):
            with self._using(self._primary), self._using(other):
                source = await other.link.connection()
                if not (keys := await held_by(source, keys)):
                    return
                target = await self._primary.link.connection()
                moved = await move(keys, source, target, lambda: self._check(other))
            if not moved.left:
                return
        if moved.refusal and self.effect is REPLACES:
            # The old value is about to be deleted, which it must not be if the new is refused too.
            await target.ask([self.command_for(self._primary)], writes=True)
        raise _Unmoved(moved.refusal or failures.CONTENDED)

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
        if not self._is_awaited(perf_counter()):
            raise NodeError(failures.BEHIND)
        if node is not None and not node.usable:
            raise (
                Overtaken
                if self._epoch is not self.pool.gate.epoch
                else NodeError(failures.NO_NODE)
            )

    def _is_awaited(self, now: float) -> bool:
        """False if keys may have moved on without waiting for this command."""
        gate, epoch = self.pool.gate, self._epoch
        return epoch is not None and now < gate.lease and gate.was_awaited(epoch.number)
