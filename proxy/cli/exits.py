"""How commands end when they cannot go on: a message, a status, and no traceback."""

from typing import NoReturn

import typer

FAILED = 1
BAD_USAGE = 2


def stop(message: object, status: int) -> NoReturn:
    for line in str(message).splitlines():
        typer.echo(f"ringproxy: {line}", err=True)
    raise typer.Exit(status)


def warn(message: str) -> None:
    typer.echo(f"ringproxy: warning: {message}", err=True)
