"""HAProxy, set up for a case."""

from pathlib import Path

from bench.cases import Case
from bench.peers.common import POOL_SIZE, certificate
from tests.support.processes import Server, require

_BALANCE = {
    "{uri}": "uri whole",
    "{path}": "uri",
    "{query:id}": "url_param id",
    "{segment:2}": "hash path,field(3,/)",
    "{host}": "hdr(host)",
    "{header:X-Tenant}": "hdr(X-Tenant)",
    "{cookie:user}": "hash req.cook(user)",
    "{client_ip}": "hash req.hdr_ip(X-Forwarded-For,1)",
}


class HAProxy(Server):
    def __init__(self, nodes: list[str], case: Case, cpu: int) -> None:
        super().__init__(cpus=cpu)
        servers = "\n".join(f"server node{n} {address} check" for n, address in enumerate(nodes))
        # Splicing costs more than it saves when most bodies are small.
        bulk = case.has_large_bodies and not case.like_varnish
        log = "log stdout format raw local0\noption httplog"
        (self.directory / "haproxy.cfg").write_text(f"""
            global
                nbthread 1
                maxconn {POOL_SIZE}
                {"tune.bufsize 131072" if bulk else ""}
            defaults
                mode http
                timeout connect 1s
                timeout client 60s
                timeout server 60s
            listen proxy
                bind {self.address} {self._tls() if case.tls else ""}
                balance {_BALANCE[case.template]}
                hash-type consistent
                http-reuse always
                option forwardfor
                option redispatch 1
                {"option splice-auto" if bulk else ""}
                {log if case.access_log else ""}
                {servers}\n""")

    def _tls(self) -> str:
        both = b"".join(Path(file).read_bytes() for file in certificate(self.directory).values())
        (self.directory / "both.pem").write_bytes(both)
        return "ssl crt both.pem"

    def command(self) -> list[str]:
        return [require("haproxy", "haproxy"), "-db", "-f", "haproxy.cfg"]
