"""The services of docker-compose.yml as local programs, on the files that it mounts.

Every address in those files is replaced by one on loopback before anything is started.
"""

import re
import subprocess
import sys

import requests
from ruamel.yaml import YAML

from tests.support.client import Client
from tests.support.processes import REPOSITORY, Server, free_port, require, ringproxy_command
from tests.support.proxy import Proxy
from tests.support.servers import Nginx, Varnish
from tests.support.stores import Memcached


def read_yaml(path):
    return YAML(typ="safe", pure=True).load(path)


COMPOSE = read_yaml(REPOSITORY / "docker-compose.yml")
SERVICES = COMPOSE["services"]
DOCKERFILE = (REPOSITORY / "Dockerfile").read_text()
IMAGE_VARIABLES = dict(re.findall(r"(RINGPROXY_\w+)=(\S+)", DOCKERFILE))
CACHES = [name for name in SERVICES if name.startswith("cache-")]
STORES = [name for name in SERVICES if re.fullmatch(r"memcached-\d", name)]


def mounts(service):
    """The repository's files in a service's container, by their paths there."""
    pairs = (volume.split(":")[:2] for volume in SERVICES[service].get("volumes", ()))
    return {inside: REPOSITORY / source for source, inside in pairs if source.startswith("./")}


class ComposeProxy(Proxy):
    """Runs as the image does, on its variables and the mounted file."""

    def __init__(self, stack):
        super().__init__(port=stack.ports["proxy:8080"])
        self.admin_url = f"http://{stack.local('proxy:8081')}"
        file = mounts("proxy")[SERVICES["proxy"]["environment"]["RINGPROXY_CONFIG"]]
        self.config_file.write_text(stack.local(file.read_text()))
        self.env = {
            name: stack.local(value).replace("/var/lib/ringproxy", str(self.directory))
            for name, value in IMAGE_VARIABLES.items()
        } | {"RINGPROXY_CONFIG": str(self.config_file)}

    def command(self):
        return ringproxy_command("serve")


# The pool `default` once more, as release 0.1.0 reports it.
UNLABELLED_JOB = """
  - job_name: unlabelled
    static_configs:
      - targets: ["proxy:8081"]
    metric_relabel_configs:
      - {action: keep, source_labels: [pool], regex: default}
      - {action: labeldrop, regex: pool}
"""


class Prometheus(Server):
    def __init__(self, stack):
        super().__init__()
        for inside, file in mounts("prometheus").items():
            text = file.read_text()
            if inside.endswith("/prometheus.yml"):
                text = re.sub(r"(?<=_interval: )\w+", "500ms", stack.local(text + UNLABELLED_JOB))
            (self.directory / inside.removeprefix("/etc/prometheus/")).write_text(text)

    def command(self):
        prometheus = require("prometheus", "prometheus")
        return [
            *(prometheus, "--config.file=prometheus.yml", "--storage.tsdb.path=data"),
            f"--web.listen-address={self.address}",
        ]

    def is_ready(self):
        return "Server is ready" in self.log

    def get(self, path, **parameters):
        with requests.Session() as session:
            session.trust_env = False
            response = session.get(f"{self.url}/api/v1/{path}", params=parameters, timeout=20)
        assert response.ok, (parameters, response.text)
        return response.json()["data"]

    def values(self, query):
        """NaN is left out, since it draws nothing."""
        results = self.get("query", query=query)["result"]
        return [float(result["value"][1]) for result in results if result["value"][1] != "NaN"]


class Stack:
    def __init__(self, exits):
        """`exits` is the ExitStack that will stop the servers."""
        self._exits = exits
        addresses = [
            *("origin:8000", "proxy:8080", "proxy:8081", "proxy:8082", "proxy:8090"),
            "proxy:11211",
            *(f"{name}:6081" for name in CACHES),
            *(f"{name}:11211" for name in STORES),
        ]
        self.ports = {address: free_port() for address in addresses}

        # Prometheus is first, since it takes some seconds to begin scraping.
        self.prometheus = self._launch(Prometheus(self))
        site = mounts("origin")["/etc/nginx/conf.d/default.conf"].read_text()
        site, listeners = re.subn(r"listen 8000;", "listen LISTEN;", site)
        assert listeners == site.count("listen ")
        nodes = [
            self._launch(Nginx(site, port=self.ports["origin:8000"])),
            *(self._launch(self._cache(name)) for name in CACHES),
            *(self._launch(Memcached(port=self.ports[f"{name}:11211"])) for name in STORES),
        ]
        for node in nodes:
            node.wait_ready()
        self.proxy = self._launch(ComposeProxy(self))
        for server in (self.proxy, self.prometheus):
            server.wait_ready()

    def local(self, text):
        """The text with loopback addresses. One that no service listens on is a KeyError."""
        text = text.replace("0.0.0.0:", "proxy:")
        text = re.sub(r"\b\d+(\.\d+){3}(/\d+)?", "127.0.0.1", text)
        return re.sub(r"[\w.-]+:\d+\b", lambda found: f"127.0.0.1:{self.ports[found[0]]}", text)

    def memcached(self):
        """A client of that pool's listener."""
        return Client(self.ports["proxy:8090"])

    def traffic(self, seconds):
        """Run the traffic profile's command, for less time. Return its output."""
        _, script, address, *options = SERVICES["traffic"]["command"]
        command = [sys.executable, mounts("traffic")[script], self.local(address), *options]
        return subprocess.check_output([*command, "--seconds", str(seconds)], text=True, timeout=60)

    def _cache(self, name):
        command = SERVICES[name]["command"]
        main = command[command.index("-f") + 1]
        files = mounts(name)
        vcl = self.local(files.pop(main).read_text())
        cache = Varnish(vcl=vcl, port=self.ports[name + command[command.index("-a") + 1]])
        for inside, file in files.items():
            (cache.directory / inside.removeprefix("/etc/varnish/")).write_text(file.read_text())
        return cache

    def _launch(self, server):
        self._exits.callback(server.close)
        return server.launch()
