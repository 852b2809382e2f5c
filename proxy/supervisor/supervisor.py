"""Starting and stopping the proxy's parts, in order."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Iterable

from config.loading import ConfigError
from config.settings import Settings
from proxy.ipc.messages import AccessLines, Report
from proxy.supervisor.access_log import AccessLog
from proxy.supervisor.errors import Conflict, Refusal, StartError
from proxy.supervisor.logs import about_pool
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.pools.pools import Pools
from proxy.supervisor.setup import set_up
from proxy.supervisor.tasks import Tasks, together
from proxy.supervisor.workers.handle import WorkerHandle
from proxy.supervisor.workers.sockets import Sockets
from proxy.supervisor.workers.spawner import Spawner
from proxy.supervisor.workers.workers import Workers

log = logging.getLogger(__name__)

# A worker that dies takes at most this much of its counts with it.
COLLECT_INTERVAL = 0.5


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        """Claim the ports and files. Raise StartError if one cannot be had."""
        # A name of its own lets an instance tell a loop from a chain of proxies.
        self.via = f"ringproxy-{secrets.token_hex(4)}"
        self.setup = set_up(settings, Sockets(), self.via)
        self.setup.sockets.listen()
        self.access_log = AccessLog(settings.access_log) if settings.access_log else None
        self.lines_dropped = 0  # by the workers, and by earlier access logs
        self.is_stopping = False
        self._failures: asyncio.Queue[BaseException] = asyncio.Queue()
        self.tasks = Tasks(self._failures.put_nowait)
        self.spawner = Spawner()
        self.workers = Workers(self._receive, self.tasks.sibling())
        self.pools = Pools(self.workers, self.tasks)

    @property
    def settings(self) -> Settings:
        return self.setup.settings

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve for the length of the block. A fault in a background task ends it too."""
        try:
            await self._start()
            async with asyncio.TaskGroup() as group:
                watching = group.create_task(self._await_failure())
                yield
                watching.cancel()
        except* StartError as errors:
            raise errors.exceptions[0] from None
        finally:
            await self.tasks.cancel()
            await self.workers.stop(timeout=0)
            await together([self.spawner.close(), *(pool.close() for pool in self.pools.all)])
            if self.access_log:
                self.access_log.close()

    async def _start(self) -> None:
        settings = self.settings
        self.pools.by_name = pools = await self.pools.open(settings.all_pools, settings)
        await together(map(_seed, pools.values()))
        if not await self.configure_workers():
            raise StartError("a worker failed to start; its error is above")
        for pool in pools.values():
            pool.run()
        self.tasks.start(self._collect())

    async def configure_workers(self) -> bool:
        """Give them the present setup. Return whether those that are new have started."""
        setup = self.setup
        config = setup.worker_config
        return await self.workers.configure(config, setup.sockets, setup.worker_count, self.spawner)

    async def reload(self, read_settings: Callable[[], Settings]) -> None:
        """Reopen the log, and read the certificates and the configured nodes again."""
        if self.access_log:
            self.access_log.reopen()
        try:
            self.setup = set_up(self.settings, self.setup.sockets, self.via)
        except StartError as error:
            log.error("keeping the old certificates: %s", error)
        else:
            await self.configure_workers()
        try:
            settings = await asyncio.to_thread(read_settings)
            if settings.backend != self.settings.backend:
                raise Conflict("the file's nodes are for another backend, which needs a restart")
            nodes = None if self.settings.discovery else settings.configured_nodes
            applied = await self.pools.all[0].changes.configure(nodes)
        except (ConfigError, Refusal) as error:
            log.error("reload: nothing has changed: %s", str(error).replace("\n", "; "))
            return
        changed = settings.differences(self.settings)
        if "nodes" in changed and not applied:
            log.warning("reload: nodes is ignored, since it only seeds an empty etcd prefix")
        if others := [name for name in changed if name != "nodes"]:
            log.warning("reload: a restart is needed for %s", ", ".join(others))
        log.info("reload: done")

    async def wind_down(self) -> None:
        """Turn unready, let load balancers notice, and then let the requests in flight finish."""
        self.is_stopping = True
        log.info("shutting down")
        await asyncio.sleep(self.settings.shutdown.delay)
        await self.workers.stop_replacing()
        self.setup.sockets.close(sparing=self.setup.admin_sockets)
        await self.workers.stop(self.settings.shutdown.timeout)

    def unready_reason(self, pools: Iterable[Pool]) -> str | None:
        """One pool's outage must not make a balancer take the others' traffic away."""
        if self.is_stopping:
            return "the proxy is shutting down"
        if not self.workers.any_accepts:
            return "no worker is running"
        reasons = {pool.context.name: pool.cluster.unready_reason() for pool in pools}
        if not all(reasons.values()):
            return None
        named = (f"{name}: {why}" if len(reasons) > 1 else why for name, why in reasons.items())
        return "; ".join(map(str, named))

    async def _collect(self) -> None:
        while True:
            await asyncio.sleep(COLLECT_INTERVAL)
            self.spawner.review()
            await self.workers.collect()

    async def _await_failure(self) -> None:
        raise await self._failures.get()

    def _receive(self, worker: WorkerHandle, message: object) -> None:
        if isinstance(message, Report):
            self.lines_dropped += message.lines_dropped
        if not isinstance(message, AccessLines):
            self.pools.receive(worker, message)
        elif self.access_log:
            self.access_log.write(message.text)


async def _seed(pool: Pool) -> None:
    with about_pool(pool.context.name):
        try:
            await pool.follow_settings()
        except Refusal as refusal:
            raise StartError(str(refusal)) from None
