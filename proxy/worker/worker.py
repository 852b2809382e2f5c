"""What a worker's connections share: the router, the nodes, the counters and the sweep."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Protocol

from proxy.ipc.counters import NodeCounters, ProxyCounters
from proxy.ipc.messages import (
    Availability,
    Invalidation,
    Report,
    Snapshot,
    Suspicion,
    Symptom,
    Verdict,
    WorkerConfig,
)
from proxy.net.connection import Turn
from proxy.net.dialing import Dialer
from proxy.net.splice import Splicer
from proxy.net.stores import PROTOCOLS
from proxy.net.stores.base import StoreConnection
from proxy.protocols.http1 import answers
from proxy.protocols.http1.answers import Answer, date_field
from proxy.protocols.http1.forwarding import Peer
from proxy.worker.exchanges.access_log import format_line
from proxy.worker.exchanges.exchange import Exchange
from proxy.worker.pools.connections import Pool
from proxy.worker.pools.fetches import Fetches
from proxy.worker.pools.keys import compile_keys
from proxy.worker.pools.node import Node, Tally
from proxy.worker.pools.router import Router
from proxy.worker.pools.sampler import Sampler
from proxy.worker.pools.store_gate import StoreGate
from proxy.worker.pools.store_link import StorePool
from ring import Ring

MAX_AWAITING_VERDICT = 50_000
MAX_HELD_BYTES = 256 << 20


class Client(Protocol):
    def check_deadlines(self, now: float) -> None: ...


class Worker:
    def __init__(self, config: WorkerConfig, tell_supervisor: Callable[[object], None]) -> None:
        self.config = config
        self.dialer = Dialer(config.ca_file)
        self.counters = ProxyCounters()
        self.turn = Turn()
        self.splicer: Splicer | None = None
        self.clients: set[Client] = set()
        self.arrivals: dict[object, asyncio.Task[None]] = {}  # accepted, but not yet clients
        self.nodes: dict[str, Node] = {}
        self.router: Router  # from the first snapshot on
        self.sampler = Sampler()
        self.fetches = Fetches(2 * config.read_timeout if config.repeats_purges else 0)
        self.key_of = compile_keys(config, self._count_fallback)
        self.access_log: list[str] | None = [] if config.access_log else None
        self.idle_timeout = config.client_idle_timeout
        self.stopping = False
        self.date = date_field()  # as of the last sweep
        self.protocol = PROTOCOLS.get(config.backend, StoreConnection)
        self.gate = StoreGate()
        self._tell_supervisor = tell_supervisor
        self._max_held = self._room = max(MAX_HELD_BYTES, 4 * config.max_value)
        self._pools: dict[str, Pool | StorePool] = {}
        self._retired_pools: list[Pool | StorePool] = []
        self._total = Tally()
        self._tickets = itertools.count()
        self._awaiting_verdict: dict[int, Callable[[Answer], None]] = {}
        self._suspected: set[Suspicion] = set()

    def apply(self, snapshot: Snapshot, rings: dict[str, Ring]) -> None:
        """Route new requests by this snapshot. `rings` holds its rings, by fingerprint."""
        previous, self.nodes = dict(self.nodes), {}  # The old router keeps the old mapping.
        for name, view in snapshot.nodes.items():
            node = previous.pop(name, None) or Node(name, self.config.node_header, self._total)
            pool = self._pools.get(name)
            goes_out = node.usable and view.availability in (Availability.OUT, Availability.FROZEN)
            if pool is None or pool.endpoint != view.endpoint or node.id != view.id or goes_out:
                self._retire(name)
                if self.config.backend == "http":
                    self._pools[name] = node.pool = Pool(self, name, view.endpoint)
                else:
                    self._pools[name] = node.store = StorePool(self, name, view)
            node.id, node.unadmitted = view.id, view.unadmitted
            node.set_availability(view.availability)
            self.nodes[name] = node
        for name, node in previous.items():
            node.set_availability(Availability.OUT)
            self._retire(name)
        self.router = Router(snapshot, rings, self.nodes, self.config, self._total)
        self.gate.apply(snapshot.stores, snapshot.lease)

    def reserve(self, size: int) -> bool:
        """Count bytes that are held whole for a client, and say if there is room for them.

        The count starts over at each sweep, when those who still hold some say so again.
        """
        if size > self._room:
            return False
        self._room -= size
        return True

    def hold(self, size: int) -> None:
        """As `reserve`, for bytes that are held already."""
        self._room -= size

    @property
    def has_stopped(self) -> bool:
        return self.stopping and not (self.clients or self.arrivals or self.gate.open_writes)

    def stop(self) -> None:
        """Close each connection after its next response, or after a moment's idleness."""
        self.stopping = True
        # A client that is busy may be sending a request just now, and should not find it closed.
        self.idle_timeout = min(self.idle_timeout, 1)
        for handshake in self.arrivals.values():
            asyncio.get_running_loop().call_later(1, handshake.cancel)

    def sweep(self, now: float) -> None:
        """Enforce every deadline."""
        self.date = date_field()
        self._suspected.clear()
        self._room = self._max_held
        self.fetches.begin_sweep(now)
        for client in list(self.clients):
            client.check_deadlines(now)
        for node in self.nodes.values():
            if node.has_been_silent(now, self.config.silence_timeout):
                node.silent_since = now
                self.suspect(node.name, Symptom.SILENT)
        for pool in [*self._pools.values(), *self._retired_pools]:
            pool.check_deadlines(now)
        self._retired_pools = [pool for pool in self._retired_pools if not pool.is_unused]
        self.gate.resume()

    def suspect(self, node: str, symptom: Symptom) -> None:
        """Ask the supervisor to probe a node; once a sweep at most."""
        suspicion = Suspicion(node, symptom)
        if suspicion not in self._suspected:
            self._suspected.add(suspicion)
            self._tell_supervisor(suspicion)

    def invalidate(
        self,
        payload: bytes,
        store: str | None,
        then: Callable[[Answer], None],
        is_optional: bool = False,
    ) -> None:
        """Have the supervisor see an invalidation through, for one store or for all nodes."""
        if len(self._awaiting_verdict) >= MAX_AWAITING_VERDICT:
            return then(answers.TOO_MANY_INVALIDATIONS)
        ticket = next(self._tickets)
        self._awaiting_verdict[ticket] = then
        self._tell_supervisor(Invalidation(ticket, payload, store, is_optional))

    def on_verdict(self, verdict: Verdict) -> None:
        self._awaiting_verdict.pop(verdict.ticket)(verdict.answer)

    def report(self) -> Report:
        """Hand over the counts, and start again from zero."""
        counted, untouched = {}, NodeCounters()
        for name, node in self.nodes.items():
            if node.counters != untouched:
                counted[name], node.counters = node.counters, NodeCounters()
        inflight = {name: node.inflight for name, node in self.nodes.items() if node.inflight}
        own, self.counters = self.counters, ProxyCounters()
        times = self.fetches.swept_at, self.fetches.oldest
        samples = self.sampler.hand_over()
        return Report(counted, inflight, own, samples, *self.gate.hand_over(), *times)

    def log_exchange(self, exchange: Exchange, now: float, error: str) -> None:
        if self.access_log is not None:
            self.access_log.append(
                format_line(
                    exchange.downstream.peer,
                    exchange.request,
                    exchange.status,
                    error,
                    exchange.node.name if exchange.node else None,
                    (exchange.request_bytes, exchange.response_bytes),
                    now - exchange.started,
                )
            )

    def log_refusal(self, peer: Peer, answer: Answer) -> None:
        if self.access_log is not None:
            self.access_log.append(format_line(peer, None, answer.status, answer.error))

    def _retire(self, name: str) -> None:
        if pool := self._pools.pop(name, None):
            pool.retire()
            self._retired_pools.append(pool)

    def _count_fallback(self) -> None:
        self.counters.key_fallbacks += 1
