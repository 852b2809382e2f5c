"""How things stand: the layout in force and each node's health, as the workers are told them."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

from config.settings import Settings
from proxy.ipc.messages import (
    Availability,
    NodeView,
    Report,
    Snapshot,
    StoreView,
    Suspicion,
    Symptom,
)
from proxy.net.dialing import Dialer, Endpoint
from proxy.net.stores.base import unfit
from proxy.supervisor.cluster.hot_keys import HotKeys
from proxy.supervisor.cluster.layout import Layout, SharedRing
from proxy.supervisor.cluster.sender import HttpSender, Sender
from proxy.supervisor.cluster.totals import Totals
from proxy.supervisor.health.health import Health
from proxy.supervisor.health.probes import Prober
from proxy.supervisor.health.resolver import Resolver
from proxy.supervisor.hints.accounts import CATCHING_UP, Account, Accounts
from proxy.supervisor.hints.journal import Journal
from proxy.supervisor.hints.shared import SharedHints
from proxy.supervisor.state.homes import LocalHome
from proxy.supervisor.state.membership import Member, Membership
from proxy.supervisor.state.peers import Progress
from proxy.supervisor.stores.agreement import Agreement
from proxy.supervisor.stores.clients import StoreClients
from proxy.supervisor.stores.keeper import CHECKING
from proxy.supervisor.stores.stamps import Stamps
from proxy.supervisor.waiting import Signal
from proxy.supervisor.workers.workers import Workers

REVIEW_INTERVAL = 0.2
JOINING = "the node is being admitted"


class Cluster:
    def __init__(
        self,
        settings: Settings,
        workers: Workers,
        dialer: Dialer,
        resolver: Resolver,
        journal: Journal,
        state: LocalHome,
    ) -> None:
        self.settings = settings
        self.workers = workers
        self.peers = peers = state.peers
        self.totals = Totals()
        self.layout = Layout(Membership(), SharedRing({}, settings.ring.build_placement()))
        self.changed = Signal()  # notified at each snapshot
        self._stale = asyncio.Event()
        on_change, is_http = self._stale.set, settings.backend == "http"
        self.stores = None if is_http else StoreClients(settings, dialer, self.totals)
        self.sender: Sender = self.stores or HttpSender(dialer, settings.purge.timeout)
        self.health = Health(
            settings.health, Prober(settings, dialer, self.stores), resolver, on_change
        )
        self.stamps: Stamps | None = None
        if self.stores and settings.moves_keys:
            self.stamps = stamps = Stamps(
                settings,
                self.stores,
                self.health,
                peers,
                state.database,
                workers.collect,
                on_change,
            )
            # A lease that was renewed under a new ring must not reach the workers before that does.
            workers.lease = lambda: stamps.lease if self._shown is self.layout else 0.0
        self.agreement = Agreement(workers, peers, self.stamps, on_change)
        limit = settings.state.journal_entries
        shared = SharedHints(state.mirror, peers, limit, on_change) if state.mirror else None
        self.accounts = Accounts(
            settings, journal, shared, self.health, peers, state.database, on_change
        )
        self.hot_keys = HotKeys()
        self.on_new_layout: Callable[[], None] = lambda: None
        self.start_replays: Callable[[], list[asyncio.Task[None]]] = list
        self._state = state
        self._vanished: set[str] = set()
        self._shown: Layout | None = None  # in the last snapshot
        self._published: asyncio.Future[object] | None = None

    async def adopt(self, layout: Layout, patience: float) -> None:
        """Put a layout in force, after waiting up to `patience` for new nodes to be usable."""
        membership = layout.membership
        await self.health.watch(membership.nodes, patience)
        self.on_new_layout()
        self.layout = layout
        self.health.keep_only(membership.nodes)
        self.totals.keep_only(membership.by_name)
        if self.stamps:
            self.stamps.follow(membership)
        await self._follow_servers()
        await self.accounts.share_changes()
        self.peers.tell(version=membership.version)
        if any(account.new_in for account in self.accounts.by_name.values()):
            await self.peers.changed.until(
                lambda: not self.peers.lagging(membership.version), patience
            )
            self.accounts.review(membership.version)
        self._stale.set()
        if self.stamps:
            await self.until_published()
            await self.stamps.until_checked(patience)
        if replays := self.start_replays():
            await asyncio.wait(replays, timeout=patience)
        await self.until_published()

    async def _follow_servers(self) -> None:
        """Put on record which server each node has, before any request goes there."""
        self.health.has_moves = False
        self.accounts.follow(self.layout.membership)
        await self.accounts.journal.flush()

    def set_vanished(self, names: set[str]) -> None:
        if names != self._vanished:
            self._vanished = names
            self._stale.set()

    # Each node's condition.

    def trouble(self, node: Member) -> str | None:
        """Why a node counts as down. A store's stamp shows whether it is still the same."""
        if node.name in self._vanished and not self.stamps:
            return "the node is no longer in DNS"
        fault = self.health.of(node).fault
        return fault.reason if fault else None

    def warning(self, node: Member) -> str | None:
        """Why a node fails its probes, if it is used all the same."""
        monitor = self.health.of(node)
        return monitor.finding.reason if monitor.finding and monitor.is_excused else None

    def is_up(self, node: Member) -> bool:
        return not (self.trouble(node) or self.warning(node))

    def reason(self, node: Member) -> str | None:
        """Why a node gets no traffic."""
        return self._fault(node) if node.enabled else "the node is disabled"

    def _fault(self, node: Member) -> str | None:
        return self.trouble(node) or self._doubt(node) or self.accounts.reason(node.name)

    def _doubt(self, node: Member) -> str | None:
        """Why the contents of a store that is up cannot be used."""
        if self.stamps is None:
            return None
        if node.unswept:
            return self.progress.refused.get(node.name, JOINING)
        return self.stamps.reason(node) if node.name in self.stamps.keepers else CHECKING

    def endpoint(self, account: Account) -> Endpoint | None:
        """Where to send invalidations, if the node is a member and can take them."""
        node = account.node
        if not self.accounts.is_member(account) or self.health.of(node).fault or self._doubt(node):
            return None
        return self.stamps.keepers[node.name].endpoint if self.stamps else account.endpoint

    def usable_endpoint(self, name: str) -> Endpoint:
        """Where a store is, or HttpError if its keys must not be read, even to move them."""
        account = self.accounts.by_name[name]
        endpoint, fault = self.endpoint(account), self._fault(account.node)
        if endpoint is None or fault:
            raise unfit(f"{name} is out ({fault}); it must return, or be removed")
        return endpoint

    async def send(self, account: Account, payload: bytes) -> int | None:
        """The node's answer to an invalidation, or None if it is down or stays silent."""
        endpoint = self.endpoint(account)
        return await self.sender.deliver(endpoint, payload) if endpoint else None

    # The pool's condition.

    @property
    def may_be_handing_off(self) -> bool:
        is_unsure = self.settings.handoff.listen is not None and self.peers.trouble is not None
        return is_unsure or self.layout.before is not None

    @property
    def is_agreed(self) -> bool:
        return self.agreement.agreed == self.layout.membership.epoch

    @property
    def leaving(self) -> set[str]:
        return self._vanished | {
            node.name for node in self.layout.membership.nodes if node.draining
        }

    @property
    def unusable(self) -> set[str]:
        """The members that are down, or have yet to be admitted."""
        return {n.name for n in self.layout.membership.nodes if n.unswept or self.trouble(n)}

    @property
    def progress(self) -> Progress:
        """That of the transition of stores, whichever instance leads it."""
        notes = (self.peers.own, *self.peers.others.values())
        return next((note.progress for note in notes if note.progress), None) or Progress()

    async def reaches_a_node(self) -> bool:
        """If not, and etcd is out of reach too, it is this instance that has been cut off."""
        return await (
            self.stamps.any_answers()
            if self.stamps
            else self.health.another_answers(None, in_words=True)
        )

    # Telling the workers.

    async def publish(self) -> None:
        """Tell the workers how things stand, and wait until they all know."""
        # Before the first layout there are no accounts, which must not pass for departures.
        while self.health.has_moves and self.accounts.by_name:
            await self._follow_servers()
        self._excuse()
        self._stale.clear()
        self._shown = layout = self.layout
        tables = {shared.view.fingerprint: shared.table for shared in layout.rings}
        transition = layout.membership.transition
        snapshot = Snapshot(
            layout.after.view,
            {node.name: self._view(node) for node in layout.membership.nodes},
            before=layout.before.view if layout.before else None,
            ramp=transition.ramp if transition else None,
            ramp_source=layout.ramp_source.view if layout.ramp_source else None,
            stores=self._store_view() if self.stores else StoreView(),
            lease=self.stamps.lease if self.stamps else math.inf,
        )
        self._published = self.workers.publish(snapshot, tables)
        if self.stores:
            self.agreement.expect(snapshot.stores.epoch)
        if self.stamps:
            self.peers.tell(servers=self.stamps.servers)
        self.changed.notify()
        await asyncio.shield(self._published)

    def _excuse(self) -> None:
        if self.settings.health.path:
            self.health.excuse(self.layout.membership.nodes, self.reason)

    def _view(self, node: Member) -> NodeView:
        monitor, reason = self.health.of(node), self.reason(node)
        monitor.is_serving = reason is None
        if reason is None:
            availability = Availability.USABLE
        elif self.stores and reason in (CHECKING, JOINING, CATCHING_UP):
            availability = Availability.DUE
        else:
            availability = (
                Availability.FROZEN if monitor.fault and monitor.fault.frozen else Availability.OUT
            )
        keeper = self.stamps.keepers.get(node.name) if self.stamps else None
        endpoint = keeper.endpoint if keeper else monitor.endpoint
        return NodeView(endpoint, availability, node.store_id, node.unswept)

    def _store_view(self) -> StoreView:
        membership, ahead = self.layout.membership, self.stamps.ahead if self.stamps else None
        transition = membership.transition
        return StoreView(
            epoch=ahead.epoch if ahead else membership.epoch,
            holders=transition.holders if transition else {},
            preparing=membership.is_preparing,
            tidying=transition is not None and transition.tidying,
            strays=transition is not None and transition.strays,
            foreign_prefixes=tuple(prefix.encode() for prefix in membership.foreign_prefixes),
            holds_writes=not self.is_agreed or (transition is not None and transition.holds_writes),
            is_behind=ahead is not None,
        )

    async def until_published(self) -> None:
        """Wait until the workers know everything that has been decided so far."""
        if self._stale.is_set() or self._published is None:
            await self.publish()
        else:
            await asyncio.shield(self._published)

    async def confirm_ring(self) -> bool:
        """As `until_published`. False unless the stamps or etcd vouch for the workers' ring."""
        is_leased = self.stamps is None or time.perf_counter() < self.stamps.lease
        is_sure = is_leased or self._state.is_latest(self.layout.membership.epoch)
        await self.changed.until(lambda: self._shown is self.layout)
        await self.until_published()
        return is_sure

    async def publish_health(self) -> None:
        """Run for ever. Changes that come while one snapshot is on its way share the next."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REVIEW_INTERVAL):
                    await self._stale.wait()
            self._excuse()
            await self.until_published()

    def on_suspicion(self, suspicion: Suspicion) -> None:
        if node := self.layout.membership.by_name.get(suspicion.node):
            if suspicion.symptom is not Symptom.NO_COUNT:
                self.health.of(node).suspect(suspicion.symptom)
            if self.stamps and node.name in self.stamps.keepers:
                self.stamps.keepers[node.name].wake.set()

    def on_report(self, report: Report) -> None:
        self.totals.add(report)
        self.hot_keys.add(report.samples, time.monotonic())
        if self.stamps:
            self.stamps.on_report(report)
        for name, counters in report.nodes.items():
            if counters.statuses and (node := self.layout.membership.by_name.get(name)):
                self.health.of(node).note_traffic()
