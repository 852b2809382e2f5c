"""A throughput run as one table, with a row for each case."""

from rich import box
from rich.console import Console
from rich.table import Table

from bench.measure import Sample
from bench.results import OURS, CaseResult, Run

_TEXT_COLUMNS = ("Case", "Work", "Errors")


def print_table(run: Run) -> None:
    headings, rows = _cells(run)
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for heading in headings:
        justify = "left" if heading in _TEXT_COLUMNS else "right"
        table.add_column("\n".join(heading.split(" ", 1)), justify=justify)
    for row in rows:
        table.add_row(*row, style="red" if row[-1] else None)
    # Wider than most terminals: to fit one, rich would cut digits off.
    Console(width=240, highlight=False, markup=False).print(table, *_notes(run), sep="\n")


def markdown(run: Run) -> str:
    headings, rows = _cells(run)
    rule = ["---" if heading in _TEXT_COLUMNS else "--:" for heading in headings]
    table = [f"| {' | '.join(row)} |" for row in [headings, rule, *rows]]
    return "\n".join([*table, "", *(f"- {note}" for note in _notes(run)), ""])


def describe_errors(sample: Sample) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in sample.errors.items())


def _cells(run: Run) -> tuple[list[str], list[list[str]]]:
    headings = [
        *("Case", "Work"),
        *(f"{peer} µs" for peer in run.peers),
        *(f"{figure} ÷ {peer}" for figure in ("CPU", "Req/s") for peer in run.rivals),
        *(f"{peer} req/s" for peer in run.peers),
        "Errors",
    ]
    return headings, [_row(run, result) for result in run.results]


def _row(run: Run, result: CaseResult) -> list[str]:
    medians = result.medians()
    ratios = (
        result.ratio(peer, figure)
        for figure in ("cpu_us_per_request", "requests_per_second")
        for peer in run.rivals
    )
    return [
        *(result.case.name, result.case.about),
        *(_cpu(medians.get(peer)) for peer in run.peers),
        *("-" if ratio is None else f"{ratio:.2f}" for ratio in ratios),
        *(_rate(medians.get(peer)) for peer in run.peers),
        "; ".join(f"{peer}: {describe_errors(s)}" for peer, s in medians.items() if s.errors),
    ]


def _cpu(sample: Sample | None) -> str:
    return "-" if sample is None else f"{sample.cpu_us_per_request:,.1f}"


def _rate(sample: Sample | None) -> str:
    if sample is None:
        return "-"
    return f"{'†' if sample.load_core_full else ''}{sample.requests_per_second:,.0f}"


def _notes(run: Run) -> list[str]:
    """What a reader should know before quoting the table."""
    notes = [
        "Unless a row says otherwise: GETs of 1 KiB, 64 connections, 4 nodes, the URI as the key.",
        "µs is CPU time per request, the kernel's included, so lower is better.",
        f"Ratios are {OURS}'s figure over the peer's.",
        "† The core of wrk and the nodes was full, and may have set the pace: go by CPU.",
        "A dash means that the peer cannot do the case.",
    ]
    if "nginx" in run.peers:
        if any(result.case.backend == "redis" for result in run.results):
            notes.append("nginx cannot read from Redis, so in those rows it reads from memcached.")
        if any(result.case.placement == "ketama" for result in run.results):
            notes.append("In the ketama row nginx uses its own consistent hash.")
    return [
        *notes,
        f"Medians of {run.rounds} x {run.seconds} s, each proxy on one core. {run.hardware}.",
        ", ".join(f"{name} {version}" for name, version in run.versions.items()) + ".",
    ]
