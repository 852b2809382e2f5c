"""Keeping the membership in step with a name in DNS."""

import asyncio
import logging
import time
from collections import Counter

from config.address import Address
from config.node import NodeSpec
from config.sections import DiscoverySettings
from proxy.supervisor.cluster.changes import Changes
from proxy.supervisor.errors import Busy, Refusal
from proxy.supervisor.health.resolver import LookupFailed
from proxy.supervisor.state.membership import Member, Membership

log = logging.getLogger(__name__)


class Discovery:
    def __init__(self, changes: Changes) -> None:
        self._resolver = changes.cluster.health.resolver
        self._changes = changes
        self._missing_since: dict[str, float] = {}
        self._down_since: dict[str, float] = {}
        self._given_up: set[str] = set()
        self._trouble = ""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._resolver.interval)
            await self.refresh()

    async def refresh(self) -> None:
        """If the look-up fails or finds nothing, the last good set stands."""
        cluster = self._changes.cluster
        if (settings := cluster.settings.discovery) is None:
            return cluster.set_vanished(set())
        try:
            found = await self._look_up(settings)
            if settings == cluster.settings.discovery:
                await self._apply(found, settings.grace)
        except (LookupFailed, Refusal, ValueError) as error:
            if str(error) != self._trouble:
                log.warning("discovery: keeping the present nodes: %s", error)
            self._trouble = str(error)
        else:
            self._trouble = ""

    async def _look_up(self, settings: DiscoverySettings) -> list[NodeSpec]:
        if name := settings.dns:
            ips = await self._resolver.addresses(name.host)
            found = [Address(ip, name.port, name.tls) for ip in ips]
            return [
                NodeSpec(address=at.url if at.tls else str(at), zone=settings.zone_of(at.host))
                for at in found
            ]
        # A target is named by its host, so a pod keeps its keys when its address changes.
        targets = await self._resolver.services(settings.srv or "")
        ports = Counter(host for host, _ in targets)
        return [
            NodeSpec(
                name=host if ports[host] == 1 else f"{host}:{port}",
                address=f"{host}:{port}",
                zone=settings.zone_of(host),
            )
            for host, port in targets
        ]

    async def _apply(self, found: list[NodeSpec], grace: float) -> None:
        cluster, now = self._changes.cluster, time.monotonic()
        names, addresses = {node.name for node in found}, {str(node.target) for node in found}
        self._missing_since = {
            name: self._missing_since.get(name, now)
            for name in cluster.layout.membership.by_name
            if name not in names
        }
        to_drain = self._caches_to_drain()
        # If every node is replaced, the old ones serve until the new have been probed.
        if names & cluster.layout.membership.by_name.keys():
            cluster.set_vanished(self._missing_since.keys() - to_drain)

        # A node that is being drained is given up on only when it has been down for a while.
        self._down_since = {name: self._down_since.get(name, now) for name in cluster.unusable}

        def is_over(since: dict[str, float], node: Member) -> bool:
            return node.name in since and now - since[node.name] >= grace

        def follow(membership: Membership) -> Membership:
            present = membership.by_name
            missing = [
                node.but(draining=True)
                if node.name in to_drain and str(node.target) not in addresses
                else node
                for node in membership.nodes
                if node.name not in names
            ]
            lingering = [
                node
                for node in missing
                if not (node.draining or str(node.target) in addresses)
                and not is_over(self._missing_since, node)
            ]
            draining = [n for n in missing if n.draining and not is_over(self._down_since, n)]
            listed = [
                present[node.name].but(
                    address=node.address, zone=node.zone or present[node.name].zone
                )
                if node.name in present
                else node
                for node in found
            ]
            return membership.replace([*listed, *lingering], draining)

        def only_the_dead(membership: Membership) -> Membership:
            for name in self._down_since.keys() - follow(membership).by_name.keys():
                membership = membership.remove(name) if name in membership.by_name else membership
            return membership

        try:
            if follow(cluster.layout.membership) != cluster.layout.membership:
                await self._changes.make(follow, source="dns")
        except Busy:
            # The transition may be waiting for a dead node.
            await self._changes.make(only_the_dead, source="dns")
            raise
        finally:
            cluster.set_vanished(self._missing_since.keys() - to_drain)

    def _caches_to_drain(self) -> set[str]:
        """Those that have left DNS and have answered ever since, if they can hand keys over.

        Once one has stopped answering, its address may be given to another service.
        """
        cluster, missing = self._changes.cluster, self._missing_since.keys()
        self._given_up = missing & (self._given_up | cluster.unusable)
        handoff = cluster.settings.handoff
        return missing - self._given_up if handoff.listen or handoff.ramp_seconds else set()
