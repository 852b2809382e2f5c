"""Which exchange each listener opens for each method. The parser admits only a few dozen."""

from collections import defaultdict

from proxy.ipc.messages import WorkerConfig
from proxy.protocols.http1.purges import is_under
from proxy.protocols.http1.request import Request
from proxy.worker.exchanges.exchange import Exchange
from proxy.worker.exchanges.forward import Forward
from proxy.worker.exchanges.handoff import Handoff
from proxy.worker.exchanges.purge import Purge, UnlistedPurge
from proxy.worker.listeners.downstream import Downstream, Exchanges
from proxy.worker.pools.store_read import Read
from proxy.worker.pools.store_write import Write

HANDOFF: Exchanges = defaultdict(lambda: Handoff)


def main_exchanges(config: WorkerConfig) -> Exchanges:
    if config.backend != "http":
        return defaultdict(lambda: Write, {b"GET": Read, b"HEAD": Read})
    other = _by_path if config.purge_paths else Forward
    purges = dict.fromkeys(config.purge_methods, Purge)
    return defaultdict(lambda: other, {b"PURGE": UnlistedPurge, **purges})


def _by_path(downstream: Downstream, request: Request) -> Exchange:
    if is_under(request.target, downstream.worker.config.purge_paths):
        return Purge(downstream, request)
    return Forward(downstream, request)
