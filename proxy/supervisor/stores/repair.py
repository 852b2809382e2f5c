"""Giving every key to all of its replicas, at a bounded rate.

The same pass repairs nodes that lack keys, and takes a pool with replicas through a transition.
One pass is enough, since every write that comes meanwhile is copied by its worker.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice

from proxy.ipc.places import Places
from proxy.net import failures
from proxy.net.failures import NodeError, unfit
from proxy.net.stores.base import StoreConnection
from proxy.net.stores.copying import (
    COPY_REFUSED,
    MAX_BATCH_KEYS,
    Batches,
    are_alike,
    copying,
    held_by,
    largest_of,
    pull,
    withdraw_claims,
)
from proxy.net.stores.dialogue import converse
from proxy.supervisor.cluster.layout import Layout
from proxy.supervisor.state.membership import Membership
from proxy.supervisor.state.peers import Progress
from proxy.supervisor.stores.cluster import StoreCluster
from proxy.supervisor.stores.key_list import KeyList
from proxy.supervisor.tasks import together

# A pull waits a moment whatever its size, so it takes many keys at once.
MAX_PULLED = 5000


class Repair:
    """For the layout in force. `check` raises NodeError once this instance must stop."""

    def __init__(
        self, cluster: StoreCluster, progress: Progress, check: Callable[[], None]
    ) -> None:
        self.foreign_prefixes = set(cluster.clients.foreign_prefixes)
        self._cluster = cluster
        self._layout = cluster.layout
        self._membership = cluster.layout.membership
        self._progress = progress
        self._check_lead = check
        self._connections: dict[str, StoreConnection] = {}
        self._batches = Batches()
        self._refusal: str | None = None

    async def run(self, names: list[str]) -> None:
        """See to the keys that these nodes hold. Raise NodeError if any cannot be seen to."""
        self._progress.found = self._progress.moved = 0
        with contextlib.ExitStack() as stack:
            for name in names:
                connection = await self._cluster.clients.connect(
                    self._cluster.usable_endpoint(name)
                )
                self._connections[name] = stack.enter_context(contextlib.closing(connection))
            lists = {name: stack.enter_context(self._cluster.clients.key_list()) for name in names}
            for name, unfinished in lists.items():
                await self._survey(name, unfinished)
            for name, unfinished in lists.items():
                for keys in _gathered(unfinished, min(MAX_PULLED, self._rate)):
                    await self._finish(name, keys)
        if self._refusal:
            raise unfit(self._refusal)

    @property
    def _rate(self) -> int:
        return self._cluster.settings.store.move_rate

    async def _survey(self, name: str, unfinished: KeyList) -> None:
        """List the node's keys about which something must be done."""
        endpoint = self._cluster.usable_endpoint(name)
        async with self._cluster.clients.listing(endpoint) as listed:
            self.foreign_prefixes |= listed.foreign
            for some in listed:
                for places, keys in self._by_places(some).items():
                    unfinished.add(keys := await self._unfinished(name, places, keys))
                    self._progress.found += len(keys)
                await asyncio.sleep(0)

    async def _unfinished(self, name: str, places: Places, keys: list[bytes]) -> list[bytes]:
        # Keys that are on a node where no read looks go when the pool is first resized.
        if name not in places.names or places.primary not in self._connections:
            return []
        if self._membership.doubts:  # A writer that died may have left claims.
            await withdraw_claims(await held_by(self._to(name), keys, False), self._to(name))
        if self._must_drop(name, places):
            return keys
        if name != places.primary:
            is_sure = places.complete and not self._membership.doubts
            return [] if is_sure else await held_by(self._to(places.primary), keys, False)
        wanted = [await self._wanted_by(other, places, keys) for other in places.secondaries]
        return list({key for some in wanted for key in some})

    def _must_drop(self, name: str, places: Places) -> bool:
        return name in places.former and not self._membership.is_preparing

    async def _wanted_by(self, secondary: str, places: Places, keys: list[bytes]) -> list[bytes]:
        if self._membership.doubts:
            return keys
        # In a transition it may become the primary, and then must not lack what it has evicted.
        if places.names.index(secondary) < places.complete and not self._membership.transition:
            return []
        return await held_by(self._to(secondary), keys, False)

    async def _finish(self, name: str, keys: list[bytes]) -> None:
        loop, groups = asyncio.get_running_loop(), self._by_places(keys)
        due = loop.time()
        pulls = [self._pull(name, places.primary, some) for places, some in groups.items()]
        for (places, some), has_pulled in zip(groups.items(), await together(pulls), strict=True):
            while some and has_pulled:
                size = min(MAX_BATCH_KEYS, max(1, self._rate // 10))
                batch, some = some[:size], some[size:]
                await self._spread(name, places, batch)
                due += len(batch) / self._rate
                await asyncio.sleep(due - loop.time())

    async def _pull(self, name: str, primary: str, keys: list[bytes]) -> bool:
        if name != primary:
            try:
                await pull(keys, self._to(name), self._to(primary), partial(self._check, name))
            except NodeError as error:
                if not (error.failure.refused or error.failure is failures.CONTENDED):
                    raise
                self._refusal = f"{primary} cannot take keys from {name}: {error}"
                return False
        return True

    async def _spread(self, name: str, places: Places, keys: list[bytes]) -> None:
        primary = self._to(places.primary)
        held, is_whole = await held_by(primary, keys), True
        for other in places.secondaries:
            wanted = await self._wanted_by(other, places, held)
            while wanted:
                some, wanted = wanted[: self._batches.size], wanted[self._batches.size :]
                is_whole &= await self._copy(some, places.primary, other)
        if not is_whole:
            return
        if self._must_drop(name, places):
            self._check(name, places.primary, *places.secondaries)
            await self._to(name).delete(keys)
        elif self._membership.transition:
            self._cluster.totals.keys_moved += len(keys)
        self._progress.moved += len(keys)

    async def _copy(self, keys: list[bytes], primary: str, secondary: str) -> bool:
        """False if it has refused any."""
        source, target = self._to(primary), self._to(secondary)
        limit = int(self._cluster.settings.store.max_value_bytes)
        if self._membership.doubts:  # A full store would lose the copies that it has.
            ours = await converse(source.exporting(keys, limit))
            theirs = await converse(target.exporting(keys, limit))
            self._batches.note(largest_of(ours))
            keys = [k for k, a, b in zip(keys, ours, theirs, strict=True) if not are_alike(a, b)]
        check = partial(self._check, primary, secondary)
        refusal = (
            await converse(copying(keys, source, target, self._batches, limit, check))
            if keys
            else None
        )
        if refusal:
            self._cluster.totals.nodes[secondary].count_error(COPY_REFUSED)
            # Were the pass to end, the node could become the key's primary.
            if self._membership.transition or self._membership.by_name[secondary].lacking:
                self._refusal = f"{secondary} cannot take keys from {primary}: {refusal.text}"
        return refusal is None

    def _by_places(self, keys: list[bytes]) -> dict[Places, list[bytes]]:
        groups, places_of = defaultdict(list), self._layout.replicas.of
        for key in keys:
            groups[places_of(key)].append(key)
        return groups

    def _to(self, name: str) -> StoreConnection:
        self._check(name)
        return self._connections[name]

    def _check(self, *names: str) -> None:
        self._check_lead()
        for name in names:
            self._cluster.usable_endpoint(name)


def after_pass(layout: Layout, unreached: set[str]) -> Membership:
    """The membership once a pass has seen to the keys of every node but these."""
    old, ring = layout.membership, layout.after.ring

    def may_still_lack(name: str) -> bool:
        if not unreached or old.transition:
            return bool(unreached)
        own, theirs, both = (
            ring.share_of(names, old.replicas) for names in ({name}, unreached, {name, *unreached})
        )
        return both < own + theirs  # Some keys are on it, and on one of those.

    nodes = [
        node.but(lacking=0) if node.lacking and not may_still_lack(node.name) else node
        for node in old.nodes
    ]
    # A node that is away has had no copies, so it may yet have a write that the others lack.
    new = old.but(nodes=nodes, doubts=old.doubts if any(node.away for node in nodes) else 0)
    if old.transition is None or old.joiners or unreached:
        return new
    if old.transition.copied:
        return new.settled()
    return new.but(transition=old.transition.but(copied=True, strays=False))


def _gathered(lists: KeyList, size: int) -> Iterator[list[bytes]]:
    keys = chain.from_iterable(lists)
    return iter(lambda: list(islice(keys, size)), [])
