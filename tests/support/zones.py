"""Stores with two replicas, in two zones, and the means to look at each replica."""

from tests.support.native import NativePool, SharedNativePool
from tests.support.pools import KEYS

ZONES = {"a": "x", "b": "x", "c": "y", "d": "y", "e": "y"}


class Zoned:
    def __init__(self, run, kind, names="abcd", members=None, **settings):
        settings["ring"] = {"replicas": 2} | settings.get("ring", {})
        settings["health"] = {"rise": 1} | settings.get("health", {})
        super().__init__(run, kind, names, members, **settings)

    def nodes(self, names):
        addresses = super().nodes(names)
        return [{"name": name, "address": addresses[name], "zone": ZONES[name]} for name in names]

    def add(self, name, **more):
        return self.proxy.call("POST", "/nodes", self.nodes([name])[0] | more)

    def replicas_of(self, key):
        return [each["node"] for each in self.proxy.locate(key)["replicas"]]

    def key_on(self, *names):
        return next(key for key in KEYS if self.replicas_of(key)[: len(names)] == list(names))

    def states(self):
        return {name: node["replica"] for name, node in self.proxy.nodes().items()}

    def copies(self, key):
        values = {
            name: store.get(b"ringproxy:" + key.encode()) for name, store in self.stores.items()
        }
        return {name: value for name, value in values.items() if value}

    def is_exact(self, keys=KEYS):
        """Whether, at rest, each key is on its replicas and nowhere else."""
        self.settle()
        held = {name: set(self.keys_of(name)) for name in self.stores}
        for key in keys:
            assert {name for name in held if key in held[name]} == set(self.replicas_of(key)), key
        return True


class ZonedPool(Zoned, NativePool):
    pass


class SharedZonedPool(Zoned, SharedNativePool):
    pass
