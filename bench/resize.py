"""`python -m bench.resize TRACE`: what a change of the pool, or an outage, costs the origin."""

from collections.abc import Mapping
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
from bench.resize_runs import POPULAR, Cache, Change, Extra, Front, Run, measure, milestones
from bench.traces import read_trace

_LABELS = {
    Front.NGINX: "nginx",
    Front.COLD: "ringproxy, no handoff",
    Front.SHORT: "ringproxy, handoff ends part-way",
    Front.HANDOFF: "ringproxy, handoff",
    Front.REPLICAS: "ringproxy, handoff and 2 replicas",
}
_COLOURS = dict(
    zip(Front, ("tab:red", "tab:gray", "tab:orange", "tab:blue", "tab:green"), strict=True)
)


def main(
    trace: Annotated[
        Path, typer.Argument(help="One big-endian signed 32-bit key per request; xz or plain.")
    ],
    cache: Annotated[list[Cache] | None, typer.Option(help="Only these caches.")] = None,
    change: Annotated[list[Change] | None, typer.Option(help="Only these changes.")] = None,
    front: Annotated[
        list[Front] | None,
        typer.Option(help="Only these: nginx, or ringproxy in one of four set-ups."),
    ] = None,
    requests: Annotated[int | None, typer.Option(min=8, help="Only the first so many.")] = None,
    plot: Annotated[Path | None, typer.Option(dir_okay=False, help="A PNG file to write.")] = None,
) -> None:
    """Change a pool of real caches half-way through a trace, and count the extra origin fetches."""
    if plot and not plot.parent.is_dir():
        raise CannotRun(f"cannot write {plot}: there is no such directory")
    keys = read_trace(trace)[:requests]
    console = Console(highlight=False)
    console.print(f"{hardware()}\n{len(keys):,} requests, {len(set(keys)):,} distinct keys")
    extras: dict[Run, Extra] = {}
    for choice in product(cache or Cache, change or Change, front or Front):
        if (run := Run(*choice)).makes_sense:
            extras[run] = measure(run, keys)
            console.print(f"{run.pool}, {_LABELS[run.front]}: {_cell(extras[run])}")
    if not extras:
        raise CannotRun("outages are run only on Varnish, and with no short handoff")
    console.print(_table(extras))
    if plot:
        _draw(extras, len(keys)).savefig(plot, dpi=110)


def _cell(extra: Extra | None) -> str:
    return f"{extra.total:,} ({extra.popular:,})" if extra else "-"


def _table(extras: Mapping[Run, Extra]) -> Table:
    fronts = list(dict.fromkeys(run.front for run in extras))
    title = f"Origin fetches beyond one per key (for keys asked for {POPULAR} times before)"
    table = Table("Pool", box=box.SIMPLE_HEAD, title=title)
    for front in fronts:
        table.add_column(_LABELS[front], justify="right")
    cells = {(run.pool, run.front): extra for run, extra in extras.items()}
    for pool in dict.fromkeys(run.pool for run in extras):
        table.add_row(pool, *(_cell(cells.get((pool, front))) for front in fronts))
    return table


def _draw(extras: Mapping[Run, Extra], requests: int) -> Figure:
    pools = list(dict.fromkeys(run.pool for run in extras))
    rows = (len(pools) + 1) // 2
    figure = Figure(figsize=(10, 1 + 2.6 * rows), layout="constrained")
    grid = figure.subplots(rows, 2, sharex=True, sharey="row", squeeze=False)
    lines = {}
    for run, extra in extras.items():
        axes = grid.flat[pools.index(run.pool)]
        (lines[run.front],) = axes.plot(
            *zip(*extra.curve.items(), strict=True), color=_COLOURS[run.front]
        )
        axes.set_title(run.pool)
        if run.front is Front.SHORT:
            axes.axvline(milestones(requests)[1], color="black", linestyle=":", linewidth=0.7)
    for axes in grid.flat:
        axes.axvline(milestones(requests)[0], color="black", linestyle="--", linewidth=0.7)
        axes.locator_params(axis="x", nbins=5)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.spines[["top", "right"]].set_visible(False)
    labels = [_LABELS[front] for front in lines]
    figure.legend(lines.values(), labels, loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("Requests (dashed: the change; dotted: the short handoff ends)", size="medium")
    figure.supylabel("Extra origin fetches, cumulative", size="medium")
    return figure


if __name__ == "__main__":
    command.run(main)
