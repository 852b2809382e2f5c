"""The worker processes: starting them, commanding them, and replacing those that die or hang."""

import asyncio
import contextlib
import logging
import math
import os
import socket
import sys
from collections import Counter, deque
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Self

from proxy.ipc.channel import Channel, SharedTable
from proxy.ipc.messages import Collect, Command, Reply, Shutdown, Snapshot, WorkerConfig
from proxy.supervisor.errors import StartError

log = logging.getLogger(__name__)

REPLY_TIMEOUT = 2
START_TIMEOUT = 60

_WORKER_ENVIRONMENT = {
    # glibc would hand large buffers back to the kernel, and fault them in again at the next read.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(4 << 20),
}

# Takes what a worker sends unasked, and its reports.
Inbox = Callable[["WorkerHandle", object], None]


class WorkerHandle:
    """The supervisor's end of one worker."""

    def __init__(self, process: asyncio.subprocess.Process, channel: Channel, inbox: Inbox) -> None:
        self.process = process
        self.channel = channel
        self.inflight: dict[str, int] = {}
        self.oldest_epoch = -1
        self.swept_at = self.oldest_fetch = perf_counter()
        self._inbox = inbox
        self._replies: deque[asyncio.Future[None]] = deque()
        self._tables: set[str] = set()
        self.life = asyncio.create_task(self._listen())  # done once the process has gone

    @classmethod
    async def spawn(cls, listeners: Sequence[socket.socket], inbox: Inbox) -> Self:
        (messages, their_messages), (files, their_files) = socket.socketpair(), socket.socketpair()
        with their_messages, their_files:
            fds = [sock.fileno() for sock in (their_messages, their_files, *listeners)]
            process = await asyncio.create_subprocess_exec(
                # -P: a directory named config or proxy in the working directory is not ours.
                *(sys.executable, "-P", "-m", "proxy.worker", *map(str, fds)),
                pass_fds=fds,
                stdin=asyncio.subprocess.DEVNULL,
                env=_WORKER_ENVIRONMENT | os.environ,
                start_new_session=True,  # Ctrl-C is for the supervisor.
            )
        return cls(process, await Channel.open(messages, files), inbox)

    def ask(self, command: Command, timeout: float = REPLY_TIMEOUT) -> asyncio.Task[None]:
        """Send a command at once. The task ends when the worker has obeyed, or is dead."""
        reply = asyncio.get_running_loop().create_future()
        self._replies.append(reply)
        self.channel.send(command)
        return asyncio.create_task(self._await_reply(reply, timeout))

    def show(self, snapshot: Snapshot, tables: dict[str, SharedTable]) -> asyncio.Task[None]:
        try:
            for fingerprint, table in tables.items():
                if fingerprint not in self._tables:
                    self.channel.send_table(table)
        except OSError:
            self.kill()
        self._tables = set(tables)
        return self.ask(snapshot)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()

    async def _await_reply(self, reply: asyncio.Future[None], timeout: float) -> None:
        # Waiting in steps keeps a pause of the supervisor's own from being blamed on the worker.
        for _ in range(round(timeout * 10)):
            done, _ = await asyncio.wait(
                [reply, self.life], timeout=0.1, return_when=asyncio.FIRST_COMPLETED
            )
            if done:
                return
        log.error("worker %d has not answered for %g s; killing it", self.process.pid, timeout)
        self.kill()
        await asyncio.wait([self.life])

    async def _listen(self) -> None:
        try:
            while message := await self.channel.receive():
                if not isinstance(message, Reply):
                    self._inbox(self, message)
                    continue
                if message.report:
                    self.inflight = message.report.inflight
                    self.oldest_epoch = message.report.oldest_epoch
                    self.swept_at = message.report.swept_at
                    self.oldest_fetch = message.report.oldest_fetch
                    self._inbox(self, message.report)
                self._replies.popleft().set_result(None)
        finally:
            self.kill()
            await self.process.wait()
            await self.channel.close()


class Workers:
    """One worker for each set of listening sockets.

    The supervisor holds the sockets open, so connections wait while a worker is replaced.
    """

    def __init__(
        self, config: WorkerConfig, listeners: Sequence[Sequence[socket.socket]], inbox: Inbox
    ) -> None:
        self.lease: Callable[[], float] = lambda: math.inf  # as in a Snapshot
        self._config = config
        self._listeners = listeners
        self._inbox = inbox
        self._live: set[WorkerHandle] = set()  # those that have been sent the latest snapshot
        self._keepers: list[asyncio.Task[None]] = []
        self._latest: tuple[Snapshot, dict[str, SharedTable]] | None = None

    @property
    def any_alive(self) -> bool:
        return bool(self._live)

    @property
    def inflight(self) -> Counter[str]:
        return sum((Counter(worker.inflight) for worker in self._live), Counter())

    def oldest_epoch(self, default: int) -> int:
        """As of the last `collect`, no unfinished write was routed by an older one."""
        return min((worker.oldest_epoch for worker in self._live), default=default)

    def oldest_fetch(self, default: float) -> tuple[float, float]:
        """As `swept_at` and `oldest_fetch` in a Report, for all workers."""
        swept_at = min((worker.swept_at for worker in self._live), default=default)
        return swept_at, min((worker.oldest_fetch for worker in self._live), default=default)

    async def start(self) -> None:
        """Call after the first `publish`."""
        started = await asyncio.gather(*map(self._start_one, self._listeners))
        if any(worker.life.done() for worker in started):
            raise StartError("a worker failed to start; its error is above")
        self._keepers = [
            asyncio.create_task(self._keep(worker, sockets))
            for worker, sockets in zip(started, self._listeners, strict=True)
        ]

    def publish(self, snapshot: Snapshot, tables: dict[str, SharedTable]) -> asyncio.Future[object]:
        """Send a snapshot at once. When the future is done, no worker routes by an older one."""
        self._latest = snapshot, tables
        return asyncio.ensure_future(_all([w.show(snapshot, tables) for w in self._live]))

    async def ask_all(self, command: Command, timeout: float = REPLY_TIMEOUT) -> None:
        await _all([worker.ask(command, timeout) for worker in self._live])

    async def collect(self) -> None:
        """Bring the totals up to date. This is also how a worker that hangs is found."""
        await self.ask_all(Collect(self.lease()), timeout=5)

    async def stop(self, timeout: float) -> None:
        """Stop accepting, and give the requests in flight some time."""
        for keeper in self._keepers:
            keeper.cancel()
        for sockets in self._listeners:
            for sock in sockets:
                sock.close()
        if lives := [worker.life for worker in self._live]:
            await self.ask_all(Shutdown())
            _, late = await asyncio.wait(lives, timeout=timeout)
            if late and timeout:
                log.warning("closing the connections that are still open after %g s", timeout)
            for worker in self._live:
                worker.kill()
            await asyncio.wait(lives)

    async def _start_one(self, sockets: Sequence[socket.socket]) -> WorkerHandle:
        worker = await WorkerHandle.spawn(sockets, self._inbox)
        try:
            await worker.ask(self._config, START_TIMEOUT)
        except asyncio.CancelledError:
            worker.kill()
            raise
        assert self._latest is not None
        self._live.add(worker)
        worker.life.add_done_callback(lambda _: self._live.discard(worker))
        await worker.show(*self._latest)
        return worker

    async def _keep(self, worker: WorkerHandle, sockets: Sequence[socket.socket]) -> None:
        loop = asyncio.get_running_loop()
        earliest = 0.0
        while True:
            await asyncio.wait([worker.life])
            pid, status = worker.process.pid, worker.process.returncode
            log.error("worker %d ended with status %s; starting another", pid, status)
            await asyncio.sleep(earliest - loop.time())
            earliest = loop.time() + 1
            try:
                worker = await self._start_one(sockets)
            except OSError as error:
                log.error("cannot start a worker: %s", error)


async def _all(tasks: list[asyncio.Task[None]]) -> object:
    return await asyncio.wait(tasks) if tasks else None
