"""`python -m bench.chaos`: two instances through faults and changes, with every read checked."""

import contextlib
import shutil
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bench import command
from tests.support.chaos import PurgeChaos, StoreChaos
from tests.support.processes import start_all
from tests.support.racing import RacingChaos
from tests.support.stores import Memcached, Redis


class Backend(StrEnum):
    MEMCACHED = "memcached"
    REDIS = "redis"
    VARNISH = "varnish"


def main(
    backend: Backend,
    seed: int = 1,
    seconds: Annotated[int, typer.Option(min=1, max=86_400)] = 600,
    replicas: Annotated[
        bool, typer.Option(help="Two of each key, and for stores racing writers.")
    ] = False,
    logs: Annotated[Path | None, typer.Option(help="A folder for the run's logs.")] = None,
) -> None:
    """Kill, freeze and cut off nodes, instances and etcd, during adds, drains and renames.

    The exit status is 1 if a read was stale, or a key was lost or left on the wrong store.
    """
    with contextlib.ExitStack() as stack:

        def run(*servers: object) -> object:
            return start_all(stack, *servers)

        if backend is Backend.VARNISH:
            chaos = PurgeChaos(run, seed, replicas=1 + replicas)
        else:
            kind = Redis if backend is Backend.REDIS else Memcached
            chaos = (RacingChaos if replicas else StoreChaos)(run, kind, seed)
        try:
            chaos.run(seconds, longest_fault=9).finish()
        finally:
            if logs:
                logs.mkdir(parents=True, exist_ok=True)
                (logs / "faults.log").write_text("\n".join(chaos.story) + "\n")
                for number, proxy in enumerate(chaos.proxies):
                    shutil.copy(proxy.directory / "log", logs / f"instance-{number}.log")
        found = {
            "stale": chaos.stale,
            "lost": chaos.lost,
            "misplaced": chaos.misplaced() if isinstance(chaos, StoreChaos) else [],
            "tracebacks": [proxy.port for proxy in chaos.proxies if "Traceback" in proxy.log],
        }
    typer.echo(f"{backend}, seed {seed}: {dict(sorted(chaos.counts.items()))}")
    typer.echo(", ".join(f"{name}: {cases[:5] or 'none'}" for name, cases in found.items()))
    raise typer.Exit(1 if any(found.values()) else 0)


if __name__ == "__main__":
    command.run(main)
