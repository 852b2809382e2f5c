"""Which nodes have missed invalidations, and so must get no requests."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from urllib.parse import quote

from config.settings import Settings
from proxy.net.dialing import Endpoint
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.health.health import Health
from proxy.supervisor.hints.absences import Absences
from proxy.supervisor.hints.journal import EVERY_NODE, Entry, Journal
from proxy.supervisor.hints.shared import SharedHints
from proxy.supervisor.state.database import Database
from proxy.supervisor.state.membership import Member, Membership
from proxy.supervisor.state.peers import Peers

log = logging.getLogger(__name__)

# The cursor of a store with no stamp while its node's writes go elsewhere, which nothing records.
UNKNOWN = -1
# How long after an instance has said that it knows of a change its workers may not.
SWITCH_SECONDS = 2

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


@dataclass
class Leaver:
    """A cache that has left, but that an instance with an older ring may still be using."""

    endpoint: Endpoint
    version: int
    until: float


class Accounts:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        shared: SharedHints | None,
        health: Health,
        peers: Peers,
        database: Database,
        on_change: Callable[[], None],
    ) -> None:
        self.journal = journal
        self.shared = shared
        self.by_name: dict[str, Account] = {}
        self.leavers: list[Leaver] = []
        self.own_mark = f"held/{peers.id}"
        self._is_store = settings.backend != "http"
        self._can_wipe = settings.moves_keys
        self.absences = (
            Absences(journal, shared, peers, self.own_mark)
            if shared and not self._is_store
            else None
        )
        self._database = database
        # The keys of the accounts that had hints in etcd when this instance last ran.
        facts = database.facts if shared else ()
        self._hinted = {name.removeprefix(HINTED) for name in facts if name.startswith(HINTED)}
        self._health = health
        self._peers = peers
        self._on_change = on_change

    @property
    def _shares_purges(self) -> bool:
        return self.absences is not None and self._peers.any_takes_purges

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
                elif self._shares_purges and addresses and str(new.node.target) not in addresses:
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
        if self.absences and (old or arrivals or not addresses):
            self.absences.follow(in_use, [account.identities for account in arrivals])

    def _open(self, node: Member, last: Account | None) -> Account:
        monitor = self._health.of(node)
        if not self._is_store:  # A cache may come back under another name, or at another address.
            places = (f"address {at}" for at in (node.target, *monitor.servers[:1]))
            return Account(node, EVERY_NODE, f"name {node.name}", *places)
        key = f"store {node.store_id}"
        if self._can_wipe:
            return Account(node, node.store_id, key)
        # With no stamp to go by, a store is the server at which its node last answered.
        if monitor.endpoint:
            return Account(node, node.store_id, key, f"address {monitor.servers[0]}")
        return Account(node, node.store_id, key, *(last.identities if last else ()))

    def _close(self, account: Account, in_use: set[str], kept: set[str], version: int) -> None:
        account.stop()
        left, journal = account.identities - in_use, self.journal
        if account.lag is Lag.CURRENT:
            journal.set_cursor(account.identities - kept, journal.settled)
        if self._is_store and not self._can_wipe:
            is_owed = account.key in left and self.has_hints(account)
            journal.set_cursor((account.identities if is_owed else left) - {account.key}, UNKNOWN)
        if self._shares_purges and account.endpoint and f"address {account.node.target}" in left:
            self.leavers.append(
                Leaver(account.endpoint, version, time.monotonic() + SWITCH_SECONDS)
            )

    async def share_changes(self) -> None:
        """Call after `follow`, and now and then in case that failed."""
        if self.absences and self.absences.has_news and self._shares_purges:
            owed = (a for a in self.by_name.values() if a.new_in and a.lag is not Lag.CURRENT)
            await self.absences.share({account.key for account in owed})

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
        now = time.monotonic()
        self._forget_hinted()
        for account in self.by_name.values():
            if account.new_in and not self._peers.lagging(min(account.new_in, version)):
                account.new_in = 0
                self._on_change()
        for leaver in self.leavers:
            if self._peers.lagging(min(leaver.version, version)):
                leaver.until = now + SWITCH_SECONDS
        self.leavers = [leaver for leaver in self.leavers if leaver.until > now]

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
        if self.is_beyond_replay(account) and not self._can_wipe:
            if self._is_store:
                return f"the node has missed writes that the journal does not have; {way_out}"
            return f"the node has missed more than the journal keeps; {way_out}"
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
        if account.lag is Lag.CURRENT:
            return count
        if not self._is_store:
            return count + self.journal.head - account.cursor
        return count + await self.journal.count(account.addressee, account.cursor)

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
