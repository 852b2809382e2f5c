"""`python -m bench.replay TRACE`: a trace through the proxy, into real Varnish caches."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from bench import command
from bench.traces import read_trace, replay
from tests.support.origin import Origin
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Varnish

_NODES = 4


@dataclass(frozen=True)
class CacheCount:
    """A Varnish's own counters."""

    client_req: int
    busy_sleep: int

    @property
    def requests(self) -> int:
        # Varnish 7.1 counts a request again each time that it has waited for another's fetch.
        # That takes concurrent requests for one key, so it never happens on one connection.
        # It also counts the proxy's first probe.
        return self.client_req - self.busy_sleep - 1


def main(
    trace: Annotated[
        Path, typer.Argument(help="One big-endian signed 32-bit key per request; xz or plain.")
    ],
    connections: Annotated[int, typer.Option(min=1, max=256, help="Requests at a time.")] = 1,
) -> None:
    """Replay a trace. The exit status is 1 if a request fails or the counts disagree."""
    keys = read_trace(trace)
    with ExitStack() as stack:
        origin = stack.enter_context(Origin())
        caches = {
            f"cache{n + 1}": stack.enter_context(Varnish(origin.address)) for n in range(_NODES)
        }
        proxy = stack.enter_context(Proxy({name: cache.address for name, cache in caches.items()}))
        failures = replay(keys, proxy.port, connections)
        ours = {name: int(proxy.metric("requests_total", node=name)) for name in caches}
        theirs = _cache_counts(caches, expected=len(keys))

    console = Console(highlight=False)
    for label, count in [
        ("Requests", len(keys)),
        ("Failed requests", failures.total()),
        ("Distinct keys", len(set(keys))),
        ("Origin fetches", origin.fetches.total()),
        ("Keys fetched more than once", sum(n > 1 for n in origin.fetches.values())),
    ]:
        console.print(f"{label:<28}{count:>12,}")
    console.print(_table(ours, theirs))
    for kind, count in failures.most_common():
        console.print(f"[red]{count:,} failed: {kind}")
    agree = all(ours[name] == theirs[name].requests for name in caches)
    console.print("The counts agree." if agree else "[red]The counts DISAGREE.")
    raise typer.Exit(1 if failures or not agree else 0)


def _cache_counts(caches: Mapping[str, Varnish], expected: int) -> dict[str, CacheCount]:
    def read() -> dict[str, CacheCount]:
        return {
            name: CacheCount(cache.counter("MAIN.client_req"), cache.counter("MAIN.busy_sleep"))
            for name, cache in caches.items()
        }

    # Varnish's threads publish their counts late. If some never come, the table shows it.
    with suppress(TimeoutError):
        wait_until(lambda: sum(count.requests for count in read().values()) >= expected)
    return read()


def _table(ours: Mapping[str, int], theirs: Mapping[str, CacheCount]) -> Table:
    table = Table("Node", box=box.SIMPLE_HEAD)
    for heading in ("ringproxy_requests_total", "MAIN.client_req", "MAIN.busy_sleep"):
        table.add_column(heading, justify="right")
    if any(cache.busy_sleep for cache in theirs.values()):
        table.caption = "client_req counts a request again for each busy_sleep."
    for name, cache in theirs.items():
        counts = (f"{count:,}" for count in (ours[name], cache.client_req, cache.busy_sleep))
        table.add_row(name, *counts, style=None if ours[name] == cache.requests else "red")
    return table


if __name__ == "__main__":
    command.run(main)
