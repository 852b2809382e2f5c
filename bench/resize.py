"""`python -m bench.resize TRACE`: what a change of the pool's size costs the origin."""

import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from itertools import product
from pathlib import Path
from typing import Annotated

import typer
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Table

from bench import command
from bench.command import CannotRun
from bench.machine import hardware
from bench.peers import nginx_config
from bench.traces import read_trace, replay
from tests.support.caches import nginx_cache, varnish_cache
from tests.support.origin import Origin
from tests.support.processes import Server, free_port, has_ended, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Nginx


class Cache(StrEnum):
    VARNISH = "varnish"
    NGINX = "nginx"


class Change(StrEnum):
    GROW = "grow"
    DRAIN = "drain"


class Front(StrEnum):
    NGINX = "nginx"
    COLD = "cold"
    SHORT = "short"
    HANDOFF = "handoff"


_CACHES = {Cache.VARNISH: varnish_cache, Cache.NGINX: nginx_cache}
_SIZES = {Change.GROW: (4, 5), Change.DRAIN: (5, 4)}
_LABELS = {
    Front.NGINX: "nginx, reloaded",
    Front.COLD: "ringproxy, no handoff",
    Front.SHORT: "ringproxy, handoff ends part-way",
    Front.HANDOFF: "ringproxy, handoff",
}
_COLOURS = dict(zip(Front, ("tab:red", "tab:gray", "tab:orange", "tab:blue"), strict=True))
_SAMPLE_EVERY = 250
# Requests a second that a replay is trusted to reach, even on a busy machine.
_SLOWEST_RATE = 600

# The extra origin fetches so far, by the number of requests sent.
Curve = dict[int, int]
Nodes = dict[str, str]


@dataclass(frozen=True)
class Run:
    cache: Cache
    change: Change
    front: Front

    @property
    def pool(self) -> str:
        before, after = _SIZES[self.change]
        return f"{before} to {after} {'Varnish' if self.cache is Cache.VARNISH else 'nginx'} caches"


def main(
    trace: Annotated[
        Path, typer.Argument(help="One big-endian signed 32-bit key per request; xz or plain.")
    ],
    cache: Annotated[list[Cache] | None, typer.Option(help="Only these caches.")] = None,
    change: Annotated[list[Change] | None, typer.Option(help="Only these changes.")] = None,
    front: Annotated[
        list[Front] | None,
        typer.Option(help="Only these: nginx, or ringproxy with no, a short or a whole handoff."),
    ] = None,
    requests: Annotated[int | None, typer.Option(min=8, help="Only the first so many.")] = None,
    plot: Annotated[Path | None, typer.Option(dir_okay=False, help="A PNG file to write.")] = None,
) -> None:
    """Resize a pool of real caches half-way through a trace, and count the extra origin fetches."""
    if plot and not plot.parent.is_dir():
        raise CannotRun(f"cannot write {plot}: there is no such directory")
    keys = read_trace(trace)[:requests]
    console = Console(highlight=False)
    console.print(f"{hardware()}\n{len(keys):,} requests, {len(set(keys)):,} distinct keys")
    curves: dict[Run, Curve] = {}
    for choice in product(cache or Cache, change or Change, front or Front):
        run = Run(*choice)
        curves[run] = _measure(run, keys)
        console.print(f"{run.pool}, {_LABELS[run.front]}: {curves[run][len(keys)]:,}")
    console.print(_table(curves, len(keys)))
    if plot:
        _draw(curves, len(keys)).savefig(plot, dpi=110)


def _milestones(requests: int) -> tuple[int, int]:
    """After how many requests the pool changes, and a short handoff ends."""
    return requests // 2, requests * 5 // 8


def _measure(run: Run, keys: Sequence[int]) -> Curve:
    changes_at, short_until = _milestones(len(keys))
    listen = f"127.0.0.1:{free_port()}"
    short_seconds = 2 + (short_until - changes_at) / _SLOWEST_RATE
    handoff = {
        Front.SHORT: {"listen": listen, "seconds": short_seconds},
        Front.HANDOFF: {"listen": listen, "seconds": 86_400},
    }.get(run.front, {})
    curve = {0: 0}

    with ExitStack() as stack:
        origin = stack.enter_context(Origin())
        nodes = [
            (f"cache{n + 1}", stack.enter_context(_CACHES[run.cache](origin.address, listen)))
            for n in range(max(_SIZES[run.change]))
        ]
        before, after = (
            {name: cache.address for name, cache in nodes[:size]} for size in _SIZES[run.change]
        )
        front, resize = (
            _nginx(before, after)
            if run.front is Front.NGINX
            else _ringproxy(before, after, handoff)
        )
        stack.enter_context(front)

        def send(start: int, stop: int) -> None:
            for first in range(start, stop, _SAMPLE_EVERY):
                last = min(first + _SAMPLE_EVERY, stop)
                if failures := replay(keys[first:last], front.port):
                    raise CannotRun(f"requests failed: {dict(failures)}")
                curve[last] = origin.fetches.total() - len(origin.fetches)

        send(0, changes_at)
        resize()
        send(changes_at, short_until)
        if run.front is Front.SHORT:
            _wait_out_handoff(front)
        send(short_until, len(keys))
    return curve


def _nginx(before: Nodes, after: Nodes) -> tuple[Server, Callable[[], None]]:
    main = "worker_processes 1;"
    nginx = Nginx(nginx_config(list(before.values())), main)

    def reload() -> None:
        old_workers = wait_until(lambda: nginx.family()[1:])
        nginx.configure(nginx_config(list(after.values())), main)
        nginx.process.send_signal(signal.SIGHUP)
        # Until then, a request could still be routed by the old list.
        wait_until(lambda: all(map(has_ended, old_workers)))

    return nginx, reload


def _ringproxy(
    before: Nodes, after: Nodes, handoff: Mapping[str, object]
) -> tuple[Server, Callable[[], None]]:
    proxy = Proxy(before, handoff=handoff)

    def resize() -> None:
        for name in after.keys() - before.keys():
            proxy.add(name, after[name])
            proxy.wait_serving(name)
        for name in before.keys() - after.keys():
            proxy.call("POST", f"/nodes/{name}/drain")

    return proxy, resize


def _wait_out_handoff(proxy: Proxy) -> None:
    """A handoff ends by the clock. Pausing for it makes it end at the same request in every run."""
    transition = proxy.call("GET", "/nodes")["transition"]
    if transition is None:
        raise CannotRun("the short handoff ended too soon; the machine is too busy")
    time.sleep(transition["seconds_left"])
    wait_until(lambda: proxy.call("GET", "/nodes")["transition"] is None)


def _table(curves: Mapping[Run, Curve], requests: int) -> Table:
    fronts = list(dict.fromkeys(run.front for run in curves))
    table = Table("Pool", box=box.SIMPLE_HEAD, title="Origin fetches beyond one per distinct key")
    for front in fronts:
        table.add_column(_LABELS[front], justify="right")
    totals = {(run.pool, run.front): curve[requests] for run, curve in curves.items()}
    for pool in dict.fromkeys(run.pool for run in curves):
        table.add_row(pool, *(f"{totals[pool, front]:,}" for front in fronts))
    return table


def _draw(curves: Mapping[Run, Curve], requests: int) -> Figure:
    rows = list(dict.fromkeys(run.cache for run in curves))
    columns = list(dict.fromkeys(run.change for run in curves))
    figure = Figure(figsize=(1 + 4.5 * len(columns), 1 + 2.8 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(columns), sharex=True, sharey=True, squeeze=False)
    for run, curve in curves.items():
        axes = grid[rows.index(run.cache), columns.index(run.change)]
        colour = _COLOURS[run.front]
        axes.plot(list(curve), list(curve.values()), color=colour, label=_LABELS[run.front])
        axes.set_title(run.pool)
    for axes in grid.flat:
        for milestone, style in zip(_milestones(requests), ("--", ":"), strict=True):
            axes.axvline(milestone, color="black", linestyle=style, linewidth=0.7)
        axes.locator_params(axis="x", nbins=5)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.spines[["top", "right"]].set_visible(False)
    lines, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(lines, labels, loc="outside upper center", ncols=2 * len(columns), frameon=False)
    figure.supxlabel("Requests (dashed: the change; dotted: the short handoff ends)", size="medium")
    figure.supylabel("Extra origin fetches, cumulative", size="medium")
    return figure


if __name__ == "__main__":
    command.run(main)
