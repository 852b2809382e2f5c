"""The commands that run or check a proxy.

Each imports what it needs when it runs, so that `--help` and the client commands start quickly.
"""

import gc
import os
import sys
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from proxy.cli import clients
from proxy.cli.exits import BAD_USAGE, FAILED, stop, warn

app = typer.Typer(
    help="A consistent-hashing HTTP proxy for pools of cache servers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(clients.commands)

Listen = Annotated[str | None, typer.Option(metavar="ADDR", help="Where clients connect.")]
Admin = Annotated[str | None, typer.Option(metavar="ADDR", help="Where the admin API listens.")]


@app.command()
def serve(
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", envvar="RINGPROXY_CONFIG", help="A YAML file of settings."),
    ] = None,
    node: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]ADDRESS", help="A node; repeat for more.")
    ] = None,
    listen: Listen = None,
    admin: Admin = None,
    workers: Annotated[str | None, typer.Option(metavar="N", help="A number, or auto.")] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The SQLite file that keeps the state.")
    ] = None,
    is_check: Annotated[bool, typer.Option("--check-handover", hidden=True)] = False,
) -> None:
    """Run the proxy."""
    from config.loading import load_settings
    from proxy.cli.service import check_handover, run_proxy
    from proxy.supervisor.upgrade import Installed

    given = {
        "nodes": node,
        "listen": listen,
        "workers": workers,
        "admin": admin and {"listen": admin},
        "state": state and {"path": state.absolute()},
    }
    flags = {name: value for name, value in given.items() if value}
    read_settings = partial(load_settings, config, flags)
    # Links are not followed, so that one which is moved to a new release counts as its install.
    installed = Installed([os.path.abspath(sys.argv[0]), *sys.argv[1:]], config)
    _run(check_handover(read_settings) if is_check else run_proxy(read_settings, installed))


@app.command()
def demo(listen: Listen = None, admin: Admin = None) -> None:
    """Run a proxy with an origin, a few caches and light traffic, all on this machine."""
    from proxy.cli.demo import run_demo

    _run(run_demo(listen, admin))


@app.command()
def check(
    file: Annotated[
        Path | None, typer.Argument(envvar="RINGPROXY_CONFIG", help="A YAML file of settings.")
    ] = None,
) -> None:
    """Validate a config file, or none, with the RINGPROXY_ variables that are set."""
    from config.loading import ConfigError, environment_warnings, load_settings
    from proxy.supervisor.errors import StartError
    from proxy.supervisor.worker_config import check_files

    source = file or "the environment"
    try:
        settings = load_settings(file)
        check_files(settings)
    except ConfigError as error:
        stop(error, BAD_USAGE)
    except StartError as error:
        stop(f"{source}: {error}", BAD_USAGE)
    for warning in (*environment_warnings(), *settings.warnings()):
        warn(warning)
    for name, path in (("state.path", settings.state.path), ("access_log", settings.access_log)):
        # A service manager may yet make the directory.
        if isinstance(path, Path) and not path.parent.is_dir():
            warn(f"{name}: there is no directory {path.parent}")
    pools = settings.all_pools.values()
    count = sum(len(pool.nodes) for pool in pools)
    nodes = "nodes from DNS" if all(pool.discovery for pool in pools) else f"{count} node(s)"
    nodes += f" in {len(pools)} pools" if len(pools) > 1 else ""
    addresses = ", ".join(str(listener.listen) for listener in settings.all_listeners.values())
    typer.echo(f"{source} is valid: {nodes}, listening on {addresses}")


def _show_version(asked: bool) -> None:
    if asked:
        from proxy.supervisor.release import BUILD, RELEASE

        typer.echo(f"ringproxy {RELEASE} ({BUILD})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _run(service: Coroutine[Any, Any, None]) -> None:
    import uvloop

    from config.loading import ConfigError
    from proxy.ipc.logs import start_logging
    from proxy.supervisor.errors import StartError
    from proxy.supervisor.logs import label_pools

    gc.freeze()
    gc.enable()
    start_logging()
    label_pools()
    try:
        uvloop.run(service)
    except ConfigError as error:
        stop(error, BAD_USAGE)
    except StartError as error:
        stop(error, FAILED)
