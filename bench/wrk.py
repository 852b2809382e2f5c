"""Running wrk."""

import json
import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.cases import Case
from bench.command import CannotRun
from tests.support.processes import require

_SCRIPT = Path(__file__).with_suffix(".lua")
_OPENSSL_CONFIG = Path(__file__).with_name("openssl.cnf")


@dataclass(frozen=True)
class WrkResult:
    """`errors` has only the kinds that occurred. wrk's "non-2xx" is any status from 400 up."""

    requests: int
    seconds: float
    p50_ms: float
    p99_ms: float
    errors: dict[str, int]


def run_wrk(url: str, case: Case, seconds: float, cpu: int) -> WrkResult:
    """Load the proxy for some seconds, which wrk rounds up to a tenth."""
    return run_wrk_during(lambda: time.sleep(seconds), url, case, math.ceil(seconds) + 1, cpu)


def run_wrk_during(
    action: Callable[[], object], url: str, case: Case, max_seconds: int, cpu: int
) -> WrkResult:
    """Load the proxy for as long as an action takes."""
    command = [
        *("taskset", "-c", str(cpu), require("wrk", "wrk")),
        *("--threads", "1", "--connections", str(case.connections)),
        *("--duration", f"{max_seconds}s", "--script", str(_SCRIPT)),
        *("--timeout", f"{case.timeout_seconds}s"),
        url.replace("http:", "https:") if case.tls else url,
    ]
    env = os.environ | {"OPENSSL_CONF": str(_OPENSSL_CONFIG), "PAUSE_MS": str(case.pause_ms)}
    with tempfile.TemporaryFile() as script_input:
        script_input.write(_script_input(case))
        script_input.seek(0)
        pipes = {"stdin": script_input, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=env, text=True, **pipes) as wrk:
            try:
                if wrk.stdout.readline() == "ready\n":
                    action()
                wrk.send_signal(signal.SIGINT)
                output, complaints = wrk.communicate(timeout=60)
            finally:
                wrk.kill()
    # After an error in its script, wrk complains and carries on with a single key.
    if wrk.returncode or complaints:
        raise CannotRun(f"wrk failed: {complaints or output}")
    summary = json.loads(output.splitlines()[-1])
    return WrkResult(
        requests=summary["requests"],
        seconds=summary["microseconds"] / 1e6,
        p50_ms=summary["p50"] / 1e3,
        p99_ms=summary["p99"] / 1e3,
        errors={kind: count for kind, count in summary["errors"].items() if count},
    )


def _script_input(case: Case) -> bytes:
    fields = "".join(f"{name}: {value}\r\n" for name, value in case.all_fields.items())
    request = f"{case.method} {case.target} HTTP/1.1\r\n{fields}\r\n{'x' * case.upload_bytes}"
    return (f"{len(request)}\n{request}" + "\n".join(case.key_values())).encode()
