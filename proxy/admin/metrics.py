"""/metrics: the supervisor's totals, as Prometheus metric families."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from aiohttp import web

from proxy.admin.exposition import Family, Writer
from proxy.admin.replicas import keys_to_repair, short_share
from proxy.ipc.counters import DURATION_BOUNDS, NodeCounters
from proxy.supervisor.control import Control
from proxy.supervisor.pools.pool import Pool
from proxy.supervisor.release import IS_COMPILED, RELEASE
from proxy.supervisor.state.membership import Member

_PREFIX = "ringproxy_"


async def render_metrics(control: Control) -> web.Response:
    supervisor = control.supervisor
    await supervisor.workers.collect()
    families: dict[str, Family] = {}
    for name, pool in list(supervisor.pools.by_name.items()):
        accounts, out = pool.cluster.accounts, Writer(_PREFIX, pool=name)
        pending = {node: await accounts.pending(node) for node in list(accounts.by_name)}
        for family in (*_traffic(out, pool), *_nodes(out, pool, pending), *_ring(out, pool)):
            if (first := families.setdefault(family.name, family)) is not family:
                first.lines += family.lines
    text = "".join(map(str, [*families.values(), *_instance(Writer(_PREFIX), control)]))
    return web.Response(text=text, content_type="text/plain; version=0.0.4", charset="utf-8")


def _traffic(out: Writer, pool: Pool) -> Iterator[Family]:
    nodes = pool.cluster.totals.nodes

    def per_node(name: str, text: str, read: Callable[[NodeCounters], float]) -> Family:
        return out.family(name, text, ["node"], {node: read(c) for node, c in nodes.items()})

    def tallied(
        name: str, text: str, label: str, read: Callable[[NodeCounters], Mapping[Any, int]]
    ) -> Family:
        values = {(node, key): n for node, c in nodes.items() for key, n in read(c).items()}
        return out.family(name, text, ["node", label], values)

    # The usual labels are there from the start, so that rate() sees their first increase.
    yield tallied(
        "requests_total", "Responses from the node.", "code", lambda c: {200: 0} | c.statuses
    )
    yield per_node("request_bytes_total", "Body bytes sent to it.", lambda c: c.request_bytes)
    yield per_node("response_bytes_total", "Body bytes from it.", lambda c: c.response_bytes)
    yield tallied(
        "upstream_errors_total",
        "Attempts that got no whole response from the node, whether or not they were retried.",
        "reason",
        lambda c: {"connection_refused": 0} | c.errors,
    )
    yield tallied(
        "rerouted_total",
        "Requests for the node's keys that went to another node.",
        "reason",
        lambda c: {"down": 0} | c.rerouted,
    )

    yield tallied(
        "cache_results_total",
        "Responses that said whether the node had the key.",
        "result",
        lambda c: {"hit": c.hits, "miss": c.misses},
    )
    yield per_node(
        "handoff_requests_total", "Keys asked of it as their previous owner.", lambda c: c.handoffs
    )

    yield out.histogram(
        "request_duration_seconds",
        "Time from a request's head to the end of its response.",
        "node",
        DURATION_BOUNDS,
        [(node, counters.durations, counters.seconds) for node, counters in nodes.items()],
    )


def _nodes(out: Writer, pool: Pool, pending: dict[str, int]) -> Iterator[Family]:
    cluster, inflight = pool.cluster, pool.cluster.workers.inflight(pool.context.name)
    nodes, ring = cluster.layout.membership.nodes, cluster.layout.after

    def gauge(name: str, text: str, read: Callable[[Member], float]) -> Family:
        return out.family(name, text, ["node"], {node.name: read(node) for node in nodes})

    yield gauge(
        "inflight_requests", "Requests that the node has yet to finish.", lambda n: inflight[n.name]
    )
    yield gauge(
        "node_up",
        "1 if the node passes its probes, even while it is disabled.",
        cluster.is_up,
    )
    zones = {(node.name, node.zone or ""): 1 for node in nodes}
    yield out.family("node_info", "The node's zone.", ["node", "zone"], zones)
    yield gauge("node_enabled", "0 while the node is disabled.", lambda n: n.enabled)
    yield gauge(
        "node_serving", "1 if the node may be sent requests.", lambda n: cluster.reason(n) is None
    )
    yield gauge(
        "pending_invalidations",
        "Invalidations that the node has missed. It gets no traffic until it has had them.",
        lambda n: pending.get(n.name, 0),
    )
    yield gauge(
        "node_share", "The node's fraction of the key space.", lambda n: ring.shares.get(n.name, 0)
    )
    yield gauge(
        "node_weight",
        "The node's weight on the ring; 0 while it drains.",
        lambda n: ring.view.weights.get(n.name, 0),
    )


def _ring(out: Writer, pool: Pool) -> Iterator[Family]:
    counters, layout = pool.cluster.totals.pool, pool.cluster.layout
    view = layout.after.view
    yield out.family(
        "local_responses_total",
        "Responses that the proxy made itself.",
        ["code"],
        {502: 0, 503: 0, 504: 0} | counters.local_statuses,
    )
    text = "Commands from clients that speak memcached's protocol or Redis's."
    yield out.family("commands_total", text, ["command"], counters.commands)
    yield out.family(
        "ring_info",
        "The ring's identity.",
        ["fingerprint", "placement"],
        {(view.fingerprint, view.placement.name): 1},
    )
    totals, progress = pool.cluster.totals, pool.cluster.progress
    to_move = progress.found - progress.moved if layout.membership.transition else 0
    short = short_share(pool.cluster, layout)
    stores = layout.membership.by_name if pool.is_stamped else ()
    yield out.family(
        "keys_deleted_total",
        "Keys that were deleted from a store, and not moved.",
        ["node", "reason"],
        {(name, reason): 0 for name in stores for reason in ("rollback", "returned")}
        | totals.keys_deleted,
    )
    for name, text, value in [
        ("ring_version", "The membership's version.", layout.membership.version),
        ("ring_nodes", "Nodes on the ring.", len(view.weights)),
        ("ring_build_seconds", "How long the ring took to build.", layout.after.build_seconds),
        ("key_fallbacks_total", "Requests that fitted no key template.", counters.key_fallbacks),
        ("transition", "1 while keys are on their way.", layout.membership.transition is not None),
        ("keys_moved_total", "Keys moved between stores.", totals.keys_moved),
        ("keys_to_move", "Keys that have yet to be moved.", to_move),
        ("ring_replicas", "How many replicas each key is to have.", layout.membership.replicas),
        ("short_of_replicas", "The fraction of the key space that has fewer.", short),
        ("keys_to_repair", "Keys that a replica has yet to get.", keys_to_repair(pool.cluster)),
    ]:
        yield out.family(name, text, [], {(): value})


def _instance(out: Writer, control: Control) -> Iterator[Family]:
    supervisor = control.supervisor
    dropped = supervisor.lines_dropped + getattr(supervisor.access_log, "dropped", 0)
    build = RELEASE, str(IS_COMPILED).lower()
    yield out.family("build_info", "The release that runs.", ["version", "compiled"], {build: 1})
    text = "Access log lines that could not be written."
    yield out.family("access_log_dropped_total", text, [], {(): dropped})
    yield out.family(
        "reload_success", "0 if the last reload has failed.", [], {(): control.has_reloaded}
    )
