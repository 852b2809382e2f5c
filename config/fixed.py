"""The settings that cannot change under a running proxy, by a reload or by an upgrade."""

from operator import attrgetter

from config.settings import Settings

# Stores' keys would be lost or left behind, and instances would disagree on where a key lands.
_PLACING = (
    *("key", "query.ignore", "query.sort", "ring.placement", "ring.vnodes", "ring.key_hash"),
    *("ring.hash_tag", "store.key_prefix", "store.database"),
)

# For each pool by name, and for the instance under "": settings, and their values as text.
Fixed = dict[str, dict[str, str]]


def fixed_settings(settings: Settings) -> Fixed:
    etcd = settings.state.etcd
    own = {"state.path": str(settings.state.path), "state.etcd": "on" if etcd else "off"}
    fixed = {"": own | ({"state.etcd.prefix": etcd.prefix.rstrip("/")} if etcd else {})}
    for name, pool in settings.all_pools.items():
        placing = filter(pool.uses, _PLACING) if etcd or pool.uses("store.") else ()
        fixed[name] = {each: _text(attrgetter(each)(pool)) for each in ("backend", *placing)}
        if pool.uses("store."):
            fixed[name]["store.move_keys"] = str(pool.moves_keys).lower()
        if "query.ignore" in fixed[name]:
            fixed[name]["query.ignore"] = _text(tuple(sorted(set(pool.query.ignore))))
    return fixed


def fixed_changes(was: Fixed, settings: Settings) -> list[str]:
    """A line for each of them to which `settings` gives another value."""
    return [
        f"{settings.of_pool(pool, name)}: cannot change while the proxy runs "
        f"(from {old!r} to {value!r}); change it back, or restart"
        for pool, values in fixed_settings(settings).items()
        for name, value in values.items()
        if (old := was.get(pool, {}).get(name, value)) != value
    ]


def _text(value: object) -> str:
    return ", ".join(value) if isinstance(value, tuple) else str(value)
