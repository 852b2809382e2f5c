"""Putting a hint in etcd and, if that fails, finding out whose fault it is."""

import time
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from functools import partial

from proxy.net.dialing import Endpoint
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.hints.accounts import Account


class Outcome(Enum):
    SHARED = auto()
    NO_ETCD = auto()  # There is none, or it is at fault, so the journal must do.
    CUT_OFF = auto()  # This instance may be at fault, while the others still use the node.


class Sharing:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._peers = cluster.peers
        self._shared = cluster.accounts.shared
        self._blamed_at = 0.0  # when etcd was last found to be at fault

    async def share(
        self,
        account: Account,
        payload: bytes,
        is_optional: bool = False,
        others_answered: bool = False,
    ) -> Outcome:
        """A node has missed an invalidation. An optional one gets one try, and no inquiry.

        etcd is blamed only if it fails both before and after a node has answered. Anything less
        could be this instance's own network, going down or coming back.
        """
        if self._shared is None:
            return Outcome.NO_ETCD
        if await self._add(account, payload):
            return Outcome.SHARED
        if is_optional:
            return Outcome.CUT_OFF
        was_blamed = self._blamed_at > self._peers.joined_at
        if not (others_answered and was_blamed) and not await self._cluster.reaches_a_node():
            return Outcome.CUT_OFF
        if not was_blamed:
            await self._peers.until_retried()
            if await self._add(account, payload):
                return Outcome.SHARED
            self._blamed_at = time.monotonic()
        return Outcome.NO_ETCD

    async def insist(self, account: Account, purge: bytes) -> int | None:
        """Send a cache the purge that etcd would not take, and return its status."""
        return await self._try_again(account, lambda at: self._cluster.sender.deliver(at, purge))

    async def is_back(self, account: Account) -> bool:
        """Whether a store answers. It can take no delete until it has been checked."""
        is_alive = partial(self._cluster.health.prober.is_alive, in_words=True)
        return bool(await self._try_again(account, is_alive))

    async def _try_again(
        self, account: Account, ask: Callable[[Endpoint], Awaitable[int | None]]
    ) -> int | None:
        """A node may only be remembered as silent or down, while other instances use it again.

        So its hints stay private only once it has failed during this outage of etcd.
        """
        if self._shared is None or account.endpoint is None or account.failed_at > self._blamed_at:
            return None
        if not (answer := await ask(account.endpoint)):
            account.failed_at = time.monotonic()
        return answer

    async def _add(self, account: Account, payload: bytes) -> bool:
        assert self._shared is not None
        account.sharing += 1
        try:
            await self._shared.add(account.identities, [payload])
        except Unavailable:
            return False
        finally:
            account.sharing -= 1
        return True
