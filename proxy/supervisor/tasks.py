"""Background tasks, none of which can fail unnoticed."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar, cast

T = TypeVar("T")
Job = Coroutine[Any, Any, None]


class Tasks:
    """Unlike a TaskGroup, it belongs to no block, so pools can come and go."""

    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self.running: set[asyncio.Task[None]] = set()
        self._on_failure = on_failure

    def sibling(self) -> "Tasks":
        """Another group, which is cancelled apart from this one."""
        return Tasks(self._on_failure)

    def start(self, job: Job) -> asyncio.Task[None]:
        self.running.add(task := asyncio.create_task(job))
        task.add_done_callback(self._on_done)
        return task

    async def wait(self, timeout: float | None = None) -> None:
        if self.running:
            await asyncio.wait(self.running, timeout=timeout)

    async def cancel(self) -> None:
        while self.running:
            for task in self.running:
                task.cancel()
            await self.wait(0.1)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self.running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_failure(error)


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """All run to their ends, even if one fails. The first failure is then raised."""
    results = await asyncio.gather(*jobs, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast(list[T], results)
