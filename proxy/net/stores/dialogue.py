"""Work of several round trips that is done for every write, and so cannot afford a task.

It is a generator, which yields each Question and is sent the frame of its replies.
"""

import asyncio
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from mypy_extensions import i64

from proxy.net import failures
from proxy.net.failures import Failure, NodeError
from proxy.net.stores.pipelined import BATCH_TIMEOUT, MAX_REPLY, Pipelined
from proxy.net.stores.receivers import Receiver, Source
from proxy.protocols.scanning import cut

T = TypeVar("T")


class Question:
    """Some commands for one store, and how many replies they get."""

    def __init__(self, store: Pipelined, commands: bytes, replies: int, writes: bool) -> None:
        self.store = store
        self.commands = commands
        self.replies = replies
        self.writes = writes


Steps = Generator[Question, bytes, T]


class Dialogue(Receiver):
    """`on_end` is given the Failure of a connection, or any that the steps raise."""

    question: Question

    def __init__(
        self, steps: Steps[Any], on_end: Callable[[Failure | None], None], room: int = MAX_REPLY
    ) -> None:
        """A frame that is larger than `room` ends it with NO_ROOM."""
        self._room = room
        self.result: Any = None
        self._steps = steps
        self._on_end = on_end

    def advance(self, frame: bytes | None) -> None:
        try:
            question = next(self._steps) if frame is None else self._steps.send(frame)
        except StopIteration as end:
            self.result = end.value
            return self._on_end(None)
        except NodeError as error:
            return self._on_end(error.failure)
        self.question = question
        if question.store.is_open:
            question.store.send(question.commands, self, question.writes)
        else:
            self._on_end(failures.TERMINATED)

    def expects(self) -> int:
        return self.question.replies

    def has_room_for(self, size: int) -> bool:
        return size <= self._room

    def receive(self, source: Source, data: bytes, start: i64, end: i64) -> None:
        self.advance(cut(data, start, end, b""))

    def lose(self, failure: Failure) -> None:
        self._on_end(failure)


async def converse(steps: Steps[T]) -> T:
    """The result of the steps, for a coroutine. Raise NodeError."""
    ended: asyncio.Future[Failure | None] = asyncio.get_running_loop().create_future()
    dialogue = Dialogue(steps, ended.set_result)
    dialogue.advance(None)
    if not ended.done() and not (await asyncio.wait([ended], timeout=BATCH_TIMEOUT))[0]:
        dialogue.question.store.close(failures.READ_TIMEOUT)
    if failure := await ended:
        raise NodeError(failure)
    result: T = dialogue.result
    return result


def meanings(store: Pipelined, frame: bytes) -> list[Any]:
    """Each of a frame's replies, as `decode` gives it."""
    replies: list[Any] = []
    start: i64 = 0
    while start < len(frame):
        end, _, _ = store.measure(frame, start, 1)
        replies.append(store.decode(frame, start, end))
        start = end
    return replies
