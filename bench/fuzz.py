"""`python -m bench.fuzz`: the loops that read bytes, against llhttp and a real memcached."""

import asyncio
import random
import time
from collections import Counter
from typing import Annotated

import typer

from bench import command
from proxy.supervisor.release import BUILD
from tests.support import fuzz
from tests.support.stores import Memcached


def main(seed: int = 1, seconds: Annotated[int, typer.Option(min=1, max=86_400)] = 60) -> None:
    """Try spoiled messages. It ends with a traceback, and the input, at the first disagreement."""
    with Memcached() as server:
        tried = asyncio.run(_fuzz(random.Random(seed), time.monotonic() + seconds, server))
    for (kind, is_acceptable), count in sorted(tried.items()):
        typer.echo(f"{BUILD}: {kind}: {count:,} {'acceptable' if is_acceptable else 'refused'}")


async def _fuzz(chance: random.Random, until: float, server: Memcached) -> Counter:
    tried: Counter = Counter()
    while time.monotonic() < until:
        for attempt in fuzz.HEADS_AND_BODIES:
            tried.update((attempt.__name__, attempt(chance)) for _ in range(100))
        for attempt in fuzz.STORE_REPLIES:
            tried[attempt.__name__, await attempt(chance, server)] += 1
    return tried


if __name__ == "__main__":
    command.run(main)
