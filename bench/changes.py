"""How long a change of membership takes, and what it does to the traffic, beside nginx's reload."""

import signal
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from bench import command
from bench.backends import Backends
from bench.cases import Case
from bench.machine import Cores, choose_cores, hardware
from bench.peers import nginx_config
from bench.wrk import WrkResult, run_wrk
from proxy.supervisor.host import raise_file_limit
from tests.support.processes import Server
from tests.support.proxy import Proxy
from tests.support.servers import Nginx

# Makes one change: it adds the last node when told True, and removes it when told False.
Change = Callable[[bool], object]


def main(
    seconds: Annotated[int, typer.Option(min=2, help="The length of each run.")] = 10,
    interval: Annotated[float, typer.Option(min=0.1, help="Seconds between changes.")] = 1,
) -> None:
    """Add and remove one node, with and without load, at 100 and at 1,000 nodes."""
    raise_file_limit()
    cores = choose_cores()
    table = Table(
        *("Nodes", "Proxy", "Answered, idle", "Answered, saturated"),
        *("p99, steady", "p99, changing", "Failed"),
        box=box.SIMPLE_HEAD,
        caption="Milliseconds; answers are median (worst). nginx does not say when it is done.",
    )
    for size in (100, 1000):
        case = Case("changes", nodes=size)
        with Backends(case, cores.load) as backends:
            for build in (_ringproxy, _nginx):
                proxy, change = build(backends.addresses, cores.proxy)
                with proxy:
                    row = _measure(proxy, change, case, seconds, interval, cores)
                table.add_row(f"{size:,}", build.__name__.lstrip("_"), *row)
    Console().print(hardware(), table)


def _ringproxy(addresses: list[str], cpu: int) -> tuple[Server, Change]:
    proxy = Proxy(addresses[:-1], cpus=cpu, node_header=None)
    return proxy, lambda add: proxy.add("last", addresses[-1]) if add else proxy.remove("last")


def _nginx(addresses: list[str], cpu: int) -> tuple[Server, Change]:
    main = "worker_processes 1;"
    nginx = Nginx(nginx_config(addresses[:-1]), main, cpus=cpu)

    def reload(add: bool) -> None:
        nginx.configure(nginx_config(addresses if add else addresses[:-1]), main)
        nginx.process.send_signal(signal.SIGHUP)

    return nginx, reload


def _measure(
    proxy: Server, change: Change, case: Case, seconds: int, interval: float, cores: Cores
) -> list[str]:
    def load() -> WrkResult:
        return run_wrk(proxy.url, case, seconds, cores.load)

    def churn(count: int, pause: float) -> str:
        times = []
        for number in range(count // 2 * 2):
            started = time.perf_counter()
            change(number % 2 == 0)
            times.append(1000 * (time.perf_counter() - started))
            time.sleep(max(0, pause - times[-1] / 1000))
        timed = isinstance(proxy, Proxy)
        return f"{statistics.median(times):.0f} ({max(times):.0f})" if timed else ""

    idle = churn(10, 0.2)
    run_wrk(proxy.url, case, 2, cores.load)
    steady = load()
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(load)
        saturated = churn(max(2, int(seconds / interval)), interval)
        changing = running.result()
    failed = sum(steady.errors.values()) + sum(changing.errors.values())
    return [idle, saturated, f"{steady.p99_ms:.1f}", f"{changing.p99_ms:.1f}", f"{failed:,}"]


if __name__ == "__main__":
    command.run(main)
