"""Moving keys between stores in bulk, at a bounded rate."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from proxy.net.dialing import Endpoint
from proxy.net.failures import unfit
from proxy.net.stores.base import StoreConnection
from proxy.net.stores.copying import Batches
from proxy.net.stores.moving import move
from proxy.supervisor.state.peers import Progress
from proxy.supervisor.stores.clients import StoreClients
from proxy.supervisor.stores.cluster import StoreCluster

log = logging.getLogger(__name__)

STRAY = "the node owns them in no ring, so writes of them have gone elsewhere"

# Where a key on a node belongs: that node's own name leaves it there, and None deletes it.
Destination = Callable[[str, bytes], str | None]


class Mover:
    """`check` raises NodeError once this instance must stop. So does all that cannot be done."""

    def __init__(
        self,
        cluster: StoreCluster,
        clients: StoreClients,
        progress: Progress,
        check: Callable[[], None],
    ) -> None:
        self.foreign_prefixes = set(clients.foreign_prefixes)
        self._cluster = cluster
        self._clients = clients
        self._progress = progress
        self._check = check
        self._joiners: Mapping[str, Endpoint] = {}
        self._connections: dict[str, StoreConnection] = {}
        self._batches = Batches()
        self._refusal: str | None = None

    async def empty(self, sources: list[str], destination: Destination) -> None:
        """Return when a whole pass over the sources has found no key that belongs elsewhere."""
        try:
            while await self._pass(sources, destination):
                if self._refusal:
                    raise unfit(self._refusal)
        finally:
            for connection in self._connections.values():
                connection.close()
            self._connections.clear()

    async def take_in(self, name: str, endpoint: Endpoint, destination: Destination) -> None:
        """As `empty`, for a store that is not in the pool yet. Its keys replace no others."""
        self._joiners = {name: endpoint}
        await self.empty([name], destination)

    async def _pass(self, sources: list[str], destination: Destination) -> int:
        found, self._progress.found = 0, self._progress.moved
        async with contextlib.AsyncExitStack() as stack:
            lists = {}
            for name in sources:
                is_misplaced = partial(_is_misplaced, destination, name)
                listing = self._clients.listing(self._endpoint(name), is_misplaced)
                lists[name] = listed = await stack.enter_async_context(listing)
                self.foreign_prefixes |= listed.foreign
                found += (count := listed.count())
                self._progress.found += count
            for name, listed in lists.items():
                for keys in listed:
                    by_target: defaultdict[str | None, list[bytes]] = defaultdict(list)
                    for key in keys:
                        by_target[destination(name, key)].append(key)
                    for target, some in by_target.items():
                        await self._move_gradually(name, target, some)
        return found

    async def _move_gradually(self, source: str, target: str | None, keys: list[bytes]) -> None:
        loop, rate = asyncio.get_running_loop(), self._cluster.settings.store.move_rate
        if target is None:
            log.warning("deleting %d keys from node %s: %s", len(keys), source, STRAY)
        while keys:
            size, started = min(self._batches.size, max(1, rate // 10)), loop.time()
            batch, keys = keys[:size], keys[size:]
            if target is None:
                await self._delete(source, batch, "stray")
            else:
                await self._move(source, target, batch)
            await asyncio.sleep(started + len(batch) / rate - loop.time())

    async def _move(self, source: str, target: str, keys: list[bytes]) -> None:
        def check() -> None:
            self._check()
            self._endpoint(source)

        view = self._cluster.layout.store_view
        if source in self._joiners and (view.strays or view.lacking):
            keys = await self._not_in_pool(source, keys)
        moved = await move(keys, await self._connect(source), await self._connect(target), check)
        if moved.refusal:
            self._refusal = f"{target} refuses keys from {source}: {moved.refusal.text}"
        if source in self._joiners:
            self._cluster.totals.note_deleted(source, "superseded", moved.superseded)
        self._progress.moved += len(keys) - len(moved.left)
        self._cluster.totals.keys_moved += len(keys) - len(moved.left)
        # A small store may evict a large batch's claims as it fills the first.
        self._batches.note(moved.largest, went_well=not moved.left)

    async def _not_in_pool(self, source: str, keys: list[bytes]) -> list[bytes]:
        """While any member may hold a key, its owner's lack of it proves nothing."""
        for node in self._cluster.layout.membership.nodes:
            if not node.unswept:
                items = await (await self._connect(node.name)).export(keys)
                held = [key for key, item in zip(keys, items, strict=True) if item]
                await self._delete(source, held, "superseded")
                keys = [key for key in keys if key not in held]
        return keys

    async def _delete(self, name: str, keys: list[bytes], reason: str) -> None:
        connection = await self._connect(name)
        self._check()
        await connection.delete(keys)
        self._progress.found -= len(keys)
        self._cluster.totals.note_deleted(name, reason, len(keys))

    async def _connect(self, name: str) -> StoreConnection:
        endpoint = self._endpoint(name)
        if name not in self._connections:
            self._connections[name] = await self._clients.connect(endpoint)
        return self._connections[name]

    def _endpoint(self, name: str) -> Endpoint:
        return self._joiners.get(name) or self._cluster.usable_endpoint(name)


def _is_misplaced(destination: Destination, node: str, key: bytes) -> bool:
    return destination(node, key) != node
