"""Running the proxy as a process: the supervisor, the admin API and the signals."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable

from config.loading import environment_warnings
from config.settings import Settings
from proxy.admin.app import admin_server
from proxy.supervisor.errors import StartError
from proxy.supervisor.logs import about_pool
from proxy.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)


async def run_proxy(
    read_settings: Callable[[], Settings], on_ready: Callable[[], None] = lambda: None
) -> None:
    """Serve until SIGINT or SIGTERM. A second one cuts the shutdown short."""
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)

    settings = read_settings()
    for warning in (*environment_warnings(), *settings.warnings()):
        log.warning("%s", warning)
    supervisor = Supervisor(settings)
    async with contextlib.AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(supervisor.running())
        except StartError:
            if signals.empty():
                raise
            return  # Ctrl-C also reaches a worker that is just being started.
        await stack.enter_async_context(admin_server(supervisor))
        _greet(supervisor)
        on_ready()

        async def until_told_to_stop() -> None:
            while await signals.get() == signal.SIGHUP:
                await supervisor.reload(read_settings)

        await until_told_to_stop()
        endings = [
            asyncio.create_task(job) for job in (supervisor.wind_down(), until_told_to_stop())
        ]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        for ending in endings:
            ending.cancel()


def _greet(supervisor: Supervisor) -> None:
    settings, pools = supervisor.settings, supervisor.pools.by_name
    members = {name: pool.cluster.layout.membership.nodes for name, pool in pools.items()}
    if supervisor.setup.admin_token and not settings.admin.token:
        path = settings.state.token_path
        log.info("the admin API listens beyond loopback, so calls need the token in %s", path)
    log.info(
        "listening on %s with %d worker(s) and %d node(s); the admin API is on %s",
        ", ".join(str(listener.listen) for listener in settings.all_listeners.values()),
        supervisor.setup.worker_count,
        sum(map(len, members.values())),
        settings.admin.listen,
    )
    for name, pool in settings.all_pools.items():
        if not (members[name] or pool.discovery):
            with about_pool(name):
                log.warning("there are no nodes yet: use --node, --config or `ringproxy add`")
