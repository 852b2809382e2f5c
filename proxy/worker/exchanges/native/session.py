"""What a connection needs of either protocol."""

import asyncio
import hmac
from collections.abc import Coroutine
from typing import Any, Final

from proxy.net.failures import Failure, NodeError
from proxy.protocols.inbox import BadInput, Inbox
from proxy.worker.exchanges.native.pipeline import MAX_WINDOW, Pipeline

# What a command may have beyond one value of the largest size, and what a stranger may send.
MAX_BEYOND_VALUE: Final = 64 << 20
MAX_BEFORE_LOGIN: Final = 16 << 10
MAX_COMMANDS_BEFORE_LOGIN: Final = 32


class Session:
    def __init__(self, pipeline: Pipeline, password: bytes) -> None:
        self.pipeline = pipeline
        self.inbox = Inbox()
        self.password = password  # These two follow reloads.
        self.max_value = 0
        self.is_logged_in = not password
        self.is_waiting = False  # A command has been read, and waits for earlier ones.
        self.has_quit = False
        self._commands_before_login = 0
        self._task: asyncio.Task[None] | None = None

    @property
    def is_midway(self) -> bool:
        """Whether part of a command has been taken from the inbox."""
        raise NotImplementedError

    @property
    def held(self) -> int:
        """The bytes of the commands that have not been started."""
        return self.inbox.size

    def start_next(self) -> bool:
        """False if no command is whole, or if the next `is_waiting`. Raise BadInput."""
        raise NotImplementedError

    def reply_to_bad_input(self, text: str) -> bytes:
        raise NotImplementedError

    def reply_to_failure(self, failure: Failure) -> bytes:
        raise NotImplementedError

    def count_stranger(self) -> None:
        """Call for each command before a login. A stranger must not pile up replies or input."""
        self._commands_before_login += 1
        if self._commands_before_login > MAX_COMMANDS_BEFORE_LOGIN:
            raise BadInput("too many commands without a login")

    def log_in(self, password: bytes) -> bool:
        is_right = not self.password or hmac.compare_digest(password, self.password)
        if is_right:
            self.is_logged_in, self._commands_before_login = True, 0
        return is_right

    def run_alone(self, work: Coroutine[Any, Any, bytes], is_quiet: bool = False) -> None:
        """For a command about every node. Call with none in flight; none starts until it ends."""
        slot = self.pipeline.reserve(MAX_WINDOW, True)
        self._task = asyncio.create_task(self._see_through(work, slot, is_quiet))

    async def _see_through(
        self, work: Coroutine[Any, Any, bytes], slot: int, is_quiet: bool
    ) -> None:
        try:
            reply = await work
        except NodeError as error:
            reply = self.reply_to_failure(error.failure)
        self.pipeline.answer(slot, MAX_WINDOW, b"" if is_quiet else reply)
