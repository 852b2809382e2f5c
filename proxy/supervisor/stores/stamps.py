"""What the members' stamps say together: whose pool this is, its ring, and who else uses it."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from xxhash import xxh3_64_hexdigest

from proxy.ipc.messages import Status
from proxy.net.dialing import Endpoint
from proxy.net.failures import NodeError
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.health.health import Health
from proxy.supervisor.state.homes import LocalHome
from proxy.supervisor.state.membership import Member, Membership
from proxy.supervisor.stores.clients import StoreClients
from proxy.supervisor.stores.keeper import CHECKING, Keeper
from proxy.supervisor.stores.neighbours import Neighbours
from proxy.supervisor.stores.stamp import (
    LEASE_SECONDS,
    Known,
    Presence,
    Reading,
    Stamp,
    addresses_of,
    ring_of,
)
from proxy.supervisor.waiting import Signal

log = logging.getLogger(__name__)

# How many stores that have left are remembered, in case they return.
MAX_REMEMBERED = 1000


class Stamps:
    def __init__(
        self,
        clients: StoreClients,
        health: Health,
        home: LocalHome,
        collect_counts: Callable[[], Awaitable[None]],
        on_change: Callable[[], None],
    ) -> None:
        peers, database = home.peers, home.database
        self.context = health.context
        self.clients = clients
        self.peers = peers
        self.neighbours = Neighbours(peers.id)
        self.collect_counts = collect_counts
        self.pool = database.facts.get("pool", "")
        self.keepers: dict[str, Keeper] = {}  # by name, for the members that have been admitted
        self.lease = 0.0  # by `perf_counter`
        self.oldest_epoch = 0  # of our workers
        self.handed_epoch: int | None = None  # the same, for those from before an upgrade
        self.visited = Signal()
        self._health = health
        self._database = database
        self._on_change = on_change
        self._membership = Membership()
        self._ring, self._addresses = ring_of(self._membership), ""
        self._known = {
            name.removeprefix("store "): Known.model_validate_json(value)
            for name, value in database.facts.items()
            if name.startswith("store ")
        }
        self._assumed_written: int | None = None  # until a stamp says what came before our start
        self._is_identified = self._founded = False
        self._identifying = asyncio.Lock()
        self._is_leaving = False

    # What the pool's other parts ask.

    def follow(self, membership: Membership) -> None:
        admitted = [node for node in membership.nodes if not node.unswept]
        if not self._membership.version:
            epoch = membership.epoch
            self.oldest_epoch = (
                epoch if self.handed_epoch is None else min(epoch, self.handed_epoch)
            )
            remembered = int(self._database.facts.get("written", epoch - 1))
            self._assumed_written = epoch if admitted else remembered
        self._membership, self._ring = membership, ring_of(membership)
        self._addresses = addresses_of(membership)
        self.clients.foreign_prefixes = {prefix.encode() for prefix in membership.foreign_prefixes}
        old = {(k.node.store_id, k.node.address): k for k in self.keepers.values()}
        self.keepers = {}
        for node in admitted:
            keeper = old.pop((node.store_id, node.address), None)
            self._known[node.store_id] = known = self._known.pop(node.store_id, None) or Known()
            self.keepers[node.name] = keeper = keeper or Keeper(self, node, known)
            keeper.reconsider(node)
        for keeper in old.values():
            keeper.task.cancel()
        for store in list(self._known)[: -len(admitted) - MAX_REMEMBERED]:
            del self._known[store]

    def reason(self, node: Member) -> str | None:
        """Why an admitted member that is up must not be used."""
        keeper = self.keepers[node.name]
        if not keeper.is_at(self.address_of(node)):
            keeper.wake.set()
            return keeper.reason or CHECKING
        return keeper.reason

    def counts(self, store: str, run: str) -> dict[str, int]:
        return self._known[store].highest(run) if store in self._known else {}

    def on_status(self, status: Status) -> None:
        self.neighbours.written = max(self.neighbours.written, status.written_epoch)
        for (store, run), count in status.write_counts.items():
            if store in self._known:
                self._known[store].note(run, count)
        for store, run in status.uncounted:
            if store in self._known:
                self._known[store].uncounted = run

    @property
    def written(self) -> int:
        """The last epoch under which the pool may have been written."""
        notes = (note.written_epoch for note in self.peers.others.values())
        assumed = -1 if self._assumed_written is None else self._assumed_written
        return max(self.neighbours.written, assumed, *notes)

    @property
    def ahead(self) -> Stamp | None:
        """The newest stamp that shows a ring which this instance does not have."""
        stamps = (k.stamp for k in self.keepers.values() if k.stamp and self.is_ahead(k.stamp))
        return max(stamps, key=lambda stamp: stamp.epoch, default=None)

    @property
    def others(self) -> set[str]:
        notes = self.peers.others.items()
        return {*self.neighbours.live, *(name for name, note in notes if note.is_current)}

    @property
    def strangers(self) -> list[str]:
        """The instances that use these stores, but do not share our membership."""
        return sorted(self.neighbours.live.keys() - self.peers.others - self.peers.absent.keys())

    @property
    def servers(self) -> dict[str, str]:
        """As in a Note."""
        keepers = (k for k in self.keepers.values() if self.address_of(k.node) and not k.reason)
        return {k.node.store_id: k.endpoint.run for k in keepers if k.endpoint}

    def may_be_serving(self, store: str) -> bool:
        """Whether a member is up for this instance, or in use by another."""
        keepers = (k for k in self.keepers.values() if k.node.store_id == store and k.holds_ours)
        is_up = any(self.address_of(keeper.node) for keeper in keepers)
        return is_up or any(store in note.servers for note in self.peers.others.values())

    async def refresh(self, timeout: float | None = None) -> bool:
        """Visit every member that is up. Return whether that was done in time."""
        now = time.monotonic()
        for keeper in self.keepers.values():
            keeper.wake.set()
        return await self.visited.until(
            lambda: all(keeper.looked_at >= now for keeper in self.keepers.values()), timeout
        )

    async def until_checked(self, timeout: float) -> None:
        def is_checked(keeper: Keeper) -> bool:
            return self.address_of(keeper.node) is None or self.reason(keeper.node) is not CHECKING

        await self.visited.until(lambda: all(map(is_checked, self.keepers.values())), timeout)

    async def any_answers(self) -> bool:
        before = time.perf_counter() + LEASE_SECONDS - 0.5
        refreshing = asyncio.create_task(self.refresh())
        await self.visited.until(lambda: self.lease >= before or self.ahead, timeout=1)
        refreshing.cancel()
        return self.lease >= before and not self.ahead

    async def remember(self) -> None:
        facts = {f"store {store}": known.model_dump_json() for store, known in self._known.items()}
        facts |= {"pool": self.pool, "written": str(self.written)}
        with contextlib.suppress(Unavailable):  # It is tried again in a moment.
            await self._database.remember(facts, replacing="store ")

    async def close(self, is_leaving: bool) -> None:
        """If the workers have stopped for good, say so, so that nobody waits for this instance."""
        if is_leaving:
            self._is_leaving = True
            await self.refresh(timeout=1)
        for keeper in self.keepers.values():
            keeper.task.cancel()
        await self.remember()

    # What keepers ask.

    def address_of(self, node: Member) -> Endpoint | None:
        """None while the node is down."""
        monitor = self._health.of(node)
        return None if monitor.fault else monitor.endpoint

    async def identify(self) -> None:
        """Before any store is stamped, find the pool's id and ring in those that are."""
        async with self._identifying:
            if not self._is_identified:
                keepers = list(self.keepers.values())
                readings = await asyncio.gather(*(self._read(keeper.node) for keeper in keepers))
                found = [(k, r) for k, r in zip(keepers, readings, strict=True) if r]
                pools = Counter(reading.stamp.pool for _, reading in found if reading.stamp)
                # Instances that start together choose alike, and those of other pools do not.
                seeds = (f"{keeper.node.address} {reading.run}" for keeper, reading in found)
                new = xxh3_64_hexdigest(next(seeds, secrets.token_hex()).encode())
                chosen = pools.most_common(1)[0][0] if pools else new
                self.pool = self.peers.pool or self.pool or chosen
                for keeper, reading in found:
                    if reading.stamp and reading.stamp.pool == self.pool:
                        self.neighbours.hear(reading.stamp, None)
                        keeper.stamp = reading.stamp
                        if reading.stamp.epoch >= self._membership.epoch:
                            self._assumed_written = None
                if not pools and self._membership.version == 1:
                    self._assumed_written, self._founded = None, True
                self._is_identified = True
                await self.remember()
            self.pool = self.peers.pool or self.pool
            self.peers.tell(pool=self.pool)

    def is_ahead(self, stamp: Stamp) -> bool:
        epoch = self._membership.epoch
        return stamp.epoch > epoch or (stamp.epoch == epoch and stamp.ring != self._ring)

    def blank_stamp(self, node: Member) -> Stamp:
        return self.dated(Stamp(pool=self.pool, store=node.store_id), node)

    def dated(self, stamp: Stamp, node: Member) -> Stamp:
        epoch = self._membership.epoch
        if node.lacking > stamp.emptied or not self._membership.is_replicated:
            stamp = stamp.but(emptied=-1)
        return stamp.but(name=node.name, epoch=epoch, ring=self._ring, addresses=self._addresses)

    @property
    def _is_new(self) -> bool:
        return self._founded and not self._membership.epoch

    def emptied(self, stamp: Stamp, is_first: bool = False) -> Stamp:
        """`is_first` if it is empty, and new to this instance. In a new pool it lacks nothing."""
        return stamp if is_first and self._is_new else stamp.but(emptied=self._membership.epoch)

    def flushed(self, stamp: Stamp) -> Stamp:
        """Or it has only evicted our keys. So it must not pass for a store that is adopted."""
        return self.emptied(stamp.but(untidy=False)) if self._membership.is_replicated else stamp

    def signed(self, stamp: Stamp, vouched: str) -> Stamp:
        own = Presence(
            at=time.time(), epoch=self.oldest_epoch, run=vouched, has_left=self._is_leaving
        )
        return stamp.but(instances=self.neighbours.entries(stamp, own), written=self.written)

    def explain_mismatch(self, stamp: Stamp) -> str:
        if holder := self._membership.by_store.get(stamp.store):
            return same_server(holder)
        return f"the node holds the keys of a former member, {stamp.name}"

    def renew_lease(self, read_at: float) -> None:
        if not self.ahead:
            had_lapsed = self.lease < time.perf_counter()
            self.lease = max(self.lease, read_at + LEASE_SECONDS - 0.5)
            if had_lapsed:
                self._on_change()

    def on_visit(self, began: float) -> None:
        self.neighbours.expire(began)
        self.visited.notify()

    def on_change(self) -> None:
        self._on_change()

    async def _read(self, node: Member) -> Reading | None:
        if address := self.address_of(node):
            with (
                contextlib.suppress(NodeError),
                contextlib.closing(await self.clients.connect(address)) as connection,
            ):
                return await self.clients.read_stamp(connection)
        return None


def same_server(member: Member) -> str:
    return f"the node is the same server as {member.name}; remove it, or correct it"
