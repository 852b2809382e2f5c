"""Letting in the stores that join, once what they hold has been dealt with."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from proxy.net.failures import Failure, NodeError, unfit
from proxy.supervisor.state.membership import Member, Membership
from proxy.supervisor.state.peers import Progress
from proxy.supervisor.stores.cluster import StoreCluster
from proxy.supervisor.stores.examination import Finding, Holds, examine
from proxy.supervisor.stores.mover import Mover
from proxy.supervisor.stores.moves import Whereabouts, finish, in_epoch, take_over
from proxy.supervisor.stores.stamp import fresh_count
from proxy.supervisor.stores.stamps import Stamps


class Admission:
    """For the layout in force. `check` raises NodeError once this instance must stop."""

    def __init__(
        self, cluster: StoreCluster, stamps: Stamps, progress: Progress, check: Callable[[], None]
    ) -> None:
        self._cluster = cluster
        self._stamps = stamps
        self._layout = cluster.layout
        self._progress = progress
        self._check = check

    async def admit(self) -> Membership:
        """The membership with every node admitted that can be. Raise NodeError if none can.

        A finding that one write could prove wrong is acted on in a second round, in which
        writes wait. Nothing slow is done in that round.
        """
        old, placement = self._layout.membership, self._layout.after.view.placement
        is_quiet = old.transition is not None and old.transition.holds_writes
        if is_quiet:
            await self._stamps.refresh()
        findings = await self._examine_all()
        new, where = old, Whereabouts.of(old)
        heirs: dict[str, str] = {}
        lacking = old.epoch + 1
        for node, finding in findings:
            stamp = finding.reading.stamp
            if finding.needs_quiet and not is_quiet:
                continue
            if finding.member:
                heirs.setdefault(finding.member.name, node.name)
            elif finding.holds is Holds.GOOD_KEYS and stamp:
                if new.by_store.get(stamp.store, node) == node:  # or another name has got in first
                    new = new.update(node.name, id=stamp.store, unswept=False, lacking=lacking)
                    where = replace(where, strays=True)
            elif not is_quiet:
                with self._holding_up(node):
                    has_keys = await self._deal_with_keys(node, finding)
                    await self._stamp(node, finding)
                    new = new.update(node.name, unswept=False, keys=None, lacking=lacking)
                    if finding.holds is Holds.WANTED_KEYS:  # Only their primaries have them.
                        new = new.but(doubts=new.doubts + 1)
                    where = replace(where, strays=where.strays or has_keys)

        new = finish(old, new, where, placement)
        if heirs:
            new = take_over(new, heirs, placement)
        if new.transition and not is_quiet and any(finding.needs_quiet for _, finding in findings):
            new = new.but(transition=new.transition.but(holds_writes=True))
        if (new := in_epoch(old, new)) == old:
            raise unfit("; ".join(f"{name}: {why}" for name, why in self._progress.refused.items()))
        return new

    async def _examine_all(self) -> list[tuple[Member, Finding]]:
        membership, leaving = self._layout.membership, self._cluster.leaving
        findings = []
        for node in membership.joiners:
            with self._holding_up(node):
                if (address := self._stamps.address_of(node)) is None:
                    raise unfit(f"{self._cluster.trouble(node)}; it must come up, or be removed")
                finding = await examine(self._stamps, membership, node, address, leaving)
                if finding.holds in (Holds.UNKNOWN_KEYS, Holds.A_MEMBERS_KEYS):
                    raise unfit(finding.words)
                findings.append((node, finding))
        return findings

    @contextlib.contextmanager
    def _holding_up(self, node: Member) -> Iterator[None]:
        """What goes wrong in the block keeps this one node out."""
        try:
            yield
        except NodeError as error:
            self._progress.refused[node.name] = str(error)
        else:
            self._progress.refused.pop(node.name, None)

    async def _deal_with_keys(self, node: Member, finding: Finding) -> bool:
        """Return whether the node still holds some."""
        clients, at = self._stamps.clients, finding.endpoint
        if finding.holds is Holds.WANTED_KEYS:
            mover = Mover(self._cluster, clients, self._progress, self._check)
            await mover.take_in(node.name, at, self._home)
            return not await clients.is_empty(at)
        if finding.holds is not Holds.NOTHING:
            reason = "returned" if finding.holds is Holds.OLD_KEYS else "operator"
            await clients.wipe(node.name, at, reason, finding.words, self._check)
        return False

    def _home(self, joiner: str, key: bytes) -> str:
        """The member that takes a key's writes while a node joins; failing that, the joiner."""
        layout = self._layout
        if layout.membership.is_replicated:
            return layout.replicas.of(key).primary or joiner
        for name in (layout.holder(key), layout.after.ring.owner(key)):
            if (node := layout.membership.by_name.get(name)) and not node.unswept:
                return name
        return joiner

    async def _stamp(self, node: Member, finding: Finding) -> None:
        stamps, clients, run = self._stamps, self._stamps.clients, finding.endpoint.run
        with contextlib.closing(await clients.connect(finding.endpoint)) as connection:
            reading = await clients.read_stamp(connection)
            found = reading.stamp
            if found and found.pool == stamps.pool and found != finding.reading.stamp:
                raise unfit("the node has just been stamped under another name")
            count = fresh_count(reading.count, *stamps.counts(node.store_id, run).values())
            stamp = stamps.blank_stamp(node).but(run=run, resumed=count, base=count, is_open=True)
            self._check()
            if (done := await clients.write_stamp(connection, reading, stamp)) is True:
                await clients.write_count(connection, reading, count)  # or else its keeper will
        if isinstance(done, Failure):
            raise NodeError(done)
        if not done:
            raise unfit("another pool keeps stamping the node")
