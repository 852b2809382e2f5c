"""The protocols of memcached and Redis, for workers and the supervisor alike."""

from proxy.net.stores.base import StoreConnection
from proxy.net.stores.memcached import Memcached
from proxy.net.stores.redis import Redis

PROTOCOLS: dict[str, type[StoreConnection]] = {"memcached": Memcached, "redis": Redis}
