"""What the commands that call a running proxy have in common."""

import functools
import inspect
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from proxy.cli import tables

commands = typer.Typer()


@dataclass
class Api:
    """The options that every client command takes."""

    admin: Annotated[
        str | None, typer.Option(metavar="ADDR", help="The admin API, if not admin.listen.")
    ] = None
    as_json: Annotated[bool, typer.Option("--json", help="Print the API's answer.")] = False
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", envvar="RINGPROXY_CONFIG", help="The proxy's file, for `admin`."
        ),
    ] = None
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file that holds the admin token.")
    ] = None
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Who signed the API's certificate.")
    ] = None

    @functools.cached_property
    def _call(self) -> Callable[..., Any]:
        from proxy.cli.api_client import ApiClient  # slow to import, and --help has no need of it

        return ApiClient(self.admin, self.config, self.token_file, self.ca_file).call

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return self._call(method, path, body)

    def show(self, answer: Any, for_people: Callable[[Any], None]) -> None:
        if self.as_json:
            typer.echo(json.dumps(answer, indent=2))
        else:
            for_people(answer)


@dataclass
class PoolApi(Api):
    """Those of a command that is about one pool."""

    pool: Annotated[
        str | None, typer.Option(metavar="NAME", help="The pool, if not default or the only one.")
    ] = None

    def call(self, method: str, path: str, body: Any = None) -> Any:
        if self.pool is not None:
            path += f"{'&' if '?' in path else '?'}pool={escape(self.pool)}"
        return super().call(method, path, body)

    def change(
        self, method: str, path: str, dry_run: bool, body: Any = None, force: bool = False
    ) -> Any:
        flags = [f"{name}=true" for name, on in (("dry_run", dry_run), ("force", force)) if on]
        answer = self.call(method, f"{path}?{'&'.join(flags)}".removesuffix("?"), body)
        self.show(answer, lambda change: tables.show_change(change, dry_run))
        return answer


def client_command(function: Callable[..., None]) -> None:
    """Register a command whose first parameter, an Api, stands for that class's options."""
    first, *own = inspect.signature(function).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        function(first.annotation(**{name: arguments.pop(name) for name in shared}), **arguments)

    command.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in (*own, *shared.values())}
    commands.command(rich_help_panel="Commands for a running proxy")(command)


def escape(text: str) -> str:
    return quote(os.fsencode(text), safe="")
