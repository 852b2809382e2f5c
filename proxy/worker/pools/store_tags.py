"""Which keys with a hash tag a node has yet to give up.

A script may use keys that it derives from those it is given. Unless they were fetched too, it would
find them absent and make them afresh, and the move would then discard the real ones.
"""

import asyncio
from typing import Final

from proxy.net.failures import NodeError, unfit
from proxy.net.stores.base import RESERVED
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_router import StoreRouter

MAX_LISTED: Final = 1_000_000

ByTag = dict[bytes, list[bytes]]


class Tags:
    """For one epoch, in which a node gains no key that it is to give up. So one list will do."""

    def __init__(self) -> None:
        self._lists: dict[StoreNode, asyncio.Task[ByTag]] = {}
        self._listed = 0

    async def on(self, node: StoreNode, router: StoreRouter, prefix: bytes) -> ByTag:
        """Raise NodeError. Whoever has fetched all of a tag's keys may take it out."""
        if node not in self._lists:
            self._lists[node] = asyncio.create_task(self._list(node, router, prefix))
        return await asyncio.shield(self._lists[node])

    async def _list(self, node: StoreNode, router: StoreRouter, prefix: bytes) -> ByTag:
        found: ByTag = {}

        def take(keys: list[bytes]) -> bool:
            for key in keys:
                tag = router.tag_of(key)
                is_ours = RESERVED not in key and not key.startswith(router.stores.foreign_prefixes)
                if tag != key and is_ours and node in router.holders(key)[1]:
                    found.setdefault(tag, []).append(key)
                    self._listed += 1
            return self._listed <= MAX_LISTED

        try:
            is_whole = await (await node.link.connection()).scan(prefix, take)
        except NodeError:
            del self._lists[node]
            self._listed -= sum(map(len, found.values()))
            raise
        if not is_whole:
            found.clear()
            raise unfit("too many keys with tags are moving for a script to run on them yet")
        return found
