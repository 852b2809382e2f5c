"""A worker's listeners and pools, and the sweep that enforces their deadlines."""

from time import perf_counter

from proxy.ipc.config import PoolConfig, WorkerConfig
from proxy.ipc.messages import Permit, Report
from proxy.protocols.http1.answers import date_field
from proxy.worker.building import Handoffs, build_pool, destination, suits
from proxy.worker.context import Context
from proxy.worker.listeners.listener import LAST_IDLE_SECONDS, Listener
from proxy.worker.listeners.routes import Routes
from proxy.worker.pools.pool import Pool
from proxy.worker.pools.sampler import FEWEST_SAMPLES, SAMPLES_PER_REPORT


class Worker:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.pools: dict[str, Pool] = {}
        self.listeners: dict[str, Listener] = {}
        self._leaving: list[Pool] = []  # They finish the requests that they have.

    def configure(self, config: WorkerConfig) -> None:
        """Handle new requests by these settings. New pools need a snapshot before the next turn."""
        context, old = self.context, self.pools
        self.pools = {
            name: old.pop(name) if name in old else self._revive_or_build(name, own)
            for name, own in config.pools.items()
        }
        for pool in old.values():
            # The clients of a listener that has gone with it may send one more request.
            pool.busy_until = perf_counter() + 2 * LAST_IDLE_SECONDS
            self._leaving.append(pool)
        for name, own in config.pools.items():
            self.pools[name].configure(own)
            self.pools[name].former_routes = config.former_routes.get(name, ())
        self._configure_listeners(config)
        context.access_log = (context.access_log or []) if config.access_log else None
        context.budget.room += config.max_held_bytes - context.budget.size
        context.budget.size = config.max_held_bytes

    def _revive_or_build(self, name: str, config: PoolConfig) -> Pool:
        """The requests that a leaving pool still has must follow its new snapshots too."""
        for pool in self._leaving:
            if pool.name == name and suits(pool, config):
                self._leaving.remove(pool)
                pool.rings, pool.snapshot = {}, None
                return pool
        return build_pool(name, config, self.context)

    def _configure_listeners(self, config: WorkerConfig) -> None:
        methods, old = config.clients.purge_methods, self.listeners
        destinations = {name: destination(pool, methods) for name, pool in self.pools.items()}
        self.listeners = {at: old.pop(at) if at in old else Listener(at) for at in config.listeners}
        for address, own in config.listeners.items():
            if own.is_handoff:
                routes = Routes((), {own.pool: Handoffs(self.pools[own.pool])}, own.pool)
            else:
                routes = Routes(config.routes, destinations, own.pool)
            self.listeners[address].configure(own, config.clients, routes)
        for listener in old.values():
            listener.close(LAST_IDLE_SECONDS)

    def stop(self, idle_seconds: float) -> None:
        """Close each connection after its next response, or after so much idleness."""
        for listener in self.listeners.values():
            listener.close(idle_seconds)
        self.sweep(perf_counter())

    @property
    def is_idle(self) -> bool:
        context = self.context
        is_busy = context.clients or context.arrivals or context.outbox.is_waiting
        return not is_busy and all(pool.is_idle for pool in [*self.pools.values(), *self._leaving])

    def sweep(self, now: float) -> None:
        """Enforce every deadline."""
        context, pools = self.context, [*self.pools.values(), *self._leaving]
        context.date, context.budget.room = date_field(), context.budget.size
        context.outbox.sweep()
        for pool in pools:
            pool.begin_sweep(now)
        for client in list(context.clients):
            client.check_deadlines(now)
        for pool in pools:
            pool.sweep(now)
        self._leaving = [pool for pool in self._leaving if not pool.close(now)]

    def restrict(self, permit: Permit) -> bool:
        """Return False if new requests would fare better with another worker."""
        pool = self._by_name().get(permit.pool)
        return pool is None or pool.restrict(permit) or permit.pool not in self.pools

    @property
    def pool_count(self) -> int:
        return len(self.pools) + len(self._leaving)

    def renew(self, leases: dict[str, float]) -> None:
        for name, pool in self._by_name().items():
            if name in leases:
                pool.renew(leases[name])

    def report(self) -> Report:
        """Hand over the counts, and start again from zero."""
        pools = self._by_name()
        statuses = {name: pool.status() for name, pool in pools.items()}
        busy = sum(pool.sampler.has_traffic for pool in pools.values())
        samples = max(FEWEST_SAMPLES, SAMPLES_PER_REPORT // max(1, busy))
        return Report(statuses, {name: pool.traffic(samples) for name, pool in pools.items()})

    def _by_name(self) -> dict[str, Pool]:
        return {pool.name: pool for pool in self._leaving} | self.pools
