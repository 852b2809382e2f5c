"""The hosts that were routed to a pool of caches lately. It goes on getting their purges.

Otherwise undoing an edit of the routes would bring old pages back.
"""

import contextlib
import time
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from proxy.ipc.reach import FormerReach, Rules
from proxy.supervisor.context import PoolContext
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.state.database import Database

KEEP_SECONDS = 7 * 86400
MAX_KEPT = 256
_FACT = "routes"
# The present rules of each listener, and the earlier ones that still count.
_Record = TypeAdapter(tuple[dict[str, Rules], list[FormerReach]])


async def review_routes(context: PoolContext, database: Database) -> tuple[FormerReach, ...]:
    """Put the present routes on record, and return what they have replaced."""
    present, now = _rules(context), time.time()
    last = present
    earlier: list[FormerReach] = []
    with contextlib.suppress(KeyError, ValidationError):
        last, earlier = _Record.validate_json(database.facts[_FACT])
    earlier += [FormerReach(at, rules, now + KEEP_SECONDS) for at, rules in last.items()]
    # A listener that has gone has probably moved to one of the new addresses.
    kept = {
        (at, was.rules): replace(was, listener=at)
        for was in earlier
        for at in ([was.listener] if was.listener in present else present.keys() - last.keys())
        if was.rules and was.rules != present[at] and was.until > now
    }
    earlier = list(kept.values())[-MAX_KEPT:]
    with contextlib.suppress(Unavailable):  # The next review will find the same.
        await database.remember({_FACT: _Record.dump_json((present, earlier)).decode()}, _FACT)
    return tuple(earlier)


def _rules(context: PoolContext) -> dict[str, Rules]:
    """For each listener, by its address. They are empty if it cannot reach the pool."""
    rules = [
        (host, route.pool == context.name)
        for route in context.instance.routes
        if route.pool == context.name or not route.path
        for host in route.host or "*"
    ]
    as_default = (*rules, ("*", True))
    while rules and not rules[-1][1]:
        rules.pop()
    return {
        str(listener.listen): as_default if listener.pool == context.name else tuple(rules)
        for listener in context.instance.all_listeners.values()
    }
