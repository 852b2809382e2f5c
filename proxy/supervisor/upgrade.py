"""Running the installed release in this very process, while the old workers go on serving.

1. The installed release, in a process of its own, checks that it could take over.
2. The supervisor detaches its workers, writes its state down, and execs.
3. The new supervisor starts from the Handover, adopts the old workers, and relieves them.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from config.file import read_content
from config.fixed import fixed_settings
from config.settings import Settings
from proxy.net.files import nameless_file
from proxy.supervisor.access_log import AccessLog
from proxy.supervisor.errors import StartError, as_start_error
from proxy.supervisor.handover import VARIABLE, HandedPool, HandedSocket, Handover, digest_of
from proxy.supervisor.logs import about_pool
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.pools.pools import Pools
from proxy.supervisor.reload import check_fixed, check_pool
from proxy.supervisor.setup import set_up
from proxy.supervisor.state.database import SCHEMA_VERSION
from proxy.supervisor.state.document import State
from proxy.supervisor.supervisor import Supervisor
from proxy.supervisor.tasks import Tasks, together
from proxy.supervisor.workers.handle import WorkerHandle
from proxy.supervisor.workers.sockets import Sockets
from proxy.supervisor.workers.spawner import Spawner
from proxy.supervisor.workers.workers import Workers

CHECK_OPTION = "--check-handover"
CHECK_TIMEOUT = 40
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)


@dataclass(frozen=True)
class Installed:
    """How to run the installed release."""

    command: list[str]
    config_file: Path | None


@dataclass(frozen=True)
class Successor:
    """The installed release, once it has said that it can take over."""

    command: list[str]
    config: bytes
    release: str
    pools: list[str]


async def ask_installed(supervisor: Supervisor, installed: Installed) -> Successor:
    """Raise StartError, with its reason, if it cannot take over."""
    command, path = installed.command, installed.config_file
    try:
        config = await asyncio.to_thread(read_content, path) if path else b""
    except OSError as error:
        raise StartError(f"{path}: {error.strerror}") from None
    handover = _describe(supervisor, [], config)
    with nameless_file(handover.model_dump_json().encode()) as file:
        try:
            result = await asyncio.to_thread(
                subprocess.run,
                [*command, CHECK_OPTION],
                pass_fds=[file.fileno(), *(sock.fd for sock in handover.sockets)],
                env=os.environ | {VARIABLE: str(file.fileno())},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=CHECK_TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise StartError(f"cannot run {command[0]}: {error}") from None
    if result.returncode:
        lines = result.stderr.decode(errors="replace").splitlines()
        own = [line.removeprefix("ringproxy: ") for line in lines if line.startswith("ringproxy: ")]
        words = "\n".join(own[:20] or lines[-5:]) or f"status {result.returncode}"
        raise StartError(f"the installed release cannot take over: {words}")
    release, *pools = result.stdout.decode(errors="replace").split() or ["another release"]
    return Successor(command, config, release, pools)


async def check_handover(handover: Handover, settings: Settings) -> None:
    """In the installed release: do what a start would, short of touching what is in use."""
    if handover.schema_version > SCHEMA_VERSION:
        raise StartError("the state was written by a newer release of ringproxy")
    check_fixed(handover.fixed, settings)
    setup = set_up(settings, handover.held_sockets(), handover.via)
    if isinstance(settings.access_log, Path):
        AccessLog(settings.access_log).close()
    for name in handover.pools.keys() & settings.all_pools.keys():
        with about_pool(name), as_start_error():
            state = State.parse(handover.pools[name].state.encode(), "the state")
            state.check_fit(settings.all_pools[name], takes_config=not settings.state.etcd)

    tasks = Tasks(on_failure=lambda _: None)
    workers = Workers(lambda *_: None, tasks, on_new_code=lambda: None)
    new = await Pools(workers, tasks).open(settings.all_pools.keys() - handover.pools, settings, {})
    async with contextlib.AsyncExitStack() as stack:
        for pool in new.values():
            stack.push_async_callback(pool.close)
        for pool in new.values():
            check_pool(pool, settings, is_new=True)
        stack.push_async_callback((spawner := Spawner([])).close)
        stack.push_async_callback(workers.stop, 0)
        idle = replace(setup.worker_config, pools={}, listeners={}, routes=())
        if not await workers.configure(idle, Sockets(), 1, spawner):
            raise StartError("its workers do not start")


async def hand_over(
    supervisor: Supervisor, successor: Successor, pending: Callable[[], list[int]]
) -> NoReturn:
    """Call once the admin API has stopped. `pending` gives the signals not yet obeyed."""
    pools = supervisor.pools.all
    await together(pool.pause() for pool in pools)
    await supervisor.tasks.cancel()
    await supervisor.workers.collect()  # This gives the longest leases that there are.
    workers = await supervisor.workers.detach()
    # Its stamps are left to lapse, since old workers may still use a pool that goes.
    await together(p.cluster.peers.leave() for p in pools if p.context.name not in successor.pools)
    await together(pool.close(is_leaving=False) for pool in pools)
    if supervisor.access_log:
        supervisor.access_log.close()
    handover = _describe(supervisor, workers, successor.config)
    file = nameless_file(handover.model_dump_json().encode())
    for fd in (file.fileno(), *(sock.fd for sock in handover.sockets), *handover.workers.values()):
        os.set_inheritable(fd, True)
    # They stay pending until the new release has its handlers, and would kill it meanwhile.
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    await asyncio.sleep(0.001)
    for number in pending():
        signal.raise_signal(number)
    sys.stderr.flush()
    os.execve(successor.command[0], successor.command, os.environ | {VARIABLE: str(file.fileno())})


def _describe(supervisor: Supervisor, workers: list[WorkerHandle], config: bytes) -> Handover:
    def describe_pool(name: str, pool: Pool) -> HandedPool:
        epochs = [
            worker.statuses[name].oldest_epoch for worker in workers if name in worker.statuses
        ]
        return HandedPool(
            state=pool.changes.state.dump().decode(),
            oldest_epoch=min(epochs, default=pool.changes.state.membership.epoch),
            etcd_trouble=pool.cluster.peers.trouble,
            is_whole=pool.cluster.accounts.journal.is_written,
        )

    return Handover(
        schema_version=SCHEMA_VERSION,
        fixed=fixed_settings(supervisor.settings),
        settings_digest=digest_of(supervisor.settings),
        config=config.hex(),
        via=supervisor.via,
        sockets=[
            HandedSocket(fd=sock.fileno(), address=sock.address, is_given=sock.is_given)
            for sock in supervisor.setup.sockets
        ],
        pools={name: describe_pool(name, pool) for name, pool in supervisor.pools.by_name.items()},
        workers={worker.pid: worker.channel.files.fileno() for worker in workers},
        spawners=supervisor.spawner.pids,
    )
