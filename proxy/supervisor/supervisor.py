"""Starting, reloading and stopping the proxy's parts, in order."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from config.loading import ConfigError
from config.settings import Settings
from proxy.ipc import messages
from proxy.net.dialing import Dialer
from proxy.supervisor import host
from proxy.supervisor.access_log import AccessLog
from proxy.supervisor.cluster.changes import Changes
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.cluster.discovery import Discovery
from proxy.supervisor.errors import Conflict, Refusal, StartError
from proxy.supervisor.health.resolver import Resolver
from proxy.supervisor.hints.journal import Journal
from proxy.supervisor.invalidation.purges import Fanout
from proxy.supervisor.state.database import Database
from proxy.supervisor.state.homes import open_home
from proxy.supervisor.stores.keeper import BEHIND
from proxy.supervisor.stores.migration import Migration
from proxy.supervisor.tls import Certificates
from proxy.supervisor.worker_config import worker_config
from proxy.supervisor.workers.workers import WorkerHandle, Workers

log = logging.getLogger(__name__)

# A worker that dies takes at most this much of its counts with it.
COLLECT_INTERVAL = 0.5


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        """Claim the ports and files. Raise StartError if one cannot be had."""
        self.settings = settings
        self.certificates = Certificates(settings)
        self.worker_count = settings.workers or host.available_cpus()
        self.file_limit = host.raise_file_limit()
        config = worker_config(settings, self.file_limit)
        listeners = {"listen": settings.listen, "handoff.listen": settings.handoff.listen}
        sockets = [host.listen(at, name, self.worker_count) for name, at in listeners.items() if at]
        (self.admin_socket,) = host.listen(settings.admin.listen, "admin.listen")
        self.access_log = AccessLog(settings.access_log) if settings.access_log else None
        self.workers = Workers(config, list(zip(*sockets, strict=True)), self._receive)
        self._database = Database(settings.state.path)
        log.info("the state is kept in %s", settings.state.path)
        self._store = open_home(settings, self._database)
        self.peers = self._store.peers
        discovery = settings.discovery
        self._resolver = Resolver(discovery)
        dialer = Dialer(settings.upstream.ca_file)
        self._journal = Journal(self._database, settings.state.journal_entries)
        self.cluster = Cluster(
            settings, self.workers, dialer, self._resolver, self._journal, self._store
        )
        self._fanout = Fanout(self.cluster)
        self._errands: set[asyncio.Task[None]] = set()
        self.changes = Changes(self.cluster, self._store)
        self._discovery = Discovery(discovery, self._resolver, self.changes) if discovery else None
        stamps = self.cluster.stamps
        self._migration = Migration(self.changes, stamps) if stamps else None
        self.stopping = False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve for the length of the block. A fault in a background task ends it too."""
        try:
            await self._journal.load()
            await self.changes.start(self.settings.configured_nodes)
            if self._discovery:
                await self._discovery.refresh()
            if self._migration:
                await self._migration.recover()
            await self.cluster.publish()
            await self.workers.start()
            async with asyncio.TaskGroup() as group:
                jobs = [
                    self.peers.run(),
                    self.cluster.publish_health(),
                    self.changes.follow_others(),
                    self.changes.end_transitions(),
                    self._collect(),
                    *self._fanout.jobs(),
                ]
                if self._discovery:
                    jobs.append(self._discovery.run())
                if self.cluster.stores:
                    jobs.append(self.cluster.agreement.run())
                if self._migration:
                    jobs.append(self._migration.run())
                tasks = [group.create_task(job) for job in jobs]
                yield
                for task in tasks:
                    task.cancel()
        except* StartError as errors:
            raise errors.exceptions[0] from None
        finally:
            await self.workers.stop(timeout=0)
            for errand in self._errands:
                errand.cancel()
            self.cluster.accounts.close()
            await self.cluster.accounts.remember()
            self.cluster.sender.close_idle()
            if self.cluster.stamps:
                await self.cluster.stamps.leave()
            self.cluster.health.keep_only(())
            await self._journal.flush()
            await self._resolver.close()
            await self._store.close()
            self._database.close()
            if self.access_log:
                self.access_log.close()

    async def reload(self, read_settings: Callable[[], Settings]) -> None:
        """Reopen the log, and read the certificates and the configured nodes again."""
        if self.access_log:
            self.access_log.reopen()
        if self.certificates.reload():
            await self.workers.ask_all(messages.ReloadCertificate())
        try:
            settings = await asyncio.to_thread(read_settings)
            if settings.backend != self.settings.backend:
                raise Conflict("the file's nodes are for another backend, which needs a restart")
            nodes = None if self._discovery else settings.configured_nodes
            applied = await self.changes.configure(nodes)
        except (ConfigError, Refusal) as error:
            log.error("reload: nothing has changed: %s", str(error).replace("\n", "; "))
            return
        changed = settings.differences(self.settings)
        if "nodes" in changed and not applied:
            log.warning("reload: nodes is ignored, since it only seeds an empty etcd prefix")
        if others := [name for name in changed if name != "nodes"]:
            log.warning("reload: a restart is needed for %s", ", ".join(others))
        log.info("reload: done")

    async def wind_down(self) -> None:
        """Turn unready, let load balancers notice, and then let the requests in flight finish."""
        self.stopping = True
        log.info("shutting down")
        await asyncio.sleep(self.settings.shutdown.delay)
        await self.workers.stop(self.settings.shutdown.timeout)

    def unready_reason(self) -> str | None:
        if self.stopping:
            return "the proxy is shutting down"
        if not self.workers.any_alive:
            return "no worker is running"
        if self.cluster.stamps and self.cluster.stamps.ahead:
            return BEHIND
        if all(self.cluster.reason(node) for node in self.cluster.layout.membership.nodes):
            trouble = self.peers.trouble or self.peers.own.trouble
            return "no node is available" + (f"; {trouble}" if trouble else "")
        return None

    async def _collect(self) -> None:
        while True:
            await asyncio.sleep(COLLECT_INTERVAL)
            await self.workers.collect()
            if self.cluster.stamps:
                await self.cluster.stamps.remember()

    async def _invalidate(self, worker: WorkerHandle, message: messages.Invalidation) -> None:
        answer = await self._fanout.invalidate(message)
        worker.channel.send(messages.Verdict(message.ticket, answer))

    def _receive(self, worker: WorkerHandle, message: object) -> None:
        match message:
            case messages.Report():
                self.cluster.on_report(message)
            case messages.Suspicion():
                self.cluster.on_suspicion(message)
            case messages.Invalidation():
                errand = asyncio.create_task(self._invalidate(worker, message))
                self._errands.add(errand)
                errand.add_done_callback(self._errands.discard)
            case messages.AccessLines() if self.access_log:
                self.access_log.write(message.text)
