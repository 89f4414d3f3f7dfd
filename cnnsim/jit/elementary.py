"""Exponentials that vectorise, which those of the C library do not. Accurate to a few roundings."""

import math
from typing import Any

import numpy as np

from cnnsim.jit.primitives import inline

# ln 2 in two parts; the first has enough trailing zeros that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Adding this rounds to a whole number and leaves it in the lowest bits.
_ROUND = 1.5 * 2.0**52
_TAYLOR = np.array([1 / math.factorial(k) for k in range(13, 1, -1)])
_LEAST, _MOST = -708.0, 709.0


@inline
def _split(x: float) -> Any:
    """2**k and exp(r) - 1, where x = k ln 2 + r."""
    x = _LEAST if x < _LEAST else _MOST if x > _MOST else x
    rounded = x * (1 / math.log(2)) + _ROUND
    k = rounded - _ROUND
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    series = 0.0
    for j in range(12):
        series = series * r + _TAYLOR[j]
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return power, r + r * r * series


@inline
def exp(x: float) -> Any:
    """e**x."""
    power, rest = _split(np.float64(x))
    return 0.0 if x < _LEAST else np.inf if x > _MOST else power * rest + power


@inline
def expm1(x: float) -> Any:
    """e**x - 1."""
    power, rest = _split(np.float64(x))
    return np.inf if x > _MOST else power * rest + (power - 1)


@inline
def tanh(x: float) -> Any:
    """The hyperbolic tangent."""
    power, rest = _split(2 * np.float64(x))
    grown = power * rest + (power - 1)
    return grown / (grown + 2)
