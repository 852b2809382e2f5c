"""Running `ringproxy` in a fork of a process that has done its imports already.

The tests start the proxy many hundreds of times, and imports are two thirds of each start.
"""

import multiprocessing
import os
import subprocess
import sys
from unittest import mock

from proxy.cli.entry import main

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [__name__, "proxy.cli.main", "proxy.cli.service", "numpy", "uvloop"]
)


class Fork:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, command, directory, env, log):
        self._process = _context.Process(target=_run, args=(command, directory, env, log))
        # Or else the checkout would come before a wheel that is being tested.
        with mock.patch.dict(os.environ, PYTHONSAFEPATH="1"):
            self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("ringproxy", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(command, directory, env, log):
    os.setsid()
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(env)
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = command
    main()
