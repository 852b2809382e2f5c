"""Network addresses as users type them."""

import ipaddress
import re
from dataclasses import dataclass

_ADDRESS = re.compile(
    r"(?:(?P<scheme>https?)://)?(?P<host>\[[^\]]+\]|[^\s:/\[\]]+)(?::(?P<port>[0-9]{1,9}))?/?",
    re.IGNORECASE,
)
_HOST_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}\.?")
# The resolver would read 10.1 or 0x7f000001 as some IPv4 address.
_NUMERIC = re.compile(r"(?:.*\.)?(?:0x[0-9a-f]*|[0-9]+)\.?")

_STORE_URL = re.compile(r"(?i)(rediss?|memcached?)://([^/@]*)(?:/([0-9]*))?")
_STORE_PORTS = {"memcached": 11211, "redis": 6379}


@dataclass(frozen=True)
class Address:
    """A host and port. `host` is in canonical form; `label` is `host:port` as it was typed."""

    host: str
    port: int
    tls: bool = False
    label: str = ""

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self}"

    @property
    def is_ip(self) -> bool:
        return _as_ip(self.host) is not None

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    def overlaps(self, other: "Address") -> bool:
        """Whether one connection could be meant for a listener on either."""
        hosts = {"127.0.0.1" if each.host == "localhost" else each.host for each in (self, other)}
        covers_both = "::" in hosts or ("0.0.0.0" in hosts and not any(":" in h for h in hosts))
        return self.port == other.port and (len(hosts) == 1 or covers_both)


def is_loopback(host: str) -> bool:
    ip = _as_ip(host)
    return ip.is_loopback if ip else host == "localhost"


def fits(pattern: str, host: str) -> bool:
    """Whether a route's host, which may begin with a star, covers a host name in lower case."""
    return host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern


def parse_address(text: str) -> Address:
    """Read `host:port`, `[v6]:port`, `http://host:port` or `https://host:port`."""
    if "@" in text:
        raise ValueError(
            "an address takes no user or password; write host:port, and set store.password "
            "for Redis or state.etcd.password for etcd"
        )
    match = _ADDRESS.fullmatch(text.strip())
    if not match or not (match["port"] or match["scheme"]):
        raise ValueError(
            f"{_shown(text)} is not an address; write host:port, [v6]:port, "
            "http://host:port or https://host:port"
        )
    tls = (match["scheme"] or "").lower() == "https"
    port = int(match["port"] or (443 if tls else 80))
    if not 0 < port < 65536:
        raise ValueError(f"the port in {_shown(text)} must be from 1 to 65535")
    host = match["host"].lower()
    if ip := _as_ip(host.strip("[]")):
        host = str(ip)
    elif len(host) > 253 or not _HOST_NAME.fullmatch(host) or _NUMERIC.fullmatch(host):
        raise ValueError(f"{_shown(match['host'])} is neither a host name nor an IP address")
    return Address(host, port, tls, f"{match['host']}:{match['port'] or port}")


def with_port(text: str, port: int) -> str:
    """Give a bare host this port. Other text is left for `parse_address` to judge."""
    if _as_ip(text := text.strip()) and ":" in text:
        return text  # In ::1:6379, the port cannot be told from the address.
    match = _ADDRESS.fullmatch(text)
    return f"{match['host']}:{port}" if match and not (match["port"] or match["scheme"]) else text


def plain_address(text: str, backend: str, database: int) -> str:
    """A store's URL or bare host, as `parse_address` reads it and every release stores it."""
    scheme = ""
    if url := _STORE_URL.fullmatch(text.strip()):
        scheme, text = url[1].lower(), url[2]
        kind = "redis" if scheme.startswith("redis") else "memcached"
        if kind != backend:
            raise ValueError(f"{scheme}:// needs `backend: {kind}`, but the backend is {backend}")
        if url[3] and url[3] != str(database):
            raise ValueError(f"the address names a database, but store.database is {database}")
    if backend in _STORE_PORTS:
        text = with_port(text, _STORE_PORTS[backend])
    return f"https://{text}" if scheme == "rediss" else text


def _shown(text: str) -> str:
    """Whatever follows an address, such as `?password=x`, may be a secret."""
    plain = re.split(r"(?<=[^\w.:/\[\]*%-])", text.strip(), maxsplit=1)
    return repr(plain[0] + "..." if any(plain[1:]) else plain[0])


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
