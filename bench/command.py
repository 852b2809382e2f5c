"""What the benchmarks' command lines share."""

import signal
import sys
from collections.abc import Callable

import typer

from proxy.supervisor.release import IS_COMPILED
from tests.support.processes import MissingProgram


class CannotRun(Exception):
    """The input or the machine does not allow a meaningful run."""


def run(main: Callable[..., None]) -> None:
    # Servers are in process groups of their own, so only unwinding the stack stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    if not IS_COMPILED:
        typer.echo("note: ringproxy is interpreted; `make bench NAME=…` times the wheel", err=True)
    try:
        app()
    except (CannotRun, MissingProgram) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
