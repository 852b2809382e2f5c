"""What the parts of one pool share."""

from config.settings import Settings
from proxy.net.dialing import Dialer
from proxy.supervisor.tasks import Tasks


class PoolContext:
    """The parts read the settings each time that they need them, so a reload reaches them all."""

    def __init__(self, name: str, instance: Settings, tasks: Tasks) -> None:
        self.name = name
        self.tasks = tasks  # those that last until the pool is closed
        self.take_up(instance)

    def take_up(self, instance: Settings) -> None:
        self.instance = instance
        self.settings = instance.all_pools[self.name]
        self.dialer = Dialer(self.settings.upstream.ca_file)
