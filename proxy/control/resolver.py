"""DNS look-ups."""

import socket
from collections.abc import Sequence

import aiodns
import pycares


class LookupFailed(Exception):
    pass


class Resolver:
    def __init__(self, nameservers: Sequence[str] = ()) -> None:
        self._dns = aiodns.DNSResolver(list(nameservers) or None, timeout=1, tries=2)

    async def addresses(self, host: str) -> list[str]:
        """A host's IP addresses: at least one, IPv4 first, and otherwise in a fixed order."""
        try:
            answer = await self._dns.getaddrinfo(host, type=socket.SOCK_STREAM)
        except aiodns.error.DNSError as error:
            raise LookupFailed(f"cannot resolve {host}: {error.args[-1]}") from None
        found = {node.addr[0].decode() for node in answer.nodes}
        if not found:
            raise LookupFailed(f"{host} has no addresses")
        return sorted(found, key=lambda ip: (":" in ip, ip))

    async def services(self, name: str) -> list[tuple[str, int]]:
        """The hosts and ports of a name's SRV records: at least one."""
        try:
            answer = await self._dns.query_dns(name, "SRV")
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
        await self._dns.close()
