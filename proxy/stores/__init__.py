"""The protocols of memcached and Redis, for workers and the supervisor alike."""

from proxy.stores.base import StoreConnection
from proxy.stores.memcached import Memcached
from proxy.stores.redis import Redis

PROTOCOLS: dict[str, type[StoreConnection]] = {"memcached": Memcached, "redis": Redis}
