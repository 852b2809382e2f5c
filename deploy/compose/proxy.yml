# The image's variables set listen, admin.listen and state.path.
workers: 2
node_header: X-Ring-Node

# The pool `default`, which `listen` leads to.
nodes:
  - {name: cache-1, address: "cache-1:6081"}
  - {name: cache-2, address: "cache-2:6081"}
  - {name: cache-3, address: "cache-3:6081"}
upstream:
  # Varnish keys on Host too. With one name, a page is the same page however you reach the proxy.
  host: shop.example
handoff:
  listen: 0.0.0.0:8082
  seconds: 120
purge:
  # A client on the host arrives from the network's gateway or, with Docker Desktop, from its VM.
  allow: [172.29.86.0/24, 192.168.65.0/24]

listeners:
  - {listen: "0.0.0.0:8090", pool: memcached}
  # It is published on the host's loopback only. Anywhere else, give it a password.
  - {listen: "0.0.0.0:11211", pool: memcached, protocol: memcached}
pools:
  memcached:
    backend: memcached
    nodes:
      - {name: memcached-1, address: "memcached-1:11211"}
      - {name: memcached-2, address: "memcached-2:11211"}
      - {name: memcached-3, address: "memcached-3:11211"}
