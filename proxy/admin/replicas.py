"""How a pool's replicas stand, in the API's terms."""

from collections.abc import Iterator
from typing import Literal

from config.node import replica_warnings
from proxy.admin.models import ReplicaStatus
from proxy.supervisor.cluster.cluster import Cluster
from proxy.supervisor.cluster.layout import Layout
from proxy.supervisor.state.membership import Member


def replica_status(cluster: Cluster, layout: Layout) -> ReplicaStatus | None:
    """`layout` may be one that a dry run made."""
    membership, warnings = layout.membership, list(_warnings(cluster, layout))
    if not (membership.is_replicated or warnings):
        return None
    is_repairing = layout is cluster.layout and membership.needs_repair
    return ReplicaStatus(
        count=membership.replicas,
        short=short_share(cluster, layout),
        is_repairing=is_repairing,
        keys_to_repair=keys_to_repair(cluster),
        held_up=_held_up(cluster) if layout is cluster.layout else None,
        warnings=warnings,
    )


def replica_state(
    cluster: Cluster, layout: Layout, node: Member
) -> Literal["current", "away", "repairing"] | None:
    if not (layout.membership.is_replicated and cluster.settings.moves_keys) or node.unswept:
        return None
    return "away" if node.away else "repairing" if node.lacking else "current"


def short_share(cluster: Cluster, layout: Layout) -> float:
    """The fraction of the key space with a replica that is out, or that may lack keys."""
    membership, known = layout.membership, cluster.layout.membership.by_name
    if membership.replicas == 1:
        return 0
    shared, holders = layout.filled
    if 0 < len(shared.ring.names) < membership.replicas or shared.spec.replicas == 1:
        return 1

    def is_short(name: str) -> bool:
        node = membership.by_name.get(holders.get(name, name))
        if node is None or node.away or node.lacking or not node.enabled:
            return True
        return node.name in known and bool(cluster.reason(known[node.name]))

    return shared.ring.share_of(set(filter(is_short, shared.ring.names)), shared.spec.replicas)


def keys_to_repair(cluster: Cluster) -> int:
    progress = cluster.progress
    return progress.found - progress.moved if cluster.layout.membership.needs_repair else 0


def _held_up(cluster: Cluster) -> str | None:
    membership = cluster.layout.membership
    for node in membership.nodes:
        if node.away and not cluster.reason(node) and (other := cluster.unreached_by(node)):
            return f"{node.name} stays away while {cluster.peers.describe(other)} cannot use it"
    return cluster.stuck or (cluster.progress.held_up if membership.needs_repair else None)


def _warnings(cluster: Cluster, layout: Layout) -> Iterator[str]:
    membership, peers = layout.membership, cluster.peers
    staying = [node for node in membership.nodes if not node.draining]
    yield from replica_warnings(staying, membership.replicas)
    wanted = cluster.settings.ring.replicas
    if other := next((name for name, n in peers.others.items() if n.replicas != wanted), None):
        yield (
            f"ring.replicas is {wanted} here, but {peers.others[other].replicas} in "
            f"{peers.describe(other)}; the pool keeps {membership.replicas} until they agree"
        )
    elif membership.nodes and wanted != membership.replicas:
        yield (
            f"ring.replicas is {wanted}, but the pool keeps {membership.replicas} "
            "until its ring can change"
        )
