"""How things stand in a pool of stores, whose contents must be vouched for before they are used."""

import math
import time
from dataclasses import replace

from proxy.ipc.messages import Availability, NodeView, Status, Suspicion, Symptom
from proxy.ipc.snapshots import Snapshot, StoreView
from proxy.net.dialing import Endpoint
from proxy.net.failures import unfit
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.cluster.layout import Layout
from proxy.supervisor.context import PoolContext
from proxy.supervisor.hints.accounts import CATCHING_UP, Account
from proxy.supervisor.hints.store_accounts import StampedAccounts, UnstampedAccounts
from proxy.supervisor.state.homes import LocalHome
from proxy.supervisor.state.membership import Member
from proxy.supervisor.stores.agreement import Agreement
from proxy.supervisor.stores.clients import StoreClients
from proxy.supervisor.stores.keeper import BEHIND, CHECKING, EMPTIED
from proxy.supervisor.stores.prober import StoreProber
from proxy.supervisor.stores.stamps import Stamps
from proxy.supervisor.workers.workers import Workers

JOINING = "the node is being admitted"


class StoreCluster(Cluster):
    """It has `stamps` if the keys are known to be ours: see `store.move_keys`."""

    def __init__(self, context: PoolContext, workers: Workers, home: LocalHome) -> None:
        self.clients = clients = StoreClients(
            context, lambda *note: self.totals.note_deleted(*note)
        )
        is_stamped = context.settings.moves_keys
        accounts = StampedAccounts if is_stamped else UnstampedAccounts
        super().__init__(context, workers, home, StoreProber(context, clients), clients, accounts)
        self.stamps: Stamps | None = None
        if is_stamped:
            self.stamps = stamps = Stamps(
                clients, self.health, home, workers.collect, self._stale.set
            )
            # A lease that was renewed under a new ring must not reach the workers before that does.
            workers.leases[context.name] = lambda: (
                stamps.lease if self._shown is self.layout else 0.0
            )
        self.agreement = Agreement(context.name, workers, self.peers, self.stamps, self._stale.set)

    def _take_up(self, layout: Layout) -> None:
        super()._take_up(layout)
        if self.stamps:
            self.stamps.follow(layout.membership)

    async def _check_contents(self, patience: float) -> None:
        if self.stamps:
            await self.until_published()
            await self.stamps.until_checked(patience)

    def _is_gone(self, node: Member) -> bool:
        """A store's stamp shows whether it is still the same."""
        return not self.stamps and super()._is_gone(node)

    def _doubt(self, node: Member) -> str | None:
        if self.stamps is None:
            return None
        if node.unswept:
            return self.progress.refused.get(node.name, JOINING)
        return self.stamps.reason(node) if node.name in self.stamps.keepers else CHECKING

    def endpoint(self, account: Account) -> Endpoint | None:
        if self.stamps and self._takes_invalidations(account):
            return self.stamps.keepers[account.node.name].endpoint
        return super().endpoint(account)

    def usable_endpoint(self, name: str) -> Endpoint:
        """Where a store is, or NodeError if its keys must not be read, even to move them."""
        account = self.accounts.by_name[name]
        endpoint, fault = self.endpoint(account), self.fault(account.node)
        if endpoint is None or fault:
            raise unfit(f"{name} is out ({fault}); it must return, or be removed")
        return endpoint

    @property
    def is_agreed(self) -> bool:
        return self.agreement.agreed == self.layout.membership.epoch

    async def reaches_a_node(self) -> bool:
        return await (self.stamps.any_answers() if self.stamps else super().reaches_a_node())

    def unready_reason(self) -> str | None:
        return BEHIND if self.stamps and self.stamps.ahead else super().unready_reason()

    def _snapshot(self) -> Snapshot:
        lease = self.stamps.lease if self.stamps else math.inf
        return replace(super()._snapshot(), stores=self._store_view(), lease=lease)

    def _on_published(self, snapshot: Snapshot) -> None:
        self.agreement.expect(snapshot.stores.epoch)
        if self.stamps:
            self.peers.tell(servers=self.stamps.servers)

    def _view(self, node: Member) -> NodeView:
        view = super()._view(node)
        if self.is_due(node):
            view = replace(view, availability=Availability.DUE)
        keeper = self.stamps.keepers.get(node.name) if self.stamps else None
        return replace(view, endpoint=keeper.endpoint) if keeper else view

    def _store_view(self) -> StoreView:
        view, ahead = self.layout.store_view, self.stamps.ahead if self.stamps else None
        return replace(
            view,
            epoch=ahead.epoch if ahead else view.epoch,
            holds_writes=view.holds_writes or not self.is_agreed,
            is_behind=ahead is not None,
            is_stuck=self.stuck is not None,
        )

    def set_stuck(self, reason: str | None) -> None:
        if reason != self.stuck:
            self.stuck = reason
            self._stale.set()

    def is_due(self, node: Member) -> bool:
        """Whether a node that is out should be back in a moment."""
        return self.reason(node) in (CHECKING, JOINING, CATCHING_UP, EMPTIED)

    async def confirm_ring(self) -> bool:
        """As `until_published`. False unless the stamps or etcd vouch for the workers' ring."""
        is_leased = self.stamps is None or time.perf_counter() < self.stamps.lease
        is_sure = is_leased or self.home.is_latest(self.layout.membership.epoch)
        await self.changed.until(lambda: self._shown is self.layout)
        await self.until_published()
        return is_sure

    def on_suspicion(self, suspicion: Suspicion) -> None:
        if suspicion.symptom is Symptom.UNCOPIED:
            return self.doubt_copies()
        if suspicion.symptom is not Symptom.NO_COUNT:
            super().on_suspicion(suspicion)
        if self.stamps and suspicion.node in self.stamps.keepers:
            self.stamps.keepers[suspicion.node].wake.set()

    def doubt_copies(self) -> None:
        if self.stamps:
            self.stamps.neighbours.may_have_torn = True

    def on_status(self, status: Status) -> None:
        if self.stamps:
            self.stamps.on_status(status)
