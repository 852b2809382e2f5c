"""What the parts of one pool share."""

from config.pool import DEFAULT_POOL
from config.settings import Settings
from proxy.net.connection import Turn
from proxy.net.dialing import Dialer, Endpoint
from proxy.supervisor.node_http import HttpStream
from proxy.supervisor.routing import routings_of
from proxy.supervisor.tasks import Tasks


class PoolContext:
    """The parts read the settings each time that they need them, so a reload reaches them all."""

    def __init__(self, name: str, instance: Settings, tasks: Tasks) -> None:
        self.name = name
        self.tasks = tasks  # those that last until the pool is closed
        self.turn = Turn()
        self.take_up(instance)

    def take_up(self, instance: Settings) -> None:
        self.instance = instance
        self.settings = instance.all_pools[self.name]
        own = None if self.name == DEFAULT_POOL else self.name
        self.state_path = instance.state.path_for(own)
        etcd = self.etcd = instance.state.etcd
        if etcd and own:  # An instance with another prefix would hardly have a tilde there.
            self.etcd = etcd.model_copy(update={"prefix": f"{etcd.prefix.rstrip('/')}/~{own}"})
        self.takes_purges = self.settings.uses("purge.") and instance.allows_purges
        self.listen = next(iter(instance.all_listeners.values())).listen
        self.routings = routings_of(instance)
        self.dialer = Dialer(self.settings.upstream.ca_file)

    async def open_http(self, endpoint: Endpoint, timeout: float) -> HttpStream:
        """Raise NodeError."""
        return await self.dialer.connect(endpoint, lambda: HttpStream(self.turn), timeout)
