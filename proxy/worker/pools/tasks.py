"""Work that goes on to its end, with nobody waiting for it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Final

_running: Final[set[asyncio.Task[None]]] = set()


def start_task(work: Coroutine[Any, Any, None]) -> None:
    _running.add(task := asyncio.create_task(work))
    task.add_done_callback(_running.discard)
