"""What a burst of purges does to the reads that go on meanwhile."""

import asyncio
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

import uvloop

from bench.backends import Backends
from bench.cases import Case
from bench.command import CannotRun
from bench.machine import Cores
from bench.peers import build_ringproxy
from bench.wrk import WrkResult, run_wrk, run_wrk_during
from config.sections import PurgeSettings

_CONNECTIONS = 16
_MAX_SECONDS = 300
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")


@dataclass(frozen=True)
class Burst:
    """The reads in each phase. `after` covers the second sending of the last purges."""

    before: WrkResult
    during: WrkResult
    after: WrkResult


def time_burst(case: Case, purges: int, seconds: int, cores: Cores, supervisor_core: int) -> Burst:
    keys = Case("purged", keys=purges, seed=1).key_values()
    with Backends(case, cores.load) as backends:
        proxy = build_ringproxy(backends.addresses, case, cores.proxy)
        proxy.configure(purge={"allow": "127.0.0.1"})
        with proxy:
            for thread in proxy.family()[0].threads():
                os.sched_setaffinity(thread.id, {supervisor_core})

            def burst() -> None:
                uvloop.run(purge_all(proxy.port, keys, _CONNECTIONS, 200))

            run_wrk(proxy.url, case, case.warm_up_seconds, cores.load)
            return Burst(
                before=run_wrk(proxy.url, case, seconds, cores.load),
                during=run_wrk_during(burst, proxy.url, case, _MAX_SECONDS, cores.load),
                after=run_wrk(proxy.url, case, PurgeSettings().repeat_after + 1, cores.load),
            )


async def purge_all(port: int, keys: list[str], connections: int, status: int) -> None:
    remaining = iter(keys)
    try:
        async with asyncio.timeout(_MAX_SECONDS):
            await asyncio.gather(*(_purge(port, remaining, status) for _ in range(connections)))
    except TimeoutError:
        raise CannotRun(f"the purges took more than {_MAX_SECONDS} s") from None


async def _purge(port: int, keys: Iterator[str], status: int) -> None:
    """A bare client, since what it spends on the load core is taken from the reads."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        for key in keys:
            writer.write(
                f"PURGE /objects/{key} HTTP/1.1\r\nHost: www.example.test\r\n\r\n".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            if not (head.startswith(b"HTTP/1.1 %d" % status) and (length := _LENGTH.search(head))):
                raise CannotRun(f"a purge was not answered {status}: {head!r}")
            await reader.readexactly(int(length[1]))
    finally:
        writer.close()
