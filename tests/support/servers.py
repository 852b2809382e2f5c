"""Other people's servers."""

import base64
import json
import os
import platform
import subprocess

import requests

from tests.support.processes import Server, free_port, require


class Varnish(Server):
    """A cache in front of `origin`, an address, or else with the given VCL."""

    optimizes = True  # the VCL's code, which is most of the time that a start takes

    def __init__(self, origin=None, vcl=None, parameters=(), **options):
        super().__init__(**options)
        if vcl is None:
            host, port = origin.split(":")
            vcl = f'vcl 4.1;\nbackend origin {{ .host = "{host}"; .port = "{port}"; }}\n'
        (self.directory / "main.vcl").write_text(vcl)
        self.parameters = ["thread_pool_min=20", "thread_pools=1", "default_ttl=3600", *parameters]
        if not self.optimizes:
            self.parameters.append("cc_command=exec gcc -O0 -fpic -shared -o %o %s")

    def command(self):
        return [
            *(require("varnishd", "varnish"), "-F", "-j", "none", "-T", "none"),
            *("-a", self.address, "-s", "malloc,128m", "-n", self.directory / "work"),
            *("-f", self.directory / "main.vcl"),
            *(word for parameter in self.parameters for word in ("-p", parameter)),
        ]

    def is_ready(self):
        return "Child starts" in self.log and super().is_ready()

    def counter(self, name):
        """One of varnishstat's, such as MAIN.client_req. They lag a little behind."""
        command = [require("varnishstat", "varnish"), "-j", "-n", self.directory / "work"]
        return json.loads(subprocess.check_output(command))["counters"][name]["value"]


class Nginx(Server):
    """nginx as one process. `http` is the inside of that block; LISTEN stands for the address."""

    def __init__(self, http, main="master_process off;", **options):
        super().__init__(**options)
        self.configure(http, main)

    def configure(self, http, main="master_process off;"):
        paths = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.directory / "nginx.conf").write_text(f"""
            {main}
            daemon off;
            pid nginx.pid;
            worker_rlimit_nofile 16384;
            events {{ worker_connections 8192; }}
            http {{
                access_log off;
                keepalive_requests 1000000000;
                {" ".join(f"{path}_temp_path tmp_{path};" for path in paths)}
                {http.replace("LISTEN", self.address)}
            }}
        """)

    def command(self):
        nginx = require("nginx", "nginx-light")
        return [nginx, "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]


def naming_nginx(ports, **options):
    """One nginx that stands for a node on each port, and answers everything with that port."""
    listens = " ".join(f"listen 127.0.0.1:{port};" for port in ports)
    return Nginx(f"server {{ {listens} return 200 $server_port; }}", port=ports[0], **options)


class Etcd(Server):
    """One member. Members that share `peers`, a list of ports, form a cluster."""

    def __init__(self, peers=None, number=0, arguments=(), scheme="http", **options):
        architecture = {"aarch64": "arm64"}.get(platform.machine(), "")
        super().__init__(env={"ETCD_UNSUPPORTED_ARCH": architecture}, **options)
        self.url = f"{scheme}://{self.address}"
        self.peers = [f"http://127.0.0.1:{port}" for port in peers or [free_port()]]
        self.number = number
        self.arguments = arguments

    def command(self):
        peer = self.peers[self.number]
        cluster = ",".join(f"m{number}={url}" for number, url in enumerate(self.peers))
        return [
            *(require("etcd", "etcd-server"), "--name", f"m{self.number}", "--data-dir", "data"),
            *("--listen-client-urls", self.url, "--advertise-client-urls", self.url),
            *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
            *("--initial-cluster", cluster, "--election-timeout", 500, "--heartbeat-interval", 50),
            *self.arguments,
        ]

    def launch(self):
        (self.directory / "log").write_text("")
        return super().launch()

    def is_ready(self):
        return "serving" in self.log and "client requests" in self.log

    def call(self, path, body=None, **options):
        response = requests.post(f"{self.url}/v3/{path}", json=body or {}, timeout=20, **options)
        assert response.ok, response.text
        return response.json()

    def put(self, key, value):
        self.call("kv/put", {"key": _encode(os.fsencode(key)), "value": _encode(value)})

    def get(self, key):
        return self.under(key)[key]

    def delete(self, prefix):
        self.call("kv/deleterange", _span(prefix))

    def under(self, prefix):
        return {
            base64.b64decode(pair["key"]).decode(): base64.b64decode(pair.get("value", ""))
            for pair in self.call("kv/range", _span(prefix)).get("kvs", ())
        }

    def is_leader(self):
        status = self.call("maintenance/status")
        return status.get("leader") == status["header"]["member_id"]


def _span(prefix):
    return {"key": _encode(prefix.encode()), "range_end": _encode(prefix.encode() + b"\xff")}


def _encode(data):
    return base64.b64encode(data).decode()


def on(*members, **settings):
    """The `state` setting of an instance that uses these members of etcd, or cables to them."""
    return {"etcd": {"endpoints": [member.url for member in members], **settings}}


class Dnsmasq(Server):
    """Answers for .test names, and asks no other server."""

    def __init__(self, hosts, services=(), **options):
        super().__init__(**options)
        self.set_records(hosts, services)

    def set_records(self, hosts, services=()):
        """`hosts` maps names to lists of IPs; `services` holds (name, host, port)."""
        self.records = [f"--host-record={name},{ip}" for name in hosts for ip in hosts[name]]
        self.records += [f"--srv-host={name},{host},{port}" for name, host, port in services]
        if self.process:
            self.kill()
            self.start()

    def command(self):
        return [
            *(require("dnsmasq", "dnsmasq-base"), "--no-daemon", "--conf-file=/dev/null"),
            *("--no-resolv", "--no-hosts", "--local=/test/", "--bind-interfaces"),
            "--local-ttl=600",  # as Docker's, and longer than any test
            *("--listen-address=127.0.0.1", f"--port={self.port}", *self.records),
        ]
