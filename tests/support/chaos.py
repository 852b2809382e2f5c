"""Two instances on one etcd, with readers and writers on both, through faults and changes.

There is one fault at a time. Each read is checked against its key's history: it must not get a
version older than one that was acknowledged before it began, nor miss a key that should be there.
"""

import contextlib
import http.client
import json
import random
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.support.cable import Cable
from tests.support.caches import Site, varnish_cache
from tests.support.client import Client
from tests.support.processes import free_port, wait_until
from tests.support.proxy import Proxy
from tests.support.servers import Etcd, on
from tests.support.stores import COUNT, STAMP, Redis

BROKEN = (OSError, http.client.HTTPException)
HEALTH = {"interval": 0.1, "rise": 1, "timeout": 1}


class ProxyWithoutSharing(Proxy):
    """Keeps its hints to itself. A run must notice."""

    def command(self):
        program = (
            "from proxy.supervisor.hints.shared import SharedHints, Unavailable\n"
            "async def fail(*arguments): raise Unavailable('')\n"
            "SharedHints.add = fail\n"
            "from proxy.cli.entry import main; main()"
        )
        return [sys.executable, "-c", program, *super().command()[1:]]


@dataclass
class History:
    """Of one key, which has one writer at a time. Versions count the attempts."""

    attempted: int = 0
    acknowledged: int = 0
    is_stored: bool = False  # by the acknowledged attempt
    lost: int = -1  # an acknowledged version that its server has lost
    lock: threading.Lock = field(default_factory=threading.Lock)


class Chaos:
    """`run` starts servers, as the fixture of that name does. Subclasses supply the traffic."""

    def __init__(self, run, servers, seed, proxy, settings):
        self.seed, self.chance = seed, random.Random(seed)
        self.histories = {f"/key-{n}": History() for n in range(200)}
        self.stale, self.lost, self.counts, self.story = [], [], Counter(), []
        self.etcd, *self.servers = run(Etcd(), *servers)
        self.cables = [run(Cable(server.port)) for server in self.servers]
        self.etcd_cables = [run(Cable(self.etcd.port)) for _ in range(2)]
        nodes = {f"n{n}": cable.address for n, cable in enumerate(self.cables[:3])}
        self.proxies = [
            run(proxy(nodes, state=on(cable), health=HEALTH, workers=2 - n, **settings(n)))
            for n, cable in enumerate(self.etcd_cables)
        ]
        self._stop = threading.Event()
        self._names = iter(range(3, 1_000_000))

    def run(self, seconds=0, longest_fault=1.2, faults=None):
        """Every kind of fault once, and then more of them until the time is up."""
        deadline = time.monotonic() + seconds
        threads = [
            threading.Thread(target=self._repeat, args=[step, proxy, f"{n} {step.__name__}"])
            for n, proxy in enumerate(self.proxies * 2)
            for step in (self.read, self._write_any)
        ]
        for thread in threads:
            thread.start()
        try:
            while True:
                for fault in self.chance.sample(faults or self.FAULTS, len(faults or self.FAULTS)):
                    self._suffer(fault, longest_fault)
                    if self.stale or self.lost or (seconds and time.monotonic() > deadline):
                        return self
                if not seconds:
                    return self
        finally:
            self._stop.set()
            for thread in threads:
                thread.join()

    def finish(self):
        """Let the pool come to rest, and read every key through both instances."""
        for proxy in self.proxies * 2:
            proxy.settle()
        for proxy in self.proxies:
            with proxy.client() as client:
                for key in self.histories:
                    self.read(client, key)
        return self

    def _tell(self, *words):
        self.story.append(" ".join([f"{time.time() % 86400:.3f}", *map(str, words)]))

    def _repeat(self, step, proxy, name):
        chance, keys = random.Random(f"{self.seed} {name}"), list(self.histories)
        while not self._stop.wait(0.02):
            with contextlib.suppress(*BROKEN), Client(proxy.port, timeout=60) as client:
                while not self._stop.wait(0.005 if step == self.read else 0.03):
                    step(client, chance.choice(keys))

    def _write_any(self, client, key):
        history = self.histories[key]
        if history.lock.acquire(blocking=False):
            try:
                history.attempted += 1
                stored = self.write(client, key, history.attempted)
                if stored is not None:
                    history.is_stored, history.acknowledged = stored, history.attempted
                    self.counts["writes"] += 1
            except BROKEN:
                time.sleep(0.2)  # What a dying instance had sent may still be on its way.
                raise
            finally:
                history.lock.release()

    def _suffer(self, fault, longest):
        chance = self.chance
        node, instance = chance.randrange(len(self.servers)), chance.randrange(2)
        # Most are brief. The others outlast the leases.
        seconds = chance.uniform(0.3, longest if chance.random() < 0.4 else min(longest, 1.2))
        changes_first = chance.random() < 0.5
        if changes_first:
            self._change(self.proxies[chance.randrange(2)])
            time.sleep(chance.choice([0, 0, 0.02, 0.2]))
        self._tell(fault, f"server {self.cables[node].port} instance {instance} {seconds:.1f} s")
        with contextlib.contextmanager(getattr(self, fault))(node, instance):
            ends = time.monotonic() + seconds
            if not (changes_first or fault in ("kill_etcd", "freeze_etcd")):
                time.sleep(chance.uniform(0, seconds / 2))
                self._change(self.proxies[1 - instance])
            time.sleep(max(0, ends - time.monotonic()))
        self._tell("mended")
        self.counts["faults"] += 1
        try:
            wait_until(lambda: not self._troubles(), timeout=60)
        except TimeoutError:
            raise AssertionError("\n".join([*self.story[-10:], *self._troubles()])) from None

    def _troubles(self):
        troubles = []
        for number, proxy in enumerate(self.proxies):
            instances = proxy.call("GET", "/instances")["instances"]
            if [(one["state"], one["trouble"]) for one in instances] != [("live", None)] * 2:
                troubles.append(f"instance {number}: {instances}")
            troubles += [
                f"instance {number}: {name}: {node['reason']}"
                for name, node in proxy.nodes().items()
                if node["reason"] and node["state"] != "joining"
            ]
        return troubles

    def _change(self, proxy):
        nodes = list(proxy.nodes().values())
        staying = [node for node in nodes if node["state"] != "draining"]
        method, path, body = self.chance.choice(
            self._calls(nodes, staying, self.chance.choice(staying))
        )
        version = proxy.admin("GET", "/ring").headers["ETag"]
        if list(proxy.nodes()) == [node["name"] for node in nodes]:
            status = proxy.admin(method, path, body, headers={"If-Match": version}).status_code
            self._tell(method, path, status)
            assert status in (200, 201, 202, 409, 412), self.story
            self.counts["changes"] += status < 300

    def _calls(self, nodes, staying, node):
        spare = sorted({c.address for c in self.cables} - {node["address"] for node in nodes})
        name = f"n{next(self._names)}"
        calls = [("PATCH", f"/nodes/{node['name']}", {"weight": self.chance.choice([0.5, 1, 2])})]
        if spare:
            calls += [("POST", "/nodes", {"name": name, "address": spare[0]})] * 2
        if len(staying) > 2:
            calls += [("POST", f"/nodes/{node['name']}/drain", None)] * 2
        if staying == nodes:
            renamed = [other | {"name": name} if other is node else other for other in nodes]
            calls.append(("PUT", "/nodes", {"nodes": renamed}))
        else:
            draining = next(node for node in nodes if node not in staying)
            calls.append(("DELETE", f"/nodes/{draining['name']}/drain", None))
        return calls

    # Each fault yields while it lasts.

    FAULTS = (
        *("kill_node", "freeze_node", "cut_node", "cut_node_from_one"),
        *("kill_instance", "stop_instance", "freeze_instance", "cut_instance"),
        *("kill_etcd", "freeze_etcd", "cut_etcd_from_one"),
    )

    def kill_node(self, node, instance):
        yield from _away(self.servers[node].kill, self.servers[node].start)

    def freeze_node(self, node, instance):
        yield from _away(self.servers[node].freeze, self.servers[node].thaw)

    def cut_node(self, node, instance):
        yield from _away(self.cables[node].close, self.cables[node].start)

    def cut_node_from_one(self, node, instance):
        self.cables[node].bar(self.proxies[instance])
        yield
        self.cables[node].bar(None)

    def kill_instance(self, node, instance):
        yield from _away(self.proxies[instance].kill, self.proxies[instance].start)

    def stop_instance(self, node, instance):
        yield from _away(self.proxies[instance].stop, self.proxies[instance].start)

    def freeze_instance(self, node, instance):
        yield from _away(self.proxies[instance].freeze, self.proxies[instance].thaw)

    def cut_instance(self, node, instance):
        # In this order, or for a moment it would reach some nodes and not etcd: two faults.
        for cable in self.cables:
            cable.bar(self.proxies[instance])
        self.etcd_cables[instance].close()
        yield
        self.etcd_cables[instance].start()
        for cable in self.cables:
            cable.bar(None)

    def kill_etcd(self, node, instance):
        yield from _away(self.etcd.kill, self.etcd.start)

    def freeze_etcd(self, node, instance):
        yield from _away(self.etcd.freeze, self.etcd.thaw)

    def cut_etcd_from_one(self, node, instance):
        yield from _away(self.etcd_cables[instance].close, self.etcd_cables[instance].start)


def _away(begin, end):
    begin()
    yield
    end()


def _is_checked(redis):
    stamp = json.loads(redis.get(STAMP) or "{}")
    return stamp.get("is_open") and stamp["run"].encode() in redis.say((b"INFO", b"server"))


class StoreChaos(Chaos):
    SETTINGS = {"store": {"move_rate": 100}}  # noqa: RUF012

    def __init__(self, run, kind, seed, proxy=Proxy):
        settings = {"backend": kind.backend} | self.SETTINGS
        super().__init__(run, [kind() for _ in range(4)], seed, proxy, lambda _: settings)
        self._leftovers = {server: {} for server in self.servers}
        self.FAULTS += ("evict_stamp", "restart_node") if kind is Redis else ("evict_stamp",)

    def read(self, client, key):
        history = self.histories[key]
        least = history.acknowledged
        must_exist = history.is_stored and history.attempted == least
        response = client.get(key)
        self.counts[f"reads {response.status}"] += 1
        if response.status == 200 and int(response.text) < least:
            self.stale.append((key, int(response.text), least))
            self._tell("stale", key, response.node)
        # An attempt that has failed since, or is under way, may have deleted it.
        elif response.status == 404 and must_exist and history.attempted == least != history.lost:
            self.lost.append((key, least))
            self._tell("lost", key, response.node)

    def write(self, client, key, version):
        """Whether the key is stored now, or None if the write was not acknowledged."""
        if random.Random(f"{key} {version}").random() < 0.2:
            return False if client.request("DELETE", key).status in (202, 204) else None
        return client.request("PUT", key, body=b"%d" % version).status == 204 or None

    def _crash(self, server):
        """Redis returns with a snapshot, which is out of date."""
        if isinstance(server, Redis):
            server.say((b"SAVE",))
            time.sleep(0.3)
        server.kill()

    def kill_node(self, node, instance):
        self._crash(server := self.servers[node])
        time.sleep(0.2)
        others = [other for other in self.servers if other is not server]
        # A move that was under way leaves placeholders, which are not numbers.
        elsewhere = {k for o in others for k, value in self._contents(o).items() if value.isdigit()}
        for key, history in self.histories.items():
            if b"ringproxy:" + key[1:].encode() not in elsewhere:
                history.lost = history.acknowledged
        yield
        server.start()
        addresses = {member["address"] for member in self.proxies[0].nodes().values()}
        if self.cables[node].address not in addresses:
            self._leftovers[server] |= self._contents(server)

    def _contents(self, server):
        """Except what a snapshot has brought back to a server that had left the pool."""
        values, leftovers = {k: server.get(k) for k in server.keys()}, self._leftovers[server]  # noqa: SIM118
        return {
            key: value for key, value in values.items() if value not in (None, leftovers.get(key))
        }

    def evict_stamp(self, node, instance):
        server, keys = self.servers[node], self.chance.choice([[STAMP], [COUNT], [STAMP, COUNT]])
        # Before a Redis has been checked since its restart, this would be a second fault.
        if not isinstance(server, Redis) or _is_checked(server):
            for key in keys:
                server.delete(key)
            self.counts["evictions"] += 1
        yield

    def restart_node(self, node, instance):
        yield from _away(self.servers[node].shut_down, self.servers[node].start)

    def misplaced(self):
        """The keys that are on a server that does not own them."""
        proxy, misplaced = self.proxies[0], []
        addresses = {name: node["address"] for name, node in proxy.nodes().items()}
        for server, cable in zip(self.servers, self.cables, strict=True):
            for key in sorted(self._contents(server)):
                owner = proxy.locate(key.removeprefix(b"ringproxy:").decode())["node"]
                misplaced += [key] if addresses[owner] != cable.address else []
        return misplaced


class PurgeChaos(Chaos):
    """The promise excepts fetches that are under way, so a key is not read while it is purged."""

    def __init__(self, run, seed, proxy=Proxy, replicas=1):
        self.site, handoffs = run(Site()), [f"127.0.0.1:{free_port()}" for _ in range(2)]

        def settings(number):
            return {
                "ring": {"replicas": replicas},
                "handoff": {"listen": handoffs[number], "seconds": 1, "ramp_seconds": 0.5},
                # With no repeat, nothing can hide a purge that was lost.
                "purge": {"allow": ["127.0.0.1"], "timeout": 1, "repeat_after": 0},
            }

        caches = [varnish_cache(self.site.address, handoffs[n % 2]) for n in range(4)]
        super().__init__(run, caches, seed, proxy, settings)
        self._unsure = {}  # until after which fault a fetch that was given up on may go on

    def read(self, client, key):
        history = self.histories[key]
        if not history.lock.acquire(blocking=False):
            return
        began, response = time.monotonic(), None
        try:
            response = client.get(key)
            self.counts[f"reads {response.status}"] += 1
            if (
                response.status == 200
                and (version := int(response.text) - 1) < history.acknowledged
            ):
                self.stale.append((key, version, history.acknowledged))
                self._tell("stale", key, response.node)
        finally:
            if response is None or response.status != 200 or time.monotonic() - began > 0.5:
                self._unsure[key] = self.counts["faults"] + 1
            history.lock.release()

    def write(self, client, key, version):
        if self._unsure.get(key, -1) >= self.counts["faults"]:
            return None
        self.site.versions[key] = version
        return client.request("PURGE", key).status in (200, 202) or None
