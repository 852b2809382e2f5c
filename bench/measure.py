"""Timing one peer on one case, once."""

import time
from collections import Counter
from dataclasses import dataclass

import psutil

from bench.backends import Backends
from bench.cases import Case
from bench.checks import find_fault
from bench.command import CannotRun
from bench.machine import Cores
from bench.peers import Peer
from bench.stores import Stores
from bench.wrk import run_wrk

_SATURATED = 0.95


@dataclass(frozen=True)
class Sample:
    """One round's figures. `errors` includes those of the warm-up."""

    requests_per_second: float
    cpu_us_per_request: float
    p99_ms: float
    proxy_core_busy: float
    load_core_busy: float
    errors: dict[str, int]

    @property
    def load_core_full(self) -> bool:
        return self.load_core_busy >= _SATURATED


def measure(peer: Peer, case: Case, nodes: Backends | Stores, seconds: int, cores: Cores) -> Sample:
    """The proxy is started afresh, so that no idle peer or leftover connection takes CPU."""
    with peer.build(nodes.addresses, case, cores.proxy) as proxy:
        if fault := find_fault(proxy.port, case, nodes):
            raise CannotRun(f"{case.name}: {peer.name} {fault}\n{proxy.log}")
        warm_up = run_wrk(proxy.url, case, case.warm_up_seconds, cores.load)

        processes = proxy.family()
        cpu_before, idle_before = cpu_seconds(processes), _idle_seconds()
        started = time.monotonic()
        result = run_wrk(proxy.url, case, seconds, cores.load)
        elapsed = time.monotonic() - started
        idle = [now - then for now, then in zip(_idle_seconds(), idle_before, strict=True)]
        # A process that died would take its CPU time with it.
        if not processes or set(proxy.family()) != set(processes):
            raise CannotRun(f"a process of {peer.name} ended: {result.errors}\n{proxy.log}")
        if not result.requests:
            raise CannotRun(f"{peer.name} answered nothing: {result.errors}\n{proxy.log}")
        cpu = cpu_seconds(processes) - cpu_before

    return Sample(
        requests_per_second=result.requests / result.seconds,
        cpu_us_per_request=cpu / result.requests * 1e6,
        p99_ms=result.p99_ms,
        proxy_core_busy=1 - idle[cores.proxy] / elapsed,
        load_core_busy=1 - idle[cores.load] / elapsed,
        errors=dict(Counter(warm_up.errors) + Counter(result.errors)),
    )


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(times.user + times.system for times in (p.cpu_times() for p in processes))


def _idle_seconds() -> list[float]:
    return [core.idle + core.iowait for core in psutil.cpu_times(percpu=True)]
