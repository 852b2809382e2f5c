"""Starting and stopping programs, and waiting for conditions."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).parents[2]

_reservations = []


class MissingProgram(Exception):
    pass


def require(program, package):
    """The path of a program. `package` is the Debian package that has it."""
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")
    if path is None:
        raise MissingProgram(f"{program} is not installed; on Debian: apt-get install {package}")
    return path


def free_port():
    """A port that no other test process will be given, and that the kernel does not hand out."""
    while True:
        port = random.SystemRandom().randrange(21_000, 32_000)
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port - 11_000))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port


def wait_until(condition, timeout=20, what=None):
    """Return the condition's first true value."""
    started = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - started) > timeout:
            code = condition.__code__
            raise TimeoutError(what or f"still false: {code.co_filename}:{code.co_firstlineno}")
        time.sleep(min(0.02 + waited / 40, 0.1))  # Asking takes CPU from what is awaited.
    return value


def accepts(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A program on a port, with a directory of its own. Subclasses give its `command`."""

    def __init__(self, port=None, cpus=None, env=None):
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.cpus = cpus
        self.env = env or {}
        self.directory = Path(tempfile.mkdtemp(prefix="ringproxy-test-"))
        self.directory.chmod(0o755)  # Servers that are started as root drop to other users.
        self.process = None

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        return accepts(self.port)

    def launch(self):
        """Start without waiting."""
        pinning = ["taskset", "-c", str(self.cpus)] if self.cpus is not None else []
        (log := self.directory / "log").touch()
        self.process = self.spawn([*pinning, *map(str, self.command())], log)
        return self

    def spawn(self, command, log):
        with open(log, "ab") as file:
            return subprocess.Popen(
                command,
                cwd=self.directory,
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def wait_ready(self):
        def ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"{type(self).__name__} exited:\n{self.log}")
            return self.is_ready()

        wait_until(ready, timeout=60)
        return self

    def start(self):
        return self.launch().wait_ready()

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def family(self):
        """The process and its descendants."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.process and self.process.poll() is None:
                parent = psutil.Process(self.process.pid)
                return [parent, *parent.children(recursive=True)]
        return []

    def signal_all(self, number):
        family = self.family()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return family

    def freeze(self):
        freeze(self)

    def thaw(self):
        self.signal_all(signal.SIGCONT)

    def kill(self):
        if family := self.signal_all(signal.SIGKILL):
            self.process.wait()
            wait_until(lambda: all(map(has_ended, family)))

    def close(self):
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()


def start_all(stack, *servers):
    """Start servers, all at once, for as long as an ExitStack lasts."""
    for server in servers:
        stack.callback(server.close)
        server.launch() if isinstance(server, Server) else server.start()
    for server in servers:
        if isinstance(server, Server):
            server.wait_ready()
    return servers[0] if len(servers) == 1 else servers


def freeze(*servers):
    """Stop servers at one moment, and wait until it has taken effect."""
    processes = [process for server in servers for process in server.family()]
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
    wait_until(lambda: all(map(_has_stopped, processes)))


def _has_stopped(process):
    # One thread takes the signal, and until it is scheduled the others go on serving.
    for stat in Path(f"/proc/{process.pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError):
            if stat.read_text().rpartition(") ")[2][:1] not in "TtZX":
                return False
    return True


def has_ended(process):
    try:
        # A zombie's other threads may still hold its sockets.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


def ringproxy_command(*arguments):
    return [str(Path(sys.executable).with_name("ringproxy")), *map(str, arguments)]
