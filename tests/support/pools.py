"""Real stores behind one proxy, or behind two."""

from collections import Counter

from config.loading import validate_settings
from proxy.net.dialing import Endpoint
from proxy.supervisor.context import PoolContext
from proxy.supervisor.stores.clients import StoreClients
from proxy.supervisor.tasks import Tasks
from tests.support.cable import Cable
from tests.support.proxy import Proxy
from tests.support.servers import Etcd, on

KEYS = [f"k{n}" for n in range(150)]
WHOLE = {b"v": len(KEYS)}


async def connect_to(store):
    """A connection like the one on which the supervisor moves keys."""
    context = PoolContext("default", validate_settings({"backend": store.backend}), Tasks(print))
    clients = StoreClients(context, print)
    return await clients.connect(Endpoint("127.0.0.1", store.port))


def write_all(proxy, value=b"v", keys=KEYS):
    with proxy.client() as client:
        assert {client.request("PUT", f"/{key}", body=value).status for key in keys} == {204}


def read_all(proxy, keys=KEYS):
    """How often each value, or else each status, is got."""
    with proxy.client() as client:
        responses = [client.get(f"/{key}") for key in keys]
    return Counter(r.body if r.status == 200 else r.status for r in responses)


class Pool:
    """A store for each of `names`, and a proxy that has those in `members`."""

    kind_of_proxy = Proxy

    def __init__(self, run, kind, names, members=None, **settings):
        self.stores = {name: kind() for name in names}
        run(*self.stores.values())
        self.settings = {"backend": self.stores[names[0]].backend} | settings
        self.settings["health"] = {"interval": 0.1} | settings.get("health", {})
        self.proxy = self.start_proxy(run, members or names)

    def start_proxy(self, run, members):
        return run(self.kind_of_proxy(self.nodes(members), **self.settings))

    def nodes(self, names):
        return {name: self.stores[name].address for name in names}

    def add(self, name, **more):
        return self.proxy.add(name, self.nodes([name])[name], **more)

    def settle(self):
        self.proxy.settle()

    def put(self, key, value):
        return self.proxy.request("PUT", f"/{key}", body=value).status

    def get(self, key):
        """The value, or else the status."""
        response = self.proxy.get(f"/{key}")
        return response.body if response.status == 200 else response.status

    def keys_of(self, name):
        """Those of KEYS that a store holds."""
        return sorted(key.removeprefix(b"ringproxy:").decode() for key in self.stores[name].keys())  # noqa: SIM118

    def is_whole(self):
        """Whether, at rest, every key is there once and none has been deleted."""
        self.settle()
        assert read_all(self.proxy) == WHOLE
        assert sum(len(store.keys()) for store in self.stores.values()) == len(KEYS)
        return self.proxy.metric("keys_deleted_total") == 0


class SharedPool(Pool):
    """Two instances on one etcd. Everything is reached by a cable; only `first` has one to etcd."""

    def start_proxy(self, run, members):
        self.etcd = run(Etcd())
        self.etcd_cable = run(Cable(self.etcd.port))
        self.cables = {name: run(Cable(store.port)) for name, store in self.stores.items()}
        self.first, self.second = (
            run(self.kind_of_proxy(self.nodes(members), state=on(way), **self.settings))
            for way in (self.etcd_cable, self.etcd)
        )
        return self.second

    def nodes(self, names):
        return {name: self.cables[name].address for name in names}
