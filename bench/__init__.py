"""Benchmarks against real servers on loopback. `make bench NAME=…` runs one on the wheel.

throughput  ringproxy beside other proxies, case by case
operations  start-up, the admin API, the CLI, ring lookups and purges
hints       purges through two instances, with a node away
chaos       two instances through faults and changes, with every read checked
fuzz        spoiled messages, against llhttp and memcached
soak        a worker's memory over millions of requests
changes     adding and removing a node under load
replay      a recorded trace, through the proxy into real caches
resize      what a change of the pool's size costs the origin
"""
