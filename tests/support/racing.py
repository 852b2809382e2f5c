"""The chaos test for stores with two replicas, in which writers race on the same keys."""

import itertools
import math
import random
import time
from dataclasses import dataclass

from tests.support.chaos import BROKEN, StoreChaos


@dataclass
class Attempt:
    value: int | None  # None for a delete
    began: float
    ended: float = math.inf
    is_acknowledged: bool = False


class RacingChaos(StoreChaos):
    """A read may get any write that no acknowledged one had wholly followed when the read began.

    No fault excuses a lost key, since the other replica has it.
    """

    SETTINGS = {"ring": {"replicas": 2}, "store": {"move_rate": 1000}}  # noqa: RUF012

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._attempts = {key: [Attempt(None, 0, 0, True)] for key in self.histories}
        self._values = itertools.count(1)

    def _write_any(self, client, key):
        chance = random.Random(value := next(self._values))
        # The writers meet on one key. It changes often, so that many races are a key's last.
        keys = [key, *[list(self.histories)[int(time.time() * 4) % 40]] * 3]
        for each in keys:
            is_delete = chance.random() < 0.2
            self._try(client, each, None if is_delete else value)
            value = next(self._values)

    def _try(self, client, key, value):
        self._attempts[key].append(attempt := Attempt(value, time.monotonic()))
        try:
            body = None if value is None else b"%d" % value
            status = client.request("PUT" if body else "DELETE", key, body=body).status
            self.counts["writes" if status < 300 else f"writes {status}"] += 1
            attempt.is_acknowledged = status < 300
        except BROKEN:
            time.sleep(0.2)  # What a dying instance had sent may still be on its way.
            raise
        finally:
            attempt.ended = time.monotonic()

    def read(self, client, key):
        began, response = time.monotonic(), client.get(key)
        self.counts[f"reads {response.status}"] += 1
        attempts = list(self._attempts[key])
        done = (each for each in attempts if each.is_acknowledged and each.ended < began)
        floor = max(each.began for each in done)
        current = [each for each in attempts if each.ended >= floor]
        if response.status == 200 and int(response.text) not in [each.value for each in current]:
            self.stale.append((key, int(response.text)))
            self._tell("stale", key, response.node)
        # An attempt that has failed, or is under way, may have deleted it.
        elif response.status == 404 and all(a.is_acknowledged and a.value for a in current):
            self.lost.append((key, current[-1].value))
            self._tell("lost", key, response.node)

    def kill_node(self, node, instance):
        self._crash(self.servers[node])
        yield
        self.servers[node].start()

    def _calls(self, nodes, staying, node):
        zone = {"zone": self.chance.choice(["x", "y", None])}
        return [*super()._calls(nodes, staying, node), ("PATCH", f"/nodes/{node['name']}", zone)]

    def _troubles(self):
        listings = [proxy.call("GET", "/nodes") for proxy in self.proxies]
        states = {node["replica"] for listing in listings for node in listing["nodes"]}
        return [*super()._troubles(), *(states & {"away", "repairing"})]

    def misplaced(self):
        """The keys that are not alike on their two replicas, or are on any other member."""
        proxy, servers = self.proxies[0], {}
        for name, node in proxy.nodes().items():
            (number,) = [n for n, c in enumerate(self.cables) if c.address == node["address"]]
            servers[name] = self.servers[number]
        misplaced = []
        for key in self.histories:
            values = {
                n: server.get(b"ringproxy:" + key[1:].encode()) for n, server in servers.items()
            }
            replicas = [each["node"] for each in proxy.locate(key[1:])["replicas"]]
            own = {values.pop(name) or None for name in replicas}
            if len(replicas) != 2 or len(own) != 1 or any(values.values()):
                misplaced.append((key, replicas, own, values))
        return misplaced
