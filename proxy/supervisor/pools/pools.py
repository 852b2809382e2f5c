"""All of an instance's pools, and which of them each message from a worker is for."""

import contextlib
import logging
from collections.abc import Iterable

from config.settings import Settings
from proxy.ipc.messages import Invalidation, Receipt, Report, Suspicion
from proxy.net import failures
from proxy.supervisor.context import PoolContext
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
        self._workers = workers
        self._tasks = tasks

    @property
    def all(self) -> list[Pool]:
        return list(self.by_name.values())

    async def open(self, names: Iterable[str], settings: Settings) -> dict[str, Pool]:
        """Open all of these, or else none and raise StartError. They are not yet in `by_name`."""
        pools: dict[str, Pool] = {}

        async def open_one(name: str) -> None:
            with about_pool(name):
                context = PoolContext(name, settings, self._tasks.sibling())
                with contextlib.ExitStack() as unless_built:
                    database = Database(context.state_path)
                    unless_built.callback(database.close)
                    pools[name] = build_pool(context, self._workers, open_home(context, database))
                    unless_built.pop_all()
                log.info("the state is kept in %s", database.path)
                await pools[name].open()

        try:
            await together(map(open_one, names))
        except BaseException:
            await together(pool.close() for pool in pools.values())
            raise
        return pools

    def receive(self, worker: WorkerHandle, message: object) -> None:
        pools = self.by_name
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
