"""Asking a node whether it works."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass

from config.address import Address
from config.sections import HealthSettings
from proxy.net import failures
from proxy.net.dialing import Endpoint
from proxy.net.failures import Cause, NodeError
from proxy.protocols.http1.fields import CLOSE, HEAD_END
from proxy.supervisor.context import PoolContext
from proxy.supervisor.node_http import HttpStream

# How long a new node has to speak. Silence does not fail it, since it may be busy.
GLANCE = 0.25


@dataclass(frozen=True)
class Fault:
    """Why a probe failed."""

    reason: str
    timed_out: bool = False
    frozen: bool = False  # The node itself gave no sign of life.
    answers: bool = False  # It speaks HTTP, so the fault may be its origin's.
    is_certain: bool = False  # Another probe would say the same.


class CannotProbe(Exception):
    """The lack is the supervisor's own, and says nothing about the node."""


class Prober:
    def __init__(self, context: PoolContext) -> None:
        self._context = context

    @property
    def _health(self) -> HealthSettings:
        return self._context.settings.health

    async def probe(
        self, address: Address, endpoint: Endpoint, thorough: bool, is_first: bool = False
    ) -> Fault | None:
        raise NotImplementedError

    async def is_alive(self, endpoint: Endpoint, in_words: bool) -> bool:
        """A close is a sign of life, but it may be that of a relay which cannot reach the node."""
        with contextlib.suppress(CannotProbe):
            return await self._attempt(self._ping(endpoint, self._health.timeout, in_words)) is None
        return False

    async def _ping(
        self, endpoint: Endpoint, patience: float, in_words: bool = False
    ) -> Fault | None:
        raise NotImplementedError

    async def _attempt(self, job: Awaitable[Fault | None]) -> Fault | None:
        try:
            return await job
        except TimeoutError:
            return self._silence()
        except NodeError as error:
            if error.failure is failures.NO_RESOURCES:
                raise CannotProbe from error
            if isinstance(error.__cause__, ssl.SSLCertVerificationError):
                return Fault(f"{error}: {error.__cause__.verify_message}")
            silent = error.failure.cause in (Cause.CONNECT_TIMEOUT, Cause.READ_TIMEOUT)
            return Fault(str(error), timed_out=silent, frozen=silent)

    def _silence(self) -> Fault:
        reason = f"the node did not answer a probe within {self._health.timeout:g} s"
        return Fault(reason, timed_out=True, frozen=True)


class HttpProber(Prober):
    async def probe(
        self, address: Address, endpoint: Endpoint, thorough: bool, is_first: bool = False
    ) -> Fault | None:
        """Connect, or fetch `health.path`. A thorough probe first makes the node speak."""
        path = self._health.path
        if thorough or is_first:
            job = self._ping(endpoint, self._health.timeout if thorough else GLANCE)
            fault = await self._attempt(job)
            if fault and (thorough or fault != self._silence()):
                return fault
        elif not path:
            return await self._attempt(self._connect(endpoint))
        if not path:
            return None
        fault = await self._attempt(self._fetch(address, endpoint, path))
        if fault and not (fault.answers or fault.frozen) and await self.is_alive(endpoint, True):
            return Fault(fault.reason, answers=True)
        return fault

    @contextlib.asynccontextmanager
    async def _open(self, endpoint: Endpoint, patience: float) -> AsyncIterator[HttpStream]:
        stream = await self._context.open_http(endpoint, self._health.timeout)
        with contextlib.closing(stream):
            async with asyncio.timeout(patience):
                yield stream

    async def _connect(self, endpoint: Endpoint) -> None:
        (await self._context.open_http(endpoint, self._health.timeout)).close()

    async def _ping(
        self, endpoint: Endpoint, patience: float, in_words: bool = False
    ) -> Fault | None:
        async with self._open(endpoint, patience) as stream:
            words = await stream.ping()
        if not words.startswith(b"HTTP/") and (store := await self._store_at(endpoint)):
            return Fault(f"the node is not HTTP but {store}; set backend: {store}", is_certain=True)
        if not b"HTTP/".startswith(words.lstrip()[:5]):
            return Fault("the node does not answer in HTTP; check its address", is_certain=True)
        if in_words and not words:
            raise NodeError(failures.TERMINATED)
        return None

    async def _store_at(self, endpoint: Endpoint) -> str | None:
        """Both stores close on a request in HTTP, and both answer this."""
        with contextlib.suppress(TimeoutError, NodeError):
            async with self._open(endpoint, GLANCE) as stream:
                words = await stream.say(b"version" + HEAD_END)
            if words.startswith((b"VERSION ", b"CLIENT_ERROR ")):
                return "memcached"
            if words.startswith((b"-ERR ", b"-NOAUTH ", b"-DENIED ")):
                return "redis"
        return None

    async def _fetch(self, address: Address, endpoint: Endpoint, path: str) -> Fault | None:
        host = self._health.host or self._context.settings.upstream.host or address
        head = f"GET {path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: ringproxy"
        timeout = self._health.timeout
        try:
            async with self._open(endpoint, timeout) as stream:
                status = await stream.status_of(head.encode() + CLOSE + HEAD_END)
        except TimeoutError:
            return Fault(f"the node did not answer {path} within {timeout:g} s", timed_out=True)
        if status in (self._health.ok or range(400)):
            return None
        return Fault(f"the node answers {status} to {path}", answers=True)
