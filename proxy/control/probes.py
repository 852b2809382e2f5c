"""Asking a node whether it works."""

import asyncio
import contextlib
import ssl
from dataclasses import dataclass

from config.address import Address
from config.settings import Settings
from proxy.control.node_http import HttpStream
from proxy.control.stores.clients import StoreClients
from proxy.http import answers
from proxy.http.answers import HttpError
from proxy.http.fields import CLOSE, HEAD_END
from proxy.link.dialing import Dialer, Endpoint


@dataclass(frozen=True)
class Fault:
    """Why a probe failed. `frozen` says that the node itself gave no sign of life."""

    reason: str
    timed_out: bool = False
    frozen: bool = False


class CannotProbe(Exception):
    """The lack is the supervisor's own, and says nothing about the node."""


class Prober:
    def __init__(self, settings: Settings, dialer: Dialer, stores: StoreClients | None) -> None:
        self._stores = stores
        self._health = settings.health
        self._host = settings.upstream.host
        self._dialer = dialer

    async def probe(self, address: Address, endpoint: Endpoint, thorough: bool) -> Fault | None:
        """Connect, or fetch `health.path`. A thorough probe first makes the node speak."""
        fault = None
        if thorough or not self._health.path:
            fault = await self._attempt(address, endpoint, thorough, None)
        if fault is None and self._health.path:
            fault = await self._attempt(address, endpoint, False, self._health.path)
        return fault

    async def is_alive(self, address: Address, endpoint: Endpoint, in_words: bool) -> bool:
        """A close is a sign of life, but it may be that of a relay which cannot reach the node."""
        with contextlib.suppress(CannotProbe):
            return await self._attempt(address, endpoint, True, None, in_words) is None
        return False

    async def _attempt(
        self,
        address: Address,
        endpoint: Endpoint,
        ping: bool,
        path: str | None,
        in_words: bool = False,
    ) -> Fault | None:
        timeout = self._health.timeout
        try:
            if self._stores:  # A ping costs a store nothing, so every probe has one.
                await self._stores.probe(endpoint)
                return None
            stream = await self._dialer.connect(endpoint, HttpStream, timeout)
            with contextlib.closing(stream):
                async with asyncio.timeout(timeout):
                    if ping:
                        if not await stream.ping() and in_words:
                            raise HttpError(answers.TERMINATED)
                    elif path:
                        status = await stream.status_of(self._request(address, path))
                        if status >= 400:
                            return Fault(f"the node answers {status} to {path}")
        except TimeoutError:
            reason = f"the node did not answer {path or 'a probe'} within {timeout:g} s"
            return Fault(reason, timed_out=True, frozen=ping)
        except HttpError as error:
            if error.answer is answers.NO_RESOURCES:
                raise CannotProbe from error
            if isinstance(error.__cause__, ssl.SSLCertVerificationError):
                return Fault(f"{error}: {error.__cause__.verify_message}")
            silent = error.answer in (answers.CONNECT_TIMEOUT, answers.READ_TIMEOUT)
            return Fault(str(error), timed_out=silent, frozen=silent)
        return None

    def _request(self, address: Address, path: str) -> bytes:
        head = f"GET {path} HTTP/1.1\r\nHost: {self._host or address}\r\nUser-Agent: ringproxy"
        return head.encode() + CLOSE + HEAD_END
