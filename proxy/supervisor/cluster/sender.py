"""Taking one invalidation to one node."""

import asyncio
import contextlib
import resource
from collections import defaultdict
from typing import Protocol

from proxy.net import failures
from proxy.net.dialing import Endpoint
from proxy.net.failures import NodeError
from proxy.supervisor.context import PoolContext
from proxy.supervisor.health.node_http import HttpStream

MAX_DELIVERIES = 512
MAX_IDLE = 1024
# nginx's status for closing without an answer.
DROPPED = 444


class Sender(Protocol):
    async def deliver(self, endpoint: Endpoint, payload: bytes) -> int | None:
        """The node's answer, as an HTTP status, or None if it stays silent."""

    def close_idle(self) -> None: ...


class HttpSender:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        # A purge that found no descriptor would be taken for the node's silence.
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._slots = asyncio.Semaphore(min(MAX_DELIVERIES, files // 4))
        self._max_idle = min(MAX_IDLE, files // 4)
        self._idle: defaultdict[Endpoint, list[HttpStream]] = defaultdict(list)
        self._idle_count = 0

    @property
    def _timeout(self) -> float:
        return self._context.settings.purge.timeout

    async def deliver(self, endpoint: Endpoint, payload: bytes) -> int | None:
        # The wait for a slot is ours, and does not count against the node.
        async with self._slots:
            try:
                async with asyncio.timeout(self._timeout):
                    if idle := self._idle.get(endpoint):
                        self._idle_count -= 1
                        try:
                            return await self._send(endpoint, idle.pop(), payload)
                        except NodeError:
                            pass  # It was probably closed for idleness.
                    return await self._send_afresh(endpoint, payload)
            except (NodeError, TimeoutError):
                return None

    def close_idle(self) -> None:
        for streams in self._idle.values():
            for stream in streams:
                stream.close()
        self._idle.clear()
        self._idle_count = 0

    async def _send_afresh(self, endpoint: Endpoint, payload: bytes) -> int:
        """A node that drops a purge twice, yet speaks when probed, has refused it.

        Varnish does so with a head that is too large. Taken for silence, that would keep it out.
        """
        for _ in range(2):
            stream = await self._context.dialer.connect(endpoint, HttpStream, self._timeout)
            with contextlib.suppress(NodeError):
                return await self._send(endpoint, stream, payload)
            probe = await self._context.dialer.connect(endpoint, HttpStream, self._timeout)
            with contextlib.closing(probe):
                if not await probe.ping():
                    raise NodeError(failures.TERMINATED)
        return DROPPED

    async def _send(self, endpoint: Endpoint, stream: HttpStream, payload: bytes) -> int:
        try:
            status = await stream.status_of(payload)
        except BaseException:
            stream.close()
            raise
        if stream.is_open and self._idle_count < self._max_idle:
            self._idle[endpoint].append(stream)
            self._idle_count += 1
        else:
            stream.close()
        return status
