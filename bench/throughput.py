"""`python -m bench.throughput`: ringproxy beside other proxies, under wrk."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from pydantic import ValidationError

from bench import command, machine, report
from bench.backends import Backends
from bench.cases import CASES, Case
from bench.measure import Sample, measure
from bench.peers import PEERS, Peer
from bench.plot import write_plot
from bench.results import CaseResult, Run
from bench.stores import Stores
from proxy.supervisor.host import raise_file_limit

T = TypeVar("T")


def _writable(file: Path | None) -> Path | None:
    """Fail before the run, not after it."""
    if file and not os.access(file.parent, os.W_OK):
        raise typer.BadParameter(f"cannot write in {file.parent}")
    return file


def _output(name: str, help: str) -> typer.models.OptionInfo:
    return typer.Option(name, dir_okay=False, callback=_writable, help=help)


def main(
    rounds: Annotated[int, typer.Option(min=1, help="How often each peer is timed.")] = 3,
    seconds: Annotated[int, typer.Option(min=1, help="The length of one timing.")] = 2,
    cases: Annotated[
        str, typer.Option(help=f"Some of: {', '.join(CASES)}.", show_default="all")
    ] = ",".join(CASES),
    peers: Annotated[str, typer.Option(help=f"Some of: {', '.join(PEERS)}.")] = (
        "ringproxy,nginx,haproxy,caddy"
    ),
    seed: Annotated[int, typer.Option(help="Chooses the keys, and the sizes that vary.")] = 0,
    json_file: Annotated[Path | None, _output("--json", "Save every round's figures.")] = None,
    markdown: Annotated[Path | None, _output("--markdown", "Write the table.")] = None,
    plot: Annotated[Path | None, _output("--plot", "Draw the ratios as a PNG.")] = None,
    load: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Report a saved run, and time nothing."),
    ] = None,
) -> None:
    """Time each proxy alone on one core. The exit status is 1 if any request failed."""
    if load:
        run = _load(load)
    else:
        chosen = [replace(case, seed=seed) for case in _choose(cases, CASES, "--cases")]
        run = _time(chosen, _choose(peers, PEERS, "--peers"), rounds, seconds, json_file)
    report.print_table(run)
    if markdown:
        markdown.write_text(report.markdown(run), encoding="utf-8")
    if plot:
        write_plot(run, plot)
    raise typer.Exit(1 if run.failed else 0)


def _load(file: Path) -> Run:
    try:
        return Run.model_validate_json(file.read_bytes())
    except ValidationError:
        raise typer.BadParameter(f"{file} was not saved by --json", param_hint="--load") from None


def _time(
    cases: list[Case], peers: list[Peer], rounds: int, seconds: int, json_file: Path | None
) -> Run:
    raise_file_limit()
    cores = machine.choose_cores()
    os.sched_setaffinity(0, {cores.load})  # This process keeps off the proxy's core too.
    run = Run(
        hardware=machine.hardware(),
        versions=machine.versions(peers),
        peers=[peer.name for peer in peers],
        rounds=rounds,
        seconds=seconds,
    )
    for case in cases:
        samples = _alternate(case, peers, rounds, seconds, cores)
        run.results.append(CaseResult(case=case, rounds=samples))
        if json_file:  # After every case, so that an interrupted run keeps what it has.
            json_file.write_text(run.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return run


def _choose(names: str, known: Mapping[str, T], option: str) -> list[T]:
    try:
        return [known[name] for name in dict.fromkeys(map(str.strip, names.split(",")))]
    except KeyError as error:
        message = f"{error} is not one of {', '.join(known)}"
        raise typer.BadParameter(message, param_hint=option) from None


def _alternate(
    case: Case, peers: list[Peer], rounds: int, seconds: int, cores: machine.Cores
) -> dict[str, list[Sample]]:
    """Each round begins with another peer, so that a drift in the machine's speed favours none."""
    jobs = [(peer, job) for peer in peers if (job := peer.nearest(case))]
    samples: dict[str, list[Sample]] = {peer.name: [] for peer, _ in jobs}
    with ExitStack() as stack:
        nodes = {
            job: stack.enter_context(
                (Backends if job.backend == "http" else Stores)(job, cores.load)
            )
            for job in {job for _, job in jobs}
        }
        for number in range(1, rounds + 1):
            for peer, job in jobs:
                sample = measure(peer, job, nodes[job], seconds, cores)
                samples[peer.name].append(sample)
                line = (
                    f"{case.name}, round {number}, {peer.name}: "
                    f"{sample.requests_per_second:,.0f}/s, "
                    f"{sample.cpu_us_per_request:.1f} µs of CPU, p99 {sample.p99_ms:.1f} ms "
                )
                typer.echo((line + report.describe_errors(sample)).rstrip(), err=True)
            jobs = jobs[1:] + jobs[:1]
    return samples


if __name__ == "__main__":
    command.run(main)
