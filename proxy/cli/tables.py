"""The admin API's answers, for people to read."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import typer
from rich.cells import cell_len

from proxy.cli.exits import warn

_NUMBERS = ("WEIGHT", "SHARE", "MOVED")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def show_nodes(answer: Any) -> None:
    if not answer["nodes"]:
        return typer.echo("There are no nodes. Add one with `ringproxy add ADDRESS`.")
    # These two columns appear only where they are used.
    extras = [key for key in ("zone", "replica") if any(node.get(key) for node in answer["nodes"])]
    _print_table(
        [
            "NAME",
            "ADDRESS",
            "WEIGHT",
            "SHARE",
            "STATE",
            "HEALTH",
            *map(str.upper, extras),
            "REASON",
        ],
        (
            [
                node["name"],
                node["address"],
                f"{node['weight']:g}",
                f"{node['share']:.1%}",
                node["state"],
                _health(node),
                *(node[key] or "-" for key in extras),
                node["reason"] or node.get("warning") or "",
            ]
            for node in answer["nodes"]
        ),
    )
    if replicas := answer.get("replicas"):
        _show_replicas(replicas)
    if transition := answer["transition"]:
        typer.echo(f"\nA transition is {transition['progress']:.0%} done: {remainder(transition)}.")


def _show_replicas(replicas: Any) -> None:
    if replicas["short"]:
        left = f"; {replicas['keys_to_repair']:,} to repair" if replicas["keys_to_repair"] else ""
        typer.echo(
            f"\n{replicas['short']:.1%} of keys are short of {replicas['count']} replicas{left}."
        )
    if replicas["held_up"]:
        warn(_cell(replicas["held_up"]).text)
    for warning in replicas["warnings"]:
        warn(warning)


def remainder(transition: Any) -> str:
    if transition["seconds_left"] is not None:
        return f"{transition['seconds_left']:.0f} s left"
    counts = f"{transition['keys_moved']:,} of {transition['keys_found']:,} keys moved"
    counts = counts if transition["keys_found"] else "listing the keys"
    return counts + (f"; held up: {transition['held_up']}" if transition["held_up"] else "")


def show_change(answer: Any, dry_run: bool) -> None:
    show_nodes(answer | {"transition": None})
    if dry_run:
        doomed = answer.get("keys_to_delete")
        loss = "" if doomed is None else f", and {doomed:,} would be deleted"
        typer.echo(
            f"\nDry run: {answer['moved']:.1%} of keys would move{loss}. Nothing has changed."
        )
    else:
        typer.echo(f"\nVersion {answer['version']}: {answer['moved']:.1%} of keys move.")


def show_warmth(answer: Any, subject: str) -> None:
    transition = answer["transition"] or {"warm": False, "ramp": None}
    if transition["warm"]:
        gradually = "" if transition["ramp"] is None else ", and keys move gradually"
        how = f"warm, with keys from their previous owners{gradually}."
    elif transition["ramp"] is not None:
        how = f"cold, but keys move gradually, over {transition['seconds_left']:.0f} s."
    elif answer["moved"] == 1:
        how = "cold: there is no other node to take keys from."
    else:
        how = "cold, with all keys at once. See --ramp, and the setting handoff.listen."
    typer.echo(f"{subject} {how}")


def show_location(answer: Any) -> None:
    if answer["node"] is None:
        return typer.echo("There are no nodes.")
    typer.echo(f"Owner:     {answer['node']}")
    typer.echo(f"Position:  {answer['position']:.4%} of the way round the ring")
    replicas = {each["node"]: each["zone"] for each in answer.get("replicas", ())}
    if len(replicas) > 1 or any(replicas.values()):
        named = (f"{node} ({zone})" if zone else node for node, zone in replicas.items())
        typer.echo(f"Replicas:  {', '.join(named)}")
    stand_ins = [node for node in answer["preference"][1:] if node not in replicas]
    more = f", and {len(stand_ins) - 5} more" if len(stand_ins) > 5 else ""
    typer.echo(f"Stand-ins: {', '.join(stand_ins[:5]) or 'none'}{more}")


def show_history(answer: Any) -> None:
    _print_table(
        ["VERSION", "TIME (UTC)", "SOURCE", "MOVED", "CHANGE"],
        (
            [
                str(event["version"]),
                _time(event["time"]),
                event["source"],
                f"{event['moved']:.1%}",
                event["summary"],
            ]
            for event in answer["changes"]
        ),
    )


def show_instances(answer: Any) -> None:
    _print_table(
        ["ID", "HOST", "LISTEN", "RELEASE", "VERSION", "STATE", "LAST HEARD (UTC)", "TROUBLE"],
        (
            [
                instance["id"] + (" (this)" if instance["is_self"] else ""),
                instance["host"],
                instance["listen"],
                instance["release"],
                "" if instance["version"] is None else str(instance["version"]),
                instance["state"],
                _time(instance["last_heard"]),
                instance["trouble"] or "",
            ]
            for instance in answer["instances"]
        ),
    )


def show_pools(answer: Any) -> None:
    counts = ("version", "nodes", "healthy", "serving")
    _print_table(
        ["NAME", "BACKEND", *map(str.upper, counts), "NOTE"],
        (
            [
                pool["name"],
                pool["backend"],
                *(str(pool[count]) for count in counts),
                pool["reason"] or ("keys are moving" if pool["transition"] else ""),
            ]
            for pool in answer["pools"]
        ),
    )


def show_settings(answer: Any) -> None:
    from ruamel.yaml import YAML

    YAML().dump(answer, sys.stdout)


def show_reload(answer: Any) -> None:
    for warning in answer["warnings"]:
        warn(warning)
    typer.echo(f"Reloaded. Changed: {', '.join(answer['changed']) or 'no setting'}.")


def _time(text: str) -> str:
    return text[:19].replace("T", " ")


class _Coloured(NamedTuple):
    text: str
    colour: str | None = None


def _health(node: Any) -> _Coloured:
    if node.get("warning"):
        return _Coloured("failing", "yellow")
    if node["healthy"]:
        return _Coloured("up", "green")
    return _Coloured("?") if "dry run" in node["reason"] else _Coloured("down", "red")


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str | _Coloured]]) -> None:
    """One line for each row, for grep. Rich's tables take half a second for 1,000 nodes."""
    table = [[_cell(given) for given in row] for row in [headings, *rows]]
    widths = [max(cell_len(cell.text) for cell in column) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        texts = []
        for heading, width, (text, colour) in zip(headings, widths, row, strict=True):
            padding = " " * (width - cell_len(text))
            text = typer.style(text, colour) if colour else text
            texts.append(padding + text if heading in _NUMBERS else text + padding)
        lines.append("  ".join(texts).rstrip())
    lines[0] = typer.style(lines[0], bold=True)
    typer.echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)


def _cell(given: str | _Coloured) -> _Coloured:
    """A node's own words, in a reason, must not steer the terminal."""
    if isinstance(given, _Coloured):
        return given
    return _Coloured(_CONTROL.sub("\N{REPLACEMENT CHARACTER}", given))
