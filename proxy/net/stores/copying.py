"""Keeping a key's replicas alike, while clients may be writing it through any instance.

Each function takes a `check`, which must raise once either store may no longer be used so.
"""

import asyncio
from collections.abc import Callable, Sequence
from itertools import compress
from time import perf_counter
from typing import Final

from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.base import MAX_ATTEMPTS, StoreConnection, Swap
from proxy.net.stores.dialect import TOO_LARGE, Item
from proxy.net.stores.dialogue import Question, Steps, meanings

MAX_BATCH_KEYS: Final = 200
MAX_BATCH_BYTES: Final = 8 << 20
# While keys may be pulled, a write has so long to reach the other replicas.
GRACE: Final = 1.0
COPY_REFUSED: Final = "copy_refused"  # a reason in the metrics


class Batches:
    """How many keys to take at once. Nobody knows a value's size before it comes."""

    def __init__(self) -> None:
        self.size = 4

    def note(self, largest: int, went_well: bool = True) -> None:
        size = 2 * self.size if went_well else self.size // 2
        self.size = max(1, min(MAX_BATCH_KEYS, size, MAX_BATCH_BYTES // (largest or 1)))


def largest_of(items: list[Item | None]) -> int:
    largest = 0
    for item in items:
        if item is not None and len(item.value) > largest:
            largest = len(item.value)
    return largest


def copying(
    keys: list[bytes],
    primary: StoreConnection,
    secondary: StoreConnection,
    batches: Batches,
    limit: int,
    check: Callable[[], None],
) -> Steps[Failure | None]:
    """Give a secondary what its primary has for these keys now, or something later.

    A key is pinned before the primary is read, and the first to overwrite it spends the pin. So
    each copy that lands was read after the last one had landed, and none can go back.

    A key that it refuses, or that is past the `limit` of `exporting`, is deleted there, and the
    reason is returned.
    """
    refusal: Failure | None = None
    seen: dict[bytes, bytes | None] = {}
    for attempt in range(MAX_ATTEMPTS):
        tokens = yield from secondary.pinning(keys)
        items = yield from primary.exporting(keys, limit)
        batches.note(largest_of(items))
        check()
        swaps: list[Swap] = []
        refused: list[bytes] = []
        for index, token in enumerate(tokens):
            if isinstance(token, bytes) and items[index] is not TOO_LARGE:
                swaps.append((keys[index], token, items[index]))
            else:
                refusal = token if isinstance(token, Failure) else failures.TOO_LARGE_TO_COPY
                refused.append(keys[index])
        beaten: dict[bytes, Item | None] = {}
        results = (yield from secondary.overwriting(swaps)) if swaps else []
        for index, result in enumerate(results):
            if isinstance(result, Failure):
                refusal = result
                refused.append(swaps[index][0])
            elif not result:
                beaten[swaps[index][0]] = swaps[index][2]
        if refused:
            yield from _deleting(refused, secondary)
        keys = list(beaten)
        if keys and attempt:
            keys = _unsettled(beaten, (yield from secondary.exporting(keys, limit)), seen)
        if not keys:
            return refusal
    raise NodeError(failures.CONTENDED)


def _deleting(keys: list[bytes], store: StoreConnection) -> Steps[None]:
    commands = b"".join([store.dialect.delete_command(key) for key in keys])
    for reply in meanings(store, (yield Question(store, commands, len(keys), True))):
        if isinstance(reply, Failure):
            raise NodeError(reply)


def _unsettled(
    beaten: dict[bytes, Item | None], found: list[Item | None], seen: dict[bytes, bytes | None]
) -> list[bytes]:
    """Once we have lost twice, every pin is younger than our call, so any copy that lands will do.

    Without this, each of a hot key's many writers would have to win a round.
    """
    keys = []
    for key, item in zip(beaten, found, strict=True):
        value, ours = _value(item), _value(beaten[key])
        if key not in seen or (value == seen[key] and value != ours):
            keys.append(key)
        seen[key] = value
    return keys


def _value(item: Item | None) -> bytes | None:
    return None if item is None else item.value


def are_alike(one: Item | None, other: Item | None) -> bool:
    """Lifetimes are read at different moments, and memcached counts whole seconds."""
    if one is None or other is None or one is TOO_LARGE:
        return False
    if (one.value, one.flags, one.is_dump) != (other.value, other.flags, other.is_dump):
        return False
    if one.seconds is None or other.seconds is None:
        return one.seconds is None and other.seconds is None
    return abs(one.seconds - other.seconds) <= 2


async def held_by(store: StoreConnection, keys: Sequence[bytes], held: bool = True) -> list[bytes]:
    """Those that it holds, or else those that it lacks."""
    return list(compress(keys, [each == held for each in await store.holds(keys)]))


async def pull(
    keys: list[bytes], source: StoreConnection, primary: StoreConnection, check: Callable[[], None]
) -> None:
    """Give a primary the keys that it lacks and another replica has.

    It may lack a key because a delete has yet to reach the source. So the source is read only
    GRACE after the claim, and a write that takes longer than that is not acknowledged.
    """
    for _ in range(4):
        if not (keys := await _pull_once(keys, source, primary, check)):
            return
    raise NodeError(failures.CONTENDED)


async def _pull_once(
    keys: list[bytes], source: StoreConnection, primary: StoreConnection, check: Callable[[], None]
) -> list[bytes]:
    """Return those whose claims were voided, or evicted."""
    claims: dict[bytes, bytes] = {}
    keys = await held_by(source, await held_by(primary, keys, False))
    for key, token in zip(keys, await primary.claim(keys), strict=True):
        if isinstance(token, Failure):
            raise NodeError(token)
        if token is not None:
            claims[key] = token
    keys, missed, batches = list(claims), [], Batches()
    is_due = await _outlast_grace(keys, source)
    while keys:
        some, keys = keys[: batches.size], keys[batches.size :]
        check()
        items: list[Item | None] = await source.export(some) if is_due else [None] * len(some)
        batches.note(largest_of(items))
        swaps = [(key, claims[key], item) for key, item in zip(some, items, strict=True)]
        for (key, _, item), result in zip(swaps, await primary.fill(swaps), strict=True):
            if isinstance(result, Failure):
                await withdraw_claims([*some, *keys], primary)
                raise NodeError(result)
            if item is not None and not result:
                missed.append(key)
    return missed


async def _outlast_grace(keys: list[bytes], source: StoreConnection) -> bool:
    """False if the source has lost all of the keys meanwhile, so that there is no need to wait."""
    until, pause = perf_counter() + GRACE, 0.002 if len(keys) < 20 else GRACE
    while keys and (left := until - perf_counter()) > 0:
        await asyncio.sleep(min(pause, left))
        keys, pause = await held_by(source, keys), 2 * pause
    return bool(keys)


async def withdraw_claims(keys: list[bytes], store: StoreConnection) -> None:
    """End anybody's claims on those that have no value."""
    claims = zip(keys, await store.claim(keys), strict=True)
    await store.fill([(key, token, None) for key, token in claims if isinstance(token, bytes)])
