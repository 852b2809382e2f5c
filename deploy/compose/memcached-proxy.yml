# The image's variables set listen, admin.listen and state.path.
backend: memcached
workers: 1
node_header: X-Ring-Node
nodes:
  - {name: memcached-1, address: "memcached-1:11211"}
  - {name: memcached-2, address: "memcached-2:11211"}
  - {name: memcached-3, address: "memcached-3:11211"}
