"""Taking up new settings: everything that could refuse them is tried first."""

import asyncio
import contextlib
from dataclasses import dataclass

from config.fixed import Fixed, fixed_changes, fixed_settings
from config.settings import Settings
from proxy.supervisor.access_log import AccessLog
from proxy.supervisor.errors import OutcomeUnknown, Refusal, StartError, as_start_error
from proxy.supervisor.logs import about_pool
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.pools.pools import former_routes
from proxy.supervisor.setup import Setup, set_up
from proxy.supervisor.supervisor import Supervisor
from proxy.supervisor.tasks import together


@dataclass(frozen=True)
class Reloaded:
    changed: list[str]
    warnings: list[str]


async def reload(supervisor: Supervisor, settings: Settings) -> Reloaded:
    """Raise StartError, having changed nothing; or OutcomeUnknown, if a part has failed."""
    old, pools = supervisor.setup, supervisor.pools
    check_fixed(fixed_settings(old.settings), settings)
    async with contextlib.AsyncExitStack() as unless_taken:
        setup = await asyncio.to_thread(set_up, settings, old.sockets, supervisor.via)
        unless_taken.callback(setup.sockets.close, old.sockets)
        access_log = supervisor.access_log
        if settings.access_log != old.settings.access_log:
            access_log = AccessLog(settings.access_log) if settings.access_log else None
            if access_log:
                unless_taken.callback(access_log.close)
        added = [name for name in settings.all_pools if name not in pools.by_name]
        new = await pools.open(added, settings, {})
        for pool in new.values():
            unless_taken.push_async_callback(pool.close)
        for name in settings.all_pools:
            check_pool(new.get(name) or pools.by_name[name], settings, is_new=name in new)
        unless_taken.pop_all()
    changed = settings.differences(old.settings)
    warnings = await _put_in_force(supervisor, setup, new, access_log)
    # Each route is compared with every other, which would hold up probes and purges.
    doubts = await asyncio.to_thread(list, settings.warnings())
    return Reloaded(changed, [*doubts, *warnings])


def check_fixed(was: Fixed, settings: Settings) -> None:
    if refused := fixed_changes(was, settings):
        raise StartError("\n".join(refused))


def check_pool(pool: Pool, settings: Settings, is_new: bool) -> None:
    with about_pool(pool.context.name), as_start_error():
        pool.check_fit(settings)
        if is_new and pool.cluster.peers.trouble and not pool.changes.state.membership.nodes:
            raise StartError(f"it would have no nodes: {pool.cluster.peers.trouble}")


async def _put_in_force(
    supervisor: Supervisor, setup: Setup, new: dict[str, Pool], access_log: AccessLog | None
) -> list[str]:
    """Return the warnings."""
    old, pools, settings = supervisor.setup, supervisor.pools, setup.settings
    warnings, faults = [], []

    async def follow_settings(pool: Pool) -> None:
        name = pool.context.name
        setting, was = settings.of_pool(name, "nodes"), old.settings.all_pools.get(name)
        try:
            has_say = await pool.follow_settings()
        except (Refusal, StartError) as refusal:
            faults.append(f"the edits of {setting} have not been applied: {refusal}")
        else:
            if was and not has_say and was.nodes != pool.context.settings.nodes:
                warnings.append(f"{setting} is ignored, since it only seeds an empty etcd prefix")

    await together(map(follow_settings, new.values()))
    staying = [pool for name, pool in pools.by_name.items() if name in settings.all_pools]
    for pool in staying:
        pool.take_up(settings)
    formers = await former_routes([*staying, *new.values()])
    try:  # as late as can be, since clients wait from now until a worker has the socket
        setup.sockets.listen()
    except StartError as error:
        faults.append(str(error))
    pools.by_name |= new
    supervisor.setup = setup
    supervisor.reloaded.notify()
    old.sockets.close(sparing=setup.sockets)
    old_log, supervisor.access_log = supervisor.access_log, access_log
    for pool in new.values():
        pool.run()
    if not await supervisor.configure_workers(formers):
        faults.append("a new worker has failed to start")
    for name in pools.by_name.keys() - settings.all_pools.keys():
        pools.remove(name, settings.shutdown.timeout)
    await together(map(follow_settings, staying))
    if old_log and old_log is not access_log:
        supervisor.lines_dropped += old_log.dropped
        await asyncio.to_thread(old_log.close)
    if faults:
        raise OutcomeUnknown(f"the settings are in force, but {'; '.join(faults)}")
    return warnings
