"""`python -m bench.fuzz`: the loops that read bytes, against llhttp, hiredis and real stores."""

import asyncio
import random
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from typing import Annotated

import typer

from bench import command
from proxy.supervisor.release import BUILD
from tests.support import fuzz, fuzz_native
from tests.support.native import NativePool
from tests.support.processes import start_all
from tests.support.stores import Memcached, Redis


def main(seed: int = 1, seconds: Annotated[int, typer.Option(min=1, max=86_400)] = 60) -> None:
    """Try spoiled messages. It ends with a traceback, and the input, at the first disagreement."""
    with ExitStack() as stack:
        run = partial(start_all, stack)
        proxies = [NativePool(run, kind, "abc").proxy for kind in (Memcached, Redis)]
        listeners = {proxy: stack.enter_context(proxy.talk()) for proxy in proxies}
        until = time.monotonic() + seconds
        tried = asyncio.run(_fuzz(random.Random(seed), until, run(Memcached()), listeners))
        for proxy in proxies:
            assert "Traceback" not in proxy.log and not proxy.metric("upstream_errors_total"), (
                proxy.log
            )
    for (kind, is_acceptable), count in sorted(tried.items()):
        typer.echo(f"{BUILD}: {kind}: {count:,} {'acceptable' if is_acceptable else 'refused'}")


async def _fuzz(chance: random.Random, until: float, server: Memcached, listeners: dict) -> Counter:
    tried: Counter = Counter()
    while time.monotonic() < until:
        for attempt in (*fuzz.HEADS_AND_BODIES, *fuzz_native.COMMANDS_AND_REPLIES):
            tried.update((attempt.__name__, attempt(chance)) for _ in range(100))
        for attempt in fuzz.STORE_REPLIES:
            tried[attempt.__name__, await attempt(chance, server)] += 1
        for proxy, bystander in listeners.items():
            name = f"try_listener ({proxy.settings['backend']})"
            tried.update(
                (name, fuzz_native.try_listener(chance, proxy, bystander)) for _ in range(20)
            )
    return tried


if __name__ == "__main__":
    command.run(main)
