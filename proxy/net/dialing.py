"""Opening a connection to a node, and naming the cause when that fails."""

import asyncio
import errno
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar, cast

from proxy.net import failures
from proxy.net.failures import NodeError
from proxy.net.tls import verifying_context

P = TypeVar("P")

_OUR_OWN_LACK = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


@dataclass(frozen=True)
class Endpoint:
    """Where a node listens. The supervisor resolves names, so that no request waits for DNS."""

    ip: str
    port: int
    tls_name: str | None = None  # what its certificate must say, if it speaks TLS
    run: str = ""  # for a store: the run of the server whose contents have been checked


@dataclass(frozen=True)
class Login:
    """How to begin with a store. All but the prefix are for Redis."""

    username: str = ""
    password: str = field(default="", repr=False)
    database: int = 0
    stamped_prefix: bytes | None = None  # the prefix of the keys, if the store has a stamp under it
    is_resp3: bool = False
    needs_multi: bool = False
    needs_dump: bool = False


class Dialer:
    def __init__(self, ca_file: Path | None) -> None:
        self._ca_file = ca_file

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return verifying_context(self._ca_file)

    async def connect(self, endpoint: Endpoint, factory: Callable[[], P], timeout: float) -> P:
        """Raise NodeError."""
        try:
            async with asyncio.timeout(timeout):
                _, protocol = await asyncio.get_running_loop().create_connection(
                    cast(Callable[[], asyncio.Protocol], factory),
                    endpoint.ip,
                    endpoint.port,
                    ssl=self.tls if endpoint.tls_name else None,
                    server_hostname=endpoint.tls_name,
                    # uvloop may keep a cancelled handshake's buffers until this timer fires.
                    ssl_handshake_timeout=timeout + 0.1 if endpoint.tls_name else None,
                )
        except TimeoutError as error:
            raise NodeError(failures.CONNECT_TIMEOUT) from error
        except ssl.SSLCertVerificationError as error:
            raise NodeError(failures.BAD_CERTIFICATE) from error
        except ssl.SSLError as error:
            raise NodeError(failures.TLS_FAILED) from error
        except ConnectionError as error:
            raise NodeError(failures.REFUSED) from error
        except OSError as error:
            # For IPv6, this error more often means that this host has no such address at all.
            out_of_ports = error.errno == errno.EADDRNOTAVAIL and ":" not in endpoint.ip
            ours = out_of_ports or error.errno in _OUR_OWN_LACK
            raise NodeError(failures.NO_RESOURCES if ours else failures.UNROUTABLE) from error
        return cast(P, protocol)
