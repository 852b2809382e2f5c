"""What the proxy needs of the machine: CPUs and descriptors."""

import contextlib
import math
import os
import resource
import sys
from pathlib import Path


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
