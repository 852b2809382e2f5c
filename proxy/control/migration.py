"""Seeing a store's transition through: sweep the nodes that join, move the keys, and end it."""

import asyncio
import contextlib
import logging

from proxy.control.changes import Changes
from proxy.control.errors import Refusal
from proxy.control.layout import Layout
from proxy.control.membership import Membership
from proxy.control.mover import Mover, NodeUnfit
from proxy.control.state.peers import Peers, Progress
from proxy.control.store_clients import StoreClients
from proxy.http.answers import HttpError

log = logging.getLogger(__name__)

BUSY_INTERVAL = 0.1
IDLE_INTERVAL = 2
RETRY_SECONDS = 1


class Migration:
    def __init__(self, changes: Changes, clients: StoreClients, peers: Peers) -> None:
        self.trouble: str | None = None  # what holds it up
        self._changes = changes
        self._cluster = changes.cluster
        self._clients = clients
        self._peers = peers
        self._mover: Mover | None = None
        self._work: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()
        self._cluster.on_new_layout = self._interrupt

    @property
    def progress(self) -> Progress:
        """The leader's, whichever instance that is."""
        if self._mover:
            return self._mover.progress
        return next(
            (note.progress for note in self._peers.others.values() if note.progress), Progress()
        )

    async def run(self) -> None:
        try:
            while True:
                self._wake.clear()
                layout = self._cluster.layout
                busy = _has_work(layout.membership)
                if busy:
                    await self._cluster.workers.collect()
                progress = self._mover.progress.model_copy() if self._mover else None
                version = self._cluster.workers.oldest_version
                self._peers.tell(version=version, progress=progress)
                if busy and layout is self._cluster.layout and (edit := await self._lead(layout)):
                    await self._commit(layout, edit)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(BUSY_INTERVAL if busy else IDLE_INTERVAL):
                        await self._wake.wait()
        finally:
            self._interrupt()

    async def _lead(self, layout: Layout) -> Membership | None:
        """Start the work if it falls to this instance. Once it is done, return what follows."""
        membership, peers = layout.membership, self._peers
        if not peers.is_leader:
            self._stop_work()
        elif self._work is None:
            if all(
                note.version >= membership.version for note in (peers.own, *peers.others.values())
            ):
                self._work = asyncio.create_task(self._keep_trying(layout))
        elif self._work.done():
            self._work.result()
            if any(node.unswept for node in membership.nodes):
                return membership.but(nodes=[node.but(unswept=False) for node in membership.nodes])
            return membership.settled()
        return None

    async def _commit(self, layout: Layout, successor: Membership) -> None:
        def edit(membership: Membership) -> Membership:
            return successor if membership == layout.membership else membership

        try:
            await self._changes.make(edit, source="migration")
        except Refusal as refusal:
            self._complain(str(refusal))
            await asyncio.sleep(RETRY_SECONDS)

    async def _keep_trying(self, layout: Layout) -> None:
        while True:
            try:
                return await self._try(layout)
            except (HttpError, NodeUnfit, OSError) as error:
                self._complain(str(error))
                await asyncio.sleep(RETRY_SECONDS)

    async def _try(self, layout: Layout) -> None:
        unswept = [node for node in layout.membership.nodes if node.unswept]
        arrears = self._cluster.arrears
        for node in unswept:
            account = arrears.accounts[node.name]
            if account.twin:
                raise NodeUnfit(f"{node.name} is the same server as {account.twin}; remove it")
            if (endpoint := arrears.endpoint(account)) is None:
                raise NodeUnfit(f"{node.name} is down; it must come up, or be removed")
            if count := await self._clients.sweep(endpoint):
                log.info("deleted %d old keys from node %s", count, node.name)
        if not unswept:
            self._mover = Mover(self._cluster, self._clients)
            await self._mover.run()
            log.info("moved %d keys", self._mover.progress.moved)

    def _complain(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning("the transition is held up: %r", trouble)
        self.trouble = trouble

    def _interrupt(self) -> None:
        """Whatever was under way was for a layout that is no longer in force."""
        self._stop_work()
        self._wake.set()

    def _stop_work(self) -> None:
        if self._work:
            self._work.cancel()
        self._work = self._mover = self.trouble = None


def _has_work(membership: Membership) -> bool:
    return membership.transition is not None or any(node.unswept for node in membership.nodes)
