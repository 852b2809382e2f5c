"""One address that clients connect to. The same object serves from reload to reload."""

import logging
import ssl
from time import perf_counter
from typing import Final

from proxy.ipc.config import ClientConfig, ListenerConfig
from proxy.net.tls import server_context
from proxy.worker.listeners.routes import Routes

log: Final = logging.getLogger(__name__)

COMPLAINT_INTERVAL: Final = 5.0
# A client that is busy may be sending a request just now, and should not find it closed.
LAST_IDLE_SECONDS: Final = 1.0
# How long a closing connection is read from: since its last byte, and in all.
LINGER_QUIET: Final = 2
LINGER_TOTAL: Final = 30


class Listener:
    config: ListenerConfig  # all from `configure` on
    clients: ClientConfig
    routes: Routes
    tls: ssl.SSLContext | None
    idle_timeout: float

    def __init__(self, address: str) -> None:
        self.address = address
        self.is_closing = False
        self._quiet_until = 0.0
        self._unlogged = 0

    def configure(self, config: ListenerConfig, clients: ClientConfig, routes: Routes) -> None:
        self.config, self.clients, self.routes = config, clients, routes
        self.tls = server_context(config.certificates) if config.certificates else None
        self.idle_timeout = clients.idle_timeout

    def close(self, idle_seconds: float) -> None:
        """Have each connection closed after its next response, or after so much idleness."""
        self.is_closing = True
        self.idle_timeout = min(self.idle_timeout, idle_seconds)

    def complain(self, text: str) -> None:
        """Log what anybody who can connect could cause, at a bounded rate."""
        if perf_counter() < self._quiet_until:
            self._unlogged += 1
            return
        more = f" ({self._unlogged} more since the last such line)" if self._unlogged else ""
        log.warning("%s: %s%s", self.address, text, more)
        self._quiet_until, self._unlogged = perf_counter() + COMPLAINT_INTERVAL, 0
