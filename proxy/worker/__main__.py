"""The worker process: listens, and obeys the supervisor until told to stop or left alone.

Its arguments are descriptors: the channel's two sockets, the listener's, and perhaps the handoff
listener's.
"""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import uvloop

from proxy.ipc import messages
from proxy.ipc.channel import Channel
from proxy.ipc.logs import start_logging
from proxy.ipc.messages import Reply, Snapshot, WorkerConfig
from proxy.net.splice import Splicer
from proxy.net.tls import ServerTls
from proxy.worker.building import HANDOFF, main_exchanges
from proxy.worker.listeners.acceptor import Acceptor
from proxy.worker.worker import Worker
from ring import Ring

log = logging.getLogger(__name__)

SWEEP_INTERVAL = 0.2
MAX_LOG_BACKLOG = 16 << 20


class WorkerProcess:
    def __init__(
        self, channel: Channel, config: WorkerConfig, listeners: Sequence[socket.socket]
    ) -> None:
        self._channel = channel
        self._listeners = listeners
        self._worker = Worker(config, channel.send)
        if sys.platform == "linux":
            self._worker.splicer = Splicer()
        self._tls = ServerTls(config.certificate) if config.certificate else None
        self._acceptors: list[Acceptor] = []
        self._rings: dict[str, Ring] = {}
        # Held so that a table can still be received when clients have taken every descriptor.
        self._spare_files = _open_spare_files()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            obeying = tasks.create_task(self._obey())
            while not obeying.done() and not self._worker.has_stopped:
                await asyncio.wait([obeying], timeout=SWEEP_INTERVAL)
                self._worker.sweep(perf_counter())
                self._send_access_log()
            obeying.cancel()
        # The supervisor must know of the last writes, for stores that return later.
        self._channel.send(self._worker.report())

    async def _obey(self) -> None:
        while command := await self._channel.receive():
            reply = Reply()
            match command:
                case Snapshot():
                    self._apply(command)
                    self._acceptors = self._acceptors or self._listen()
                case messages.Verdict():
                    self._worker.on_verdict(command)
                    continue
                case messages.Collect():
                    self._worker.gate.renew(command.lease)
                    reply = Reply(self._worker.report())
                case messages.ReloadCertificate() if self._tls:
                    try:
                        self._tls.reload()
                    except OSError as error:
                        log.error("a worker keeps its old certificate: %s", error)
                case messages.Shutdown():
                    for acceptor in self._acceptors:
                        acceptor.close()
                    self._worker.stop()
            self._channel.send(reply)

    def _apply(self, snapshot: Snapshot) -> None:
        known, self._rings = dict(self._rings), {}
        for fd in self._spare_files:
            os.close(fd)
        for view in snapshot.rings:
            if view.fingerprint not in known:
                table = self._channel.receive_table()
                known[view.fingerprint] = Ring(view.weights, view.placement, table=table)
            self._rings[view.fingerprint] = known[view.fingerprint]
        self._spare_files = _open_spare_files()
        self._worker.apply(snapshot, self._rings)

    def _listen(self) -> list[Acceptor]:
        worker = self._worker
        main, *handoff = self._listeners
        tls: dict[str, Any] = {}
        if self._tls:
            tls = {
                "ssl": self._tls.context,
                "ssl_handshake_timeout": worker.config.head_timeout,
                "ssl_shutdown_timeout": worker.config.body_timeout,
            }
        others = [Acceptor(worker, sock, HANDOFF, {}) for sock in handoff]
        return [Acceptor(worker, main, main_exchanges(worker.config), tls), *others]

    def _send_access_log(self) -> None:
        if lines := self._worker.access_log:
            if self._channel.backlog < MAX_LOG_BACKLOG:
                self._channel.send(messages.AccessLines("".join(lines).encode()))
            else:
                self._worker.counters.access_log_dropped += len(lines)
            lines.clear()


def _open_spare_files() -> list[int]:
    spare: list[int] = []
    try:
        while len(spare) < 8:
            spare.append(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        pass  # The mapped tables took the place of some; they return with the old tables.
    return spare


async def serve(
    messages_socket: socket.socket, files: socket.socket, *listeners: socket.socket
) -> None:
    channel = await Channel.open(messages_socket, files)
    if config := await channel.receive():
        process = WorkerProcess(channel, config, listeners)
        # What is loaded by now lives for ever, and exchanges leave no cycles behind.
        gc.freeze()
        gc.set_threshold(20_000)
        channel.send(Reply())
        await process.run()
    await channel.close()


def main() -> None:
    # Service managers signal every process of a service; it is for the supervisor to respond.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    start_logging()
    uvloop.run(serve(*(socket.socket(fileno=int(fd)) for fd in sys.argv[1:])))


if __name__ == "__main__":
    main()
