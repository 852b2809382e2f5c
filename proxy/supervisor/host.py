"""What the proxy needs of the machine: CPUs, descriptors and ports."""

import contextlib
import math
import os
import resource
import socket
import sys
from pathlib import Path

from config.address import Address
from proxy.supervisor.errors import StartError


def available_cpus(root: Path = Path("/")) -> int:
    """The CPUs that this process may use, given its affinity and its cgroups' quotas."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    mount = root / "sys/fs/cgroup"
    quotas = [
        [mount / "cpu.max"],
        [mount / "cpu/cpu.cfs_quota_us", mount / "cpu/cpu.cfs_period_us"],
    ]
    with contextlib.suppress(OSError):
        own = Path((root / "proc/self/cgroup").read_text().partition("0::/")[2].strip())
        quotas += [[mount / group / "cpu.max"] for group in (own, *own.parents)]
    for files in quotas:
        with contextlib.suppress(OSError, ValueError):  # no such file, or the quota is "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                cpus = min(cpus, math.ceil(quota / period))
    return cpus


def raise_file_limit() -> int:
    """Raise the soft limit on descriptors as far as is allowed, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, but refuses more than 10,240.
    wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
    if soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return max(soft, wanted)


def listen(address: Address, setting: str, copies: int = 1) -> list[socket.socket]:
    """Sockets on one address, among which the kernel spreads new connections."""
    try:
        family, _, _, _, where = socket.getaddrinfo(
            address.host, address.port, socket.AF_INET if address.host == "localhost" else 0
        )[0]
        everywhere = address.host == "::"

        def bind(shared: bool) -> socket.socket:
            return socket.create_server(
                where, family=family, backlog=4096, reuse_port=shared, dualstack_ipv6=everywhere
            )

        # Binding alone first shows up a port in use, even by a proxy that shares it as we do.
        alone = bind(shared=False)
        if copies == 1 or sys.platform != "linux":  # Only Linux spreads connections.
            return [alone] * copies
        alone.close()
        return [bind(shared=True) for _ in range(copies)]
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StartError(f"{setting}: cannot listen on {address}: {cause}") from None
