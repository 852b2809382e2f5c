"""`python -m bench.differential`: one real server beside a pool that never stops resizing."""

import itertools
import random
import time
from contextlib import ExitStack, closing
from functools import partial
from typing import Annotated

import typer

from bench import command
from proxy.supervisor.release import BUILD
from tests.support.differential import Differential
from tests.support.native import NativePool
from tests.support.processes import start_all
from tests.support.stores import Memcached, Redis


def main(seed: int = 1, seconds: Annotated[int, typer.Option(min=1, max=86_400)] = 60) -> None:
    """Each protocol has so long. It ends with a traceback at the first reply that differs."""
    for kind, more in ((Memcached, {}), (Redis, {"split_transactions": True})):
        with ExitStack() as stack:
            run, store = partial(start_all, stack), {"move_rate": 200} | more
            pool = NativePool(run, kind, "abcd", "abc", ring={"hash_tag": "{}"}, store=store)
            both = stack.enter_context(
                closing(Differential(run(kind()), pool.proxy, random.Random(seed)))
            )
            until, changes = time.monotonic() + seconds, 0
            for joining, leaving in itertools.cycle(zip("dabc", "abcd", strict=True)):
                both.through(pool.proxy, partial(pool.add, joining))
                both.through(pool.proxy, partial(pool.proxy.remove, leaving))
                both.compare_everything()
                changes += 2
                if time.monotonic() > until:
                    break
            typer.echo(
                f"{BUILD}: {kind.backend}: {both.count:,} commands alike, in {changes} resizes"
            )


if __name__ == "__main__":
    command.run(main)
