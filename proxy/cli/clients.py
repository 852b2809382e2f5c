"""The commands that call a running proxy's admin API."""

import functools
import inspect
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from proxy.cli import tables
from proxy.cli.exits import BAD_USAGE, stop
from proxy.cli.progress import follow_drain

commands = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="NAME", help="The node's name.")]
RampSeconds = Annotated[
    str | None, typer.Option("--ramp", metavar="TIME", help="Move the keys over, say, 90s or 5m.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would move; change nothing.")]


class Keys(StrEnum):
    KEEP = "keep"
    WIPE = "wipe"


_KEYS_HELP = "What becomes of keys that the proxy did not put on the store."
Wait = Annotated[bool, typer.Option(help="Show progress until the node has gone.")]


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
    def call(self) -> Callable[..., Any]:
        from proxy.cli.api_client import ApiClient  # slow to import, and --help has no need of it

        return ApiClient(self.admin, self.config, self.token_file, self.ca_file).call

    def show(self, answer: Any, for_people: Callable[[Any], None]) -> None:
        if self.as_json:
            typer.echo(json.dumps(answer, indent=2))
        else:
            for_people(answer)

    def change(
        self, method: str, path: str, dry_run: bool, body: Any = None, force: bool = False
    ) -> Any:
        flags = [f"{name}=true" for name, on in (("dry_run", dry_run), ("force", force)) if on]
        answer = self.call(method, f"{path}?{'&'.join(flags)}".removesuffix("?"), body)
        self.show(answer, lambda change: tables.show_change(change, dry_run))
        return answer


def client_command(function: Callable[..., None]) -> None:
    """Register a command whose first parameter, an Api, stands for that class's options."""
    own = list(inspect.signature(function).parameters.values())[1:]
    shared = inspect.signature(Api).parameters

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        function(Api(**{name: arguments.pop(name) for name in shared}), **arguments)

    command.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in (*own, *shared.values())}
    commands.command(rich_help_panel="Commands for a running proxy")(command)


def _escape(text: str) -> str:
    return quote(os.fsencode(text), safe="")


@client_command
def nodes(api: Api) -> None:
    """List the nodes."""
    api.show(api.call("GET", "/nodes"), tables.show_nodes)


@client_command
def add(
    api: Api,
    node: Annotated[str, typer.Argument(metavar="[NAME=]ADDRESS")],
    name: Annotated[str | None, typer.Option(help="Its name, if not host:port.")] = None,
    weight: Annotated[float, typer.Option(help="Its share of the keys, relative to 1.")] = 1,
    ramp: RampSeconds = None,
    keys: Annotated[Keys | None, typer.Option(help=_KEYS_HELP, case_sensitive=False)] = None,
    dry_run: DryRun = False,
) -> None:
    """Add a node."""
    from config.node import parse_node

    try:
        body = {"name": name, "weight": weight, "ramp_seconds": ramp} | parse_node(node)
    except ValueError as error:
        stop(error, BAD_USAGE)
    body |= {"keys": keys} if keys else {}
    answer = api.change("POST", "/nodes", dry_run, body)
    if not api.as_json:
        tables.show_warmth(answer, "The node starts")


@client_command
def admit(
    api: Api,
    name: Name,
    keys: Annotated[Keys, typer.Option(help=_KEYS_HELP, case_sensitive=False)],
    dry_run: DryRun = False,
) -> None:
    """Let in a store that was kept out because it holds keys."""
    api.change("PATCH", f"/nodes/{_escape(name)}", dry_run, {"keys": keys})


@client_command
def drain(
    api: Api,
    name: Name,
    ramp: RampSeconds = None,
    wait: Wait = True,
    cancel: Annotated[bool, typer.Option("--cancel", help="Give the node its keys back.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Hand a node's keys over, and then remove it."""
    path = f"/nodes/{_escape(name)}/drain"
    if cancel:
        api.change("DELETE", path, dry_run)
        return
    answer = api.change("POST", path, dry_run, {"ramp_seconds": ramp})
    if not api.as_json:
        tables.show_warmth(answer, "Its keys' new owners start")
    if wait and not dry_run:
        follow_drain(name, lambda: api.call("GET", "/nodes"))


@client_command
def remove(
    api: Api,
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Drop a store with its keys.")] = False,
    wait: Wait = True,
    dry_run: DryRun = False,
) -> None:
    """Remove a node. A store that answers is drained first."""
    answer = api.change("DELETE", f"/nodes/{_escape(name)}", dry_run, force=force)
    if wait and not dry_run and any(node["name"] == name for node in answer["nodes"]):
        follow_drain(name, lambda: api.call("GET", "/nodes"))


@client_command
def disable(api: Api, name: Name, dry_run: DryRun = False) -> None:
    """Stop a node's traffic. It keeps its place on the ring."""
    api.change("PATCH", f"/nodes/{_escape(name)}", dry_run, {"enabled": False})


@client_command
def enable(api: Api, name: Name, dry_run: DryRun = False) -> None:
    """Give a disabled node its traffic back."""
    api.change("PATCH", f"/nodes/{_escape(name)}", dry_run, {"enabled": True})


@client_command
def locate(api: Api, key: Annotated[str, typer.Argument(metavar="KEY")]) -> None:
    """Say which node owns a key."""
    api.show(api.call("GET", f"/locate?key={_escape(key)}"), tables.show_location)


@client_command
def history(api: Api) -> None:
    """List past changes of membership."""
    api.show(api.call("GET", "/history"), tables.show_history)


@client_command
def instances(api: Api) -> None:
    """List the instances that share the state."""
    api.show(api.call("GET", "/instances"), tables.show_instances)
