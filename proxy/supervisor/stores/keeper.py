"""One member's stamp: reading it, renewing it, and deciding from it whether the store is used."""

import asyncio
import contextlib
import logging
import time
from dataclasses import replace

from proxy.net.dialing import Endpoint
from proxy.net.failures import Failure, NodeError, unfit
from proxy.net.stores.base import RESERVED, StoreConnection
from proxy.supervisor.state.membership import Member
from proxy.supervisor.stores.signer import Signer
from proxy.supervisor.stores.stamp import (
    LEASE_SECONDS,
    Known,
    Reading,
    Stamp,
    fresh_count,
    missing_writes,
)

log = logging.getLogger(__name__)

CHECKING = "the node's contents are being checked"
BEHIND = "the stores follow a newer ring than this instance's"
EMPTIED = "the node has lost keys, and the membership does not say so yet"
ADVICE = "say what becomes of them with `ringproxy admit NAME --keys keep` or `--keys wipe`"
NOT_OURS = f"the node holds keys that this pool did not put there; {ADVICE}"
ANOTHER_POOL = f"the node holds the stamp and any keys of another pool; {ADVICE}"


class Keeper:
    def __init__(self, stamps: Signer, node: Member, known: Known) -> None:
        self.node = node
        self.known = known
        self.reason: str | None = CHECKING  # why the store is not to be used
        self.endpoint: Endpoint | None = None  # that `reason` is about, with its server's run
        self.stamp: Stamp | None = None  # as last seen there, if it is this pool's
        self.looked_at = 0.0  # when the last finished visit began
        self.wake = asyncio.Event()
        self._stamps = stamps
        self._clients = stamps.clients
        self._connection: StoreConnection | None = None
        self._address: Endpoint | None = None  # where that leads
        self._count = 0
        self._closed_since = 0.0
        self._wipe: asyncio.Task[None] | None = None
        self._renewed_at = 0.0
        self._is_refused = False  # The store did not take the last stamp.
        self.task = stamps.context.tasks.start(self._run())

    @property
    def holds_ours(self) -> bool:
        """Whether the server has this member's contents, or may yet prove to."""
        is_others = self.stamp is not None and self.stamp.store != self.node.store_id
        return not (is_others or self.reason in (NOT_OURS, ANOTHER_POOL))

    def reconsider(self, node: Member) -> None:
        """The membership has changed."""
        self.node = node
        if self.reason and self.stamp and not self.stamp.wiping:
            self.reason = CHECKING
            self.wake.set()

    def is_at(self, address: Endpoint | None) -> bool:
        return self.endpoint is not None and self._address == address

    async def _run(self) -> None:
        try:
            while True:
                self.wake.clear()
                began = time.monotonic()
                try:
                    await self._visit()
                except NodeError as error:
                    self._disconnect()
                    # Workers check the run, so what has been decided of it can stand.
                    if self.reason:
                        self._decide(str(error), self.endpoint)
                except Exception:  # Were this task to end, the store would be used unwatched.
                    log.exception("the stamp of node %s could not be checked", self.node.name)
                    self._disconnect()
                    self._decide("the node's stamp could not be checked", self.endpoint)
                self.looked_at = began
                self._stamps.on_visit(began)
                is_awaited = self.reason is CHECKING and self._address is not None
                interval = min(self._stamps.context.settings.health.interval, 1)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.05 if is_awaited else interval):
                        await self.wake.wait()
        finally:
            self._disconnect()
            if self._wipe:
                self._wipe.cancel()

    async def _visit(self) -> None:
        address = self._stamps.address_of(self.node)
        if address != self._address:
            self._disconnect()
            self._address = address
            self._decide(CHECKING, None)
        if address is None:
            return
        await self._stamps.identify()
        if self._connection is None or not self._connection.is_open:
            self._connection = await self._clients.connect(address)
        connection = self._connection
        endpoint = replace(address, run=connection.run)
        if endpoint != self.endpoint:
            self.stamp = self.stamp if self.endpoint is None else None
            self._decide(CHECKING, endpoint)
            if self.known.run not in ("", connection.run):
                await self._stamps.collect_counts()
        for _ in range(8):  # Other instances renew the stamp too.
            began, counts = time.perf_counter(), self.known.highest(connection.run)
            reading = await self._clients.read_stamp(connection)
            if await self._act(connection, endpoint, reading, counts):
                # Other instances wait only for those that they can see in a stamp.
                if not self._is_refused:
                    self._renewed_at = began
                    self._stamps.renew_lease(began)
                return

    async def _act(
        self, connection: StoreConnection, at: Endpoint, reading: Reading, counts: dict[str, int]
    ) -> bool:
        """Return False if the stamp must be read again, as when another instance has changed it."""
        stamps, stamp = self._stamps, reading.stamp
        if stamp is not None and stamp.pool == stamps.pool:
            last, self.stamp = self.stamp, stamp
            stamps.neighbours.hear(stamp, last)
            if stamps.is_ahead(stamp):
                self._decide(BEHIND, at)
                if last is None or last.epoch != stamp.epoch:
                    stamps.on_change()
                stamp = stamps.signed(stamp, vouched="")
                return await self._write(connection, reading, stamp) is not False
            if stamp.store != self.node.store_id:
                self._decide(stamps.explain_mismatch(stamp), at)
                return True
            stamp = self._judge(stamp, reading, counts)
        elif stamps.ahead:
            self.stamp = None
            self._decide(BEHIND, at)
            return True
        elif isinstance(found := await self._meet(at, reading, counts), str):
            self.stamp = None
            self._decide(found, at)
            return True
        else:
            stamp = found

        if not reading.count:
            stamp = stamp.but(base=self._fresh_count(reading, counts))
        if stamp.wiping and stamp.wiper not in stamps.neighbours.live:
            stamp = stamp.but(wiper=stamps.peers.id)
        stamp = stamps.signed(stamps.dated(stamp, self.node), vouched=at.run)
        awaited = None if stamp.is_open or stamp.wiping else self._awaited(stamp)
        stamp = stamp.but(is_open=not (stamp.wiping or awaited))
        done = await self._write(connection, reading, stamp)
        if done is False:
            return False
        # A store that refuses the stamp can be used all the same, while another takes one.
        if isinstance(done, Failure) and stamp.wiping:
            raise NodeError(done)
        # Whoever finds the count below the base sets it, and the store is not used until then.
        is_short = done is True and reading.count < stamp.base
        if is_short and await self._clients.write_count(connection, reading, stamp.base) is False:
            self._decide(CHECKING, at)
            return False
        self._conclude(at, stamp, reading.count, awaited)
        if stamp.is_open and self.known.uncounted == at.run:
            await self._count_once(connection)
        return True

    def _judge(self, stamp: Stamp, reading: Reading, counts: dict[str, int]) -> Stamp:
        """The stamp as it should be now."""
        if stamp.wiping:
            wipe, self._wipe = self._wipe, None
            if wipe is None or not wipe.done():
                self._wipe = wipe
            elif (wipe.result(), stamp.wiper, stamp.run) == (
                None,
                self._stamps.peers.id,
                reading.run,
            ):
                return self._begin(stamp.but(wiping="", wiper="", untidy=False), reading, counts)
            return stamp.but(run=reading.run)
        if stamp.run != reading.run:
            if self._stamps.context.settings.store.trust_snapshots:
                return self._begin(stamp, reading, counts)
            stamp = stamp.but(run=reading.run, resumed=reading.count, is_open=False)
        if evidence := missing_writes(reading, counts):
            stamp = stamp.but(wiping=evidence, wiper="", is_open=False)
        return stamp

    async def _meet(self, at: Endpoint, reading: Reading, counts: dict[str, int]) -> Stamp | str:
        """As `_judge`, for a server that has no stamp of this pool's; or why it is refused."""
        known, stamp = self.known, self._stamps.blank_stamp(self.node)
        if reading.stamp is not None:
            if reading.stamp.is_in_use or not await self._clients.is_empty(at):
                return ANOTHER_POOL
        elif not known.run:  # one of a new pool's nodes, or a member from before there were stamps
            if not await self._is_surely_empty(at):
                stamp = self._begin(stamp.but(untidy=True), reading, counts)
                # Another instance may know of writes that these contents lack.
                resumed = reading.count if self._clients.protocol.has_snapshots else stamp.base
                return stamp.but(resumed=resumed)
        elif known.server != _server(at):
            if not await self._clients.is_empty(at):
                return NOT_OURS
        elif known.run == at.run:  # The stamp has been evicted, or flushed.
            count = reading.count or self._fresh_count(reading, counts)
            stamp = self.stamp or stamp.but(run=at.run, resumed=count, base=count, is_open=True)
            return stamp if reading.count else self._stamps.flushed(stamp)
        elif (
            self._clients.protocol.has_snapshots
            and not self._stamps.context.settings.store.trust_snapshots
        ):
            evidence = missing_writes(reading, counts)
            if evidence and not await self._is_surely_empty(at):
                return stamp.but(run=at.run, wiping=evidence)
        return self._begin(stamp, reading, counts, is_first=not known.run)

    def _begin(
        self, stamp: Stamp, reading: Reading, counts: dict[str, int], is_first: bool = False
    ) -> Stamp:
        """Take the contents as they are, so that no earlier write is evidence against them."""
        count, stamp = self._fresh_count(reading, counts), self._stamps.emptied(stamp, is_first)
        return stamp.but(run=reading.run, resumed=count, base=count, is_open=False)

    def _fresh_count(self, reading: Reading, counts: dict[str, int]) -> int:
        base = self.stamp.base if self.stamp else 0
        return fresh_count(reading.count, base, self._count, *counts.values())

    async def _count_once(self, connection: StoreConnection) -> None:
        """One more counted write sets these contents apart from any that lack the uncounted."""
        replies: list[int] = []
        self.known.uncounted, connection.on_count = "", replies.append
        try:
            await connection.delete([self._clients.prefix + RESERVED])
        finally:
            if any(replies):
                self.known.note(connection.run, replies[0])
            else:
                self.known.uncounted = connection.run

    async def _is_surely_empty(self, at: Endpoint) -> bool:
        """The answer is not worth waiting for on a store with millions of other programs' keys."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                return await self._clients.is_empty(at)
        return False

    def _awaited(self, stamp: Stamp) -> str | None:
        """Why a run cannot be used yet: only the writer knows of a store's last writes."""
        peers = self._stamps.peers
        self._closed_since = self._closed_since or time.monotonic()
        is_late = time.monotonic() - self._closed_since > LEASE_SECONDS
        for name in self._stamps.others:
            note, presence = peers.others.get(name), stamp.instances.get(name)
            if presence and presence.run == stamp.run:
                continue
            if not is_late:
                return CHECKING
            if note and note.servers.get(stamp.store, stamp.run) != stamp.run:
                return f"{peers.describe(name)} is using another server for the node"
        return None

    async def _write(
        self, connection: StoreConnection, reading: Reading, stamp: Stamp
    ) -> bool | Failure:
        done = await self._clients.write_stamp(connection, reading, stamp)
        if isinstance(done, Failure) and not self._is_refused:
            log.warning("node %s refuses its stamp: %s", self.node.name, done.text)
        if done is not False:
            self.stamp, self._is_refused = stamp, done is not True
        return done

    def _conclude(self, at: Endpoint, stamp: Stamp, count: int, awaited: str | None) -> None:
        """`count` has been read: one that the store never had would be evidence against it."""
        self.known.server, self.known.run = _server(at), at.run
        self._count = max(count, stamp.base)
        if stamp.wiping:
            if stamp.wiper == self._stamps.peers.id and self._wipe is None:
                self._wipe = asyncio.create_task(self._wipe_store(at, stamp.wiping))
            return self._decide(f"the node's keys are being deleted: {stamp.wiping}", at)
        if stamp.is_open:
            self._closed_since = 0
            if count > stamp.base:
                self.known.note(at.run, count)
        self._decide(awaited or (EMPTIED if stamp.emptied >= 0 else None), at)

    async def _wipe_store(self, at: Endpoint, evidence: str) -> None:
        def check() -> None:
            is_ours = self.stamp is not None and self.stamp.wiper == self._stamps.peers.id
            if not is_ours or time.perf_counter() - self._renewed_at > LEASE_SECONDS - 1:
                raise unfit("another instance may have taken the wipe over")

        try:
            await self._clients.wipe(self.node.name, at, "rollback", evidence, check)
        except NodeError as error:
            log.warning("the wipe of node %s will be tried again: %s", self.node.name, error)
            await asyncio.sleep(1)
            self._wipe = None
        self.wake.set()

    def _decide(self, reason: str | None, endpoint: Endpoint | None) -> None:
        if (reason, endpoint) != (self.reason, self.endpoint):
            if reason not in (None, CHECKING, BEHIND, EMPTIED, self.reason) and not self._wipe:
                log.warning("node %s is out: %s", self.node.name, reason)
            self.reason, self.endpoint = reason, endpoint
            self._stamps.on_change()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _server(endpoint: Endpoint) -> str:
    return f"{endpoint.ip}:{endpoint.port}"
