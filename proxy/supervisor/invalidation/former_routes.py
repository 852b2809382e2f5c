"""The hosts that were routed to a pool of caches lately. It goes on getting their purges.

Otherwise undoing an edit of the routes would bring old pages back.
"""

import contextlib
import time

from pydantic import TypeAdapter, ValidationError

from proxy.ipc.reach import FormerReach, Rules
from proxy.supervisor.context import PoolContext
from proxy.supervisor.errors import Unavailable
from proxy.supervisor.state.database import Database

KEEP_SECONDS = 7 * 86400
MAX_KEPT = 50
_FACT = "routes"
# The present rules, and earlier ones with the times until which they count.
_Record = TypeAdapter(tuple[Rules, list[tuple[Rules, float]]])


async def review_routes(context: PoolContext, database: Database) -> tuple[FormerReach, ...]:
    """Put the present routes on record, and return what they have replaced."""
    present, now = _rules(context), time.time()
    last = present
    earlier: list[tuple[Rules, float]] = []
    with contextlib.suppress(KeyError, ValidationError):
        last, earlier = _Record.validate_json(database.facts[_FACT])
    earlier = [(was, until) for was, until in earlier if until > now and was not in (last, present)]
    if last != present:
        earlier = [*earlier, (last, now + KEEP_SECONDS)][-MAX_KEPT:]
    with contextlib.suppress(Unavailable):  # The next review will find the same.
        await database.remember({_FACT: _Record.dump_json((present, earlier)).decode()}, _FACT)
    return tuple(FormerReach(was, present, until) for was, until in earlier)


def _rules(context: PoolContext) -> Rules:
    rules = [
        (host, route.pool == context.name)
        for route in context.instance.routes
        if route.pool == context.name or not route.path
        for host in route.host or "*"
    ]
    listeners = context.instance.all_listeners.values()
    rules.append(("*", any(listener.pool == context.name for listener in listeners)))
    while rules and not rules[-1][1]:
        rules.pop()
    return tuple(rules)
