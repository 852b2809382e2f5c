"""Asking a store whether it works."""

from config.address import Address
from proxy.net.dialing import Endpoint
from proxy.supervisor.context import PoolContext
from proxy.supervisor.health.probes import Fault, Prober
from proxy.supervisor.stores.clients import StoreClients


class StoreProber(Prober):
    def __init__(self, context: PoolContext, clients: StoreClients) -> None:
        super().__init__(context)
        self._clients = clients

    async def probe(
        self, address: Address, endpoint: Endpoint, thorough: bool, is_first: bool = False
    ) -> Fault | None:
        """A ping costs a store nothing, so every probe has one."""
        return await self._attempt(self._clients.probe(endpoint))

    async def _ping(self, endpoint: Endpoint, patience: float, in_words: bool = False) -> None:
        await self._clients.probe(endpoint)
