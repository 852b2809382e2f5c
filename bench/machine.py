"""The machine under a benchmark: its cores, its hardware and its programs' versions."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata

import psutil

from bench.command import CannotRun
from bench.peers import Peer
from proxy.supervisor.release import BUILD
from tests.support.processes import require


@dataclass(frozen=True)
class Cores:
    """The proxy has one core to itself. wrk and the nodes share the other."""

    proxy: int
    load: int


def choose_cores() -> Cores:
    if sys.platform != "linux":
        raise CannotRun("pinning processes to cores needs Linux")
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        raise CannotRun("two cores are needed: one for the proxy, and one for the load")
    return Cores(proxy=allowed[1], load=allowed[0])


def hardware() -> str:
    # /proc/cpuinfo names no model on ARM.
    model = re.search(r"Model name:\s*(.+)", _output([require("lscpu", "util-linux")]))
    return (
        f"{model[1] if model else 'unknown CPU'} ({platform.machine()}), {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.1f} GiB, Linux {platform.release()}"
    )


def versions(peers: Iterable[Peer]) -> dict[str, str]:
    return {
        **{peer.name: _version(peer.version_command()) for peer in peers},
        "ringproxy's build": BUILD,
        "wrk": _version([require("wrk", "wrk"), "-v"]),
        "Python": platform.python_version(),
        **{package: metadata.version(package) for package in ("uvloop", "httptools")},
    }


def _version(command: list[str]) -> str:
    number = re.search(r"\d+(\.\d+)+", _output(command))
    return number[0] if number else "unknown"


def _output(command: list[str]) -> str:
    # The status is ignored, and both streams are read: `wrk -v` fails, and nginx uses stderr.
    env = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=30)
    return done.stdout + done.stderr
