"""A randomised run of reads, updates, outages, membership changes and restarts.

It checks one thing: no read gets a version older than one that was acknowledged before it began.
"""

import contextlib
import http.client
import random
import sys
import threading
import time
from collections import Counter

from tests.support.proxy import Proxy

BROKEN = (OSError, http.client.HTTPException)


class ProxyWithoutJournal(Proxy):
    """Forgets what a node has missed, as other proxies do. The run must notice."""

    def command(self):
        program = (
            "from proxy.control.invalidation.arrears import Arrears;"
            "Arrears._set_behind = lambda *arguments: None;"
            "from proxy.cli.entry import main; main()"
        )
        return [sys.executable, "-c", program, *super().command()[1:]]


class Chaos:
    """`read(client, key)` gives a version or None. `write(client, key, version)` says if it was
    acknowledged. `servers` and `cables` are by node name."""

    def __init__(self, proxy, servers, cables, read, write, seed):
        self.proxy, self.servers, self.cables = proxy, servers, cables
        self.read, self.write = read, write
        self.keys = [f"/key-{n}" for n in range(60)]
        self.acknowledged = Counter()
        self.stale = []
        self.counts = Counter()
        self.seed = seed
        self._stop = threading.Event()

    def run(self, rounds, until_stale=False):
        chance = random.Random(self.seed)
        jobs = [(self._reader, [n]) for n in range(2)] + [(self._writer, [n]) for n in range(2)]
        threads = [threading.Thread(target=job, args=arguments) for job, arguments in jobs]
        for thread in threads:
            thread.start()
        try:
            for _ in range(rounds):
                events = [self._cut, self._cut, self._freeze, self._restart, *[self._change] * 4]
                chance.shuffle(events)
                for event in events:
                    event(chance.choice(sorted(self.servers)), chance)
                    time.sleep(chance.uniform(0.1, 0.5))
                    if until_stale and self.stale:
                        return self
        finally:
            self._stop.set()
            for thread in threads:
                thread.join()
        return self

    def _repeat(self, seed, step):
        chance = random.Random(f"{self.seed} {seed}")
        while not self._stop.wait(0.01):
            with contextlib.suppress(*BROKEN), self.proxy.client() as client:
                for _ in range(30):
                    step(client, chance)

    def _reader(self, number):
        def step(client, chance):
            key = chance.choice(self.keys)
            least = self.acknowledged[key]
            if (version := self.read(client, key)) is not None:
                self.counts["reads"] += 1
                if version < least:
                    self.stale.append((key, version, least))

        self._repeat(f"reader {number}", step)

    def _writer(self, number):
        attempts = Counter()

        def step(client, chance):
            key = chance.choice(self.keys[number::2])
            attempts[key] += 1
            if self.write(client, key, attempts[key]):
                self.acknowledged[key] = attempts[key]
                self.counts["writes"] += 1
            time.sleep(
                0.02
            )  # Slowly enough that a stale copy would be seen before its next update.

        self._repeat(f"writer {number}", step)

    def _cut(self, name, chance):
        self.cables[name].close()
        time.sleep(chance.uniform(0.2, 0.8))
        if chance.random() < 0.2:
            self.proxy.restart()
        self.cables[name].start()

    def _freeze(self, name, chance):
        self.servers[name].freeze()
        time.sleep(chance.uniform(0.2, 1.2))
        self.servers[name].thaw()

    def _restart(self, name, chance):
        self.proxy.restart()

    def _change(self, name, chance):
        nodes, path = self.proxy.nodes(), f"/nodes/{name}"
        if name not in nodes:
            call = "POST", "/nodes", {"name": name, "address": self.cables[name].address}
        elif nodes[name]["state"] == "draining":
            call = "DELETE", f"{path}/drain"
        else:
            calls = [("PATCH", path, {"weight": chance.choice([0.5, 1, 2])})]
            if len(nodes) > 2:
                calls += [("DELETE", path), ("POST", f"{path}/drain")]
            call = chance.choice(calls)
        status = self.proxy.admin(*call).status_code
        assert status in (200, 201, 202, 409)
        self.counts["changes"] += status != 409
