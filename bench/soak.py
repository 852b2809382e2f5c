"""`python -m bench.soak`: whether a worker's memory stays flat over millions of requests."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from bench import command
from bench.backends import Backends
from bench.cases import Case
from bench.command import CannotRun
from bench.machine import choose_cores, hardware
from bench.peers import build_ringproxy
from bench.wrk import run_wrk

_SAMPLE_SECONDS = 2


def main(
    requests: Annotated[int, typer.Option(min=1, help="Stop after this many.")] = 10_000_000,
    nodes: Annotated[int, typer.Option(min=1, max=1000)] = 100,
) -> None:
    """Sample a worker's RSS under load. The exit status is 1 if any request failed."""
    cores = choose_cores()
    os.sched_setaffinity(0, {cores.load})  # This process keeps off the proxy's core too.
    case = Case("soak", nodes=nodes)
    done, samples, errors = 0, [], Counter[str]()
    with (
        Backends(case, cores.load) as backends,
        build_ringproxy(backends.addresses, case, cores.proxy) as proxy,
    ):
        (worker,) = proxy.workers()
        idle = _mebibytes(worker.pid, "VmRSS")
        while done < requests:
            # New keys and connections each time, so that anything kept for either one shows.
            fresh = replace(case, seed=len(samples))
            result = run_wrk(proxy.url, fresh, _SAMPLE_SECONDS, cores.load)
            if not result.requests or proxy.workers() != [worker]:
                raise CannotRun(f"the worker stopped answering: {result.errors}\n{proxy.log}")
            done += result.requests
            errors.update(result.errors)
            samples.append(_mebibytes(worker.pid, "VmRSS"))
            typer.echo(f"{done:,} requests: {samples[-1]:.1f} MiB", err=True)
        # The kernel's own mark includes what came and went between the samples.
        peak = max(_mebibytes(worker.pid, "VmHWM"), *samples)
    typer.echo(hardware())
    typer.echo(
        f"A worker's RSS in MiB, at {nodes:,} nodes over {done:,} requests: idle {idle:.1f}, "
        f"first {samples[0]:.1f}, last {samples[-1]:.1f}, peak {peak:.1f}"
    )
    if errors:
        typer.echo(f"FAILED with {dict(errors)}")
        raise typer.Exit(1)


def _mebibytes(pid: int, name: str) -> float:
    status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()))
    return int(status[name]) / 1024


if __name__ == "__main__":
    command.run(main)
