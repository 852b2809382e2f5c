"""The worker processes: starting them, commanding them, and replacing those that die or hang."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable

from proxy.ipc.channel import SharedTable
from proxy.ipc.config import WorkerConfig
from proxy.ipc.messages import Collect, Shutdown, Status
from proxy.ipc.snapshots import Snapshot
from proxy.supervisor.tasks import Tasks
from proxy.supervisor.workers.handle import Inbox, Published, WorkerHandle
from proxy.supervisor.workers.sockets import Sockets
from proxy.supervisor.workers.spawner import Spawner

log = logging.getLogger(__name__)


class Workers:
    """The supervisor holds the sockets open, so connections wait while a worker is replaced."""

    _config: WorkerConfig  # these two from `configure` on
    _sockets: Sockets

    def __init__(self, inbox: Inbox, tasks: Tasks) -> None:
        self.leases: dict[str, Callable[[], float]] = {}  # by pool, as in a Snapshot
        self._inbox = inbox
        self._tasks = tasks
        self._live: set[WorkerHandle] = set()  # those that have been sent the latest snapshots
        self._keepers: list[asyncio.Task[None]] = []  # one for each worker that there should be
        self._latest: dict[str, Published] = {}

    @property
    def any_accepts(self) -> bool:
        return any(worker.number is not None for worker in self._live)

    def inflight(self, pool: str) -> Counter[str]:
        return sum((Counter(worker.inflight.get(pool)) for worker in self._live), Counter())

    def statuses(self, pool: str) -> list[Status]:
        """As of the last `collect`."""
        return [worker.statuses[pool] for worker in self._live if pool in worker.statuses]

    async def configure(
        self, config: WorkerConfig, sockets: Sockets, count: int, spawner: Spawner
    ) -> bool:
        """Call after each pool's first `publish`. Return whether all new workers have started."""
        self._config, self._sockets = config, sockets
        while len(self._keepers) > count:
            self._keepers.pop().cancel()
        starts = []
        while (number := len(self._keepers)) < count:
            starts.append(started := asyncio.get_running_loop().create_future())
            self._keepers.append(self._tasks.start(self._keep(number, spawner, started)))
        await _all([self._configure(worker) for worker in self._live])
        return all(await asyncio.gather(*starts))

    def publish(self, snapshot: Snapshot, tables: dict[str, SharedTable]) -> asyncio.Future[object]:
        """Send a snapshot at once. When the future is done, no worker routes by an older one."""
        self._latest[snapshot.pool] = snapshot, tables
        return asyncio.ensure_future(_all([w.show(snapshot, tables) for w in self._live]))

    def forget(self, pool: str) -> None:
        self._latest.pop(pool, None)
        self.leases.pop(pool, None)
        for worker in self._live:
            worker.forget(pool)

    async def collect(self) -> None:
        """Bring the totals up to date. This is also how a worker that hangs is found."""
        command = Collect({pool: lease() for pool, lease in self.leases.items()})
        await _all([worker.ask(command, timeout=5) for worker in self._live])

    async def stop_replacing(self) -> None:
        await self._tasks.cancel()

    async def stop(self, timeout: float) -> None:
        """Stop accepting, and give the requests in flight some time."""
        await self.stop_replacing()
        if lives := [worker.life for worker in self._live]:
            await _all([worker.ask(Shutdown()) for worker in self._live])
            _, late = await asyncio.wait(lives, timeout=timeout)
            if late and timeout:
                log.warning("closing the connections that are still open after %g s", timeout)
            for worker in self._live:
                worker.kill()
            await asyncio.wait(lives)

    def _configure(self, worker: WorkerHandle) -> asyncio.Task[None]:
        if worker.number is None or worker.number >= len(self._keepers):
            worker.number = None
            return worker.ask(Shutdown())
        sockets = self._sockets.share(self._config.listeners, worker.number, len(self._keepers))
        return worker.configure(self._config, sockets, self._latest)

    def _enrol(self, worker: WorkerHandle, number: int | None) -> None:
        worker.number = number
        self._live.add(worker)
        worker.life.add_done_callback(lambda _: self._live.discard(worker))

    async def _keep(self, number: int, spawner: Spawner, started: asyncio.Future[bool]) -> None:
        while True:
            earliest, worker = time.monotonic() + 1, None
            try:
                worker = WorkerHandle(*await spawner.spawn(), self._inbox)
            except OSError as error:
                log.error("cannot start a worker: %s", error)
            else:
                self._enrol(worker, number)
                await _all([self._configure(worker)])
            if not started.done():
                started.set_result(worker is not None and not worker.life.done())
            if worker:
                await asyncio.wait([worker.life])
                log.error("worker %d has ended; starting another", worker.pid)
            await asyncio.sleep(earliest - time.monotonic())


async def _all(replies: Iterable[asyncio.Task[None] | None]) -> object:
    tasks = [reply for reply in replies if reply]
    return await asyncio.wait(tasks) if tasks else None
