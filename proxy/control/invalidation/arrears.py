"""Which nodes have missed invalidations, and bringing them up to date."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable
from urllib.parse import quote

from config.settings import Settings
from proxy.control.errors import Unavailable
from proxy.control.health import Health
from proxy.control.invalidation.accounts import (
    UNKNOWN,
    Account,
    Lag,
    cache_accounts,
    store_accounts,
)
from proxy.control.invalidation.courier import Courier
from proxy.control.invalidation.journal import EVERY_NODE, Entry, Journal
from proxy.control.membership import Member
from proxy.http.answers import HttpError
from proxy.link.dialing import Endpoint

log = logging.getLogger(__name__)

REPLAY_BATCH = 128
REPLAY_WIDTH = 8
RETRY_SECONDS = 1


class Arrears:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        courier: Courier,
        health: Health,
        on_change: Callable[[], None],
    ) -> None:
        self.journal = journal
        self.courier = courier
        self.accounts: dict[str, Account] = {}
        self._purge = settings.purge
        self._is_store = settings.backend != "http"
        self._can_sweep = settings.moves_keys
        self._health = health
        self._on_change = on_change

    def follow(self, nodes: Iterable[Member]) -> None:
        """Remember where the servers that have left were, and look up those that have come.

        Call when the members change, and when one's host name leads to another server.
        """
        members, old = [(node, self._health.of(node)) for node in nodes], self.accounts
        self.accounts = (
            store_accounts(members, self.journal) if self._is_store else cache_accounts(members)
        )
        arrivals, in_use = [], set()
        for name, new in self.accounts.items():
            if name in old and old[name].identities == new.identities:
                self.accounts[name] = kept = old.pop(name)
                kept.node, kept.endpoint, kept.twin = new.node, new.endpoint, new.twin
                in_use |= kept.identities
            else:
                arrivals.append(new)
        for account in old.values():
            self._stop(account)
            if account.lag is Lag.CURRENT:
                left = account.identities - in_use
                self.journal.set_cursor(
                    [i for i in left if self.journal.cursors.get(i) != UNKNOWN],
                    self.journal.settled,
                )
        for account in arrivals:
            remembered = map(self.journal.cursors.get, account.identities)
            cursor = min((seq for seq in remembered if seq is not None), default=self.journal.head)
            if cursor < self.journal.head and not account.node.unswept:
                self._set_behind(account, cursor)
            else:
                self.journal.set_cursor(account.identities, None)

    def missed(self, account: Account, entry: Entry) -> None:
        """Hold a node out until it has had this entry. The caller must wait for the workers."""
        if self.accounts.get(account.node.name) is not account:
            return  # It has left, and its cursor is from before any entry that is still open.
        if account.lag is Lag.CURRENT:
            log.warning("node %s has missed an invalidation, and is out", account.node.name)
            # It may yet miss others that are on their way to it.
            self._set_behind(account, min(entry.seq - 1, self.journal.settled))
        else:
            self._set_behind(account, min(entry.seq - 1, account.cursor))

    def forgive(self, account: Account) -> None:
        """The node has been emptied, or has caught up."""
        account.lag = Lag.CURRENT
        self.journal.set_cursor(account.identities, None)
        self._on_change()

    def declare_emptied(self, name: str) -> None:
        self._stop(self.accounts[name])
        self.forgive(self.accounts[name])
        log.info("node %s was emptied, so what it missed is forgotten", name)

    def has_fallen_off(self, account: Account) -> bool:
        return account.lag is not Lag.CURRENT and account.cursor < self.journal.floor

    def reason(self, name: str) -> str | None:
        account = self.accounts.get(name)
        if account is not None and account.twin:
            return f"the node is the same server as {account.twin}; remove it, or correct it"
        if account is None or account.lag is Lag.CURRENT:
            return None
        if self.has_fallen_off(account) and not self._can_sweep:
            return (
                "the node has missed more than the journal keeps; "
                f"empty it, and then DELETE /nodes/{quote(name, safe='')}/invalidations"
            )
        return "the node has invalidations to catch up on"

    async def pending(self, name: str) -> int:
        account = self.accounts.get(name)
        if account is None or account.lag is Lag.CURRENT:
            return 0
        if not self._is_store:
            return self.journal.head - account.cursor
        return await self.journal.count(name, account.cursor)

    async def peek(self, name: str, limit: int) -> list[Entry]:
        """The first entries that a node has yet to get."""
        account = self.accounts[name]
        if account.lag is Lag.CURRENT:
            return []
        return await self.journal.read(
            self._addressee(account), account.cursor, self.journal.head, limit
        )

    def endpoint(self, account: Account) -> Endpoint | None:
        """Where to send to, if the node is a member and is up."""
        if self.accounts.get(account.node.name) is not account:
            return None
        return None if self._health.of(account.node).fault else account.endpoint

    async def send(self, account: Account, entry: Entry) -> int | None:
        """The node's answer, or None if it is down or stays silent."""
        endpoint = self.endpoint(account)
        return await self.courier.deliver(endpoint, entry.payload) if endpoint else None

    def start_replays(self) -> list[asyncio.Task[None]]:
        """Begin to catch up each node that can be. Call often."""
        started, now = [], asyncio.get_running_loop().time()
        for account in self.accounts.values():
            due = account.lag is Lag.BEHIND and now >= account.not_before
            if (
                due
                and self.endpoint(account)
                and (self._can_sweep or not self.has_fallen_off(account))
            ):
                # New entries go straight to it from now on, so the replay has an end.
                account.lag = Lag.CATCHING_UP
                account.task = asyncio.create_task(self._catch_up(account, self.journal.head))
                started.append(account.task)
        return started

    def close(self) -> None:
        for account in self.accounts.values():
            self._stop(account)
        self.courier.close_idle()

    async def _catch_up(self, account: Account, until: int) -> None:
        start = account.cursor
        if await (
            self._sweep(account)
            if self.has_fallen_off(account)
            else self._replay(account, start, until)
        ):
            log.info("node %s has caught up on what it missed", account.node.name)
            self.forgive(account)
            if not self._is_store and self._purge.repeat_after:
                account.task = asyncio.create_task(self._repeat(account, start, until))

    async def _repeat(self, account: Account, start: int, until: int) -> None:
        """A cache that was frozen may finish its old fetches after the replay."""
        with self.journal.keeping(start):
            await asyncio.sleep(self._purge.repeat_after)
            await self._replay(account, max(start, self.journal.floor), until)

    async def _sweep(self, account: Account) -> bool:
        with contextlib.suppress(HttpError):
            if endpoint := self.endpoint(account):
                count = await self.courier.sweep(endpoint)
                log.info("deleted %d old keys from node %s", count, account.node.name)
                return True
        return self._try_later(account, account.cursor)

    async def _replay(self, account: Account, cursor: int, until: int) -> bool:
        while cursor < until:
            reached = await self._replay_batch(account, cursor, until)
            if reached is None:
                return self._try_later(account, cursor)
            cursor = reached
            if account.lag is Lag.CATCHING_UP:
                account.cursor = cursor
                self.journal.set_cursor(account.identities, cursor)
        return True

    async def _replay_batch(self, account: Account, cursor: int, until: int) -> int | None:
        """Return the new cursor, or None if the node has not had the whole batch."""
        try:
            entries = await self.journal.read(self._addressee(account), cursor, until, REPLAY_BATCH)
        except Unavailable:
            return None
        if cursor < self.journal.floor:  # The journal has overflowed under a slow replay.
            return None
        statuses: set[int | None] = set()
        for start in range(0, len(entries), REPLAY_WIDTH):
            some = entries[start : start + REPLAY_WIDTH]
            statuses.update(await asyncio.gather(*(self.send(account, entry) for entry in some)))
            if None in statuses:
                return None
        if refusals := statuses.difference(self._purge.ok):
            log.error("node %s answered replayed purges with %s", account.node.name, refusals)
        return entries[-1].seq if entries else until

    def _addressee(self, account: Account) -> str:
        return account.node.name if self._is_store else EVERY_NODE

    def _try_later(self, account: Account, cursor: int) -> bool:
        self._set_behind(account, cursor)
        account.not_before = asyncio.get_running_loop().time() + RETRY_SECONDS
        return False

    def _set_behind(self, account: Account, cursor: int) -> None:
        self._stop(account)
        account.lag, account.cursor = Lag.BEHIND, cursor
        account.lapses += 1
        self.journal.set_cursor(account.identities, cursor)
        self._on_change()

    def _stop(self, account: Account) -> None:
        if account.task and account.task is not asyncio.current_task():
            account.task.cancel()
        account.task = None
