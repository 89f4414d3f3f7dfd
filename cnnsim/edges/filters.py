"""The local operations that the detectors and enhancers are built from."""

import functools
import math
from collections.abc import Callable

import numpy as np
import sympy

from cnnsim.model.cells import Shunting
from cnnsim.model.values import Array


@functools.cache
def steady_state_formula() -> str:
    """Python source for the state of a `Shunting` cell, in terms of ``u``, ``decay`` and ``inhibition``.

    It is the cell's discrete map without the special case for 0 / 0, so the decay must be positive.
    """
    equation = Shunting().equation
    assert equation.discrete_map
    return str(sympy.pycode(equation.discrete_map[0].subs(equation.input, sympy.Symbol("u", positive=True))))


@functools.cache
def steady_state() -> Callable[[Array, Array | float, Array], Array]:
    """`steady_state_formula` as a NumPy function of ``(u, decay, inhibition)``, which keeps float32."""
    return sympy.lambdify(["u", "decay", "inhibition"], steady_state_formula())  # type: ignore[no-any-return]


def safe_scale(peak: float) -> float:
    """A power of two to divide by, so that the squares of values near `peak` fit a float. Usually 1."""
    return 1.0 if not peak or 1e-100 < peak < 1e100 else math.ldexp(0.5, math.frexp(peak)[1])


def extremes(u: Array, radius: int) -> tuple[Array, Array]:
    """The minimum and the maximum of the square window around each pixel."""
    low = high = np.pad(u, radius, mode="edge")
    for axis in range(u.ndim):
        low, high = _running(np.minimum, low, radius, axis), _running(np.maximum, high, radius, axis)
    return low, high


def running_maximum(values: Array, radius: int, axis: int) -> Array:
    """The maximum of the `values` within `radius` along `axis`."""
    radius = min(radius, values.shape[axis])
    margins = [(radius, radius) if k == axis else (0, 0) for k in range(values.ndim)]
    return _running(np.maximum, np.pad(values, margins, mode="edge"), radius, axis)


def _running(extreme: np.ufunc, padded: Array, radius: int, axis: int) -> Array:
    """Each pass doubles the window, which is several times faster than `scipy.ndimage.maximum_filter`."""
    lines, covered = padded.swapaxes(axis, 0), 1
    while shift := min(covered, 2 * radius + 1 - covered):
        lines = extreme(lines[:-shift], lines[shift:])
        covered += shift
    return lines.swapaxes(axis, 0)
