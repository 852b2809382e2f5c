import pytest

from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.stores import Memcached, Redis


class Pool:
    """A store for each of `names`, and a proxy that has those in `members`."""

    def __init__(self, run, kind, names, members=None, **settings):
        self.stores = {name: kind() for name in names}
        run(*self.stores.values())
        nodes = {name: self.stores[name].address for name in members or names}
        settings["health"] = {"interval": 0.1} | settings.get("health", {})
        self.proxy = run(Proxy(nodes, backend=kind.backend, **settings))

    def add(self, name):
        return self.proxy.add(name, self.stores[name].address)

    def settle(self):
        def settled():
            listing = self.proxy.call("GET", "/nodes")
            return not (listing["transition"] or any(node["reason"] for node in listing["nodes"]))

        wait_until(settled, timeout=100)

    def put(self, key, value):
        return self.proxy.request("PUT", f"/{key}", body=value).status

    def get(self, key):
        """The value, or else the status."""
        response = self.proxy.get(f"/{key}")
        return response.body if response.status == 200 else response.status


@pytest.fixture(params=[Memcached, Redis], ids=lambda kind: kind.backend)
def kind(request):
    return request.param


@pytest.fixture
def start_pool(run, kind):
    return lambda *arguments, **settings: Pool(run, kind, *arguments, **settings)
