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
    for warning in environment_warnings():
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
        if supervisor.setup.admin_token and not settings.admin.token:
            path = settings.state.token_path
            log.info("the admin API listens beyond loopback, so calls need the token in %s", path)
        log.info(
            "listening on %s with %d worker(s) and %d node(s); the admin API is on %s",
            settings.listen,
            supervisor.setup.worker_count,
            len(supervisor.pools.all[0].cluster.layout.membership.nodes),
            settings.admin.listen,
        )
        if not (supervisor.pools.all[0].cluster.layout.membership.nodes or settings.discovery):
            log.warning("there are no nodes yet: use --node, --config or `ringproxy add`")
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
