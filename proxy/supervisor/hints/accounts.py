"""Which nodes have missed invalidations, and so must get no requests."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from enum import Enum, auto
from urllib.parse import quote

from proxy.net.dialing import Endpoint
from proxy.supervisor.context import PoolContext
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.health.health import Health
from proxy.supervisor.hints.journal import Entry, Journal
from proxy.supervisor.hints.shared import SharedHints
from proxy.supervisor.state.homes import LocalHome
from proxy.supervisor.state.membership import Member, Membership

log = logging.getLogger(__name__)

HINTED = "hinted "  # begins the names of facts in the state file

CATCHING_UP = "the node has invalidations to catch up on"


class Lag(Enum):
    """Where a node is in this instance's journal."""

    CURRENT = auto()
    BEHIND = auto()
    CATCHING_UP = auto()


class Account:
    """A member at one server. Its hints go by its `identities`, of which `key` is the first."""

    def __init__(self, node: Member, addressee: str, key: str, *identities: str) -> None:
        self.node = node
        self.addressee = addressee  # of its entries in the journal
        self.key = key
        self.identities = frozenset([key, *identities])
        self.endpoint: Endpoint | None = None
        self.lag = Lag.CURRENT
        self.cursor = 0  # meaningless while it is current
        self.is_silent = False  # It missed the last invalidation, so clients do not wait for it.
        self.failed_at = 0.0  # when it last gave no answer while etcd took no hints
        self.sharing = 0  # hints that are on their way to etcd
        self.new_in = 0  # the version that brought it, until every instance has that
        self.task: asyncio.Task[None] | None = None
        self.not_before = 0.0

    def stop(self) -> None:
        if self.task and self.task is not asyncio.current_task():
            self.task.cancel()
        self.task = None


class Accounts:
    """A subclass says what a node is known by, and what its coming and going means."""

    BEYOND_REPLAY: str | None  # what is wrong with such a node, if the operator must act

    def __init__(
        self, context: PoolContext, home: LocalHome, health: Health, on_change: Callable[[], None]
    ) -> None:
        database, peers, limit = home.database, home.peers, context.instance.state.journal_entries
        self.journal = Journal(database, limit)
        shared = SharedHints(home.mirror, peers, limit, on_change) if home.mirror else None
        self.shared = shared
        self.by_name: dict[str, Account] = {}
        self.own_mark = f"held/{peers.id}"
        self._database = database
        # The keys of the accounts that had hints in etcd when this instance last ran.
        facts = database.facts if shared else ()
        self._hinted = {name.removeprefix(HINTED) for name in facts if name.startswith(HINTED)}
        self._health = health
        self._peers = peers
        self._on_change = on_change

    def set_limit(self, entries: int) -> None:
        self.journal.limit = entries
        if self.shared:
            self.shared.limit = entries

    def follow(self, membership: Membership) -> None:
        """Remember where the servers that have left were, and look up those that have come.

        Call when the members change, and when one's host name leads to another server.
        """
        self._forget_hinted()
        old, journal = self.by_name, self.journal
        addresses = {str(account.node.target) for account in old.values()}
        self.by_name = {
            node.name: self._open(node, old.get(node.name)) for node in membership.nodes
        }
        arrivals = []
        kept: set[str] = set()
        for name, new in self.by_name.items():
            if name in old and old[name].identities == new.identities:
                self.by_name[name] = old.pop(name)
                kept |= new.identities
            else:
                arrivals.append(new)
                if name in old and str(new.node.target) in addresses:
                    new.new_in = old[name].new_in
                elif (
                    self._announces_arrivals and addresses and str(new.node.target) not in addresses
                ):
                    new.new_in = membership.version
            self.by_name[name].node = new.node
            self.by_name[name].endpoint = self._health.of(new.node).endpoint
        in_use = {identity for account in self.by_name.values() for identity in account.identities}
        for account in old.values():
            self._close(account, in_use, kept, membership.version)
        for account in arrivals:
            remembered = map(journal.cursors.get, account.identities)
            cursor = min((seq for seq in remembered if seq is not None), default=journal.head)
            if cursor < journal.head:
                self.set_behind(account, cursor)
            else:
                journal.set_cursor(account.identities, None)
        if old or arrivals or not addresses:
            self._on_new_members(in_use, arrivals)

    @property
    def _announces_arrivals(self) -> bool:
        """Whether a new node waits until every instance knows of it."""
        return False

    def _on_new_members(self, in_use: set[str], arrivals: list[Account]) -> None:
        pass

    def _open(self, node: Member, last: Account | None) -> Account:
        raise NotImplementedError

    def _close(self, account: Account, in_use: set[str], kept: set[str], version: int) -> None:
        account.stop()
        if account.lag is Lag.CURRENT:
            self.journal.set_cursor(account.identities - kept, self.journal.settled)

    async def share_changes(self) -> None:
        """Call after `follow`, and now and then in case that failed."""

    async def remember(self) -> None:
        """Should this instance start while etcd is down, the nodes with hints there stay out."""
        if (shared := self.shared) and shared.is_loaded:
            hinted = (a for a in self.by_name.values() if shared.of(a.identities))
            with contextlib.suppress(Unavailable):  # It is tried again in a moment.
                await self._database.remember({HINTED + a.key: "" for a in hinted}, HINTED)

    def _forget_hinted(self) -> None:
        if self._hinted and self.shared and self.shared.is_loaded:
            self._hinted.clear()
            self._on_change()

    def review(self, version: int) -> None:
        """Take note of how far the other instances have got. Call often."""
        self._forget_hinted()
        for account in self.by_name.values():
            if account.new_in and not self._peers.lagging(min(account.new_in, version)):
                account.new_in = 0
                self._on_change()

    def is_member(self, account: Account) -> bool:
        return self.by_name.get(account.node.name) is account

    def missed(self, account: Account, entry: Entry) -> None:
        """Hold a node out until it has had this entry. The caller must wait for the workers."""
        if not self.is_member(account):
            # Its cursor is from before any entry that is still open, unless it has a new name.
            for heir in [a for a in self.by_name.values() if a.identities & account.identities]:
                self.missed(heir, entry)
        elif account.lag is Lag.CURRENT:
            # It may yet miss others that are on their way to it.
            self.set_behind(account, min(entry.seq - 1, self.journal.settled))
        else:
            self.set_behind(account, min(entry.seq - 1, account.cursor))

    def set_behind(self, account: Account, cursor: int) -> None:
        account.stop()
        account.lag, account.cursor = Lag.BEHIND, cursor
        self.journal.set_cursor(account.identities, cursor)
        self._on_change()

    def set_current(self, account: Account) -> None:
        account.lag = Lag.CURRENT
        self.journal.set_cursor(account.identities, None)
        self._on_change()

    async def declare_emptied(self, name: str) -> None:
        account = self.by_name[name]
        if self.shared:
            await self.shared.clear(account.identities)
        account.stop()
        account.is_silent = False
        self.set_current(account)
        await self.journal.flush()
        log.info("node %s was emptied, so what it missed is forgotten", name)

    def has_hints(self, account: Account) -> bool:
        if account.lag is not Lag.CURRENT or account.key in self._hinted:
            return True
        return bool(self.shared and self.shared.of(account.identities))

    def has_fallen_off(self, account: Account) -> bool:
        """Whether this instance's journal no longer has all that the node needs of it."""
        return account.lag is not Lag.CURRENT and account.cursor < self.journal.floor

    def is_beyond_replay(self, account: Account) -> bool:
        marks = self.shared.marks(account.identities) if self.shared else ()
        return self.has_fallen_off(account) or "lost" in marks

    def reason(self, name: str) -> str | None:
        account = self.by_name.get(name)
        if account is None:
            return None
        if not self.has_hints(account):
            if late := account.new_in and self._peers.lagging(account.new_in):
                return f"{self._peers.describe(late)} does not yet know to purge the node"
            return None
        way_out = f"empty it, and then DELETE /nodes/{quote(name, safe='')}/invalidations"
        if self.is_beyond_replay(account) and self.BEYOND_REPLAY:
            return f"the node has missed {self.BEYOND_REPLAY}; {way_out}"
        for mark in self.shared.marks(account.identities) if self.shared else ():
            holder = mark.removeprefix("held/")
            if mark not in ("lost", self.own_mark) and holder not in self._peers.others:
                return f"{self._peers.describe(holder)} has its purges; start that, or {way_out}"
        return CATCHING_UP

    async def pending(self, name: str) -> int:
        account, count = self.by_name.get(name), 0
        if account is None:
            return 0
        if self.shared:
            count = max((hints.count for hints in self.shared.of(account.identities)), default=0)
        return count if account.lag is Lag.CURRENT else count + await self._count_own(account)

    async def _count_own(self, account: Account) -> int:
        return await self.journal.count(account.addressee, account.cursor)

    async def peek(self, name: str, limit: int) -> list[Entry]:
        """Some of the entries that a node has yet to get. Those from etcd have no numbers."""
        account, entries = self.by_name[name], []
        if account.lag is not Lag.CURRENT:
            entries = await self.journal.read(
                account.addressee, account.cursor, self.journal.head, limit
            )
        if self.shared:
            with contextlib.suppress(ValueError):
                _, payloads = self.shared.next_batches(account.identities, limit)
                entries += [Entry(0, account.addressee, payload) for payload in payloads]
        return entries[:limit]

    def close(self) -> None:
        for account in self.by_name.values():
            account.stop()
