"""Seeing a transition of stores through: admit the nodes that join, move the keys, and end it.

Only the leader does this, and only once every instance has the ring.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import replace

from proxy.control.changes import Changes
from proxy.control.errors import Refusal
from proxy.control.layout import Layout
from proxy.control.membership import Member, Membership
from proxy.control.state.peers import Progress
from proxy.control.stores import recovery
from proxy.control.stores.admission import Finding, Holds, examine
from proxy.control.stores.mover import STRAY, Mover
from proxy.control.stores.moves import Whereabouts, finish, in_epoch, take_over
from proxy.control.stores.stamp import fresh_count
from proxy.control.stores.stamps import Stamps
from proxy.http.answers import HttpError
from proxy.stores.base import Failure, unfit
from ring import check_weights

log = logging.getLogger(__name__)

BUSY_INTERVAL = 0.1
RETRY_SECONDS = 0.5


class Migration:
    def __init__(self, changes: Changes, stamps: Stamps) -> None:
        self._changes = changes
        self._cluster = cluster = changes.cluster
        self._stamps = stamps
        self._peers = cluster.peers
        self._placement = cluster.settings.ring.build_placement()
        self._progress = Progress()
        self._work: asyncio.Task[Membership] | None = None
        cluster.on_new_layout = self._stop_work

    async def run(self) -> None:
        cluster = self._cluster
        try:
            while True:
                layout = cluster.layout
                await self.recover()
                has_work = layout.membership.transition or layout.membership.joiners
                if not (has_work and self._may_work(layout)):
                    self._stop_work()
                elif self._work is None:
                    self._work = asyncio.create_task(self._keep_trying(layout))
                    self._work.add_done_callback(lambda _: cluster.changed.notify())
                elif self._work.done():
                    await self._commit(layout, self._work.result(), "migration")
                progress = self._progress.model_copy(deep=True) if self._work else None
                self._peers.tell(progress=progress)
                if layout is cluster.layout:
                    await cluster.changed.wait(BUSY_INTERVAL if has_work else 0.5)
        finally:
            self._stop_work()

    async def recover(self) -> None:
        """Correct the membership, if the stamps show it to be wrong. That may take two steps."""
        for _ in range(2):
            layout = self._cluster.layout
            await self._recover_once()
            if layout is self._cluster.layout:
                return

    async def _recover_once(self) -> None:
        cluster, stamps = self._cluster, self._stamps
        layout, membership = cluster.layout, cluster.layout.membership
        if not self._peers.is_leader or self._peers.outdated or self._peers.trouble:
            return
        found = {name: k.stamp for name, k in stamps.keepers.items() if k.stamp}
        if top := stamps.ahead:
            new = recovery.catch_up(membership, found, top, not stamps.strangers, self._placement)
        else:
            # What another instance finds at its address may be the member's own contents.
            in_use = {store for note in self._peers.others.values() for store in note.servers}
            found = {
                name: stamp
                for name, stamp in found.items()
                if (store := membership.by_name[name].store_id) != stamp.store
                and store not in in_use
            }
            unused = {
                name
                for name in found
                if not (stamps.keepers[name].known.run or cluster.accounts.reason(name))
            }
            new = recovery.follow_contents(
                membership, found, cluster.leaving, unused, self._placement
            )
        if new != membership and not (stamps.strangers and new.epoch > (top or membership).epoch):
            await self._commit(layout, new, "stamps")

    def _may_work(self, layout: Layout) -> bool:
        cluster = self._cluster
        is_current = layout is cluster.layout and cluster.is_agreed
        return is_current and self._peers.is_leader and not self._stamps.ahead

    async def _commit(self, layout: Layout, successor: Membership, source: str) -> None:
        try:
            await self._changes.replace(layout.membership, successor, source)
        except Refusal as refusal:
            self._complain(str(refusal))
            await asyncio.sleep(RETRY_SECONDS)

    async def _keep_trying(self, layout: Layout) -> Membership:
        """Return the membership that follows."""
        while True:
            began = time.monotonic()
            try:
                return await self._step(layout)
            except HttpError as error:
                self._complain(str(error))
            # Each try may list millions of keys.
            await asyncio.sleep(min(RETRY_SECONDS + time.monotonic() - began, 30))

    async def _step(self, layout: Layout) -> Membership:
        membership, where = layout.membership, Whereabouts.of(layout.membership)
        if where.tidying:
            await self._tidy(layout)
            new, where = membership.but(is_tidy=True), replace(where, tidying=False)
            return finish(membership, new, where, self._placement)
        if membership.joiners:
            return await self._admit(layout)
        mover = self._mover(layout)
        await mover.empty(self._sources(membership), lambda node, key: _owner(layout, node, key))
        log.info("moved %d keys", self._progress.moved)
        found = {prefix.decode(errors="ignore") for prefix in mover.foreign_prefixes}
        if new_prefixes := found - set(membership.foreign_prefixes):
            log.warning(
                "keys that begin with %s are another pool's from now on", sorted(new_prefixes)
            )
        return in_epoch(membership, membership.settled().but(foreign_prefixes=sorted(found)))

    def _check(self, layout: Layout) -> None:
        has_lapsed = bool(self._stamps.keepers) and time.perf_counter() > self._stamps.lease
        if not self._may_work(layout) or (has_lapsed and not layout.membership.joiners):
            raise unfit("this instance is not sure that it still leads")

    def _mover(self, layout: Layout) -> Mover:
        return Mover(
            self._cluster, self._stamps.clients, self._progress, lambda: self._check(layout)
        )

    def _sources(self, membership: Membership) -> list[str]:
        """The nodes that may hold keys which they no longer own."""
        where = Whereabouts.of(membership)
        if where.strays or where.holders:
            return list(membership.by_name)
        was, now = (check_weights(w, self._placement) for w in (where.before, membership.weights))
        some_gain = any(points > was.get(name, 0) for name, points in now.items())
        return [n for n in was if n in membership.by_name and (some_gain or now.get(n, 0) < was[n])]

    async def _tidy(self, layout: Layout) -> None:
        for name in list(self._stamps.keepers):
            await self._stamps.clients.wipe(
                *(name, self._cluster.usable_endpoint(name), "stray", STRAY),
                check=lambda: self._check(layout),
                wanted=lambda key, name=name: layout.holder(key) != name,  # type: ignore[misc]
            )

    async def _admit(self, layout: Layout) -> Membership:
        """Admit every node that can be. Raise HttpError if none can."""
        membership = layout.membership
        is_quiet = membership.transition is not None and membership.transition.holds_writes
        if is_quiet:
            await self._stamps.refresh()
        findings = await self._examine(membership)
        new, where = membership, Whereabouts.of(membership)
        heirs: dict[str, str] = {}
        for node, finding in findings:
            stamp = finding.reading.stamp
            if finding.needs_quiet and not is_quiet:
                continue
            if finding.member:
                heirs.setdefault(finding.member.name, node.name)
            elif finding.holds is Holds.GOOD_KEYS and stamp and stamp.store not in new.by_store:
                new = new.update(node.name, id=stamp.store, unswept=False)
                where = replace(where, strays=True)
            elif not is_quiet:  # Writes must not wait for this.
                with self._holding_up(node):
                    if await self._prepare(layout, node, finding):
                        where = replace(where, strays=True)
                    new = new.update(node.name, unswept=False, keys=None)

        new = finish(membership, new, where, self._placement)
        if heirs:
            new = in_epoch(membership, take_over(new, heirs, self._placement))
        if new.transition and not is_quiet and any(finding.needs_quiet for _, finding in findings):
            new = in_epoch(membership, new.but(transition=new.transition.but(holds_writes=True)))
        if new == membership:
            raise unfit("; ".join(f"{n}: {why}" for n, why in self._progress.refused.items()))
        return new

    async def _examine(self, membership: Membership) -> list[tuple[Member, Finding]]:
        findings: list[tuple[Member, Finding]] = []
        for node in membership.joiners:
            with self._holding_up(node):
                if (address := self._stamps.address_of(node)) is None:
                    raise unfit(f"{self._cluster.trouble(node)}; it must come up, or be removed")
                finding = await examine(
                    self._stamps, membership, node, address, self._cluster.leaving
                )
                if finding.holds in (Holds.UNKNOWN_KEYS, Holds.A_MEMBERS_KEYS):
                    raise unfit(finding.words)
                findings.append((node, finding))
        return findings

    @contextlib.contextmanager
    def _holding_up(self, node: Member) -> Iterator[None]:
        """What goes wrong in the block keeps this one node out."""
        try:
            yield
        except HttpError as error:
            self._progress.refused[node.name] = str(error)
        else:
            self._progress.refused.pop(node.name, None)

    async def _prepare(self, layout: Layout, node: Member, finding: Finding) -> bool:
        """Deal with the node's keys, and stamp it. Return whether it still holds some."""
        stamps, clients, at = self._stamps, self._stamps.clients, finding.endpoint
        if finding.holds is Holds.WANTED_KEYS:
            await self._mover(layout).take_in(
                node.name, at, lambda _, key: _home(layout, node, key)
            )
        elif finding.holds is not Holds.NOTHING:
            reason = "returned" if finding.holds is Holds.OLD_KEYS else "operator"
            await clients.wipe(node.name, at, reason, finding.words, lambda: self._check(layout))
        with contextlib.closing(await clients.connect(at)) as connection:
            reading = await clients.read_stamp(connection)
            if (
                reading.stamp
                and reading.stamp.pool == stamps.pool
                and reading.stamp != finding.reading.stamp
            ):
                raise unfit("the node is being stamped under another name")
            count = fresh_count(reading.count, *stamps.counts(node.store_id, at.run).values())
            stamp = stamps.blank_stamp(node).but(
                run=at.run, resumed=count, base=count, is_open=True
            )
            self._check(layout)
            if (done := await clients.write_stamp(connection, reading, stamp, count)) is not True:
                raise (
                    HttpError(done.answer)
                    if isinstance(done, Failure)
                    else unfit("its stamp keeps changing")
                )
        return finding.holds is Holds.WANTED_KEYS and not await clients.is_empty(at)

    def _complain(self, trouble: str) -> None:
        if trouble != self._progress.held_up:
            log.warning("the transition is held up: %r", trouble)
        self._progress.held_up = trouble

    def _stop_work(self) -> None:
        """Whatever was under way was for a layout that is no longer in force."""
        if self._work:
            self._work.cancel()
            self._work, self._progress = None, Progress()
            self._peers.tell(progress=None)


def _owner(layout: Layout, node: str, key: bytes) -> str | None:
    """Where a key on a member belongs. None if no read could have found it there."""
    owner = layout.after.ring.owner(key)
    assert layout.membership.transition is not None
    may_hold = owner == node or layout.membership.transition.strays or layout.holder(key) == node
    return owner if may_hold else None


def _home(layout: Layout, joiner: Member, key: bytes) -> str:
    """The member that takes a key's writes while a node joins; failing that, the joiner."""
    for name in (layout.holder(key), layout.after.ring.owner(key)):
        if (node := layout.membership.by_name.get(name)) and not node.unswept:
            return name
    return joiner.name
