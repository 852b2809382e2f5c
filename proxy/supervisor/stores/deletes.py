"""Deleting for a worker: a key, now or before its store is next used; or every key, now."""

import asyncio
from collections.abc import Callable

from proxy.ipc.messages import Invalidation, Receipt
from proxy.net import failures
from proxy.net.dialing import Endpoint
from proxy.net.failures import NodeError, unfit
from proxy.supervisor.hints.accounts import Account
from proxy.supervisor.invalidation.invalidator import Invalidator
from proxy.supervisor.invalidation.replayer import Replayer
from proxy.supervisor.invalidation.sharing import Outcome
from proxy.supervisor.stores.cluster import StoreCluster

FLUSH = "a client has asked for a flush"
OVERFLOW = "it has missed more deletes than the journal keeps"


class Deletes(Invalidator):
    _cluster: StoreCluster

    def __init__(self, cluster: StoreCluster) -> None:
        super().__init__(cluster, DeleteReplayer(cluster))
        self._flushing = asyncio.Lock()

    async def _deliver(self, message: Invalidation) -> Receipt:
        if message.store is None:
            return await self._flush()
        receipt = await self._delete(message.store, message.payload, message.is_optional)
        # The worker chose the store by its ring, and must learn if that has been replaced.
        is_sound = receipt.failure or await self._cluster.confirm_ring()
        return receipt if is_sound else Receipt(failure=failures.BEHIND)

    async def _flush(self) -> Receipt:
        """It is done only if every node has been wiped while no key could move."""
        cluster = self._cluster
        epoch = cluster.layout.membership.epoch

        def check() -> None:
            membership = cluster.layout.membership
            if membership.needs_repair:
                raise unfit("replicas are being repaired; flush when they have been")
            if membership.transition or membership.epoch != epoch or not cluster.is_agreed:
                raise unfit("keys are moving between nodes; flush when they have moved")

        async def wipe_all(stores: dict[str, Endpoint]) -> int:
            wipe = cluster.clients.wipe
            return sum([await wipe(name, at, "flush", FLUSH, check) for name, at in stores.items()])

        try:
            async with self._flushing:
                check()
                stores = {n: cluster.usable_endpoint(n) for n in cluster.layout.membership.by_name}
                await wipe_all(stores)
                # A write may copy a key from a node that is yet to be wiped to one that has been.
                if cluster.layout.membership.is_replicated and await wipe_all(stores):
                    cluster.doubt_copies()
                if cluster.stamps:  # Their counts must show up a snapshot from before the flush.
                    await cluster.stamps.refresh()
                is_sure = await cluster.confirm_ring()
                check()
        except NodeError as error:
            return Receipt(failure=error.failure)
        return Receipt() if is_sure else Receipt(failure=failures.BEHIND)

    async def _delete(self, store: str, key: bytes, is_optional: bool) -> Receipt:
        member = self._cluster.layout.membership.by_store.get(store)
        if member is None:  # It has been dropped, and cannot return with its keys after a write.
            return Receipt()
        accounts = self._cluster.accounts
        account = accounts.by_name[member.name]
        if status := await self._cluster.send(account, key):
            return Receipt(statuses={member.name: status})
        self._note_silence(account)
        outcome = await self._sharing.share(account, key, is_optional)
        if outcome is Outcome.CUT_OFF:
            # Replayed late, the delete could undo a write that another instance has acknowledged.
            return Receipt(failure=failures.NOT_SHARED)
        if outcome is Outcome.NO_ETCD:
            if await self._sharing.is_back(account):
                return Receipt(failure=failures.NOT_SHARED)
            entry = await self._journal.append(account.addressee, key)
            accounts.missed(account, entry)
            self._journal.settle(entry)
        return Receipt()


class DeleteReplayer(Replayer):
    def __init__(self, cluster: StoreCluster) -> None:
        super().__init__(cluster)
        self.can_wipe = cluster.stamps is not None
        self._clients = cluster.clients

    async def hold_out(self) -> None:
        """A store has no stand-in, so hints that this instance can deliver at once, it does."""
        if replays := self.start():
            await asyncio.wait(replays, timeout=0.25)
        await self._cluster.until_published()

    async def _wipe(self, account: Account, may_go_on: Callable[[], bool]) -> None:
        def check() -> None:
            if not may_go_on():
                raise unfit("another instance has taken over")

        if (endpoint := self._cluster.endpoint(account)) is None:
            raise unfit("the node is down")
        await self._clients.wipe(account.node.name, endpoint, "overflow", OVERFLOW, check)
