"""The supervisor's end of the process that forks the workers; see worker/__main__.py."""

import asyncio
import contextlib
import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

import config
import proxy
import ring
from proxy.ipc.channel import Channel

log = logging.getLogger(__name__)

START_TIMEOUT = 60

_WORKER_ENVIRONMENT = {
    # glibc would hand large buffers back to the kernel, and fault them in again at the next read.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(4 << 20),
}


class CodeHasChanged(OSError):
    """The spawner has died, and a new one would be of another release."""


class Spawner:
    def __init__(self, earlier: list[int]) -> None:
        """`earlier` has the spawners from before an upgrade, which end with their last workers."""
        self._earlier = earlier
        self._code = _installed_code()
        self._lock = asyncio.Lock()
        self._start()

    @property
    def pids(self) -> list[int]:
        return [*self._earlier, *([self._process.pid] if self._process.poll() is None else [])]

    async def spawn(self) -> tuple[int, Channel]:
        """A new worker's process id, and its channel. Raise OSError if there is none to be had."""
        (messages, their_messages), (files, their_files) = socket.socketpair(), socket.socketpair()
        with their_messages, their_files, contextlib.ExitStack() as unless_started:
            unless_started.enter_context(messages)
            unless_started.enter_context(files)
            async with self._lock:
                pid = await self._ask([their_messages.fileno(), their_files.fileno()])
            unless_started.pop_all()
        return pid, await Channel.open(messages, files)

    async def _ask(self, fds: list[int]) -> int:
        self._replace_if_dead()
        if self._process.poll() is not None:
            raise CodeHasChanged("the spawner has died, and another release has been installed")
        try:
            socket.send_fds(self._socket, [b"."], fds)
            async with asyncio.timeout(START_TIMEOUT):
                answer = await asyncio.get_running_loop().sock_recv(self._socket, 4)
        except BaseException:
            self._process.kill()  # Or else its answer would be taken for the next one's.
            raise
        if not (pid := int.from_bytes(answer)):
            raise OSError("the spawner has not forked")
        return pid

    def review(self) -> None:
        """Call now and then, so that a spawner that dies is replaced while the code is the same."""
        for pid in list(self._earlier):
            with contextlib.suppress(ChildProcessError):
                if not os.waitpid(pid, os.WNOHANG)[0]:
                    continue
            self._earlier.remove(pid)
        if not self._lock.locked():
            with contextlib.suppress(OSError):
                self._replace_if_dead()

    def _replace_if_dead(self) -> None:
        if self._process.poll() is not None and self._code == _installed_code():
            log.error("the spawner ended with status %d", self._process.returncode)
            self._socket.close()
            self._start()

    async def close(self) -> None:
        """Call once the workers have ended."""
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, 2)

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs:
            self._process = subprocess.Popen(
                # -P: a directory named config or proxy in the working directory is not ours.
                [sys.executable, "-P", "-m", "proxy.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=_WORKER_ENVIRONMENT | os.environ,
                start_new_session=True,  # Ctrl-C is for the supervisor.
            )


def _installed_code() -> set[tuple[Path, int, int]]:
    code = set()
    for package in (config, proxy, ring):
        for file in Path(package.__path__[0]).rglob("*"):
            if file.suffix in (".py", ".so"):
                with contextlib.suppress(FileNotFoundError):
                    code.add((file, (stat := file.stat()).st_size, stat.st_mtime_ns))
    return code
