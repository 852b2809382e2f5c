"""The commands that call a running proxy's admin API."""

import time
from enum import StrEnum
from typing import Annotated

import typer

from proxy.cli import tables
from proxy.cli.exits import BAD_USAGE, stop
from proxy.cli.options import Api, PoolApi, client_command, commands, escape
from proxy.cli.progress import follow_drain

__all__ = ["commands"]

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


@client_command
def nodes(api: PoolApi) -> None:
    """List the nodes."""
    api.show(api.call("GET", "/nodes"), tables.show_nodes)


@client_command
def add(
    api: PoolApi,
    node: Annotated[str, typer.Argument(metavar="[NAME=]ADDRESS")],
    name: Annotated[str | None, typer.Option(help="Its name, if not host:port.")] = None,
    weight: Annotated[float, typer.Option(help="Its share of the keys, relative to 1.")] = 1,
    zone: Annotated[str | None, typer.Option(help="Its zone, for replicas.")] = None,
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
    body |= {} if zone is None else {"zone": zone}
    answer = api.change("POST", "/nodes", dry_run, body)
    if not api.as_json:
        tables.show_warmth(answer, "The node starts")


@client_command
def admit(
    api: PoolApi,
    name: Name,
    keys: Annotated[Keys, typer.Option(help=_KEYS_HELP, case_sensitive=False)],
    dry_run: DryRun = False,
) -> None:
    """Let in a store that was kept out because it holds keys."""
    api.change("PATCH", f"/nodes/{escape(name)}", dry_run, {"keys": keys})


@client_command
def drain(
    api: PoolApi,
    name: Name,
    ramp: RampSeconds = None,
    wait: Wait = True,
    cancel: Annotated[bool, typer.Option("--cancel", help="Give the node its keys back.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Hand a node's keys over, and then remove it."""
    path = f"/nodes/{escape(name)}/drain"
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
    api: PoolApi,
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Drop a store with its keys.")] = False,
    wait: Wait = True,
    dry_run: DryRun = False,
) -> None:
    """Remove a node. A store that answers is drained first."""
    answer = api.change("DELETE", f"/nodes/{escape(name)}", dry_run, force=force)
    if wait and not dry_run and any(node["name"] == name for node in answer["nodes"]):
        follow_drain(name, lambda: api.call("GET", "/nodes"))


@client_command
def disable(api: PoolApi, name: Name, dry_run: DryRun = False) -> None:
    """Stop a node's traffic. It keeps its place on the ring."""
    api.change("PATCH", f"/nodes/{escape(name)}", dry_run, {"enabled": False})


@client_command
def enable(api: PoolApi, name: Name, dry_run: DryRun = False) -> None:
    """Give a disabled node its traffic back."""
    api.change("PATCH", f"/nodes/{escape(name)}", dry_run, {"enabled": True})


@client_command
def zone(
    api: PoolApi,
    name: Name,
    zone: Annotated[str, typer.Argument(metavar="ZONE", help="'' for none.")],
    dry_run: DryRun = False,
) -> None:
    """Put a node in a zone."""
    api.change("PATCH", f"/nodes/{escape(name)}", dry_run, {"zone": zone or None})


@client_command
def locate(api: PoolApi, key: Annotated[str, typer.Argument(metavar="KEY")]) -> None:
    """Say which nodes have a key."""
    api.show(api.call("GET", f"/locate?key={escape(key)}"), tables.show_location)


@client_command
def history(api: PoolApi) -> None:
    """List past changes of membership."""
    api.show(api.call("GET", "/history"), tables.show_history)


@client_command
def instances(api: PoolApi) -> None:
    """List the instances that share the state."""
    api.show(api.call("GET", "/instances"), tables.show_instances)


@client_command
def pools(api: Api) -> None:
    """List the pools."""
    api.show(api.call("GET", "/pools"), tables.show_pools)


@client_command
def config(api: Api) -> None:
    """Show the settings in force, without secrets."""
    api.show(api.call("GET", "/config"), tables.show_settings)


@client_command
def reload(api: Api) -> None:
    """Apply the config file, as SIGHUP does."""
    api.show(api.call("POST", "/reload"), tables.show_reload)


@client_command
def upgrade(api: Api) -> None:
    """Run the installed release in the proxy's place, as SIGUSR2 does."""
    answer = api.call("POST", "/upgrade")
    while answer["is_upgrading"]:
        time.sleep(0.2)
        answer = api.call("GET", "/upgrade")
    api.show(answer, lambda answer: typer.echo(f"ringproxy {answer['release']} has taken over."))
