"""Starting and stopping the proxy's parts, in order. See also reload.py and upgrade.py."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import replace

from config.settings import Settings
from proxy.ipc.messages import AccessLines, Report
from proxy.ipc.reach import FormerReach
from proxy.supervisor import systemd
from proxy.supervisor.access_log import AccessLog
from proxy.supervisor.errors import Refusal, StartError, as_start_error
from proxy.supervisor.handover import Handover, digest_of
from proxy.supervisor.logs import about_pool
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.pools.pools import Pools, former_routes
from proxy.supervisor.setup import set_up
from proxy.supervisor.tasks import Tasks, together
from proxy.supervisor.waiting import Signal
from proxy.supervisor.workers.handle import WorkerHandle
from proxy.supervisor.workers.sockets import Sockets
from proxy.supervisor.workers.spawner import Spawner
from proxy.supervisor.workers.workers import Workers

log = logging.getLogger(__name__)

# A worker that dies takes at most this much of its counts with it.
COLLECT_INTERVAL = 0.5


class Supervisor:
    def __init__(
        self, settings: Settings, handover: Handover | None, on_new_code: Callable[[], None]
    ) -> None:
        """Claim the ports and files. Raise StartError if one cannot be had."""
        # A name of its own lets an instance tell a loop from a chain of proxies.
        self.via = handover.via if handover else f"ringproxy-{secrets.token_hex(4)}"
        held = handover.held_sockets() if handover else Sockets(systemd.given_sockets())
        self.setup = set_up(settings, held, self.via)
        if not handover:
            _refuse_unused(self.setup.sockets, settings)
        self.setup.sockets.listen()
        held.close(sparing=self.setup.sockets)
        self.reloaded = Signal()  # notified when `setup` has been replaced
        self._handover = handover
        self.access_log = AccessLog(settings.access_log) if settings.access_log else None
        self.lines_dropped = 0  # by the workers, and by earlier access logs
        self.is_stopping = False
        self._failures: asyncio.Queue[BaseException] = asyncio.Queue()
        self.tasks = Tasks(self._failures.put_nowait)
        self.spawner = Spawner(handover.spawners if handover else [])
        self.workers = Workers(self._receive, self.tasks.sibling(), on_new_code)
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
        handover, settings = self._handover, self.settings
        handed = handover.pools if handover else {}
        if handover:
            self.workers.has_all.clear()
        self.pools.by_name = pools = await self.pools.open(settings.all_pools, settings, handed)
        if handover:
            await self.workers.adopt(handover.workers)
        await together(_seed(pool) for name, pool in pools.items() if name not in handed)
        if not await self.configure_workers(await former_routes(pools.values())):
            raise StartError("a worker failed to start; its error is above")
        for pool in pools.values():
            pool.run()
        self.tasks.start(self._collect())
        if handover:
            await self.workers.relieve_old(handover.settings_digest == digest_of(settings))
            self.tasks.start(self._follow_settings_soon())

    async def _follow_settings_soon(self) -> None:
        """Old workers cannot take a new ring, so their busy clients get a moment to move."""
        if lives := [worker.life for worker in self.workers.relieved]:
            await asyncio.wait(lives, timeout=1)
        for name, pool in list(self.pools.by_name.items()):
            try:
                if self.pools.by_name.get(name) is pool:
                    await pool.follow_settings()
            except Refusal as refusal:
                with about_pool(name):
                    log.error("the edits of `nodes` have not been applied: %s", refusal)

    async def configure_workers(self, former: dict[str, tuple[FormerReach, ...]]) -> bool:
        """Give them the present setup. Return whether those that are new have started."""
        setup = self.setup
        config = replace(setup.worker_config, former_routes=former)
        return await self.workers.configure(config, setup.sockets, setup.worker_count, self.spawner)

    async def wind_down(self) -> None:
        """Set `is_stopping` first. Load balancers get time to notice, and requests to finish."""
        log.info("shutting down")
        systemd.notify("STOPPING")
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


def _refuse_unused(sockets: Sockets, settings: Settings) -> None:
    """Its clients would wait for ever."""
    for address in sockets.by_address.keys() - map(str, settings.addresses.values()):
        raise StartError(
            f"the service manager has given a socket on {address}, but no setting has it"
        )


async def _seed(pool: Pool) -> None:
    with about_pool(pool.context.name), as_start_error():
        await pool.follow_settings()
