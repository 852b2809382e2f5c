"""The supervisor's own connections to stores."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from config.pool import PoolSettings
from proxy.net.dialing import Endpoint, Login
from proxy.net.failures import Failure, NodeError
from proxy.net.stores import PROTOCOLS
from proxy.net.stores.base import ABSENT, COUNT, RESERVED, STAMP, StoreConnection
from proxy.net.stores.dialect import Item
from proxy.supervisor.context import PoolContext
from proxy.supervisor.stores.key_list import KeyList
from proxy.supervisor.stores.stamp import Reading, Stamp

log = logging.getLogger(__name__)

MAX_STAMP_BYTES = 500_000


def login_of(settings: PoolSettings) -> Login:
    store = settings.store
    password = store.password.get_secret_value() if store.password else ""
    prefix = store.key_prefix.encode() if settings.moves_keys else None
    return Login(store.username or "", password, store.database, prefix)


class StoreClients:
    """Also the Sender of deletes. What cannot be done raises NodeError."""

    def __init__(self, context: PoolContext, on_deleted: Callable[[str, str, int], None]) -> None:
        """`on_deleted` takes a node's name, the reason, and the number of keys."""
        self.prefix = context.settings.store.key_prefix.encode()
        self.protocol = PROTOCOLS[context.settings.backend]
        self.foreign_prefixes: set[bytes] = set()
        self._context = context
        self._directory = context.instance.state.path.parent
        self._on_deleted = on_deleted
        self._shared: dict[Endpoint, StoreConnection] = {}
        self._dialing: defaultdict[Endpoint, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def _timeout(self) -> float:
        return self._context.settings.health.timeout

    async def connect(self, endpoint: Endpoint) -> StoreConnection:
        """A connection that the caller must close."""
        return await self.protocol.open(
            self._context.dialer,
            endpoint,
            login_of(self._context.settings),
            self._timeout,
            self._context.turn,
        )

    async def probe(self, endpoint: Endpoint) -> None:
        context = self._context
        listeners = context.instance.all_listeners.values()
        is_native = any((each.protocol, each.pool) == ("redis", context.name) for each in listeners)
        with contextlib.closing(await self.connect(endpoint)) as connection:
            login = replace(
                login_of(context.settings),
                needs_multi=is_native,
                needs_dump=is_native and context.settings.ring.replicas > 1,
            )
            await connection.check(login, self._timeout)

    async def read_stamp(self, connection: StoreConnection) -> Reading:
        keys = [self.prefix + STAMP, self.prefix + COUNT]
        (stamp, stamp_token), (count, count_token) = await connection.look(keys, self._timeout)
        number = int(count.value) if count and count.value.strip().isdigit() else 0
        parsed = Stamp.parse(stamp.value) if stamp else None
        return Reading(connection.run, parsed, stamp_token, number, count_token)

    async def write_stamp(
        self, connection: StoreConnection, reading: Reading, stamp: Stamp
    ) -> bool | Failure:
        """Replace the stamp that was read. False if it has changed since."""
        key, data = self.prefix + STAMP, stamp.model_dump_json().encode()
        swaps = [(key, reading.stamp_token, Item(data))]
        (done,) = await connection.swap(swaps, self._timeout, counted=False)
        # A full memcached with -M drops the old value as it refuses the new. It keeps values by
        # size, so that may have made room, or there may be some among the larger ones.
        size = len(data)
        while isinstance(done, Failure) and "out of memory" in done.text and size < MAX_STAMP_BYTES:
            item, size = Item(data.ljust(size)), size + size // 5
            swaps = [(key, token, item) for token in (reading.stamp_token, ABSENT)]
            replaced, added = await connection.swap(swaps, self._timeout, counted=False)
            done = replaced is True or added
        return done

    async def write_count(
        self, connection: StoreConnection, reading: Reading, count: int
    ) -> bool | Failure:
        """As `write_stamp`, and only after it: the stamp records any evidence that this erases."""
        swaps = [(self.prefix + COUNT, reading.count_token, Item(b"%d" % count))]
        (done,) = await connection.swap(swaps, self._timeout, counted=False)
        return done

    async def is_empty(self, endpoint: Endpoint) -> bool:
        with contextlib.closing(await self.connect(endpoint)) as connection:
            return await connection.scan(self.prefix, lambda keys: all(RESERVED in k for k in keys))

    def key_list(self) -> contextlib.AbstractContextManager[KeyList]:
        return contextlib.closing(KeyList(self.prefix, self.foreign_prefixes, self._directory))

    @contextlib.asynccontextmanager
    async def listing(
        self, endpoint: Endpoint, wanted: Callable[[bytes], bool] = bool
    ) -> AsyncIterator[KeyList]:
        with self.key_list() as listed:

            def take(keys: list[bytes]) -> bool:
                listed.add([key for key in keys if RESERVED in key or wanted(key)])
                return True

            with contextlib.closing(await self.connect(endpoint)) as connection:
                await connection.scan(self.prefix, take)
            yield listed

    async def count_keys(self, endpoint: Endpoint, wanted: Callable[[bytes], bool] = bool) -> int:
        async with self.listing(endpoint, wanted) as listed:
            return listed.count()

    async def wipe(
        self,
        name: str,
        endpoint: Endpoint,
        reason: str,
        evidence: str,
        check: Callable[[], None],
        wanted: Callable[[bytes], bool] = bool,
    ) -> int:
        """Delete the pool's keys, and count them. `check` raises if the evidence may not hold."""
        async with self.listing(endpoint, wanted) as listed:
            if count := listed.count():
                log.warning("deleting %d keys from node %s: %s", count, name, evidence)
            with contextlib.closing(await self.connect(endpoint)) as connection:
                for keys in listed:
                    check()
                    await connection.delete(keys)
                    self._on_deleted(name, reason, len(keys))
        return count

    async def deliver(self, endpoint: Endpoint, payload: bytes) -> int | None:
        """An error counts as silence: a Redis that is still loading has not deleted anything."""
        try:
            async with asyncio.timeout(self._timeout), self._dialing[endpoint]:
                connection = self._shared.get(endpoint)
                if connection is None or not connection.is_open:
                    connection = self._shared[endpoint] = await self.connect(endpoint)
            await connection.delete([payload], self._timeout)
        except (NodeError, TimeoutError):
            return None
        return 204

    def close_idle(self) -> None:
        for endpoint, connection in list(self._shared.items()):
            if connection.is_idle:
                self._shared.pop(endpoint).close()
        for endpoint in [e for e, lock in self._dialing.items() if not lock.locked()]:
            del self._dialing[endpoint]
