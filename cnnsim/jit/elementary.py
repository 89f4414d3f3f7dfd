"""Exponentials and a logarithm that vectorise, unlike the C library's. Accurate to a few roundings."""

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
# The series of (2 atanh(s) - 2 s) / s**3, in powers of s**2.
_ATANH = np.array([2 / k for k in range(21, 1, -2)])
_SQRT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))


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


@inline
def log(x: float) -> Any:
    """The natural logarithm, from x = 2**k (1 + s) / (1 - s) with ``|s| < 0.18``."""
    subnormal = x < 2.0**-1022
    bits = np.float64(x * 2.0**54 if subnormal else x).view(np.int64)
    power = (bits - _SQRT_HALF_BITS) >> 52
    excess = np.int64(bits - (power << 52)).view(np.float64) - 1
    s, k = excess / (excess + 2), np.float64(np.int32(power)) - (54.0 if subnormal else 0.0)
    square, series = s * s, 0.0
    for j in range(10):
        series = series * square + _ATANH[j]
    result = k * _LN2_HIGH + (excess - (s * (excess - square * series) - k * _LN2_LOW))
    return np.inf if x == np.inf else result if x > 0 else -np.inf if x == 0 else np.nan


@inline
def finite(x: float) -> Any:
    """`x`, or zero if it is infinite or not a number."""
    return x if abs(x) < np.inf else 0.0
