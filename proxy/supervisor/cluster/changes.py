"""The one way in which membership changes: edit, build, commit, and then tell the workers."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial

from config.node import NodeSpec
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.cluster.layout import Layout
from proxy.supervisor.errors import Busy, Invalid, Refusal, StaleVersion, StartError, Unavailable
from proxy.supervisor.state.document import Event, State
from proxy.supervisor.state.membership import Membership, as_spec
from proxy.supervisor.state.summary import describe_change

log = logging.getLogger(__name__)

MAX_WAITING = 256
MAX_ATTEMPTS = 50
# How long a change waits for a new node's first probe, so that the node can be used at once.
FIRST_PROBE_PATIENCE = 0.5

Edit = Callable[[Membership], Membership]
# Takes the old membership, its edit, any ramp and `force`. Adds the transition that is needed.
Planner = Callable[[Membership, Membership, float | None, bool], Awaitable[Membership]]


@dataclass(frozen=True)
class Outcome:
    layout: Layout
    moved: float


class Changes:
    def __init__(self, cluster: Cluster, planner: Planner) -> None:
        self.cluster = cluster
        self.state = State()
        self._home = cluster.home
        self._planner = planner
        self._configured: Sequence[NodeSpec] | None = None
        self._config_waits = False
        self._lock = asyncio.Lock()
        self._waiting = 0

    async def open(self) -> None:
        """Take up the stored membership. Raise StartError if that cannot be done."""
        try:
            await self._catch_up(await self._home.open(), self.cluster.settings.health.timeout)
        except Invalid as refusal:
            raise StartError(
                f"the stored membership does not suit these `ring` settings: {refusal}. "
                "Start with the previous ones, and change the weights first"
            ) from None
        except Refusal as refusal:
            raise StartError(str(refusal)) from None

    async def reshape(self) -> None:
        """Build the rings again, if reloaded settings place keys differently."""
        async with self._lock:
            if state := await self._home.reshape():
                blank = Layout.blank(self.cluster.settings.ring.build_placement())
                layout, _ = await asyncio.to_thread(blank.successor, state.membership)
                await self._adopt(state, layout, FIRST_PROBE_PATIENCE)

    async def configure(self, nodes: Sequence[NodeSpec] | None) -> bool:
        """Apply what was edited in the configured list, which is None if there is no such list.

        Return False if the list has no say, because the membership is shared and already seeded.
        """
        self._configured = nodes
        if not self._home.takes_config:
            return False

        async def edit(state: State, only_the_dead: bool = False) -> State:
            if nodes is None or not self._home.takes_config:
                return state
            wanted = nodes
            if only_the_dead:
                dead = self.cluster.unusable - {node.name for node in nodes}
                wanted = [node for node in state.configured if node.name not in dead]
            membership = state.membership.reconfigure(state.configured, wanted)
            return state.but(membership=await self._plan(state, membership), configured=wanted)

        was_waiting, self._config_waits = self._config_waits, False
        try:
            await self._transact(edit, "config", dry_run=False)
        except Busy as busy:
            self._config_waits = True
            if not was_waiting:
                when = (
                    "the transition has ended" if self.state.membership.transition else "they can"
                )
                log.warning("edits of `nodes` will be applied when %s: %s", when, busy)
            # The transition may be waiting for a dead node that these edits remove.
            with contextlib.suppress(Busy):
                await self._transact(partial(edit, only_the_dead=True), "config", dry_run=False)
        return True

    async def follow_replicas(self) -> None:
        """Take up `ring.replicas` once every live instance has that number, and no keys move."""
        wanted, membership = self.cluster.settings.ring.replicas, self.state.membership
        peers = self._home.peers
        is_agreed = peers.in_touch and all(n.replicas == wanted for n in peers.others.values())
        if is_agreed and membership.version and membership.replicas != wanted:
            with contextlib.suppress(Busy):
                await self.make(lambda latest: latest.but(replicas=wanted), source="config")

    async def make(
        self,
        edit: Edit,
        *,
        source: str,
        versions: Container[int] | None = None,
        dry_run: bool = False,
        ramp_seconds: float | None = None,
        force: bool = False,
    ) -> Outcome:
        """Make a change, if the version is among `versions`, and wait until every worker has it."""

        async def checked_edit(state: State) -> State:
            version = state.membership.version
            if versions is not None and version not in versions:
                raise StaleVersion(
                    f"the version is now {version}; read the nodes again", "If-Match"
                )
            membership = await self._plan(state, edit(state.membership), ramp_seconds, force)
            if source == "dns":  # so that a configured list that takes over replaces these nodes
                state = state.but(
                    configured=[as_spec(node) for node in membership.nodes if not node.draining]
                )
            return state.but(membership=membership)

        return await self._transact(checked_edit, source, dry_run)

    async def replace(self, old: Membership, new: Membership, source: str) -> None:
        """Commit a membership that needs no planning, unless `old` is no longer the latest."""

        async def edit(state: State) -> State:
            return state.but(membership=new) if state.membership == old else state

        await self._transact(edit, source, dry_run=False)

    async def end_transitions(self) -> None:
        """Run for ever, ending each transition when its time is up, and doing what waited."""

        def end_if_due(membership: Membership) -> Membership:
            ends = membership.transition and membership.transition.ends
            return membership.settled() if ends and ends <= time.time() else membership

        while True:
            await asyncio.sleep(0.2)
            membership = self.state.membership
            try:
                if end_if_due(membership) is not membership:
                    await self.make(end_if_due, source="timer")
                elif self._config_waits:
                    await self.configure(self._configured)
                    await asyncio.sleep(0.3)
                await self.follow_replicas()
            except Refusal as refusal:
                log.error("a change that was due has failed: %s", refusal)
                await asyncio.sleep(5)

    async def _plan(
        self, state: State, new: Membership, ramp_seconds: float | None = None, force: bool = False
    ) -> Membership:
        if new.nodes and not state.membership.version:
            new = new.but(replicas=self.cluster.settings.ring.replicas)
        new.check_growth(state.membership, self.cluster.settings.backend)
        return await self._planner(state.membership, new, ramp_seconds, force)

    async def _transact(
        self, edit: Callable[[State], Awaitable[State]], source: str, dry_run: bool
    ) -> Outcome:
        if self._waiting >= MAX_WAITING:
            raise Unavailable(f"{MAX_WAITING} changes are already waiting; try again later")
        self._waiting += 1
        try:
            async with self._lock:
                for attempt in range(MAX_ATTEMPTS):
                    if outcome := await self._attempt(edit, source, dry_run):
                        return outcome
                    await asyncio.sleep(random.uniform(0, min(0.01 * attempt, 0.1)))
                raise Unavailable("other instances keep changing the membership; try again later")
        finally:
            self._waiting -= 1

    async def follow_others(self) -> None:
        """Run for ever, taking up the changes that other instances make."""
        peers = self._home.peers
        while True:
            await (asyncio.sleep(0.5) if peers.own.trouble else self._home.wait_for_change())
            try:
                async with self._lock:
                    await self._catch_up(await self._home.latest())
                await self.configure(self._configured)
            except Refusal as refusal:
                if not (peers.own.trouble or peers.trouble):
                    log.error("serving on the last ring: %s", refusal)
                peers.tell(trouble=str(refusal))
            else:
                peers.tell(trouble=None)

    async def _attempt(
        self, edit: Callable[[State], Awaitable[State]], source: str, dry_run: bool
    ) -> Outcome | None:
        """Return None if another instance has made a change meanwhile."""
        await self._catch_up(await self._home.latest())
        state, layout, moved = await edit(self.state), self.cluster.layout, 0.0
        old, new = layout.membership, state.membership
        if state.uses_replicas_or_zones and (outdated := self._home.peers.outdated):
            raise Busy(f"instance {outdated} runs 0.1.0; upgrade it before using zones or replicas")
        if new != old:
            new = new.but(version=old.version + 1)
            layout, moved = await asyncio.to_thread(layout.successor, new)
            summary = describe_change(old, new)
            event = Event(version=new.version, source=source, summary=summary, moved=moved)
            state = state.after(event, new)
        if not dry_run and (state != self.state or not self._home.is_written):
            if not await self._home.commit(state):
                return None
            await self._adopt(state, layout, FIRST_PROBE_PATIENCE)
        return Outcome(layout, moved)

    async def _catch_up(self, state: State, patience: float = FIRST_PROBE_PATIENCE) -> None:
        layout = self.cluster.layout
        if state.membership != layout.membership:
            if not layout.membership.version:
                log.info("resuming at version %d", state.membership.version)
                self.state = state
            layout, _ = await asyncio.to_thread(layout.successor, state.membership)
        await self._adopt(state, layout, patience)

    async def _adopt(self, state: State, layout: Layout, patience: float) -> None:
        known, self.state = self.state.membership.version, state
        if layout is not self.cluster.layout:
            await self.cluster.adopt(layout, patience)
            for event in state.history:
                if event.version > known:
                    log.info(
                        "version %d (%s): %s; %.1f%% of keys move",
                        *(event.version, event.source, event.summary, 100 * event.moved),
                    )
