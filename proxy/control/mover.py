"""Moving a store's keys from their previous owners to their new ones."""

import asyncio
import contextlib
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

from proxy.control.cluster import Cluster
from proxy.control.state.peers import Progress
from proxy.control.store_clients import StoreClients
from proxy.link.dialing import Endpoint
from proxy.stores.base import StoreConnection
from ring import check_weights

MAX_BATCH_KEYS = 200
MAX_BATCH_BYTES = 8 << 20
# A second pass finds what the first had to leave. More would only chase other programs' writes.
MAX_PASSES = 3


class NodeUnfit(Exception):
    """A node that the move needs is down, or has missed deletes."""


class Mover:
    """Moves the keys of the layout in force. It must be cancelled before another is."""

    def __init__(self, cluster: Cluster, clients: StoreClients) -> None:
        self.progress = Progress()
        self._cluster = cluster
        self._clients = clients
        self._layout = cluster.layout
        self._connections: dict[str, StoreConnection] = {}
        self._batch_size = 4

    async def run(self) -> None:
        """Raise HttpError, NodeUnfit or OSError if the move must be tried again later."""
        directory = str(self._cluster.settings.state.path.parent)
        try:
            for _ in range(MAX_PASSES):
                # The list waits on disk: memcached's crawler cannot be kept waiting for the move.
                with tempfile.SpooledTemporaryFile(16 << 20, dir=directory) as spool:
                    for name in self._sources():
                        await self._list_keys(name, spool)
                    if not spool.tell():
                        return
                    for source, target, keys in _read_back(spool):
                        await self._move_gradually(source, target, keys)
        finally:
            for connection in self._connections.values():
                connection.close()

    def _sources(self) -> list[str]:
        """The nodes that may hold keys which they no longer own."""
        layout, membership = self._layout, self._layout.membership
        assert layout.before is not None and membership.transition is not None
        was, now = (
            check_weights(r.view.weights, r.view.placement) for r in (layout.before, layout.after)
        )
        if membership.transition.strays:
            return list(membership.by_name)
        some_gain = any(points > was.get(name, 0) for name, points in now.items())
        return [n for n in was if n in membership.by_name and (some_gain or now.get(n, 0) < was[n])]

    async def _list_keys(self, source: str, spool: IO[bytes]) -> None:
        layout, transition = self._layout, self._layout.membership.transition
        assert layout.before is not None and transition is not None
        before, after = layout.before.ring, layout.after.ring
        async for keys in self._clients.scan(self._endpoint(source)):
            by_target: defaultdict[str | None, list[bytes]] = defaultdict(list)
            for key in keys:
                if (owner := after.owner(key)) != source:
                    if before.owner(key) == source:
                        by_target[owner].append(key)
                    elif transition.strays:
                        by_target[None].append(key)
            for target, some in by_target.items():
                pickle.dump((source, target, some), spool)
                self.progress.found += len(some)

    async def _move_gradually(self, source: str, target: str | None, keys: list[bytes]) -> None:
        loop, rate = asyncio.get_running_loop(), self._cluster.settings.store.move_rate
        while keys:
            size, started = min(self._batch_size, max(1, rate // 10)), loop.time()
            batch, keys = keys[:size], keys[size:]
            if target is None:
                await (await self._connect(source)).delete(batch)
            else:
                await self._move(source, target, batch)
            self.progress.moved += len(batch)
            self._cluster.totals.keys_moved += len(batch)
            await asyncio.sleep(started + len(batch) / rate - loop.time())

    async def _move(self, source: str, target: str, keys: list[bytes]) -> None:
        """A write or delete clears the old owner and then the new, which voids our claim. So if
        the claim is made before the old value is read, and still stands, that value is the latest.
        """
        account = self._cluster.arrears.accounts[source]
        lapses = account.lapses
        old, new = await self._connect(source), await self._connect(target)
        tokens = await new.claim(keys)
        claimed = {key: token for key, token in zip(keys, tokens, strict=True) if token}
        items = await old.export(list(claimed))
        if account.lapses != lapses:
            raise NodeUnfit(f"{source} has missed a delete")
        claims = list(zip(claimed, claimed.values(), items, strict=True))
        placed = await new.fill(claims)
        # A claim may also have been evicted, and then the old copy must wait for the next pass.
        unplaced = {key for key, done in zip(claimed, placed, strict=True) if not done}
        await old.delete([key for key in keys if key not in unplaced])

        largest = max((len(item.value) for item in items if item), default=0)
        room = MAX_BATCH_BYTES // max(largest, 1)
        self._batch_size = max(1, min(MAX_BATCH_KEYS, 2 * self._batch_size, room))

    async def _connect(self, name: str) -> StoreConnection:
        endpoint = self._endpoint(name)
        if name not in self._connections:
            self._connections[name] = await self._clients.connect(endpoint)
        return self._connections[name]

    def _endpoint(self, name: str) -> Endpoint:
        arrears = self._cluster.arrears
        endpoint = arrears.endpoint(arrears.accounts[name])
        if endpoint is None or arrears.reason(name):
            raise NodeUnfit(f"{name} is out; it must return, or be removed")
        return endpoint


def _read_back(spool: IO[bytes]) -> Iterator[tuple[str, str | None, list[bytes]]]:
    spool.seek(0)
    with contextlib.suppress(EOFError):
        while True:
            yield pickle.load(spool)
