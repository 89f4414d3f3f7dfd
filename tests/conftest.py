import importlib
import os
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import settings

import cnnsim
from cnnsim import spice
from cnnsim.backends import BACKENDS

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"client", "chromium"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("extras")
        if {"torch", "jax"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("frameworks")


def optional_module(name):
    """Skip without the package, except in CI, where its absence must fail."""
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


@pytest.fixture
def torch():
    module = optional_module("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def jax():
    """JAX in double precision, with diffrax installed."""
    module, _ = optional_module("jax"), optional_module("diffrax")
    with module.enable_x64():
        yield module


@pytest.fixture(params=BACKENDS)
def each_backend(request, monkeypatch):
    monkeypatch.setenv("CNNSIM_BACKEND", request.param)


@pytest.fixture
def ngspice():
    """Skip without ngspice, except in CI, where its absence must fail."""
    if not spice.available() and not os.environ.get("CI"):
        pytest.skip("ngspice is not installed")


@pytest.fixture(scope="module")
def chromium():
    """A headless browser. Skip without one, except in CI, where its absence must fail.

    Playwright runs an event loop in this thread, so it must end before other modules' tests begin.
    """
    import browser

    if not browser.find_chromium() and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with browser.launched() as launched:
        yield launched


@pytest.fixture(scope="session")
def pdk_root():
    """The foundry models: under $PDK_ROOT, or where `make test` puts them. In CI their absence must fail."""
    root = Path(os.environ.get("PDK_ROOT") or Path(__file__).parents[1] / ".pdks").absolute()
    if not root.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"there are no foundry models in {root}; `make test` fetches them")
    return root


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def client():
    """A real cluster on loopback, with two worker processes of one thread each."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as made,
    ):
        yield made


@pytest.fixture(scope="session")
def subthreshold_design(pdk_root):
    """A 6×6 array on GF180MCU. Its tables take some seconds to make, and are then cached."""
    kernel = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8
    net = cnnsim.Network(cnnsim.Shunting(0.3), cnnsim.Lattice((6, 6)), inhibition=kernel)
    return spice.design(net, (0, 1), circuit="subthreshold", models=spice.pdk("gf180mcu", pdk_root))
