"""The progress bar of `ringproxy drain`."""

import gc
import shlex
import time
from collections.abc import Callable
from typing import Any

import typer

from proxy.cli.exits import FAILED, stop
from proxy.cli.tables import remainder


def follow_drain(name: str, list_nodes: Callable[[], Any]) -> None:
    """Return when the node has gone."""
    # Every other command would wait for these too.
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    gc.enable()
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    columns = (
        TextColumn("Draining"),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
    )
    try:
        with Progress(*columns, console=console, transient=True) as progress:
            task = progress.add_task("", total=1)
            while True:
                answer = list_nodes()
                node = next((node for node in answer["nodes"] if node["name"] == name), None)
                transition = answer["transition"]
                if node is None or node["share"] or transition is None:
                    break
                left = escape(remainder(transition))
                progress.update(task, completed=transition["progress"], description=left)
                time.sleep(0.25)
    except KeyboardInterrupt:
        stop(f"the drain goes on; `ringproxy drain --cancel {shlex.quote(name)}` stops it", FAILED)
    except typer.Exit:  # The failed call has said why.
        stop("the drain goes on whenever the proxy runs; `ringproxy nodes` shows it", FAILED)
    if node is not None:
        stop(f"the drain of {name} was cancelled", FAILED)
    console.print(f"{name} has been removed.")
