"""The supervisor's own connections to stores."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import replace

from config.settings import Settings
from proxy.control.worker_config import login_of
from proxy.http import answers
from proxy.http.answers import HttpError
from proxy.link.connection import Turn
from proxy.link.dialing import Dialer, Endpoint
from proxy.stores import PROTOCOLS
from proxy.stores.base import StoreConnection

log = logging.getLogger(__name__)


class StoreClients:
    """Also the Courier of deletes."""

    def __init__(self, settings: Settings, dialer: Dialer) -> None:
        self.prefix = settings.store.key_prefix.encode()
        self._protocol = PROTOCOLS[settings.backend]
        self._login = login_of(settings)
        self._timeout = settings.health.timeout
        self._dialer = dialer
        self._turn = Turn()
        self._sweeps: dict[Endpoint, asyncio.Task[None]] = {}
        self._shared: dict[Endpoint, StoreConnection] = {}
        self._dialing: defaultdict[Endpoint, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def connect(self, endpoint: Endpoint, checked: bool = True) -> StoreConnection:
        """A connection that the caller must close. Raise HttpError if there is none to be had.

        If `checked`, a store that has restarted with old data is refused, and is swept.
        """
        login = self._login if checked else replace(self._login, run_key=b"")
        try:
            return await self._protocol.open(
                self._dialer, endpoint, login, self._timeout, self._turn
            )
        except HttpError as error:
            if error.answer is answers.RESTORED and endpoint not in self._sweeps:
                self._sweeps[endpoint] = asyncio.create_task(self._sweep_restored(endpoint))
            raise

    async def scan(self, endpoint: Endpoint) -> AsyncIterator[list[bytes]]:
        """Every key under the prefix."""
        assert self.prefix  # Without one, the keys may be other programs'.
        with contextlib.closing(await self.connect(endpoint, checked=False)) as connection:
            async for keys in connection.scan(self.prefix):
                yield keys

    async def sweep(self, endpoint: Endpoint) -> int:
        """Delete every key under the prefix, and return how many there were."""
        count = 0
        with contextlib.closing(await self.connect(endpoint, checked=False)) as connection:
            async for keys in self.scan(endpoint):
                await connection.delete(keys)
                count += len(keys)
            await connection.mark_swept(self._login)
        return count

    async def _sweep_restored(self, endpoint: Endpoint) -> None:
        with contextlib.suppress(HttpError):  # The next probe tries again.
            count = await self.sweep(endpoint)
            log.warning(
                "deleted the %d keys that %s:%d had restored; see store.trust_snapshots",
                *(count, endpoint.ip, endpoint.port),
            )
        del self._sweeps[endpoint]

    async def deliver(self, endpoint: Endpoint, payload: bytes) -> int | None:
        """An error counts as silence: a Redis that is still loading has not deleted anything."""
        try:
            async with asyncio.timeout(self._timeout), self._dialing[endpoint]:
                connection = self._shared.get(endpoint)
                if connection is None or not connection.is_open:
                    connection = self._shared[endpoint] = await self.connect(endpoint)
            await connection.delete([payload], self._timeout)
        except (HttpError, TimeoutError):
            return None
        return 204

    def close_idle(self) -> None:
        for endpoint, connection in list(self._shared.items()):
            if not connection.callbacks:
                self._shared.pop(endpoint).close()
        for endpoint in [e for e, lock in self._dialing.items() if not lock.locked()]:
            del self._dialing[endpoint]
