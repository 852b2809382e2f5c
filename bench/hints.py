"""`python -m bench.hints`: purges through two instances on etcd, with a Varnish away."""

import asyncio
import contextlib
import time
from typing import Annotated

import typer
import uvloop

from bench import command
from bench.machine import hardware
from bench.purges import purge_all
from tests.support.caches import varnish_cache
from tests.support.processes import start_all, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Etcd, on

_CLIENTS = 16


def main(purges: Annotated[int, typer.Option(min=100, max=100_000)] = 10_000) -> None:
    """Time purges with every node up, with one of four away, and then its catching up.

    Nothing is pinned to a core, and each purge is repeated as `purge.repeat_after` has it.
    """
    typer.echo(hardware())
    with contextlib.ExitStack() as stack:
        caches = [varnish_cache("127.0.0.1:1", "127.0.0.1:1") for _ in range(4)]
        etcd, *_ = start_all(stack, Etcd(), *caches)
        nodes = {f"node{n}": cache.address for n, cache in enumerate(caches)}
        settings = {"state": on(etcd), "purge": {"allow": "127.0.0.1"}}
        proxies = [start_all(stack, Proxy(nodes, **settings)) for _ in range(2)]

        async def send(status: int) -> None:
            halves = [[f"{status}-{n}-{k}" for k in range(purges // 2)] for n in range(2)]
            await asyncio.gather(
                *(
                    purge_all(proxy.port, keys, _CLIENTS // 2, status)
                    for proxy, keys in zip(proxies, halves, strict=True)
                )
            )

        def revision() -> int:
            return int(etcd.call("maintenance/status")["header"]["revision"])

        for name, status in [("every node up", 200), ("one node away", 202)]:
            time.sleep(6)  # for the repeats of the last round
            if status == 202:
                caches[0].kill()
            began, before = time.monotonic(), revision()
            uvloop.run(send(status))
            rate = purges / (time.monotonic() - began)
            typer.echo(
                f"{name}: {rate:,.0f} purges a second, {revision() - before:,} writes to etcd"
            )

        caches[0].start()
        began = time.monotonic()
        wait_until(lambda: not any(p.nodes()["node0"]["reason"] for p in proxies), timeout=300)
        typer.echo(f"it served again {time.monotonic() - began:.1f} s after its return")


if __name__ == "__main__":
    command.run(main)
