"""The accounts of caches. Every one of them needs every purge, even while it is out of the pool."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from proxy.net.dialing import Endpoint
from proxy.supervisor.context import PoolContext
from proxy.supervisor.health.health import Health
from proxy.supervisor.hints.absences import Absences
from proxy.supervisor.hints.accounts import Account, Accounts, Lag
from proxy.supervisor.hints.journal import EVERY_NODE
from proxy.supervisor.state.homes import LocalHome
from proxy.supervisor.state.membership import Member

# How long after an instance has said that it knows of a change its workers may not.
SWITCH_SECONDS = 2


@dataclass
class Leaver:
    """A cache that has left, but that an instance with an older ring may still be using."""

    endpoint: Endpoint
    version: int
    until: float


class CacheAccounts(Accounts):
    BEYOND_REPLAY = "more than the journal keeps"

    def __init__(
        self, context: PoolContext, home: LocalHome, health: Health, on_change: Callable[[], None]
    ) -> None:
        super().__init__(context, home, health, on_change)
        self.leavers: list[Leaver] = []
        shared = self.shared
        self.absences = (
            Absences(self.journal, shared, home.peers, self.own_mark) if shared else None
        )

    @property
    def _announces_arrivals(self) -> bool:
        return self.absences is not None and self._peers.any_takes_purges

    def _on_new_members(self, in_use: set[str], arrivals: list[Account]) -> None:
        if self.absences:
            self.absences.follow(in_use, [account.identities for account in arrivals])

    def _open(self, node: Member, last: Account | None) -> Account:
        """A cache may come back under another name, or at another address."""
        places = (f"address {at}" for at in (node.target, *self._health.of(node).servers[:1]))
        return Account(node, EVERY_NODE, f"name {node.name}", *places)

    def _close(self, account: Account, in_use: set[str], kept: set[str], version: int) -> None:
        super()._close(account, in_use, kept, version)
        has_left = f"address {account.node.target}" in account.identities - in_use
        if self._announces_arrivals and account.endpoint and has_left:
            until = time.monotonic() + SWITCH_SECONDS
            self.leavers.append(Leaver(account.endpoint, version, until))

    async def share_changes(self) -> None:
        if self.absences and self.absences.has_news and self._announces_arrivals:
            owed = (a for a in self.by_name.values() if a.new_in and a.lag is not Lag.CURRENT)
            await self.absences.share({account.key for account in owed})

    def review(self, version: int) -> None:
        super().review(version)
        now = time.monotonic()
        for leaver in self.leavers:
            if self._peers.lagging(min(leaver.version, version)):
                leaver.until = now + SWITCH_SECONDS
        self.leavers = [leaver for leaver in self.leavers if leaver.until > now]

    async def _count_own(self, account: Account) -> int:
        return self.journal.head - account.cursor
