"""nginx, set up for a case."""

from bench.cases import CASES, Case
from bench.peers.common import POOL_SIZE, certificate
from bench.stores import KEY_PREFIX
from tests.support.servers import Nginx

_KEYS = {
    "{uri}": "$request_uri",
    "{path}": "$uri",
    "{query:id}": "$arg_id",
    "{segment:2}": "$segment",
    "{host}": "$host",
    "{header:X-Tenant}": "$http_x_tenant",
    "{cookie:user}": "$cookie_user",
    "{client_ip}": "$remote_addr",
}
_SEGMENT = "map $uri $segment { ~^/[^/]*/([^/]*) $1; }"

# The facts that ringproxy logs.
_LOG = """
    log_format facts escape=json
        '{"time":$msec,"client":"$remote_addr","method":"$request_method","host":"$host",'
        '"path":"$uri","status":$status,"node":"$upstream_addr","request_bytes":$request_length,'
        '"response_bytes":$bytes_sent,"seconds":$request_time}';
"""
_LARGE_BODIES = """
    proxy_max_temp_file_size 0;
    proxy_buffer_size 128k;
    proxy_buffers 4 256k;
    proxy_request_buffering off;
    client_body_buffer_size 128k;
"""
_TLS = "ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3;"


def build_nginx(nodes: list[str], case: Case, cpu: int) -> Nginx:
    nginx = Nginx(nginx_config(nodes, case), cpus=cpu)
    if case.tls:
        certificate(nginx.directory)
    return nginx


def nginx_config(nodes: list[str], case: Case = CASES["1k"]) -> str:
    stored = case.backend == "memcached"
    upstreams = (
        f"""upstream pool{pool} {{
            hash {"$memcached_key" if stored else _KEYS[case.template]} consistent;
            {" ".join(f"server {address};" for address in nodes)}
            keepalive {POOL_SIZE};
            keepalive_requests 1000000000;
        }}"""
        for pool in range(case.pools)
    )
    routes = (
        f"location /objects/{n}/ {{ {_proxy_pass(case, n % case.pools)} }}"
        for n in range(case.routes)
    )
    return f"""
        {_SEGMENT if case.template == "{segment:2}" else ""}
        {_LOG if case.access_log else ""}
        {" ".join(upstreams)}
        server {{
            listen LISTEN {"ssl " if case.tls else ""}backlog=4096;
            {_TLS if case.tls else ""}
            {"access_log access.log facts buffer=64k flush=1s;" if case.access_log else ""}
            {" ".join(routes)}
            location / {{ {_memcached_pass() if stored else _proxy_pass(case, 0)} }}
        }}
    """


def _memcached_pass() -> str:
    return f"""
        set $memcached_key {KEY_PREFIX.removesuffix("/")}$uri;
        default_type application/octet-stream;
        memcached_pass pool0;
    """


def _proxy_pass(case: Case, pool: int) -> str:
    trust, forwarded_for = "", "$remote_addr"
    if case.behind_balancer:
        trust = "set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;"
        forwarded_for = '"$http_x_forwarded_for, $realip_remote_addr"'
    return f"""
        proxy_pass http://pool{pool};
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-For {forwarded_for};
        {trust}
        {_LARGE_BODIES if case.has_large_bodies else ""}
    """
