"""How long an operator waits: for start-up, the admin API, a scrape and the CLI."""

import subprocess
import time
from collections.abc import Callable

from bench.backends import Backends
from bench.cases import Case
from bench.command import CannotRun
from bench.machine import Cores
from bench.peers import build_ringproxy
from bench.wrk import run_wrk
from tests.support.processes import ringproxy_command
from tests.support.proxy import Proxy

_CALLS_A_ROUND = 10


def time_admin(nodes: int, rounds: int, cores: Cores) -> dict[str, list[float]]:
    """The seconds that each try of each operation took, on a proxy that is otherwise idle."""
    case = Case("admin", nodes=nodes)
    calls = rounds * _CALLS_A_ROUND
    with Backends(case, cores.load) as backends:
        starts = [
            _time_start(build_ringproxy(backends.addresses, case, cores.proxy))
            for _ in range(rounds)
        ]
        with build_ringproxy(backends.addresses, case, cores.proxy) as proxy:
            _reach_every_node(proxy, case, cores)
            listing = ("nodes", "--admin", proxy.admin_address)
            return {
                "Start-up to first response": starts,
                "GET /nodes": _repeat(lambda: _get(proxy, "/nodes"), calls),
                "GET /locate": _repeat(lambda: _get(proxy, "/locate?key=/objects/1"), calls),
                "GET /metrics": _repeat(lambda: _get(proxy, "/metrics"), calls),
                "ringproxy --help": _repeat(lambda: _run("--help"), rounds),
                "ringproxy nodes": _repeat(lambda: _run(*listing), rounds),
            }


def _time_start(proxy: Proxy) -> float:
    """A first start, with no saved state."""
    try:
        started = time.perf_counter()
        proxy.launch()
        while not _relays(proxy):
            if proxy.process.poll() is not None or time.perf_counter() - started > 60:
                raise CannotRun(f"ringproxy did not start\n{proxy.log}")
            time.sleep(0.005)
        return time.perf_counter() - started
    finally:
        proxy.close()


def _relays(proxy: Proxy) -> bool:
    try:
        return proxy.get("/objects/1").status == 200
    except ConnectionError:
        return False


def _reach_every_node(proxy: Proxy, case: Case, cores: Cores) -> None:
    """A node that has had no traffic has fewer series, which would flatter the scrape."""
    for _ in range(10):
        run_wrk(proxy.url, case, 1, cores.load)
        reached = {
            sample.labels.get("node")
            for sample in proxy.samples()
            if sample.name == "ringproxy_requests_total" and sample.value
        }
        if reached >= proxy.nodes().keys():
            return
    raise CannotRun("some nodes had no traffic")


def _repeat(action: Callable[[], None], count: int) -> list[float]:
    times = []
    for _ in range(count):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return times


def _get(proxy: Proxy, target: str) -> None:
    if not (response := proxy.admin("GET", target)).ok:
        raise CannotRun(f"GET {target} failed: {response.text}")


def _run(*arguments: str) -> None:
    done = subprocess.run(ringproxy_command(*arguments), capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise CannotRun(f"ringproxy {arguments[0]} failed: {done.stderr}")
