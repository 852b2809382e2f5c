"""What has to be asked of the stores before an edit of their membership is made."""

import asyncio
import contextlib
from functools import partial

from proxy.net.failures import NodeError
from proxy.supervisor.cluster.layout import Layout
from proxy.supervisor.errors import Busy, Conflict
from proxy.supervisor.state.membership import Member, Membership
from proxy.supervisor.stores.cluster import StoreCluster
from proxy.supervisor.stores.examination import Holds, examine
from proxy.supervisor.stores.moves import in_epoch, is_readdressed, plan_move
from proxy.supervisor.stores.stamp import addresses_of, ring_of
from proxy.supervisor.stores.stamps import Stamps

# A store that takes longer to list is judged when it joins, and its keys are not counted.
EXAMINE_SECONDS = 30


async def plan_stores(
    cluster: StoreCluster, old: Membership, new: Membership, force: bool
) -> Membership:
    """`new`, which is an edit of `old`, with the transition that it needs, if any."""
    stamps = cluster.stamps
    if new == old:
        return new
    if stamps is None:
        new = in_epoch(old, new.settled()) if old.version else new
        if new.epoch != old.epoch and (cut_off := min(cluster.peers.cut_off, default=None)):
            raise Busy(
                f"{cluster.peers.describe(cut_off)} has lost etcd, and with store.move_keys off "
                "there are no stamps to tell it of a new ring; wait for it, or stop it"
            )
        return _checked(cluster, old, new)
    answering = set() if force else await _answering(cluster, stamps, old, new)
    untidy = any(keeper.stamp and keeper.stamp.untidy for keeper in stamps.keepers.values())
    planned = plan_move(old, new, cluster.settings.ring.build_placement(), answering, untidy)
    if _checked(cluster, old, planned).epoch == old.epoch:
        return planned
    await stamps.refresh(timeout=0.5)
    if top := stamps.ahead:
        if top.ring != ring_of(new.settled()):
            raise Busy(
                "the stores follow a newer ring than this instance's; give it the same nodes"
            )
        # Another instance has moved the keys. If it has other addresses, the stamps there decide.
        return new.settled().but(
            epoch=top.epoch if top.addresses == addresses_of(new) else old.epoch
        )
    if strangers := stamps.strangers:
        raise Busy(
            f"instance {strangers[0]} uses these stores too, but does not share this one's state; "
            "stop it while the ring changes, or give both the same state.etcd"
        )
    return planned


def _checked(cluster: StoreCluster, old: Membership, new: Membership) -> Membership:
    if new.epoch != old.epoch and (outdated := cluster.peers.outdated):
        raise Busy(f"instance {outdated} runs 0.1.0; upgrade it before the stores' ring changes")
    return new


async def _answering(
    cluster: StoreCluster, stamps: Stamps, old: Membership, new: Membership
) -> set[str]:
    """Of the members that lose their servers in `new`, those that still have keys to give."""

    async def answers(node: Member) -> bool:
        if any(not is_readdressed(node, other) for other in new.nodes):
            return True  # It is being renamed, so it stays even while it is down.
        if not stamps.keepers[node.name].holds_ours:
            return False
        if address := cluster.health.of(node).endpoint:
            with contextlib.suppress(NodeError):
                await stamps.clients.probe(address)
                return True
        # Only this instance may be cut off from it. Of a death just now, the others may not know.
        return stamps.address_of(node) is None and stamps.may_be_serving(node.store_id)

    leaving = [
        node
        for node in old.nodes
        if node.name in stamps.keepers
        and (node.name not in new.by_name or is_readdressed(node, new.by_name[node.name]))
    ]
    verdicts = await asyncio.gather(*map(answers, leaving))
    return {node.name for node, verdict in zip(leaving, verdicts, strict=True) if verdict}


async def preview(cluster: StoreCluster, stamps: Stamps, layout: Layout, count: bool) -> int:
    """Raise Conflict if a node would join with keys that the operator has to decide on.

    If asked to, count the keys that the pool would delete, or give up, on the way to this layout.
    """
    old, new, clients, total = cluster.layout.membership, layout.membership, stamps.clients, 0
    leaving = cluster.leaving | {node.name for node in new.nodes if node.draining}
    for node in (n for n in new.joiners if n not in old.joiners and (count or not n.keys)):
        with contextlib.suppress(NodeError, TimeoutError):  # It will be examined when it is up.
            async with asyncio.timeout(EXAMINE_SECONDS):
                if (address := await cluster.health.find(node)) is None:
                    continue
                finding = await examine(stamps, new, node, address, leaving)
                if finding.holds is Holds.UNKNOWN_KEYS:
                    cause = finding.words.partition(";")[0].replace("the node", repr(node.name))
                    raise Conflict(f"{cause}; give `keys` (or --keys) as keep or wipe", "keys")
                if count and finding.holds in (Holds.OLD_KEYS, Holds.UNWANTED_KEYS):
                    total += await clients.count_keys(finding.endpoint)
    tidies = new.transition is not None and new.transition.tidying
    for keeper in list(stamps.keepers.values()) if count else ():
        kept = new.by_store.get(keeper.node.store_id)
        if keeper.endpoint and keeper.holds_ours and (tidies or not kept):
            goes = partial(layout.is_stray, kept.name) if kept else bool
            with contextlib.suppress(NodeError, TimeoutError):
                async with asyncio.timeout(EXAMINE_SECONDS):
                    total += await clients.count_keys(keeper.endpoint, goes)
    return total
