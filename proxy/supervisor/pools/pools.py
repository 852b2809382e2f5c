"""All of an instance's pools, and which of them each message from a worker is for."""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Collection, Iterable, Mapping
from functools import partial

from config.settings import Settings
from proxy.ipc.messages import Invalidation, Receipt, Report, Suspicion
from proxy.ipc.reach import FormerReach
from proxy.net import failures
from proxy.supervisor.context import PoolContext
from proxy.supervisor.handover import HandedPool
from proxy.supervisor.logs import about_pool
from proxy.supervisor.pools.building import build_pool
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.state.database import Database
from proxy.supervisor.state.homes import open_home
from proxy.supervisor.tasks import Tasks, together
from proxy.supervisor.workers.handle import WorkerHandle
from proxy.supervisor.workers.workers import Workers

log = logging.getLogger(__name__)


class Pools:
    def __init__(self, workers: Workers, tasks: Tasks) -> None:
        self.by_name: dict[str, Pool] = {}
        self._leaving: dict[str, Pool] = {}  # They see to the requests that are still in flight.
        self._workers = workers
        self._tasks = tasks

    @property
    def all(self) -> list[Pool]:
        return [*self.by_name.values(), *self._leaving.values()]

    async def open(
        self, names: Iterable[str], settings: Settings, handed: Mapping[str, HandedPool]
    ) -> dict[str, Pool]:
        """Open all of these, or else none and raise StartError. They are not yet in `by_name`."""
        pools: dict[str, Pool] = {}

        async def open_one(name: str) -> None:
            if name in self._leaving:
                await self._close(name, self._leaving[name])
            with about_pool(name):
                context = PoolContext(name, settings, self._tasks.sibling())
                with contextlib.ExitStack() as unless_built:
                    database = Database(context.state_path)
                    unless_built.callback(database.close)
                    pools[name] = build_pool(context, self._workers, open_home(context, database))
                    unless_built.pop_all()
                log.info("the state is kept in %s", database.path)
                await pools[name].open(handed.get(name))

        try:
            await together(map(open_one, names))
        except BaseException:
            await together(pool.close() for pool in pools.values())
            raise
        return pools

    def remove(self, name: str, patience: float) -> None:
        """Call once the workers route no more requests to it."""
        self._leaving[name] = pool = self.by_name.pop(name)

        async def close_when_unused() -> None:
            until = time.monotonic() + patience
            while self._workers.statuses(name) and time.monotonic() < until:
                await asyncio.sleep(0.2)
            await self._close(name, pool)

        # A pool is full of cycles, and its rings hold descriptors.
        collect_soon = partial(asyncio.get_running_loop().call_later, 1, gc.collect)
        self._tasks.start(close_when_unused()).add_done_callback(lambda _: collect_soon())

    async def _close(self, name: str, pool: Pool) -> None:
        await pool.close()
        if self._leaving.get(name) is pool:
            del self._leaving[name]

    def receive(self, worker: WorkerHandle, message: object) -> None:
        pools = self._leaving | self.by_name
        if isinstance(message, Report):
            for name in message.statuses.keys() & pools.keys():
                pools[name].cluster.on_status(message.statuses[name])
            for name in message.traffic.keys() & pools.keys():
                pools[name].cluster.on_traffic(message.traffic[name])
        elif isinstance(message, Suspicion) and message.pool in pools:
            pools[message.pool].cluster.on_suspicion(message)
        elif isinstance(message, Invalidation):
            if message.pool in pools:
                pools[message.pool].invalidate(worker, message)
            else:
                worker.channel.send(Receipt(message.ticket, failures.NO_POOL))


async def former_routes(pools: Collection[Pool]) -> dict[str, tuple[FormerReach, ...]]:
    reaches = await together(pool.former_routes() for pool in pools)
    return {pool.context.name: reach for pool, reach in zip(pools, reaches, strict=True)}
