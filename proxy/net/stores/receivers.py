"""Where the replies of a store go."""

import asyncio
from collections.abc import Callable
from typing import Any

from proxy.net.failures import Failure


class Receiver:
    """Whoever waits for the reply to a command."""

    __slots__ = ()

    def receive(self, reply: Any) -> None:
        """For `get_command`, bytes are a hit; `item_in` reads all else but a Failure."""
        raise NotImplementedError


class Replies(Receiver):
    """Gathers the replies to so many commands."""

    def __init__(self, count: int) -> None:
        self.all: list[Any] = []
        self.are_all_in = asyncio.Event()
        self._count = count

    def receive(self, reply: Any) -> None:
        self.all.append(reply)
        if len(self.all) == self._count:
            self.are_all_in.set()


class Writes(Receiver):
    """Holds back the replies to a batch of writes until one more has come, which is the count."""

    def __init__(self, on_count: Callable[[int], None]) -> None:
        self.writers: list[Receiver] = []
        self._replies: list[Any] = []
        self._on_count = on_count

    def receive(self, reply: Any) -> None:
        replies = self._replies
        if len(replies) < len(self.writers):
            return replies.append(reply)
        if type(reply) is Failure and reply.lost:
            replies = [reply] * len(replies)
        else:
            self._on_count(int(reply) if type(reply) in (int, bytes) else 0)
        for index, writer in enumerate(self.writers):
            writer.receive(replies[index])
