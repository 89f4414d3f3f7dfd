"""The back ends that evaluate a network for the solvers.

Solvers use only `Backend`, `Sweeper` and the step control. A new back end is a subclass of `Backend` and a
line in `BACKENDS`.
"""

import functools
import os
import pkgutil

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.backends.interface import Backend
from cnnsim.model.lattice import Clamp, Lattice
from cnnsim.model.values import Array

BACKENDS = {"cpu": "cnnsim.backends.cpu.backend:CpuBackend", "numpy": "cnnsim.backends.numpy:NumpyBackend"}


def backend() -> Backend:
    """The back end that the environment variable ``CNNSIM_BACKEND`` names; by default the compiled one."""
    return _load(os.environ.get("CNNSIM_BACKEND") or "cpu")


@functools.cache
def _load(name: str) -> Backend:
    if (path := BACKENDS.get(name.lower())) is None:
        raise ValueError(f"CNNSIM_BACKEND: expected one of {', '.join(BACKENDS)}, got {name!r}")
    loaded: Backend = pkgutil.resolve_name(path)()
    return loaded


def correlate(image: Array, kernel: ArrayLike, boundary: str | float = "reflect") -> Array:
    """`scipy.ndimage.correlate` for a kernel of odd lengths. Only a float32 image gives a float32 result."""
    lattice = Lattice(image.shape, boundary)
    outside = np.array([lattice.boundary.state] if isinstance(lattice.boundary, Clamp) else [])
    signal = image.ravel() if image.dtype == np.float32 else image.ravel().astype(float, copy=False)
    total = backend().weighted_sum(lattice, lattice.connect(kernel, "kernel"), signal, outside)
    return total.astype(signal.dtype, copy=False).reshape(image.shape)
