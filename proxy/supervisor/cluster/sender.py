"""Taking one invalidation to some nodes."""

import asyncio
import contextlib
import resource
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from proxy.net import failures
from proxy.net.dialing import Endpoint
from proxy.net.failures import Failure, NodeError
from proxy.supervisor.context import PoolContext
from proxy.supervisor.node_http import HttpStream

MAX_DELIVERIES = 512
MAX_KEPT = 1024
# nginx's status for closing without an answer.
DROPPED = 444


class Sender(Protocol):
    async def deliver(self, endpoint: Endpoint, payload: bytes) -> int | None:
        """The node's answer, as an HTTP status, or None if it stays silent."""

    def close_idle(self) -> None: ...


class _Round:
    """One purge on its way to some nodes. `statuses` is done when each has answered or failed."""

    def __init__(self, payload: bytes, count: int, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        self.payload = payload
        self.statuses: asyncio.Future[list[int | None]] = loop.create_future()
        self.streams: dict[int, HttpStream] = {}  # the kept ones that have yet to answer
        self._results: list[int | None] = [None] * count
        self._awaited = count
        self._timer = loop.call_later(timeout, self._give_up)
        self.deadline = loop.time() + timeout

    def note(self, index: int, status: int | None) -> None:
        self._results[index] = status
        self._awaited -= 1
        if not self._awaited:
            self._timer.cancel()
            if not self.statuses.cancelled():
                self.statuses.set_result(self._results)

    def _give_up(self) -> None:
        for stream in list(self.streams.values()):
            stream.give_up()


class HttpSender:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        # A purge that found no descriptor would be taken for the node's silence.
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._slots = asyncio.Semaphore(min(MAX_DELIVERIES, files // 4))
        self._max_kept = min(MAX_KEPT, files // 4)
        self._idle: defaultdict[Endpoint, list[HttpStream]] = defaultdict(list)
        self._kept = 0  # connections that are idle, or are being used again

    @property
    def _timeout(self) -> float:
        return self._context.settings.purge.timeout

    async def deliver(self, endpoint: Endpoint, payload: bytes) -> int | None:
        return (await self.deliver_to_all([endpoint], payload))[0]

    async def deliver_to_all(
        self, endpoints: Sequence[Endpoint | None], payload: bytes
    ) -> list[int | None]:
        """All at once. A kept connection needs no task, which would cost more than the purge."""
        if not endpoints:
            return []
        round_ = _Round(payload, len(endpoints), timeout := self._timeout)
        for index, endpoint in enumerate(endpoints):
            if endpoint is None:
                round_.note(index, None)
            elif idle := self._idle.get(endpoint):
                round_.streams[index] = stream = idle.pop()
                stream.send(payload, partial(self._on_result, round_, index, endpoint))
            else:
                self._context.tasks.start(self._deliver_afresh(round_, index, endpoint, timeout))
        return await round_.statuses

    def close_idle(self) -> None:
        for streams in self._idle.values():
            self._kept -= len(streams)
            for stream in streams:
                stream.close()
        self._idle.clear()

    def _on_result(
        self, round_: _Round, index: int, endpoint: Endpoint, result: int | Failure
    ) -> None:
        stream = round_.streams.pop(index)
        self._kept -= 1
        if round_.statuses.cancelled() or result is failures.READ_TIMEOUT:
            stream.close()
            round_.note(index, None)
        elif isinstance(result, int):
            self._keep(endpoint, stream)
            round_.note(index, result)
        else:  # It was probably closed for idleness.
            stream.close()
            timeout = round_.deadline - asyncio.get_running_loop().time()
            self._context.tasks.start(self._deliver_afresh(round_, index, endpoint, timeout))

    async def _deliver_afresh(
        self, round_: _Round, index: int, endpoint: Endpoint, timeout: float
    ) -> None:
        try:
            # The wait for a slot is ours, and does not count against the node.
            async with self._slots, asyncio.timeout(timeout):
                status = await self._send_afresh(endpoint, round_.payload)
        except (NodeError, TimeoutError):
            status = None
        except asyncio.CancelledError:  # The pool is closing, which says nothing of the node.
            round_.statuses.cancel()
            raise
        round_.note(index, status)

    async def _send_afresh(self, endpoint: Endpoint, payload: bytes) -> int:
        """A node that drops a purge twice, yet speaks when probed, has refused it.

        Varnish does so with a head that is too large. Taken for silence, that would keep it out.
        """
        for _ in range(2):
            stream = await self._context.open_http(endpoint, self._timeout)
            with contextlib.suppress(NodeError):
                return await self._send(endpoint, stream, payload)
            probe = await self._context.open_http(endpoint, self._timeout)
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
        self._keep(endpoint, stream)
        return status

    def _keep(self, endpoint: Endpoint, stream: HttpStream) -> None:
        if stream.is_open and self._kept < self._max_kept:
            self._idle[endpoint].append(stream)
            self._kept += 1
        else:
            stream.close()
