"""Saying which pool a line of the log, or an error, is about."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

from config.pool import DEFAULT_POOL
from proxy.supervisor.errors import StartError

_label = ContextVar("label", default="")


@contextlib.contextmanager
def about_pool(name: str) -> Iterator[None]:
    """It also holds for the tasks that are started within the block."""
    label = "" if name == DEFAULT_POOL else f"pool {name}: "
    token = _label.set(label)
    try:
        yield
    except StartError as error:
        if str(error).startswith(label):
            raise
        raise StartError(f"{label}{error}") from None
    finally:
        _label.reset(token)


def label_pools() -> None:
    """Call once logging has started."""

    def add_label(record: logging.LogRecord) -> bool:
        if label := _label.get():
            record.msg = f"{label}{record.msg}"
        return True

    for handler in logging.getLogger().handlers:
        handler.addFilter(add_label)
