"""The cores and memory that this process may use, within the limits of its container or SLURM job.

Dask, joblib and psutil miss limits on a parent control group, where SLURM and systemd set them, and do not
report how much of a limit is in use. So this module reads the files that the Linux kernel's cgroup-v1 and
cgroup-v2 manuals describe.
"""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
#: The files of a group's memory limit and usage, and the prefix of its statistics, in versions 2 and 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def cores() -> int:
    """Return the number of threads that can run at once."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    job = _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or allowed
    return min(allowed, job, *_quotas())


def free_memory() -> int:
    """Return the number of bytes that this process can still allocate."""
    import psutil

    free = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        for limit, usage, prefix in _MEMORY_FILES:
            # A group without a limit has no such file, or the word "max" in it.
            with contextlib.suppress(OSError, ValueError):
                unused = int((group / limit).read_text()) - int((group / usage).read_text())
                stats = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                # The usage counts cached files, which the kernel drops when it needs the memory.
                cached = (int(stats.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
                free.append(unused + sum(cached))
    # SLURM may enforce its limit without a control group, by killing a job that exceeds it.
    if mebibytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE"):
        free.append(mebibytes * 2**20 - psutil.Process().memory_info().rss)
    return max(int(min(free)), 0)


def _slurm(name: str) -> int:
    """Return the value of the environment variable ``SLURM_<name>``, or 0 if it is not a number."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


@functools.cache
def _quotas() -> list[int]:
    """Return the CPU quota of each control group, in cores, rounded up."""
    quotas = []
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # No limit is written as "max" in version 2, and as -1 in version 1.
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control group and of its parents.

    In a container, the process's own group may be mounted as the root, so some folders may not exist.
    """
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        # Version 2 has one tree for all controllers, and names none.
        if not controllers or controller in controllers.split(","):
            top, path = _GROUPS / (controllers and controller), PurePosixPath(name.lstrip("/"))
            yield from (top / level for level in (path, *path.parents))
