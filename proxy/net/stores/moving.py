"""Moving keys from one store to another, while clients may be writing them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from proxy.net.failures import Failure, NodeError
from proxy.net.stores.base import StoreConnection
from proxy.net.stores.copying import largest_of


@dataclass
class Moved:
    """The keys that are `left` are still on the source, and `refusal` may say why."""

    left: set[bytes] = field(default_factory=set)
    refusal: Failure | None = None
    superseded: int = 0  # keys for which the target had a value already
    largest: int = 0  # the size of the largest value


async def move(
    keys: Sequence[bytes],
    source: StoreConnection,
    target: StoreConnection,
    check: Callable[[], None],
) -> Moved:
    """`check` must raise if the source has missed a delete, or the keys are no longer to move.

    A write clears the source, and then voids our claim as it writes the target. So if the claim
    is made before the source is read, and still stands, the source's value is the latest.
    """
    moved, claims = Moved(), {}
    for key, token in zip(keys, await target.claim(keys), strict=True):
        if isinstance(token, Failure):
            moved.left.add(key)
            moved.refusal = token
        elif token is None:
            moved.superseded += 1
        else:
            claims[key] = token
    try:
        check()
        items = await source.export(list(claims))
    except NodeError:
        await target.fill([(key, token, None) for key, token in claims.items()])
        raise
    moved.largest = largest_of(items)
    swaps = list(zip(claims, claims.values(), items, strict=True))
    refused = []
    for (key, token, item), placed in zip(swaps, await target.fill(swaps), strict=True):
        if isinstance(placed, Failure):
            moved.refusal = placed
            refused.append((key, token, None))
        if item and placed is not True:  # The claim may have been evicted, rather than voided.
            moved.left.add(key)
    await target.fill(refused)
    check()
    await source.delete([key for key in keys if key not in moved.left])
    return moved
