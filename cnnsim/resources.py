"""The cores and memory that this process may use, within the limits of its container or SLURM job.

Dask, joblib and psutil miss a limit that is set on a parent control group, which is where SLURM and systemd
set theirs, and none of them tells how much of a limit is in use. The files are those of the Linux kernel's
cgroup-v1 and cgroup-v2 manuals.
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
    """How many threads can run at once."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    job = _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or allowed
    return min(allowed, job, *_quotas())


def free_memory() -> int:
    """How many more bytes can be used now."""
    import psutil

    free = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        for limit, usage, prefix in _MEMORY_FILES:
            # A group without a limit has no such file, or the word "max" in it.
            with contextlib.suppress(OSError, ValueError):
                unused = int((group / limit).read_text()) - int((group / usage).read_text())
                stats = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                # The usage counts cached files, which the kernel drops when it needs the room.
                cached = (int(stats.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
                free.append(unused + sum(cached))
    # SLURM may enforce its limit without a control group, by killing a job that it finds above it.
    if mebibytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE"):
        free.append(mebibytes * 2**20 - psutil.Process().memory_info().rss)
    return max(int(min(free)), 0)


def _slurm(name: str) -> int:
    """A number that SLURM sets in the environment of a job, or 0."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


@functools.cache
def _quotas() -> list[int]:
    """The processor time that each control group allows, in cores and rounded up."""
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
    """The folders of this process's control group and of all above it.

    A container may have its own group mounted as the top one, and then the folders below do not exist.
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
