"""`python -m bench.replicas`: what a second replica costs HTTP's clients."""

import os
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Annotated, Self

import typer

from bench import command, machine
from bench.backends import Backends
from bench.cases import CASES, Case
from bench.command import CannotRun
from bench.measure import Sample, measure
from bench.peers import PEERS
from bench.stores import KEY_PREFIX, Stores
from proxy.supervisor.release import BUILD
from tests.support.processes import free_port
from tests.support.proxy import Proxy

_HEADINGS = (
    "| Case | Work | 2 replicas µs | 1 µs | Work per CPU second | Requests a second | With 1 |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)


class _Settled(Proxy):
    """The stores begin with keys, which it must first put in order."""

    def __enter__(self) -> Self:
        super().__enter__()
        self.settle()
        return self


def main(
    rounds: Annotated[int, typer.Option(min=1, help="How often each is timed.")] = 3,
    seconds: Annotated[int, typer.Option(min=1, help="The length of one timing.")] = 2,
    cases: str = "1k,mc,redis,mc-put,redis-put,mc-put1,redis-put1",
    seed: Annotated[int, typer.Option(help="Chooses the keys.")] = 0,
) -> None:
    """Time the proxy alone on one core, with four nodes in two zones. The table is Markdown."""
    if unknown := set(cases.split(",")) - CASES.keys():
        raise typer.BadParameter(f"there is no case {min(unknown)}")
    cores = machine.choose_cores()
    os.sched_setaffinity(0, {cores.load})
    typer.echo(f"{BUILD}; {machine.hardware()}\n\n{_HEADINGS}")
    for case in (replace(CASES[name], seed=seed) for name in cases.split(",")):
        samples = [[_time(case, n, seconds, cores) for n in (2, 1)] for _ in range(rounds)]
        two, one = zip(*samples, strict=True)
        us = [median(sample.cpu_us_per_request for sample in each) for each in (two, one)]
        rates = [median(sample.requests_per_second for sample in each) for each in (two, one)]
        cells = [*(f"{n:.1f}" for n in us), f"{us[1] / us[0]:.2f}", *(f"{n:,.0f}" for n in rates)]
        typer.echo(f"| {' | '.join([case.name, case.about, *cells])} |")


def _time(case: Case, replicas: int, seconds: int, cores: machine.Cores) -> Sample:
    peer = replace(PEERS["ringproxy"], build=partial(_build, replicas))
    with (Backends if case.backend == "http" else Stores)(case, cores.load) as nodes:
        sample = measure(peer, case, nodes, seconds, cores)
    if sample.errors:
        raise CannotRun(f"{case.name}: requests failed: {sample.errors}")
    return sample


def _build(replicas: int, addresses: list[str], case: Case, cpu: int) -> Proxy:
    nodes = [{"address": address, "zone": "xy"[n % 2]} for n, address in enumerate(addresses)]
    settings = {"store": {"key_prefix": KEY_PREFIX, "move_rate": 100_000}}
    if case.backend == "http":
        settings = {"zone": "x", "handoff": {"listen": f"127.0.0.1:{free_port()}"}}
    ring = {"replicas": replicas}
    return _Settled(nodes, cpus=cpu, node_header=None, backend=case.backend, ring=ring, **settings)


if __name__ == "__main__":
    command.run(main)
