"""A throughput run as a picture."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from bench.results import OURS, CaseResult, Run

_STYLES = {"nginx": ("#009e73", "o"), "haproxy": ("#0072b2", "s"), "caddy": ("#d55e00", "^")}
_PANELS = {
    "cpu_us_per_request": f"CPU per request, {OURS} ÷ peer\n(left of 1: {OURS} uses less)",
    "requests_per_second": f"Requests/s, {OURS} ÷ peer\n(right of 1: {OURS} is faster)",
}


def write_plot(run: Run, file: Path) -> None:
    """A case that no peer can do has no ratio, and so no row."""
    compared = [result for result in run.results if len(result.rounds) > 1]
    run = run.model_copy(update={"results": compared or run.results})
    figure = Figure(figsize=(11, 2.2 + 0.27 * len(run.results)), layout="constrained")
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for axes, (name, title) in zip(panels, _PANELS.items(), strict=True):
        _draw(axes, run, name)
        axes.set_title(title, fontsize=10)
    panels[0].set_yticks(range(len(run.results)), [_label(result) for result in run.results])
    panels[0].set_ylim(len(run.results) - 0.5, -0.5)
    if run.rivals:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    figure.supxlabel(
        "Hollow: the core of wrk and the nodes was full. Beside Redis, nginx reads from memcached."
        f"\nMedians of {run.rounds} x {run.seconds} s. {run.hardware}",
        fontsize=8,
    )
    figure.savefig(file, dpi=130, format="png")


def _label(result: CaseResult) -> str:
    failed = any(sample.errors for sample in result.medians().values())
    return result.case.about + (" (ERRORS)" if failed else "")


def _draw(axes: Axes, run: Run, name: str) -> None:
    # On a log scale, half as fast is as far from 1 as twice as fast.
    axes.set_xscale("log")
    axes.axvline(1, color="black", linewidth=1)
    for peer in run.rivals:
        colour, marker = _STYLES[peer]
        style = {"color": colour, "marker": marker, "linestyle": ""}
        axes.plot([], [], label=peer, **style)
        for row, result in enumerate(run.results):
            if ratio := result.ratio(peer, name):
                medians = result.medians()
                full = medians[peer].load_core_full or medians[OURS].load_core_full
                axes.plot(ratio, row, fillstyle="none" if full else "full", **style)
    left, right = axes.get_xlim()
    axes.set_xlim(min(left, 0.45), max(right, 2.2))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(color="0.9")
