"""The cache of machine code saves time when it can, and never stops a run."""

import resource
import sys

import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target

from cnnsim.jit import cache

SOURCE = """
from cnnsim.jit.cache import cached_cfunc, cached_jit

@cached_cfunc("float64(float64)")
def half(x):
    return x / 2

@cached_jit
def double(x):
    return 2 * x
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Load `SOURCE` as a new process would, check its results, and count the functions not compiled again."""
    monkeypatch.setenv("CNNSIM_CACHE", str(tmp_path))

    def hits(x=3.25):
        module = cache.load(SOURCE)
        try:
            assert (module.half.ctypes(3), module.double(x)) == (1.5, 2 * x)
        finally:
            del sys.modules[module.__name__]
        return module.half.cache_hits + module.double.stats.cache_hits.total()

    return hits


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:999] + bytes(len(data) - 999)],
    ids=["empty", "truncated", "zeroed"],
)
def test_a_damaged_entry_is_compiled_again_and_replaced(run, tmp_path, damage):
    assert run() == 0
    for path in tmp_path.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [0, 2]


def test_a_run_goes_on_when_no_more_can_be_written(run, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        hits = run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (hits, list(tmp_path.iterdir())) == (0, [])


def test_each_signature_has_its_own_entry(run):
    assert [run(3.25), run(np.float32(3.25)), run(3.25), run(np.float32(3.25))] == [0, 1, 2, 2]


def test_machines_that_share_a_folder_keep_their_own_entries(run, monkeypatch):
    assert run() == 0
    codegen = cpu_target.target_context.codegen()
    triple, _, features = codegen.magic_tuple()
    other_processor = (codegen, "magic_tuple", lambda: (triple, "other", features))
    for change in [(numba, "__version__", "0.1"), other_processor]:
        with monkeypatch.context() as other:
            other.setattr(*change)
            assert [run(), run()] == [0, 2]
    assert run() == 2
