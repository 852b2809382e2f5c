"""How things stand: the layout in force and each node's health, as the workers are told them."""

import asyncio
import time
from collections.abc import Callable

from config.settings import Settings
from proxy.control.health import Health
from proxy.control.hot_keys import HotKeys
from proxy.control.invalidation.arrears import Arrears
from proxy.control.invalidation.courier import HttpCourier
from proxy.control.invalidation.journal import Journal
from proxy.control.layout import Layout, SharedRing
from proxy.control.membership import Member, Membership
from proxy.control.probes import Prober
from proxy.control.resolver import Resolver
from proxy.control.store_clients import StoreClients
from proxy.control.totals import Totals
from proxy.control.workers import Workers
from proxy.link.dialing import Dialer
from proxy.link.messages import NodeView, Report, Snapshot, Standing, Suspicion


class Cluster:
    def __init__(
        self,
        settings: Settings,
        workers: Workers,
        dialer: Dialer,
        resolver: Resolver,
        journal: Journal,
    ) -> None:
        self.settings = settings
        self.workers = workers
        self.totals = Totals()
        self.layout = Layout(Membership(), SharedRing({}, settings.ring.build_placement()))
        self._stale = asyncio.Event()
        self.stores = None if settings.backend == "http" else StoreClients(settings, dialer)
        prober = Prober(settings, dialer, self.stores)
        self.health = Health(settings.health, prober, resolver, self._stale.set)
        courier = self.stores or HttpCourier(dialer, settings.purge.timeout)
        self.arrears = Arrears(settings, journal, courier, self.health, self._stale.set)
        self.hot_keys = HotKeys()
        self.on_new_layout: Callable[[], None] = lambda: None
        self._paused = False
        self._vanished: set[str] = set()
        self._published: asyncio.Future[object] | None = None

    async def adopt(self, layout: Layout, patience: float) -> None:
        """Put a layout in force, after waiting up to `patience` for new nodes to be usable."""
        nodes = layout.membership.nodes
        await self.health.watch(nodes, patience)
        if self.stores:
            # Or one worker could write a key to its new owner while another reads it from the old.
            self._paused = True
            await self.publish()
            self._paused = False
        self.on_new_layout()
        self.layout = layout
        self._stale.set()
        self.health.keep_only(nodes)
        self.totals.keep_only(node.name for node in nodes)
        await self._follow_servers()
        if replays := self.arrears.start_replays():
            await asyncio.wait(replays, timeout=patience)
        await self.until_published()

    async def _follow_servers(self) -> None:
        """Put on record which server each node has, before any request goes there."""
        self.health.has_moves = False
        self.arrears.follow(self.layout.membership.nodes)
        await self.arrears.journal.flush()

    def set_vanished(self, names: set[str]) -> None:
        if names != self._vanished:
            self._vanished = names
            self._stale.set()

    def trouble(self, node: Member) -> str | None:
        """Why a node counts as down."""
        if node.name in self._vanished:
            return "the node is no longer in DNS"
        fault = self.health.of(node).fault
        return fault.reason if fault else None

    def reason(self, node: Member) -> str | None:
        """Why a node gets no traffic."""
        if not node.enabled:
            return "the node is disabled"
        unswept = "any old keys on the node are being deleted" if node.unswept else None
        return self.trouble(node) or self.arrears.reason(node.name) or unswept

    async def publish(self) -> None:
        """Tell the workers how things stand, and wait until they all know."""
        # Before the first layout there are no accounts, which must not pass for departures.
        while self.health.has_moves and self.arrears.accounts:
            await self._follow_servers()
        self._stale.clear()
        layout, views = self.layout, {}
        for node in layout.membership.nodes:
            monitor = self.health.of(node)
            monitor.is_serving = self.reason(node) is None
            if monitor.is_serving:
                standing = Standing.USABLE
            elif node.unswept:
                standing = Standing.UNSWEPT
            else:
                frozen = monitor.fault and monitor.fault.frozen
                standing = Standing.FROZEN if frozen else Standing.OUT
            views[node.name] = NodeView(monitor.endpoint, standing)
        tables = {shared.view.fingerprint: shared.table for shared in layout.rings}
        transition = layout.membership.transition
        snapshot = Snapshot(
            layout.after.view,
            views,
            before=layout.before.view if layout.before else None,
            ramp=transition.ramp if transition else None,
            ramp_source=layout.ramp_source.view if layout.ramp_source else None,
            strays=transition is not None and transition.strays,
            version=layout.membership.version,
            paused=self._paused,
        )
        self._published = self.workers.publish(snapshot, tables)
        await asyncio.shield(self._published)

    async def until_published(self) -> None:
        """Wait until the workers know everything that has been decided so far."""
        if self._stale.is_set() or self._published is None:
            await self.publish()
        else:
            await asyncio.shield(self._published)

    async def publish_health(self) -> None:
        """Run for ever. Changes that come while one snapshot is on its way share the next."""
        while True:
            await self._stale.wait()
            await self.until_published()

    def on_suspicion(self, suspicion: Suspicion) -> None:
        if node := self.layout.membership.by_name.get(suspicion.node):
            self.health.of(node).suspect(suspicion.symptom)

    def on_report(self, report: Report) -> None:
        self.totals.add(report)
        self.hot_keys.add(report.samples, time.monotonic())
        for name, counters in report.nodes.items():
            if counters.statuses and (node := self.layout.membership.by_name.get(name)):
                self.health.of(node).note_traffic()
