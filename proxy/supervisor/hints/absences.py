"""What etcd is told of caches that leave and arrive, so that none escapes a purge that way."""

import asyncio
import contextlib

from proxy.supervisor.errors import Unavailable
from proxy.supervisor.hints.journal import Journal
from proxy.supervisor.hints.shared import Identities, SharedHints
from proxy.supervisor.state.peers import Peers


class Absences:
    """`own_mark` makes a cache that returns wait for the replay of this instance's journal."""

    def __init__(self, journal: Journal, shared: SharedHints, peers: Peers, own_mark: str) -> None:
        self._journal = journal
        self._shared = shared
        self._peers = peers
        self._own_mark = own_mark
        self._away: set[str] = set()  # the identities of former caches
        self._unmarked: set[str] = set()
        self._arrivals: set[Identities] = set()
        self.has_news = False  # for `share`
        self._marking = asyncio.Lock()

    def follow(self, in_use: set[str], arrivals: list[Identities]) -> None:
        self._away = self._journal.cursors.keys() - in_use
        self._unmarked, self.has_news = set(self._away), True
        self._arrivals = {each for each in self._arrivals.union(arrivals) if each <= in_use}

    async def share(self, returned: set[str]) -> None:
        """Tell etcd of a change. `returned` has the new caches that this journal has purges for."""
        if not self._is_in_touch:
            return
        journal, self.has_news = self._journal, False
        missed = {i for i in self._away if (journal.cursors.get(i) or 0) < journal.head}
        try:
            await self._mark(returned | missed)
            for identities in list(self._arrivals):
                await self._shared.spread(identities)
                self._arrivals.discard(identities)
            await self._shared.list_as_former(self._away)
        except Unavailable:
            self.has_news = True

    async def before_purge(self) -> None:
        """Call while the purge's entry is unsettled."""
        journal = self._journal
        if unknown := {i for i in self._shared.formers.take_news() if i not in journal.cursors}:
            journal.set_cursor(unknown, journal.settled)
            self._unmarked |= unknown
            await journal.flush()
        if self._unmarked and self._is_in_touch:
            async with self._marking:
                with contextlib.suppress(Unavailable):
                    await self._mark(some := set(self._unmarked))
                    self._unmarked -= some

    @property
    def _is_in_touch(self) -> bool:
        return self._peers.in_touch and not self._peers.trouble

    async def _mark(self, identities: set[str]) -> None:
        unmarked = [i for i in identities if self._own_mark not in self._shared.marks([i])]
        await self._shared.mark(unmarked, self._own_mark)
