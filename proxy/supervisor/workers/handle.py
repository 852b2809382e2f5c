"""The supervisor's end of one worker."""

import asyncio
import contextlib
import logging
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from time import perf_counter

from proxy.ipc.channel import Channel, SharedTable
from proxy.ipc.config import WorkerConfig
from proxy.ipc.messages import Detach, Permit, Reply, Status
from proxy.ipc.snapshots import Configure, Snapshot
from proxy.supervisor.workers.sockets import Listening

log = logging.getLogger(__name__)

REPLY_TIMEOUT = 2
CONFIGURE_TIMEOUT = 30

# Takes what a worker sends unasked, and its reports.
Inbox = Callable[["WorkerHandle", object], None]
# A snapshot, and the tables of its rings by fingerprint.
Published = tuple[Snapshot, dict[str, SharedTable]]


class WorkerHandle:
    def __init__(self, pid: int, channel: Channel, inbox: Inbox) -> None:
        self.pid = pid
        self.channel = channel
        self.number: int | None = None  # its place among those that accept, if it does
        self.statuses: dict[str, Status] = {}  # these three by pool
        self.inflight: dict[str, dict[str, int]] = {}
        self._tables: dict[str, set[str]] = {}
        self._sockets: set[int] = set()
        self._inbox = inbox
        self._replies: deque[asyncio.Future[None]] = deque()
        self.life = asyncio.create_task(self._listen())  # done once the process has gone

    def ask(self, command: object, timeout: float = REPLY_TIMEOUT) -> asyncio.Task[None]:
        """Send a command at once. The task ends when the worker has obeyed, or is dead."""
        reply = asyncio.get_running_loop().create_future()
        self._replies.append(reply)
        self.channel.send(command)
        return asyncio.create_task(self._await_reply(reply, timeout))

    def configure(
        self, config: WorkerConfig, sockets: list[Listening], latest: Mapping[str, Published]
    ) -> asyncio.Task[None]:
        self._send_files([sock.fileno() for sock in sockets if sock.serial not in self._sockets])
        self._sockets = {sock.serial for sock in sockets}
        new = [latest[pool] for pool in config.pools if pool not in self._tables]
        self._tables = {pool: self._tables.get(pool, set()) for pool in config.pools}
        self.expect(config.pools)
        for published in new:
            self._send_tables(*published)
        addresses = {sock.serial: sock.address for sock in sockets}
        snapshots = [snapshot for snapshot, _ in new]
        return self.ask(Configure(config, addresses, snapshots), CONFIGURE_TIMEOUT)

    def show(self, snapshot: Snapshot, tables: dict[str, SharedTable]) -> asyncio.Task[None] | None:
        """A worker from before an upgrade, or one whose pool is leaving, gets only a Permit."""
        pool, stores = snapshot.pool, snapshot.stores
        if pool in self._tables:
            self._send_tables(snapshot, tables)
            return self.ask(snapshot)
        if pool not in self.statuses:
            return None
        ring, nodes = snapshot.ring.fingerprint, snapshot.nodes
        return self.ask(Permit(pool, ring, nodes, stores.epoch, stores.is_behind, snapshot.lease))

    def expect(self, pools: Iterable[str]) -> None:
        """Assume the worst of these pools, until the worker has reported on them."""
        for pool in pools:
            self.statuses.setdefault(pool, Status(now := perf_counter(), now, oldest_epoch=-1))

    async def detach(self) -> bool:
        """Leave the worker to the next supervisor. Return whether it is alive."""
        await self.ask(Detach(), timeout=5)
        if is_alive := self.life.cancel():
            await self.channel.close_messages()
        return is_alive

    def forget(self, pool: str) -> None:
        self._tables.pop(pool, None)

    def kill(self) -> None:
        if not self.life.done():  # After that, the id could be another process's.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def _send_tables(self, snapshot: Snapshot, tables: dict[str, SharedTable]) -> None:
        had, self._tables[snapshot.pool] = self._tables[snapshot.pool], set(tables)
        self._send_files([table.fd for name, table in tables.items() if name not in had])

    def _send_files(self, fds: list[int]) -> None:
        try:
            self.channel.send_files(fds)
        except OSError:
            self.kill()

    async def _await_reply(self, reply: asyncio.Future[None], timeout: float) -> None:
        # Waiting in steps keeps a pause of the supervisor's own from being blamed on the worker.
        for _ in range(round(timeout * 10)):
            done, _ = await asyncio.wait(
                [reply, self.life], timeout=0.1, return_when=asyncio.FIRST_COMPLETED
            )
            if done:
                return
        log.error("worker %d has not answered for %g s; killing it", self.pid, timeout)
        self.kill()
        await asyncio.wait([self.life])

    async def _listen(self) -> None:
        try:
            while message := await self.channel.receive():
                if not isinstance(message, Reply):
                    self._inbox(self, message)
                    continue
                if report := message.report:
                    # It may be from before the worker had its newest pools.
                    kept = {
                        pool: was for pool, was in self.statuses.items() if pool in self._tables
                    }
                    self.statuses = kept | report.statuses
                    self.inflight = {pool: t.inflight for pool, t in report.traffic.items()}
                    self._inbox(self, report)
                self._replies.popleft().set_result(None)
        except Exception:
            log.exception("a message from worker %d could not be handled", self.pid)
            self.kill()
        await self.channel.close()
