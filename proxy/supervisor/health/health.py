"""Which nodes are fit for requests. Each node has a monitor, which probes it for ever."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable, Iterable, Sequence

from config.address import Address
from config.node import NodeSpec
from config.sections import HealthSettings
from proxy.ipc.messages import Symptom
from proxy.net.dialing import Endpoint
from proxy.supervisor.context import PoolContext
from proxy.supervisor.health.probes import CannotProbe, Fault, Prober
from proxy.supervisor.health.resolver import LookupFailed, Resolver
from proxy.supervisor.state.membership import Member

log = logging.getLogger(__name__)

_UNPROBED = Fault("the node has not answered its first probe yet")


class Health:
    def __init__(self, context: PoolContext, prober: Prober, on_change: Callable[[], None]) -> None:
        self.context = context
        self.prober = prober
        self.resolver = Resolver(context)
        self.on_change = on_change
        self.has_moves = False  # set when a node's `servers` change, for its reader to clear
        self._fails_open = False
        self._reserves: set[Monitor] = set()  # those that would be used if no node passed
        self._monitors: dict[tuple[str, str], Monitor] = {}

    def of(self, node: NodeSpec) -> "Monitor":
        return self._monitors[node.name, node.address]

    async def watch(self, nodes: Iterable[NodeSpec], patience: float) -> None:
        """Begin to monitor those nodes that are new, and wait a while for their first probes."""
        verdicts = []
        for node in nodes:
            if (node.name, node.address) not in self._monitors:
                monitor = self._monitors[node.name, node.address] = Monitor(self, node)
                verdicts.append(monitor.probed)
        if verdicts:
            await asyncio.wait(verdicts, timeout=patience)

    def wake_all(self) -> None:
        """The next probes may be due sooner than they were."""
        for monitor in self._monitors.values():
            monitor.wake.set()

    def keep_only(self, nodes: Iterable[NodeSpec]) -> None:
        for key in self._monitors.keys() - {(node.name, node.address) for node in nodes}:
            self._monitors.pop(key).task.cancel()

    async def find(self, node: NodeSpec) -> Endpoint | None:
        """Where a node that need not be a member answers, if it does."""
        address = node.target
        with contextlib.suppress(LookupFailed, CannotProbe):
            for ip in (
                [address.host] if address.is_ip else await self.resolver.addresses(address.host)
            ):
                endpoint = _endpoint(address, ip)
                if await self.prober.probe(address, endpoint, thorough=False) is None:
                    return endpoint
        return None

    def excuse(self, members: Sequence[Member], why_out: Callable[[Member], str | None]) -> None:
        """Decide which of the nodes that answer, but fail `health.path`, get requests.

        A failing origin fails every cache's probe, though they could all serve what they hold.
        So such a node is out only while another passes, and goes out only on that one's evidence.
        """
        ailing = {m: n for n in members if (m := self.of(n)).finding and m.finding.answers}
        self._reserves = {m for m, node in ailing.items() if node.enabled}
        serving = (self.of(node) for node in members if ailing and not why_out(node))
        passing = [m for m in serving if not m.finding]
        for m in ailing:
            m.set_excused(not passing or (m.is_excused and not any(map(m.is_worse_than, passing))))
        fails_open = bool(ailing and not passing)
        if fails_open and not self._fails_open:
            log.warning("no node passes health.path, so those that answer at all are used")
        self._fails_open = fails_open

    async def another_answers(self, suspect: "Monitor | None", in_words: bool = False) -> bool:
        """Whether some other node that gets requests reacts when asked, right now.

        Against a suspect, so will one that would get them in its place.
        """
        reserves = self._reserves if suspect else set()
        serving = {m for m in self._monitors.values() if m.is_serving}
        others = list((serving | reserves) - {suspect})

        async def testify(other: Monitor) -> Monitor | None:
            at = other.endpoint
            alive = at and await self.prober.is_alive(at, in_words)
            return other if alive else None

        sample = random.sample(others, min(len(others), 8))
        witnesses = [asyncio.create_task(testify(other)) for other in sample]
        try:
            for answer in asyncio.as_completed(witnesses):
                # Meanwhile the witness may have gone out itself, on the suspect's word.
                if (witness := await answer) and (witness.fault is None or witness in reserves):
                    return True
            return False
        finally:
            for task in witnesses:
                task.cancel()


class Monitor:
    def __init__(self, health: Health, node: NodeSpec) -> None:
        self.node = node
        self.endpoint: Endpoint | None = None
        self.finding: Fault | None = _UNPROBED  # what the probes have concluded
        self.is_excused = False  # It gets requests in spite of that.
        self.is_serving = False  # set by whoever publishes snapshots
        self.probed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._health = health
        self._ips = [node.target.host] if node.target.is_ip else []
        self._resolved_at = -float("inf")
        self._answered_at = -float("inf")
        self._failures = 0
        self._successes = 0
        self._probed_at = self._run_began = 0.0  # the last probe and its run's first
        self._silent = False
        self.wake = asyncio.Event()
        self.task = health.context.tasks.start(self._run())

    @property
    def _settings(self) -> HealthSettings:
        return self._health.context.settings.health

    @property
    def fault(self) -> Fault | None:
        """Why the node is out."""
        return None if self.is_excused else self.finding

    def is_worse_than(self, other: "Monitor") -> bool:
        """Whether the other passed while this one failed, and not just before or after."""
        overlap = other._run_began < self._probed_at and self._run_began < other._probed_at
        return overlap and bool(self._failures and other._successes)

    def set_excused(self, is_excused: bool) -> None:
        if is_excused != self.is_excused:
            self._change(self.finding, is_excused)

    @property
    def servers(self) -> list[str]:
        """Where the node's address leads, as IP:PORT; first where it last answered."""
        ips = [self.endpoint.ip, *self._ips] if self.endpoint else self._ips
        return [str(Address(ip, self.node.target.port)) for ip in ips]

    def suspect(self, symptom: Symptom) -> None:
        """A worker has had trouble with the node."""
        if self.fault is None:
            if symptom is Symptom.SILENT:
                self._silent = True
            else:
                self._failures += 1
            self.wake.set()

    def note_traffic(self) -> None:
        """The node has just answered clients, which says more than a connect would."""
        self._answered_at = time.monotonic()

    async def _run(self) -> None:
        while True:
            self.wake.clear()
            if not self._is_evidently_well():
                with contextlib.suppress(CannotProbe):
                    await self._check()
            # The spread keeps a large pool's probes from all falling at once.
            pause = self._settings.interval * random.uniform(0.9, 1.1)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self.wake.wait()

    def _is_evidently_well(self) -> bool:
        if self.fault or self._failures or self._silent or self._settings.path:
            return False
        now = time.monotonic()
        fresh_address = (
            self.node.target.is_ip or now - self._resolved_at < self._health.resolver.interval
        )
        return fresh_address and now - self._answered_at < self._settings.interval

    async def _check(self) -> None:
        first, was_silent = self.finding is _UNPROBED, self._silent
        began = time.monotonic()
        fault = await self._probe(was_silent or not (first or self.fault is None), first)
        self._probed_at = began
        if not (self._successes if fault is None else self._failures):
            self._run_began = began
        self._silent = self._silent and not was_silent
        if fault is None:
            self._failures, self._successes = 0, self._successes + 1
            if first or self._successes >= self._settings.rise:
                self._conclude(None)
        else:
            self._failures, self._successes = self._failures + 1, 0
            is_sure = fault.is_certain or (was_silent and fault.frozen)
            convicted = is_sure or self._failures >= self._settings.fall
            # When every node is slow, the fault lies elsewhere, and ejecting helps nobody.
            if self.fault or (
                convicted and (not fault.timed_out or await self._health.another_answers(self))
            ):
                self._conclude(fault)
        if first:
            self.probed.set_result(None)

    async def _probe(self, thorough: bool, is_first: bool) -> Fault | None:
        """Try each of the node's addresses, beginning with the one in use."""
        address = self.node.target
        known, unresolved = self._ips, await self._resolve()
        leads_elsewhere = self.endpoint.ip not in self._ips if self.endpoint else known != self._ips
        if self.fault and leads_elsewhere:
            self._move(None)  # Its old server may become another node's.
        faults: dict[Endpoint, Fault] = {}
        current = self.endpoint and self.endpoint.ip
        for ip in sorted(self._ips, key=lambda ip: ip != current)[:4]:
            endpoint = _endpoint(address, ip)
            fault = await self._health.prober.probe(address, endpoint, thorough, is_first)
            if fault is None:
                self._move(endpoint)
                return None
            faults[endpoint] = fault
        for endpoint, fault in faults.items():
            if fault.answers:
                self._move(endpoint)
                return fault
        return next(iter(faults.values()), unresolved)

    def _move(self, endpoint: Endpoint | None) -> None:
        if endpoint and endpoint == self.endpoint:
            return
        if endpoint and self.endpoint:
            log.info("node %s is now at %s", self.node.name, endpoint.ip)
        self.endpoint, self._health.has_moves = endpoint, True
        self._health.on_change()

    async def _resolve(self) -> Fault | None:
        """Refresh a host name's addresses. While DNS fails, the last ones stand."""
        troubled = self.fault or self._failures
        due = troubled or time.monotonic() - self._resolved_at >= self._health.resolver.interval
        if due and not self.node.target.is_ip:
            self._resolved_at = time.monotonic()
            try:
                self._ips = await self._health.resolver.addresses(self.node.target.host)
            except LookupFailed as error:
                return Fault(str(error))
        return None

    def _conclude(self, fault: Fault | None) -> None:
        if fault != self.finding:
            self._change(fault, is_excused=bool(fault and fault.answers and self.fault is None))

    def _change(self, finding: Fault | None, is_excused: bool) -> None:
        was, self.finding, self.is_excused = self.finding, finding, is_excused
        if finding:
            state = "fails its probe, but is in use" if is_excused else "is down"
            log.warning("node %s %s: %s", self.node.name, state, finding.reason)
        elif was is not _UNPROBED:
            log.info("node %s is up", self.node.name)
        self._health.on_change()


def _endpoint(address: Address, ip: str) -> Endpoint:
    return Endpoint(ip, address.port, address.host if address.tls else None)
