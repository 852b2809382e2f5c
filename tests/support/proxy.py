"""A real `ringproxy serve`."""

import json
import os
import re
import signal
import subprocess
from urllib.parse import quote

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support.client import Client
from tests.support.forking import Fork
from tests.support.processes import Server, free_port, ringproxy_command, wait_until

UNPROBED = "the node has not answered its first probe yet"


class Proxy(Server):
    """`nodes` maps names to addresses, or is a list as in the file. The rest are settings."""

    connect_timeout = None  # for those that do not set their own; None leaves the default
    may_fork = False

    def __init__(self, nodes=(), *, cpus=None, env=None, port=None, **settings):
        super().__init__(port=port, cpus=cpus, env=env)
        self.admin_port = free_port()
        self.admin_address = f"127.0.0.1:{self.admin_port}"
        self.admin_url = f"http://{self.admin_address}"
        self.config_file = self.directory / "ringproxy.yml"
        self.session = requests.Session()
        self.session.trust_env = False
        self.settings = {"listen": self.address, "workers": 1, "node_header": "X-Node"}
        admin = {"listen": self.admin_address} | settings.pop("admin", {})
        if self.connect_timeout:
            upstream = {"connect_timeout": self.connect_timeout}
            settings["upstream"] = upstream | settings.get("upstream", {})
        self.configure(nodes=nodes, admin=admin, **settings)

    def configure(self, **settings):
        """Rewrite the config file."""
        if isinstance(nodes := settings.get("nodes"), dict):
            settings["nodes"] = [{"name": name, "address": at} for name, at in nodes.items()]
        self.settings |= settings
        self.config_file.write_text(json.dumps(self.settings))

    def command(self):
        return ringproxy_command("serve", "--config", self.config_file)

    def spawn(self, command, log):
        if self.may_fork and not self.env and command[:1] == ringproxy_command():
            return Fork(command, self.directory, dict(os.environ), log)
        return super().spawn(command, log)

    def launch(self):
        self._starts = self.log.count("listening on") if self.process else 0
        return super().launch()

    def is_ready(self):
        return self.log.count("listening on") > self._starts

    def restart(self):
        self.kill()
        return self.start()

    def stop(self):
        """Shut down as a service manager would, and return the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(timeout=40)

    def hang_up(self):
        self.process.send_signal(signal.SIGHUP)

    def reload(self, **settings):
        """Edit the file, send SIGHUP, and return what is logged in response."""
        if settings:
            self.configure(**settings)
        start = len(self.log)
        self.hang_up()
        wait_until(lambda: "reload: done" in self.log[start:] or "nothing has" in self.log[start:])
        return self.log[start:]

    def upgrade(self, **settings):
        """As `reload`, with SIGUSR2."""
        if settings:
            self.configure(**settings)
        start = len(self.log)
        self.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: re.search("listening on|nothing has", self.log[start:]), timeout=60)
        self.session.close()
        return self.log[start:]

    def workers(self):
        """The children of the spawners."""
        return [worker for spawner in self.family()[0].children() for worker in spawner.children()]

    def client(self):
        return Client(self.port)

    def request(self, method, target, fields=None, body=None):
        with self.client() as client:
            return client.request(method, target, fields, body)

    def get(self, target, fields=None):
        return self.request("GET", target, fields)

    def admin(self, method, path, body=None, **options):
        return self.session.request(method, self.admin_url + path, json=body, timeout=30, **options)

    def call(self, method, path, body=None, **options):
        """An admin call that must succeed. Returns its JSON."""
        response = self.admin(method, path, body, **options)
        assert response.ok, response.text
        answer = response.json()
        # A change waits only half a second for a new node's first probe.
        if method != "GET" and UNPROBED in response.text:
            wait_until(lambda: UNPROBED not in self.admin("GET", "/nodes").text)
            self._wait_for_workers()
        return answer

    def add(self, name, address, **more):
        return self.call("POST", "/nodes", {"name": name, "address": address, **more})

    def remove(self, name, **options):
        return self.call("DELETE", f"/nodes/{quote(name, safe='')}", params=options)

    def settle(self):
        """Wait until no keys are moving or being repaired, and every node is serving."""

        def settled():
            listing = self.call("GET", "/nodes")
            replicas = listing.get("replicas") or {}
            states = {node.get("replica") for node in listing["nodes"]}
            is_repairing = replicas.get("is_repairing") or states & {"away", "repairing"}
            is_out = any(node["reason"] for node in listing["nodes"])
            return not (listing["transition"] or is_out or is_repairing)

        wait_until(settled, timeout=60)
        self._wait_for_workers()

    def held_up(self):
        return (self.call("GET", "/nodes")["transition"] or {}).get("held_up") or ""

    def nodes(self):
        return {node["name"]: node for node in self.call("GET", "/nodes")["nodes"]}

    def wait_serving(self, name, serving=True):
        wait_until(lambda: (self.nodes()[name]["reason"] is None) == serving)
        self._wait_for_workers()

    def _wait_for_workers(self):
        """A scrape asks every worker, and they answer after taking what they were sent before."""
        self.admin("GET", "/metrics")

    def locate(self, key):
        return self.call("GET", "/locate", params={"key": key})

    def key_owned_by(self, name, prefix="/k"):
        keys = (f"{prefix}{n}" for n in range(10_000))
        return next(key for key in keys if self.locate(key)["node"] == name)

    def samples(self):
        families = text_string_to_metric_families(self.admin("GET", "/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(
            sample.value
            for sample in self.samples()
            if sample.name == f"ringproxy_{name}" and labels.items() <= sample.labels.items()
        )

    def failed_start(self):
        """Start, expect to be refused, and return the log."""
        assert self.launch().process.wait(timeout=60) == 1, self.log
        return self.log


def ringproxy(*arguments, cwd=None):
    """Run a command. Return its status and all of its output."""
    command = ringproxy_command(*arguments)
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stdout + result.stderr
