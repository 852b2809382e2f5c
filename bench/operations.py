"""`python -m bench.operations`: the cost of everything but relaying."""

import os
from enum import StrEnum
from itertools import product
from statistics import median
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from bench import command
from bench.admin import time_admin
from bench.cases import Case
from bench.lookups import time_lookups
from bench.machine import Cores, choose_cores, hardware
from bench.purges import time_burst
from proxy.supervisor.host import raise_file_limit


class Part(StrEnum):
    ADMIN = "admin"
    RING = "ring"
    PURGES = "purges"


def main(
    only: Annotated[Part | None, typer.Option(help="Run one part.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Repeats of the admin and ring parts.")] = 5,
    seconds: Annotated[int, typer.Option(min=1, help="Reading before the purges.")] = 5,
    purges: Annotated[int, typer.Option(min=100, max=100_000, help="The burst's size.")] = 10_000,
) -> None:
    """Time start-up, the admin API, the CLI, ring lookups and a burst of purges.

    The exit status is 1 if any read failed.
    """
    raise_file_limit()
    cores = choose_cores()
    spare = os.sched_getaffinity(0) - {cores.proxy, cores.load}
    os.sched_setaffinity(0, {cores.load})  # This process keeps off the proxy's core too.
    console = Console(highlight=False, width=120)
    console.print(hardware())
    if only in (None, Part.ADMIN):
        console.print(_admin_table(rounds, cores))
    if only in (None, Part.RING):
        console.print(_ring_table(rounds))
    if only in (None, Part.PURGES):
        table, failed = _purge_table(purges, seconds, cores, spare)
        console.print(table)
        raise typer.Exit(1 if failed else 0)


def _table(first: str, *headings: str, caption: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, caption=caption)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table


def _admin_table(rounds: int, cores: Cores) -> Table:
    sizes = {nodes: time_admin(nodes, rounds, cores) for nodes in (100, 1000)}
    headings = (f"{nodes:,} nodes" for nodes in sizes)
    table = _table("Operation", *headings, caption="Milliseconds: median (worst).")
    for name in sizes[100]:
        tries = (times[name] for times in sizes.values())
        table.add_row(name, *(f"{1e3 * median(t):,.1f} ({1e3 * max(t):,.1f})" for t in tries))
    return table


def _ring_table(rounds: int) -> Table:
    table = _table("Nodes", "Ring", "uhashring", "Ratio", caption="Lookups a second.")
    for nodes in (10, 100, 1000):
        rates = time_lookups(nodes, rounds)
        ratio = rates.ours / rates.uhashring
        table.add_row(f"{nodes:,}", f"{rates.ours:,.0f}", f"{rates.uhashring:,.0f}", f"{ratio:.2f}")
    return table


def _purge_table(purges: int, seconds: int, cores: Cores, spare: set[int]) -> tuple[Table, int]:
    table = _table(
        *("Reads", "Supervisor's core", "Phase", "Seconds", "Reads/s", "Change"),
        *("p50 ms", "p99 ms", "Failed"),
        caption=f"Reads around a burst of {purges:,} purges to 4 nodes. "
        "Each purge is sent again some seconds later, so the work goes on after the burst.",
    )
    elsewhere = {"its own": min(spare)} if spare else {"wrk's and the nodes'": cores.load}
    failed = 0
    loads = Case("paced", pause_ms=5), Case("saturating")
    for load, (place, core) in product(loads, ({"the worker's": cores.proxy} | elsewhere).items()):
        burst = time_burst(load, purges, seconds, cores, core)
        steady = burst.before.requests / burst.before.seconds
        for phase, reads in vars(burst).items():
            rate, errors = reads.requests / reads.seconds, sum(reads.errors.values())
            failed += errors
            table.add_row(
                *(load.name, place, phase, f"{reads.seconds:.1f}", f"{rate:,.0f}"),
                *(f"{rate / steady - 1:+.0%}", f"{reads.p50_ms:.2f}", f"{reads.p99_ms:.1f}"),
                f"{errors:,}",
            )
    return table, failed


if __name__ == "__main__":
    command.run(main)
