"""How things stand: the layout in force and each node's health, as the workers are told them."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from config.pool import PoolSettings
from proxy.ipc.counters import Traffic
from proxy.ipc.messages import Availability, NodeView, Status, Suspicion
from proxy.ipc.snapshots import Snapshot
from proxy.net.dialing import Endpoint
from proxy.supervisor.cluster.hot_keys import HotKeys
from proxy.supervisor.cluster.layout import Layout
from proxy.supervisor.cluster.returns import Returns
from proxy.supervisor.cluster.sender import Sender
from proxy.supervisor.cluster.totals import Totals
from proxy.supervisor.context import PoolContext
from proxy.supervisor.health.health import Health
from proxy.supervisor.health.probes import Prober
from proxy.supervisor.hints.accounts import Account, Accounts
from proxy.supervisor.state.homes import LocalHome
from proxy.supervisor.state.membership import Member
from proxy.supervisor.state.peers import Progress
from proxy.supervisor.waiting import Signal
from proxy.supervisor.workers.workers import Workers

REVIEW_INTERVAL = 0.2


class Cluster:
    """As it is, it does for caches. stores/cluster.py adds what stores need."""

    def __init__(
        self,
        context: PoolContext,
        workers: Workers,
        home: LocalHome,
        prober: Prober,
        sender: Sender,
        accounts: type[Accounts],
    ) -> None:
        self.context = context
        self.workers = workers
        self.home = home
        self.peers = home.peers
        self.sender = sender
        self.totals = Totals()
        self.hot_keys = HotKeys()
        self.layout = Layout.blank(self.settings.ring.build_placement())
        self.changed = Signal()  # notified at each snapshot
        self._stale = asyncio.Event()
        self.health = Health(context, prober, self._stale.set)
        self.accounts = accounts(context, home, self.health, self._stale.set)
        self.on_new_layout: Callable[[], None] = lambda: None
        self.start_replays: Callable[[], list[asyncio.Task[None]]] = list
        self.stuck: str | None = None  # why stores that fail cannot be marked as away
        self._returns = Returns()
        self._vanished: set[str] = set()
        self._shown: Layout | None = None  # in the last snapshot
        self._published: asyncio.Future[object] | None = None

    @property
    def settings(self) -> PoolSettings:
        return self.context.settings

    async def adopt(self, layout: Layout, patience: float) -> None:
        """Put a layout in force, after waiting up to `patience` for new nodes to be usable."""
        membership = layout.membership
        await self.health.watch(membership.nodes, patience)
        self.on_new_layout()
        self._take_up(layout)
        await self._follow_servers()
        await self.accounts.share_changes()
        self.peers.tell(version=membership.version)
        if any(account.new_in for account in self.accounts.by_name.values()):
            await self.peers.changed.until(
                lambda: not self.peers.lagging(membership.version), patience
            )
            self.accounts.review(membership.version)
        self._stale.set()
        await self._check_contents(patience)
        if replays := self.start_replays():
            await asyncio.wait(replays, timeout=patience)
        await self.until_published()

    def _take_up(self, layout: Layout) -> None:
        self.layout = layout
        self.health.keep_only(layout.membership.nodes)
        self.totals.keep_only(layout.membership.by_name)

    async def _check_contents(self, patience: float) -> None:
        pass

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
        """Why a node counts as down."""
        if self._is_gone(node):
            return "the node is no longer in DNS"
        fault = self.health.of(node).fault
        return fault.reason if fault else None

    def _is_gone(self, node: Member) -> bool:
        return node.name in self._vanished

    def warning(self, node: Member) -> str | None:
        """Why a node fails its probes, if it is used all the same."""
        monitor = self.health.of(node)
        return monitor.finding.reason if monitor.finding and monitor.is_excused else None

    def is_up(self, node: Member) -> bool:
        return not (self.trouble(node) or self.warning(node))

    def reason(self, node: Member) -> str | None:
        """Why a node gets no traffic."""
        return self.fault(node) if node.enabled else "the node is disabled"

    def fault(self, node: Member) -> str | None:
        """Why a node's contents must not be used, even by the proxy itself."""
        return self.trouble(node) or self._doubt(node) or self.accounts.reason(node.name)

    def _doubt(self, node: Member) -> str | None:
        """Why the contents of a node that is up cannot be used."""
        return None

    def unreached_by(self, node: Member) -> str | None:
        """Another instance that uses some of the stores, but not this one."""
        notes = self.peers.others.items()
        return next(
            (name for name, n in notes if n.servers and node.store_id not in n.servers), None
        )

    def endpoint(self, account: Account) -> Endpoint | None:
        """Where to send invalidations, if the node is a member and can take them."""
        return account.endpoint if self._takes_invalidations(account) else None

    def _takes_invalidations(self, account: Account) -> bool:
        node = account.node
        is_member = self.accounts.is_member(account)
        return is_member and not (self.health.of(node).fault or self._doubt(node))

    async def send(self, account: Account, payload: bytes) -> int | None:
        """The node's answer to an invalidation, or None if it is down or stays silent."""
        endpoint = self.endpoint(account)
        return await self.sender.deliver(endpoint, payload) if endpoint else None

    # The pool's condition.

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
        return await self.health.another_answers(None, in_words=True)

    def unready_reason(self) -> str | None:
        if all(self.reason(node) for node in self.layout.membership.nodes):
            trouble = self.peers.trouble or self.peers.own.trouble
            return "no node is available" + (f"; {trouble}" if trouble else "")
        return None

    # Telling the workers.

    async def publish(self) -> None:
        """Tell the workers how things stand, and wait until they all know."""
        # Before the first layout there are no accounts, which must not pass for departures.
        while self.health.has_moves and self.accounts.by_name:
            await self._follow_servers()
        self._review()
        self._stale.clear()
        self._shown = layout = self.layout
        tables = {shared.view.fingerprint: shared.table for shared in layout.rings}
        self._published = self.workers.publish(snapshot := self._snapshot(), tables)
        self._on_published(snapshot)
        self.changed.notify()
        await asyncio.shield(self._published)

    def _snapshot(self) -> Snapshot:
        layout, transition = self.layout, self.layout.membership.transition
        return Snapshot(
            self.context.name,
            layout.after.view,
            {node.name: self._view(node) for node in layout.membership.nodes},
            before=layout.before.view if layout.before else None,
            ramp=transition.ramp if transition else None,
            ramp_source=layout.ramp_source.view if layout.ramp_source else None,
            returned=self._returns.names,
        )

    def _on_published(self, snapshot: Snapshot) -> None:
        pass

    def _review(self) -> None:
        members, handoff = self.layout.membership.by_name, self.settings.handoff
        if self.settings.health.path:
            self.health.excuse(self.layout.membership.nodes, self.reason)
        if handoff.listen:
            probed = (node for node in members.values() if self.health.of(node).probed.done())
            out = (node.name for node in probed if self.trouble(node) or not node.enabled)
            if self._returns.review(members, out, time.monotonic(), handoff.seconds):
                self._stale.set()

    def _view(self, node: Member) -> NodeView:
        monitor = self.health.of(node)
        monitor.is_serving = self.reason(node) is None
        absence = (
            Availability.FROZEN if monitor.fault and monitor.fault.frozen else Availability.OUT
        )
        availability = Availability.USABLE if monitor.is_serving else absence
        return NodeView(monitor.endpoint, availability, node.store_id, node.unswept)

    async def until_published(self) -> None:
        """Wait until the workers know everything that has been decided so far."""
        if self._stale.is_set() or self._published is None:
            await self.publish()
        else:
            await asyncio.shield(self._published)

    async def publish_health(self) -> None:
        """Run for ever. Changes that come while one snapshot is on its way share the next."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REVIEW_INTERVAL):
                    await self._stale.wait()
            self._review()
            await self.until_published()

    def on_suspicion(self, suspicion: Suspicion) -> None:
        if node := self.layout.membership.by_name.get(suspicion.node):
            self.health.of(node).suspect(suspicion.symptom)

    def on_status(self, status: Status) -> None:
        pass

    def on_traffic(self, traffic: Traffic) -> None:
        self.totals.add(traffic)
        self.hot_keys.add(traffic.samples, time.monotonic())
        for name, counters in traffic.nodes.items():
            if counters.statuses and (node := self.layout.membership.by_name.get(name)):
                self.health.of(node).note_traffic()
