"""`python -m bench.native`: the memcached and Redis listeners beside twemproxy."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median
from typing import Annotated

import typer

from bench import command, machine
from bench.measure import cpu_seconds
from bench.native_load import Load, drive, items, script
from proxy.supervisor.release import BUILD
from tests.support.native import NativeProxy
from tests.support.processes import Server, start_all
from tests.support.stores import Memcached, Redis, Twemproxy

KINDS = {"memcached": Memcached, "redis": Redis}
LOADS = {
    load.name: load
    for load in [
        Load("get", "Reads, one at a time"),
        Load("set", "Writes, one at a time", writes=True),
        Load("get16", "Reads, 16 pipelined", depth=16),
        Load("set16", "Writes, 16 pipelined", writes=True, depth=16),
        Load("mget16", "Multi-gets of 16 keys", keys=16),
        Load("mget100", "Multi-gets of 100 keys", keys=100),
        Load("mset16", "MSETs of 16 keys", writes=True, keys=16),
        Load("ketama16", "`get16`, with twemproxy's placement", depth=16, like_twemproxy=True),
        Load("get1", "Reads, on one connection", connections=1),
        Load("get50k", "Reads of 50 KB, one at a time", value_bytes=50_000),
        Load("set50k", "Writes of 50 KB, one at a time", writes=True, value_bytes=50_000),
    ]
}
_HEADINGS = (
    "| Protocol | Case | Work | {0} µs | {1} µs | Work per CPU second "
    "| Commands a second | With {1} |\n|---|---|---|--:|--:|--:|--:|--:|"
)


def main(
    rounds: Annotated[int, typer.Option(min=1, help="How often each proxy is timed.")] = 3,
    seconds: Annotated[float, typer.Option(min=0.1, help="The length of one timing.")] = 2,
    cases: Annotated[str, typer.Option(help=f"Some of: {', '.join(LOADS)}.")] = ",".join(LOADS),
    backends: str = ",".join(KINDS),
    seed: Annotated[int, typer.Option(help="Chooses the keys and the sizes.")] = 0,
    replicas: Annotated[bool, typer.Option(help="Compare two replicas with one.")] = False,
) -> None:
    """Time each proxy alone on one core, in front of four nodes. The table is Markdown."""
    if unknown := set(cases.split(",")) - LOADS.keys() | set(backends.split(",")) - KINDS.keys():
        raise typer.BadParameter(f"there is no case or backend {min(unknown)}")
    cores = machine.choose_cores()
    os.sched_setaffinity(0, {cores.load})
    typer.echo(f"{BUILD}; {machine.hardware()}\n")
    typer.echo(_HEADINGS.format(*(("2 replicas", "1") if replicas else ("ringproxy", "twemproxy"))))
    for backend in backends.split(","):
        for load in map(LOADS.__getitem__, cases.split(",")):
            if backend == "redis" or not (load.writes and load.keys > 1):
                ours, theirs = _compare(backend, load, seed, rounds, seconds, cores, replicas)
                cells = [f"{figure:.2f}" for figure in (ours[0], theirs[0], theirs[0] / ours[0])]
                cells += [f"{figure:,.0f}" for figure in (ours[1], theirs[1])]
                typer.echo(f"| {' | '.join([backend, load.name, load.about, *cells])} |")


def _compare(
    backend: str,
    load: Load,
    seed: int,
    rounds: int,
    seconds: float,
    cores: machine.Cores,
    replicas: bool,
) -> Iterator[tuple[float, float]]:
    """For ringproxy and then twemproxy, the median µs for a command, and commands a second."""
    plan = script(backend, load, seed)
    with ExitStack() as stack:
        stores = start_all(
            stack, *(KINDS[backend](cpus=cores.load) for _ in range(8 if replicas else 4))
        )
        for store in stores:  # Each proxy places the keys in its own way.
            for prefix in (b"", b"ringproxy:"):
                store.put({prefix + k: v for k, v in items(load.value_bytes, seed).items()})
        build = _with_two_and_one if replicas else _proxies
        ours, theirs = start_all(stack, *build(backend, load, stores, cores.proxy))
        ours.settle()
        samples: dict[Server, list[tuple[float, float]]] = {ours: [], theirs: []}
        for number in range(rounds):
            for proxy in (theirs, ours) if number % 2 else (ours, theirs):
                port, family = getattr(proxy, "native_port", proxy.port), proxy.family()
                drive(port, load, plan, 0.2)
                cpu, began = cpu_seconds(family), time.monotonic()
                done = drive(port, load, plan, seconds)
                rate = done / (time.monotonic() - began)
                samples[proxy].append(((cpu_seconds(family) - cpu) / done * 1e6, rate))
    return ((median(us for us, _ in s), median(rate for _, rate in s)) for s in samples.values())


def _with_two_and_one(backend: str, _: Load, stores: list[Server], cpu: int) -> tuple[Server, ...]:
    """Each has four stores of its own, in two zones."""
    nodes = [{"address": store.address, "zone": "xy"[n % 2]} for n, store in enumerate(stores)]
    return tuple(
        NativeProxy(own, backend=backend, cpus=cpu, ring={"replicas": replicas})
        for replicas, own in ((2, nodes[:4]), (1, nodes[4:]))
    )


def _proxies(backend: str, load: Load, stores: list[Server], cpu: int) -> tuple[Server, Server]:
    settings = {}
    if load.like_twemproxy:
        ring = {"placement": "ketama", "key_hash": "fnv1a_64", "hash_tag": "{}"}
        settings = {"ring": ring, "store": {"key_prefix": "", "move_keys": True}}
    addresses = [store.address for store in stores]
    own = {"redis": str(backend == "redis").lower(), "preconnect": "true"}
    return (
        NativeProxy(addresses, backend=backend, cpus=cpu, **settings),
        Twemproxy(dict.fromkeys(addresses, 1), "fnv1a_64", cpu, **own),
    )


if __name__ == "__main__":
    command.run(main)
