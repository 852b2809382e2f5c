"""The listening sockets. One stays open, through reloads and upgrades, while its address does."""

import contextlib
import itertools
import os
import socket
import sys
from collections.abc import Iterable, Iterator, Mapping

from config.address import Address, parse_address
from proxy.supervisor.errors import StartError

BACKLOG = 4096
# Only Linux spreads new connections over the sockets that share a port.
_SPREADS = sys.platform == "linux"
_EVERYWHERE = ("0.0.0.0", "::")
_serials = itertools.count()


class Listening(socket.socket):
    """Workers know one by its `serial`. `address` is that of the setting which it serves."""

    def __init__(self, fd: int, address: str, is_given: bool = False) -> None:
        super().__init__(fileno=fd)
        self.set_inheritable(False)
        self.address = address
        self.is_given = is_given  # by the service manager, so we could not make it again
        self.serial = next(_serials)


class Sockets:
    def __init__(self, sockets: Iterable[Listening] = ()) -> None:
        self.by_address: dict[str, list[Listening]] = {}
        for sock in sockets:
            self.by_address.setdefault(sock.address, []).append(sock)

    def __iter__(self) -> Iterator[Listening]:
        return itertools.chain(*self.by_address.values())

    def successor(self, wanted: Mapping[str, tuple[Address, int]]) -> "Sockets":
        """Sockets for these settings, each with its address and its number of workers.

        New ones are only bound, so they take no connection before `listen`. Raise StartError if
        one cannot be had.
        """
        new = Sockets(sock for sock in self if sock.is_given)
        try:
            for setting, (address, copies) in wanted.items():
                own = new.by_address[str(address)] = list(self.by_address.get(str(address), ()))
                if not own:
                    own += self._given_for(address, new)
                if not own:
                    own.append(self._bind_first(address, setting))
                with contextlib.suppress(OSError):  # Workers can share a socket.
                    while _SPREADS and len(own) < copies and not own[0].is_given:
                        own.append(_bind(own[0].family, own[0].getsockname(), str(address)))
        except StartError:
            new.close(sparing=self)
            raise
        return new

    def listen(self) -> None:
        """Raise StartError if another program has got in since the sockets were bound."""
        for sock in self:
            try:
                if not sock.is_given:
                    sock.listen(BACKLOG)
            except OSError as error:
                raise StartError(f"cannot listen on {sock.address}: {error.strerror}") from None

    def share(self, addresses: Iterable[str], worker: int, workers: int) -> list[Listening]:
        """Those that one of the workers accepts from.

        To close a socket would reset the clients that wait on it. So when there are fewer workers
        than there were, they all see to the sockets that are left over.
        """
        groups = (self.by_address[address] for address in addresses)
        return [
            sock for own in groups for sock in (own[:workers][worker % len(own)], *own[workers:])
        ]

    def close(self, sparing: Iterable[Listening] = ()) -> None:
        for sock in set(self) - set(sparing):
            sock.close()

    def _given_for(self, address: Address, new: "Sockets") -> list[Listening]:
        """systemd makes [::]:80 of `ListenStream=80`, which a setting may call 0.0.0.0:80."""
        for at, sockets in self.by_address.items():
            given = parse_address(at)
            is_alike = (given.host in _EVERYWHERE) == (address.host in _EVERYWHERE)
            if sockets[0].is_given and is_alike and given.overlaps(address):
                del new.by_address[at]
                return [Listening(os.dup(s.fileno()), str(address), True) for s in sockets]
        return []

    def _bind_first(self, address: Address, setting: str) -> Listening:
        try:
            family, _, _, _, where = socket.getaddrinfo(
                address.host, address.port, socket.AF_INET if address.host == "localhost" else 0
            )[0]
            if not any(address.overlaps(parse_address(held)) for held in self.by_address):
                # Binding alone shows up a port in use, even by a proxy that shares it as we do.
                _bind(family, where, "", is_shared=False).close()
            return _bind(family, where, str(address))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise StartError(f"{setting}: cannot listen on {address}: {cause}") from None


def _bind(
    family: int, where: tuple[object, ...], address: str, is_shared: bool = True
) -> Listening:
    with socket.socket(family) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if is_shared and _SPREADS:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        if family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, where[0] != "::")
        sock.bind(where)
        return Listening(sock.detach(), address)
