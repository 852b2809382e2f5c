# The image's variables set listen, admin.listen and state.path.
workers: 2
node_header: X-Ring-Node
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
