"""The calls that are about one pool. Their docstrings describe them in the schema."""

import re
import time
from urllib.parse import parse_qs

from proxy.admin import models
from proxy.admin.arcs import describe_arcs
from proxy.admin.models import Change, ChangeOptions
from proxy.admin.replicas import replica_status
from proxy.admin.routing import Call, Routes
from proxy.admin.views import (
    as_text,
    instances,
    invalidations,
    node_status,
    node_statuses,
    traffic,
    transition_status,
)
from proxy.supervisor.cluster.changes import Edit
from proxy.supervisor.errors import Conflict
from proxy.supervisor.state.membership import Keys, Membership
from proxy.supervisor.stores.moves import is_readdressed

routes = Routes()


@routes.add("GET", "/nodes")
async def list_nodes(call: Call) -> models.NodeList:
    """List the nodes."""
    cluster = call.pool.cluster
    version = cluster.layout.membership.version
    return models.NodeList(
        version=version,
        nodes=node_statuses(cluster, cluster.layout),
        transition=transition_status(cluster, cluster.layout),
        replicas=replica_status(cluster, cluster.layout),
    )


@routes.add("POST", "/nodes", status=201, body=models.NewNode, options=ChangeOptions)
async def add_node(call: Call) -> Change:
    """Add a node."""
    _refuse_under_discovery(call)
    return await _change(
        call, lambda membership: membership.add(call.body, _keys(call, call.body.keys))
    )


@routes.add("PUT", "/nodes", body=models.NewMembership, options=ChangeOptions)
async def replace_nodes(call: Call) -> Change:
    """Replace the whole membership in one step. The body may be a saved GET /nodes."""
    _refuse_under_discovery(call)
    listed = {node.name: node for node in call.body.nodes}

    def replace(membership: Membership) -> Membership:
        new, nodes = membership.replace(call.body.nodes), []
        for node in new.nodes:
            keys, was = _keys(call, listed[node.name].keys), membership.by_name.get(node.name)
            is_joining = was is None or was.unswept or is_readdressed(was, node)
            enabled = node.enabled and listed[node.name].state != "disabled"
            nodes.append(node.but(enabled=enabled, keys=keys if keys and is_joining else node.keys))
        return new.but(nodes=nodes)

    return await _change(call, replace)


@routes.add("GET", "/nodes/{name}")
async def get_node(call: Call) -> models.NodeStatus:
    """Show one node."""
    cluster = call.pool.cluster
    return node_status(cluster, cluster.layout, cluster.layout.membership.find(call.name))


@routes.add("PATCH", "/nodes/{name}", body=models.NodePatch, options=ChangeOptions)
async def update_node(call: Call) -> Change:
    """Change a node's address, weight or zone, disable or enable it, or admit a store."""
    changes = call.body.model_dump(exclude_none=True, exclude={"ramp_seconds"})
    if "zone" in call.body.model_fields_set:
        changes["zone"] = call.body.zone
    if "address" in changes:
        _refuse_under_discovery(call)

    def update(membership: Membership) -> Membership:
        new = membership.update(call.name, **changes)
        if call.body.keys:
            call.pool.check_keys(new.by_name[call.name])
        return new

    return await _change(call, update)


@routes.add("DELETE", "/nodes/{name}", options=ChangeOptions)
async def remove_node(call: Call) -> Change:
    """Remove a node. A store that answers is drained first, unless `force` is given."""
    _refuse_under_discovery(call)
    return await _change(call, lambda membership: membership.remove(call.name))


@routes.add("POST", "/nodes/{name}/drain", status=202, body=models.Pace, options=ChangeOptions)
async def drain_node(call: Call) -> Change:
    """Hand a node's keys over, and then remove it."""
    _refuse_under_discovery(call)
    return await _change(call, lambda membership: membership.drain(call.name))


@routes.add("DELETE", "/nodes/{name}/drain", options=ChangeOptions)
async def cancel_drain(call: Call) -> Change:
    """Give a draining node its keys back."""
    return await _change(call, lambda membership: membership.cancel_drain(call.name))


@routes.add("GET", "/nodes/{name}/invalidations")
async def get_invalidations(call: Call) -> models.Invalidations:
    """Show what a node has missed."""
    return await invalidations(call.pool.cluster, call.name)


@routes.add("DELETE", "/nodes/{name}/invalidations", errors=(503,))
async def forget_invalidations(call: Call) -> models.Invalidations:
    """Say that a node was emptied, so that what it has missed no longer matters."""
    cluster = call.pool.cluster
    await cluster.accounts.declare_emptied(cluster.layout.membership.find(call.name).name)
    await cluster.until_published()
    return await invalidations(cluster, call.name)


@routes.add("GET", "/hot-keys")
async def get_hot_keys(call: Call) -> models.HotKeys:
    """List the 50 busiest keys of the last minute."""
    await call.supervisor.workers.collect()
    top = call.pool.cluster.hot_keys.top(50, time.monotonic())
    keys = [models.HotKey(key=as_text(key), node=node, requests=count) for key, node, count in top]
    return models.HotKeys(keys=keys)


@routes.add("GET", "/ring")
async def get_ring(call: Call) -> models.RingStatus:
    """Describe the ring."""
    layout = call.pool.cluster.layout
    return models.RingStatus(
        version=layout.membership.version,
        fingerprint=layout.after.view.fingerprint,
        placement=layout.after.view.placement.name,
        points=layout.after.ring.points,
        replicas=layout.membership.replicas,
        peak_to_mean=layout.after.peak_to_mean,
    )


@routes.add("GET", "/ring/arcs", options=models.ArcOptions)
async def get_arcs(call: Call) -> models.Arcs:
    """List the arcs of a stretch of the ring, clockwise."""
    return describe_arcs(call.pool.cluster.layout, call.options)


@routes.add("GET", "/traffic")
async def get_traffic(call: Call) -> models.Traffic:
    """Count each node's requests, errors and hits."""
    await call.supervisor.workers.collect()
    return traffic(call.pool.cluster)


@routes.add("GET", "/locate", options=models.LocateOptions)
async def locate_key(call: Call) -> models.Location:
    """Say where a key lands."""
    # A key is bytes, which need not be UTF-8.
    query = parse_qs(call.request.rel_url.raw_query_string, errors="surrogateescape")
    key = query.get("key", [""])[0].encode(errors="surrogateescape")
    layout, placed = call.pool.cluster.layout, call.pool.placed(key)
    ring = layout.after.ring
    replicas = ring.preference(placed, layout.membership.replicas)
    preference = list(ring.walk(placed))
    return models.Location(
        key=as_text(key),
        position=ring.position(placed),
        node=preference[0] if preference else None,
        preference=preference,
        replicas=[models.Replica(node=name, zone=ring.zones.get(name)) for name in replicas],
    )


@routes.add("GET", "/history")
async def get_history(call: Call) -> models.History:
    """List the last 200 changes of membership, the newest first."""
    return models.History(changes=list(reversed(call.pool.changes.state.history)))


@routes.add("GET", "/instances")
async def list_instances(call: Call) -> models.Instances:
    """List the instances that share the state, this one included."""
    return models.Instances(instances=await instances(call.pool.cluster.peers))


def _refuse_under_discovery(call: Call) -> None:
    if call.pool.context.settings.discovery:
        raise Conflict("with discovery on, DNS alone adds and removes nodes; you can disable one")


def _keys(call: Call, keys: Keys | None) -> Keys | None:
    if keys:
        call.pool.check_keys()
    return keys


async def _change(call: Call, edit: Edit) -> Change:
    cluster = call.pool.cluster
    if_match = call.request.headers.get("If-Match", "*").strip()
    versions = None if if_match == "*" else [int(v) for v in re.findall(r"[0-9]{1,18}", if_match)]
    outcome, doomed = await call.pool.change(
        edit,
        source="api",
        versions=versions,
        dry_run=call.options.dry_run,
        ramp_seconds=call.body.ramp_seconds if call.body else 0,
        force=call.options.force,
    )
    return Change(
        version=outcome.layout.membership.version,
        moved=outcome.moved,
        keys_to_delete=doomed,
        nodes=node_statuses(cluster, outcome.layout),
        transition=transition_status(cluster, outcome.layout),
        replicas=replica_status(cluster, outcome.layout),
    )
