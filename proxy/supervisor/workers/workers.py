"""The worker processes: starting them, commanding them, and replacing those that die or hang."""

import asyncio
import contextlib
import itertools
import logging
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from proxy.ipc.channel import Channel, SharedTable
from proxy.ipc.config import WorkerConfig
from proxy.ipc.messages import Collect, Shutdown, Status
from proxy.ipc.snapshots import Snapshot
from proxy.supervisor.tasks import Tasks
from proxy.supervisor.workers.handle import Inbox, Published, WorkerHandle
from proxy.supervisor.workers.sockets import Sockets
from proxy.supervisor.workers.spawner import CodeHasChanged, Spawner

log = logging.getLogger(__name__)


class Workers:
    """The supervisor holds the sockets open, so connections wait while a worker is replaced."""

    _config: WorkerConfig  # these two from `configure` on
    _sockets: Sockets

    def __init__(self, inbox: Inbox, tasks: Tasks, on_new_code: Callable[[], None]) -> None:
        """`on_new_code` is called if a worker can be replaced only by an upgrade."""
        self.leases: dict[str, Callable[[], float]] = {}  # by pool, as in a Snapshot
        self._inbox = inbox
        self._tasks = tasks
        self._live: set[WorkerHandle] = set()  # those that have been sent the latest snapshots
        self._keepers: list[asyncio.Task[None]] = []  # one for each worker that there should be
        self._latest: dict[str, Published] = {}
        self._on_new_code = on_new_code
        self._unrelieved: set[WorkerHandle] = set()  # old ones, which accept until the new do
        self.deaths = 0
        self.has_all = asyncio.Event()  # clear while some from before an upgrade are out of touch
        self.has_all.set()

    @property
    def any_accepts(self) -> bool:
        return any(worker.number is not None for worker in self._live)

    @property
    def relieved(self) -> list[WorkerHandle]:
        return [worker for worker in self._live if worker.number is None]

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
        await _all([self._configure(worker) for worker in self._live - self._unrelieved])
        return all(await asyncio.gather(*starts))

    def publish(self, snapshot: Snapshot, tables: dict[str, SharedTable]) -> asyncio.Future[object]:
        """Send a snapshot at once. When the future is done, no worker routes by an older one."""
        self._latest[snapshot.pool] = snapshot, tables
        return asyncio.ensure_future(_all([w.show(snapshot, tables) for w in self._live]))

    async def forget(self, pool: str) -> None:
        """A worker that still has requests for the pool may use its nodes for them no longer."""
        self.leases.pop(pool, None)
        for worker in self._live:
            worker.forget(pool)
        if last := self._latest.get(pool):
            stores = replace(last[0].stores, is_behind=True)
            await self.publish(replace(last[0], nodes={}, stores=stores), {})
            del self._latest[pool]

    async def collect(self) -> None:
        """Bring the totals up to date. This is also how a worker that hangs is found."""
        await self.has_all.wait()
        command = Collect({pool: lease() for pool, lease in self.leases.items()})
        await _all([worker.ask(command, timeout=5) for worker in self._live])

    async def adopt(self, files: Mapping[int, int]) -> None:
        """Take over the workers of the last supervisor, each of which waits on its descriptor."""
        for pid, fd in files.items():
            os.set_inheritable(fd, False)
            with contextlib.suppress(OSError):  # It has died meanwhile.
                channel = await Channel.offer(socket.socket(fileno=fd))
                self._enrol(worker := WorkerHandle(pid, channel, self._inbox), None)
                worker.expect(self._latest)
                self._unrelieved.add(worker)
                await _all([worker.show(*published) for published in self._latest.values()])
        self.has_all.set()
        await self.collect()

    async def relieve_old(self, is_patient: bool) -> None:
        old, self._unrelieved = self._unrelieved, set()
        await _all([worker.ask(Shutdown(is_patient)) for worker in old])

    async def detach(self) -> list[WorkerHandle]:
        """Return those that now wait for the next supervisor."""
        await self.stop_replacing()
        workers = list(self._live)
        alive = await asyncio.gather(*(worker.detach() for worker in workers))
        return list(itertools.compress(workers, alive))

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
                if isinstance(error, CodeHasChanged):
                    self._on_new_code()
            else:
                self._enrol(worker, number)
                await _all([self._configure(worker)])
            if not started.done():
                started.set_result(worker is not None and not worker.life.done())
            if worker:
                await asyncio.wait([worker.life])
                self.deaths += 1
                log.error("worker %d has ended; starting another", worker.pid)
            await asyncio.sleep(earliest - time.monotonic())


async def _all(replies: Iterable[asyncio.Task[None] | None]) -> object:
    tasks = [reply for reply in replies if reply]
    return await asyncio.wait(tasks) if tasks else None
