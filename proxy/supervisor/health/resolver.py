"""DNS look-ups."""

import socket
import time

import aiodns
import pycares

from proxy.supervisor.context import PoolContext

CHANNEL_SECONDS = 0.05


class LookupFailed(Exception):
    pass


class Resolver:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._channel: aiodns.DNSResolver | None = None
        self._opened_at = 0.0

    @property
    def interval(self) -> float:
        """Between look-ups of one name."""
        discovery = self._context.settings.discovery
        return discovery.interval if discovery else 5

    def _dns(self) -> aiodns.DNSResolver:
        """c-ares keeps each answer for its TTL, and pycares has no option against that.

        So a channel, with its cache, serves only look-ups that begin together. It closes when the
        last of them lets go of it.
        """
        if self._channel is None or time.monotonic() - self._opened_at > CHANNEL_SECONDS:
            discovery = self._context.settings.discovery
            nameservers = list(discovery.nameservers) if discovery else []
            self._channel = aiodns.DNSResolver(nameservers or None, timeout=1, tries=2)
            self._opened_at = time.monotonic()
        return self._channel

    async def addresses(self, host: str) -> list[str]:
        """A host's IP addresses: at least one, IPv4 first, and otherwise in a fixed order."""
        try:
            dns = self._dns()
            answer = await dns.getaddrinfo(host, type=socket.SOCK_STREAM)
        except aiodns.error.DNSError as error:
            raise LookupFailed(f"cannot resolve {host}: {error.args[-1]}") from None
        found = {node.addr[0].decode() for node in answer.nodes}
        if not found:
            raise LookupFailed(f"{host} has no addresses")
        return sorted(found, key=lambda ip: (":" in ip, ip))

    async def services(self, name: str) -> list[tuple[str, int]]:
        """The hosts and ports of a name's SRV records: at least one."""
        try:
            dns = self._dns()
            answer = await dns.query_dns(name, "SRV")
        except aiodns.error.DNSError as error:
            raise LookupFailed(f"cannot resolve {name}: {error.args[-1]}") from None
        found = {
            (record.data.target.rstrip(".").lower(), record.data.port)
            for record in answer.answer
            if isinstance(record.data, pycares.SRVRecordData) and record.data.target.strip(".")
        }
        if not found:
            raise LookupFailed(f"{name} has no SRV records")
        return sorted(found)

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()
