"""Running the proxy as a process: the supervisor, the admin API and the signals."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Awaitable, Callable

from config.loading import environment_warnings
from config.settings import Settings
from proxy.admin.app import admin_server
from proxy.supervisor import systemd, upgrade
from proxy.supervisor.control import Control
from proxy.supervisor.errors import Refusal, StartError
from proxy.supervisor.handover import Handover
from proxy.supervisor.logs import about_pool
from proxy.supervisor.release import IS_COMPILED, RELEASE
from proxy.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)


# Takes whether the proxy is serving already, and what to take for the file's content, if anything.
ReadSettings = Callable[[bool, bytes | None], Settings]


async def run_proxy(
    read_settings: ReadSettings,
    installed: upgrade.Installed | None = None,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """Serve until SIGINT or SIGTERM. A second one cuts the shutdown short.

    An upgrade runs the installed release in this process, and so does not return.
    """
    signals = _Signals()
    handover = Handover.take()
    settings = read_settings(False, bytes.fromhex(handover.config) if handover else None)
    for warning in [*environment_warnings(), *settings.warnings()]:
        log.warning("%s", warning)
    supervisor = Supervisor(settings, handover, on_new_code=signals.upgrade.set)
    control = Control(supervisor, lambda: read_settings(True, None), installed)
    async with contextlib.AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(supervisor.running())
        except StartError:
            if not signals.stop.is_set():
                raise
            return  # Ctrl-C also reaches a spawner that is just being started.
        async with admin_server(control):
            _greet(supervisor, handover)
            systemd.notify("READY")
            on_ready()
            supervisor.tasks.start(_obey(signals.reload, control.reload))
            supervisor.tasks.start(_obey(signals.upgrade, control.upgrade))
            await _first(signals.stop.wait(), control.must_hand_over.wait())
            if signals.stop.is_set():
                signals.stop.clear()
                return await _first(_wind_down(control), signals.stop.wait())
            systemd.notify("RELOADING")
        assert control.successor is not None
        await upgrade.hand_over(supervisor, control.successor, signals.pending)


async def check_handover(read_settings: ReadSettings) -> None:
    """What the running proxy asks of the installed release, before an upgrade."""
    if (handover := Handover.take()) is None:
        raise StartError(f"{upgrade.CHECK_OPTION} is for the proxy's own use")
    settings = read_settings(True, bytes.fromhex(handover.config))
    await upgrade.check_handover(handover, settings)
    print(RELEASE, *settings.all_pools)


class _Signals:
    def __init__(self) -> None:
        self.stop, self.reload, self.upgrade = (asyncio.Event() for _ in range(3))
        events = (self.stop, self.stop, self.reload, self.upgrade)
        for number, event in zip(upgrade.SIGNALS, events, strict=True):
            asyncio.get_running_loop().add_signal_handler(number, event.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, upgrade.SIGNALS)

    def pending(self) -> list[int]:
        events = {signal.SIGTERM: self.stop, signal.SIGHUP: self.reload}
        return [number for number, event in events.items() if event.is_set()]


async def _obey(asked: asyncio.Event, action: Callable[[], Awaitable[object]]) -> None:
    while await asked.wait():
        asked.clear()
        with contextlib.suppress(Refusal):  # It has been logged.
            await action()


async def _wind_down(control: Control) -> None:
    async with control.lock:  # A reload that is under way ends first.
        control.supervisor.is_stopping = True
    await control.supervisor.wind_down()


async def _first(*jobs: Awaitable[object]) -> None:
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()


def _greet(supervisor: Supervisor, handover: Handover | None) -> None:
    settings, pools = supervisor.settings, supervisor.pools.by_name
    members = {name: pool.cluster.layout.membership.nodes for name, pool in pools.items()}
    if handover:
        log.info("upgrade: done; %s has taken over from %s", RELEASE, handover.release)
    if supervisor.setup.admin_token and not settings.admin.token:
        path = settings.state.token_path
        log.info("the admin API listens beyond loopback, so calls need the token in %s", path)
    if not IS_COMPILED:
        log.info(
            "ringproxy runs interpreted, at less than half its speed: it is an editable install, "
            "or there was no C compiler with Python's headers when it was installed"
        )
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
