"""`python -m bench.largest`: a pool at the limit on nodes, with its state in etcd."""

import contextlib
import time
from collections.abc import Callable
from typing import Annotated

import typer

from bench import command
from bench.machine import hardware
from config.node import MAX_NODES, MAX_STORES
from proxy.supervisor.host import raise_file_limit
from tests.support.pools import KEYS, WHOLE, read_all, write_all
from tests.support.processes import free_port, start_all, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Etcd, naming_nginx, on
from tests.support.stores import Memcached, Redis


def timed(what: str, job: Callable[[], object]) -> None:
    start = time.perf_counter()
    job()
    typer.echo(f"{what}: {time.perf_counter() - start:.2f} s")


def main(
    backend: Annotated[str, typer.Argument(help="http, memcached or redis.")] = "http",
) -> None:
    """Time the start, idling, a purge or some writes, and adding the last node."""
    raise_file_limit()
    nodes = MAX_NODES if backend == "http" else MAX_STORES
    typer.echo(hardware())
    with contextlib.ExitStack() as stack:
        if backend == "http":
            ports = [free_port() for _ in range(nodes)]
            start_all(stack, naming_nginx(ports))
            settings = {"purge": {"allow": "localhost"}}
        else:
            kind = Memcached if backend == "memcached" else Redis
            ports = [start_all(stack, kind()).port for _ in range(nodes)]
            settings = {"backend": backend}
        *members, last = (f"127.0.0.1:{port}" for port in ports)
        proxy = Proxy(members, state=on(start_all(stack, Etcd())), **settings)
        timed("Start, until every node serves", lambda: start_all(stack, proxy).settle())

        supervisor = proxy.family()[0]
        share = supervisor.cpu_percent(interval=10) / 100
        typer.echo(f"Idling: {share:.2f} of a core, {supervisor.memory_info().rss >> 20} MiB")
        if backend == "http":
            timed("A purge", lambda: wait_until(lambda: proxy.request("PURGE", "/").status == 200))
        else:
            timed(f"{len(KEYS)} writes", lambda: write_all(proxy))
        timed("Adding a node, until settled", lambda: (proxy.add("last", last), proxy.settle()))
        is_whole = backend == "http" or read_all(proxy) == WHOLE
        typer.echo(f"Nodes taken for down: {proxy.log.count('is down')}; keys whole: {is_whole}")
        raise typer.Exit(0 if is_whole else 1)


if __name__ == "__main__":
    command.run(main)
