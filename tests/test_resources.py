"""The limits of containers and SLURM jobs, in control groups laid out as the kernel's manuals show them."""

import os

import psutil
import pytest

from cnnsim import memory, resources
from cnnsim.parallel.threads import available_threads

MIB = 2**20
JOB = "system.slice/slurmstepd.scope/job_7"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """64 cores, and a function that writes the process's list of groups and the groups' files."""
    for name in [name for name in os.environ if name.startswith("SLURM_") or name == "CNNSIM_THREADS"]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)

    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    resources._quotas.cache_clear()
    yield write
    resources._quotas.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        (f"0::/{JOB}/step_0", {f"{JOB}/cpu.max": "400000 100000", f"{JOB}/step_0/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/docker/a:b", {"cpu/cpu.cfs_quota_us": 100000, "cpu/cpu.cfs_period_us": 50000}, 2),
        ("3:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_threads_follow_the_processor_quota(machine, membership, files, cores):
    machine(membership, files)
    assert available_threads() == cores


@pytest.mark.parametrize(
    ("variables", "cores"),
    [
        ({}, 64),
        ({"SLURM_CPUS_ON_NODE": "8"}, 8),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "2"}, 2),
        ({"SLURM_CPUS_ON_NODE": "128", "SLURM_CPUS_PER_TASK": ""}, 64),
        ({"SLURM_CPUS_PER_TASK": "2", "CNNSIM_THREADS": "5"}, 5),
    ],
)
def test_threads_follow_a_slurm_job(machine, monkeypatch, variables, cores):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert available_threads() == cores


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            f"0::/{JOB}/step_0",
            {
                f"{JOB}/step_0/memory.max": "max",
                f"{JOB}/memory.max": 500 * MIB,
                f"{JOB}/memory.current": 450 * MIB,
                f"{JOB}/memory.stat": f"anon {300 * MIB}\nactive_file {50 * MIB}\ninactive_file {100 * MIB}",
            },
        ),
        (
            "4:memory:/docker/abc\n0::/",
            {
                "memory/memory.limit_in_bytes": 500 * MIB,
                "memory/memory.usage_in_bytes": 450 * MIB,
                "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {150 * MIB}",
            },
        ),
    ],
)
def test_free_memory_is_the_limit_less_what_cannot_be_reclaimed(machine, membership, files):
    machine(membership, files)
    memory.require(200 * MIB, "this", "ask for more")
    with pytest.raises(ValueError, match=r"0\.2 GB are free"):
        memory.require(200 * MIB + 1, "this", "ask for more")


@pytest.mark.parametrize("variables", [{"MEM_PER_NODE": 1}, {"MEM_PER_CPU": 0.25}])
def test_free_memory_follows_a_slurm_job(machine, monkeypatch, variables):
    limit = psutil.Process().memory_info().rss // MIB + 200
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    for name, share in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(int(limit * share)))
    assert resources.free_memory() == pytest.approx(200 * MIB, rel=0.1)


def test_a_slurm_job_with_no_memory_limit_has_the_machines(machine, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert resources.free_memory() == pytest.approx(psutil.virtual_memory().available, rel=0.5)
