"""The supervisor's state, in the API's terms."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime

from proxy.admin.models import (
    Instance,
    InstanceState,
    Invalidations,
    MissedEntry,
    NodeState,
    NodeStatus,
    NodeTraffic,
    PoolStatus,
    Traffic,
    TransitionStatus,
)
from proxy.admin.replicas import replica_state
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.cluster.layout import Layout
from proxy.supervisor.state.membership import Member
from proxy.supervisor.state.peers import Peers, Progress


def pool_status(cluster: Cluster) -> PoolStatus:
    membership = cluster.layout.membership
    return PoolStatus(
        name=cluster.context.name,
        backend=cluster.settings.backend,
        version=membership.version,
        nodes=len(membership.nodes),
        healthy=sum(map(cluster.is_up, membership.nodes)),
        serving=sum(not cluster.reason(node) for node in membership.nodes),
        transition=membership.transition is not None,
        reason=cluster.unready_reason(),
    )


def node_statuses(cluster: Cluster, layout: Layout) -> list[NodeStatus]:
    return [node_status(cluster, layout, node) for node in layout.membership.nodes]


def node_status(cluster: Cluster, layout: Layout, node: Member) -> NodeStatus:
    """`layout` may be one that a dry run made, with nodes that have never been probed."""
    current = cluster.layout.membership.by_name.get(node.name)
    known = current is not None and current.address == node.address
    return NodeStatus(
        name=node.name,
        address=node.address,
        weight=node.weight,
        zone=node.zone,
        state=_state(layout, node),
        healthy=known and cluster.is_up(node),
        reason=cluster.reason(node) if known else "a dry run does not probe the node",
        warning=cluster.warning(node) if known else None,
        share=layout.after.shares.get(node.name, 0),
        replica=replica_state(cluster, layout, node),
    )


def transition_status(cluster: Cluster, layout: Layout) -> TransitionStatus | None:
    transition, now = layout.membership.transition, time.time()
    if transition is None:
        return None
    if transition.ends is None:
        progress = cluster.progress if layout is cluster.layout else Progress()
        return TransitionStatus(
            progress=progress.moved / (progress.found or 1),
            seconds_left=None,
            warm=True,
            ramp=None,
            keys_found=progress.found,
            keys_moved=progress.moved,
            held_up=progress.held_up,
        )
    length = transition.ends - transition.started  # 0 for a ramp too short for the clock
    return TransitionStatus(
        progress=min(1, max(0, (now - transition.started) / length)) if length else 1,
        seconds_left=max(0, transition.ends - now),
        warm=transition.handoff,
        ramp=transition.ramp.progress(now) if transition.ramp else None,
    )


async def invalidations(cluster: Cluster, name: str) -> Invalidations:
    cluster.layout.membership.find(name)
    accounts = cluster.accounts
    complete = not accounts.is_beyond_replay(accounts.by_name[name])
    entries = [
        # Only the first line is shown, since a purge's fields may carry credentials.
        MissedEntry(number=entry.seq, summary=as_text(entry.payload.partition(b"\r\n")[0]))
        for entry in await accounts.peek(name, 100)
    ]
    pending = await accounts.pending(name)
    return Invalidations(node=name, pending=pending, complete=complete, entries=entries)


async def instances(peers: Peers) -> list[Instance]:
    notes = {peers.id: peers.own} | peers.others | peers.absent
    return [
        Instance(
            id=name,
            host=note.host,
            listen=note.listen,
            release=note.release,
            version=None if name in peers.absent else note.version,
            last_heard=datetime.fromtimestamp(int(await peers.last_heard(name)), UTC),
            state=_instance_state(peers, name),
            is_self=name == peers.id,
            trouble=(peers.trouble if name == peers.id else None) or note.trouble,
        )
        for name, note in sorted(notes.items())
    ]


def _instance_state(peers: Peers, name: str) -> InstanceState:
    if name in peers.cut_off or (name == peers.id and not peers.in_touch):
        return "cut off"
    return "gone" if name in peers.absent else "live"


def traffic(cluster: Cluster) -> Traffic:
    nodes = [
        NodeTraffic(
            name=name,
            requests=sum(counters.statuses.values()),
            errors=_server_errors(counters.statuses) + sum(counters.errors.values()),
            hits=counters.hits,
            misses=counters.misses,
        )
        for name, counters in cluster.totals.nodes.items()
    ]
    failures = _server_errors(cluster.totals.pool.local_statuses)
    return Traffic(clock=time.monotonic(), failures=failures, nodes=nodes)


def _server_errors(statuses: Mapping[int, int]) -> int:
    return sum(count for status, count in statuses.items() if status >= 500)


def as_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _state(layout: Layout, node: Member) -> NodeState:
    if not node.enabled:
        return "disabled"
    if node.draining:
        return "draining"
    return "joining" if layout.membership.is_joining(node.name) else "active"
