"""The worker process: listens, and obeys the supervisor until told to stop or left alone."""

import asyncio
import gc
import math
import os
import socket
import sys
from time import perf_counter
from typing import Final

from proxy.ipc.channel import Channel, map_table
from proxy.ipc.messages import (
    AccessLines,
    Collect,
    Detach,
    Permit,
    Receipt,
    Reply,
    Report,
    Shutdown,
)
from proxy.ipc.snapshots import Configure, Snapshot
from proxy.net.splice import Splicer
from proxy.worker.context import Context
from proxy.worker.listeners.acceptor import Acceptor
from proxy.worker.listeners.listener import LAST_IDLE_SECONDS
from proxy.worker.outbox import Outbox
from proxy.worker.worker import Worker
from ring import Ring

SWEEP_INTERVAL: Final = 0.2
MAX_LOG_BACKLOG: Final = 16 << 20
MAX_HELD_LINES: Final = 100_000
OUTDATED_IDLE_SECONDS: Final = 0.2
# How long a worker that has been relieved goes on with its downloads and WebSockets.
LONGEST_STOP: Final = 3600.0


class WorkerProcess:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._context = Context(Outbox(self._send), Splicer() if sys.platform == "linux" else None)
        self._worker = Worker(self._context)
        self._acceptors: dict[int, Acceptor] = {}  # by the serial numbers of their sockets
        self._stop_by = math.inf
        self._is_detached = False  # between two supervisors
        self._is_old = False  # The supervisor may be of a later release.
        self._is_outdated = False  # It cannot follow a pool's ring.
        self._lines_dropped = 0
        # Held so that a table can still be received when clients have taken every descriptor.
        self._spare_files = _open_spare_files()

    async def run(self) -> None:
        obeying, pools = asyncio.create_task(self._obey()), 0
        while not (obeying.done() or self._has_finished()):
            await asyncio.wait([obeying], timeout=SWEEP_INTERVAL)
            self._worker.sweep(perf_counter())
            self._send_access_log()
            if self._worker.pool_count < pools:
                gc.collect()  # A pool is full of cycles, and its rings hold descriptors.
            pools = self._worker.pool_count
        if not obeying.cancel():
            obeying.result()
        # The supervisor must know of the last writes, for stores that return later.
        self._send(self._report())
        await self._channel.close()

    def _has_finished(self) -> bool:
        is_stopping = self._stop_by < math.inf and not self._is_detached
        return is_stopping and (self._worker.is_idle or perf_counter() > self._stop_by)

    def _send(self, message: object) -> None:
        if not self._is_detached:
            self._channel.send(message)

    async def _obey(self) -> None:
        while True:
            message = await self._channel.receive()
            if isinstance(message, Receipt):
                self._context.outbox.on_receipt(message)
            elif isinstance(message, Detach):
                self._send_access_log()
                self._send(Reply(self._report()))
                self._is_detached = True
            elif message is not None:
                self._send(Reply(self._carry_out(message)))
            elif not (self._is_detached and await self._attach()):
                return
            self._spare_files = self._spare_files or _open_spare_files()

    async def _attach(self) -> bool:
        self._free_spare_files()
        channel = await self._channel.reopen()
        if channel is not None:
            self._channel, self._is_detached, self._is_old = channel, False, True
            self._context.outbox.send_again()
        return channel is not None

    def _carry_out(self, command: object) -> Report | None:
        if isinstance(command, Collect):
            self._worker.renew(command.leases)
            return self._report()
        if isinstance(command, Snapshot):
            self._apply(command)
        elif isinstance(command, Configure):
            self._configure(command)
        elif isinstance(command, Permit):
            self._is_outdated |= not self._worker.restrict(command)
        elif isinstance(command, Shutdown):
            self._stop(command.is_patient)
        if self._is_outdated and not self._acceptors:
            self._worker.stop(OUTDATED_IDLE_SECONDS)  # A new worker would serve them better.
        return None

    def _configure(self, command: Configure) -> None:
        new = [number for number in command.sockets if number not in self._acceptors]
        fds = self._receive_files(len(new))
        for number in self._acceptors.keys() - command.sockets.keys():
            self._acceptors.pop(number).close()
        self._worker.configure(command.config)
        for snapshot in command.snapshots:
            self._apply(snapshot)
        self._worker.sweep(perf_counter())  # so that a closed listener's clients are told at once
        for number, fd in zip(new, fds, strict=True):
            listener = self._worker.listeners[command.sockets[number]]
            self._acceptors[number] = Acceptor(self._context, listener, socket.socket(fileno=fd))

    def _apply(self, snapshot: Snapshot) -> None:
        pool = self._worker.pools[snapshot.pool]
        views = {view.fingerprint: view for view in snapshot.rings}
        rings = {name: ring for name, ring in pool.rings.items() if name in views}
        new = [view for name, view in views.items() if name not in rings]
        for view, fd in zip(new, self._receive_files(len(new)), strict=True):
            rings[view.fingerprint] = Ring(
                view.weights, view.placement, zones=view.zones, table=map_table(fd)
            )
            os.close(fd)
        pool.apply(snapshot, rings)

    def _receive_files(self, count: int) -> list[int]:
        if count:
            self._free_spare_files()
        return self._channel.receive_files(count)

    def _free_spare_files(self) -> None:
        while self._spare_files:
            os.close(self._spare_files.pop())

    def _stop(self, is_patient: bool) -> None:
        self._stop_by = min(self._stop_by, perf_counter() + LONGEST_STOP)
        while self._acceptors:
            self._acceptors.popitem()[1].close()
        self._worker.stop(math.inf if is_patient else LAST_IDLE_SECONDS)
        if not is_patient:
            for handshake in self._context.arrivals.values():
                asyncio.get_running_loop().call_later(LAST_IDLE_SECONDS, handshake.cancel)

    def _report(self) -> Report:
        report = self._worker.report()
        dropped, self._lines_dropped = self._lines_dropped, 0
        return Report(report.statuses, {} if self._is_old else report.traffic, dropped)

    def _send_access_log(self) -> None:
        lines = self._context.access_log
        if not lines or (self._is_detached and len(lines) < MAX_HELD_LINES):
            return
        if self._is_detached or self._channel.backlog >= MAX_LOG_BACKLOG:
            self._lines_dropped += len(lines)
        else:
            self._send(AccessLines("".join(lines).encode()))
        lines.clear()


def _open_spare_files() -> list[int]:
    spare: list[int] = []
    try:
        while len(spare) < 8:
            spare.append(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        pass  # The mapped tables took the place of some; they return with the old tables.
    return spare


async def serve(messages: socket.socket, files: socket.socket) -> None:
    process = WorkerProcess(await Channel.open(messages, files))
    # What is loaded by now lives for ever, and exchanges leave no cycles behind.
    gc.freeze()
    gc.set_threshold(20_000)
    await process.run()
