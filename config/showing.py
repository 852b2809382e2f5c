"""The settings in the form of the file, without their secrets."""

from typing import Any

from pydantic import SecretStr

from config.address import Address
from config.pool import DEFAULT_POOL, PoolSettings
from config.settings import Settings
from config.types import Model


def show_settings(settings: Settings) -> dict[str, Any]:
    shown = _show_pool(settings)
    absent = set() if "" in settings.all_listeners else {"listen", "tls", "proxy_protocol"}
    if settings.all_pools.get(DEFAULT_POOL) is not settings:
        absent |= PoolSettings.model_fields.keys()
    shown["pools"] = {name: _show_pool(pool) for name, pool in settings.pools.items()}
    shown["workers"] = settings.workers or "auto"
    return {name: value for name, value in shown.items() if name not in absent}


def _show_pool(pool: PoolSettings) -> dict[str, Any]:
    def show(value: Any, name: str) -> Any:
        if isinstance(value, Model):
            fields = ((key, getattr(value, key)) for key in type(value).model_fields)
            return {
                key: show(inner, f"{name}{key}.")
                for key, inner in fields
                if pool.uses(f"{name}{key}.") and not isinstance(inner, SecretStr | dict)
            }
        if isinstance(value, tuple):
            return [show(item, name) for item in value]
        if isinstance(value, Address) and value.tls:
            return value.url
        return value if isinstance(value, int | float | None) else str(value)

    shown: dict[str, Any] = show(pool, "")
    if pool.configured_nodes is None:
        del shown["nodes"]
    return shown
