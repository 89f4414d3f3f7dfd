"""Checks and converts the numbers that users pass. Each error names the argument, given as `name`."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
_FLOAT = np.dtype(float)


def finite(value: Any, name: str) -> Array:
    """`value` as a float64 array with no NaN, infinity or mask. It is copied only if its type differs."""
    array = value if type(value) is np.ndarray and value.dtype is _FLOAT else _as_floats(value, name)
    good = np.isfinite(array)
    if np.count_nonzero(good) < good.size:
        first = tuple(int(i) for i in np.argwhere(~good)[0])
        where = f" at {first} ({good.size - good.sum()} in all)" if first else ""
        raise ValueError(f"{name}: must be finite, got {'NaN' if np.isnan(array[first]) else 'inf'}{where}")
    return array


def _as_floats(value: Any, name: str) -> Array:
    if hasattr(value, "dask"):
        # NumPy would drop the masks of its chunks.
        value = value.compute()
    if _masked(value):
        raise ValueError(f"{name}: has masked entries; fill them first")
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError
        return array.astype(float, copy=False)
    except (TypeError, ValueError):
        raise ValueError(f"{name}: expected real numbers in a regular array, got {value!r:.60}") from None


def _masked(value: Any) -> bool:
    """Whether any entry is masked. NumPy drops the masks of arrays that it finds in a list."""
    if isinstance(value, list | tuple):
        return any(_masked(item) for item in value if not isinstance(item, float | int))
    return hasattr(value, "mask") and bool(np.ma.is_masked(value))


def aligned(shape: Shape) -> Array:
    """An empty array. A large one starts on a 64-byte cache line, so that compiled code reads it faster."""
    if (size := math.prod(shape)) < 1000:
        return np.empty(shape)
    raw = np.empty(size + 8)
    return raw[-raw.ctypes.data % 64 // 8 :][:size].reshape(shape)


def frozen(value: ArrayLike, name: str) -> Array:
    """A read-only copy of `value`, so that a model cannot change after it has been checked."""
    source = finite(value, name)
    array = aligned(source.shape)
    array[...] = source
    array.flags.writeable = False
    return array


def number(value: Any, name: str) -> float:
    """`value` as one finite float."""
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    array = finite(value, name)
    if array.ndim:
        raise ValueError(f"{name}: expected one number, got shape {array.shape}")
    return float(array)


def positive(value: Any, name: str) -> float:
    """`value` as one finite float above zero."""
    if (result := number(value, name)) <= 0:
        raise ValueError(f"{name}: must be positive, got {result:g}")
    return result


def not_negative(value: Any, name: str) -> float:
    """`value` as one finite number that is zero or more."""
    if (result := number(value, name)) < 0:
        raise ValueError(f"{name}: cannot be negative, got {result:g}")
    return result


def tolerance(value: Any) -> float:
    """`value` as a relative tolerance that float64 can meet."""
    if not 1e-14 <= (result := number(value, "rtol")) < 1:
        raise ValueError(f"rtol: must be at least 1e-14 and below 1, got {result:g}")
    return result


def count(value: Any, name: str, least: int = 0) -> int:
    """`value` as a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name}: expected a whole number of at least {least}, got {value!r}")
    return int(value)
