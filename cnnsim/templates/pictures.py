"""Checks the pictures that a template runs on, and converts masks to +1 and -1."""

from typing import Any

import numpy as np

from cnnsim import memory
from cnnsim.model.values import Array, finite
from cnnsim.templates.template import Template

_FLOAT = np.dtype(float)


def signed(picture: Any, name: str, grey: bool = False) -> Array:
    """Contiguous float64, with a mask as +1 and -1. A float64 array is not checked for NaN or infinity.

    A mask is an array of Booleans or, unless it is `grey`, of integers that are all 0 or 1.
    """
    if type(picture) is np.ndarray and picture.dtype is _FLOAT:
        levels: Array = picture if picture.flags.carray else picture.copy()
    else:
        if np.ma.is_masked(picture):
            finite(picture, name)
        if (array := np.asarray(picture)).dtype == bool or (not grey and _is_integer_mask(array, name)):
            levels = memory.allocate(8 * array.size).view(float).reshape(array.shape)
            levels[...] = array.astype(np.int8) * 2 - 1
            return levels
        levels = np.array(finite(picture, name), order="C")
    if not grey and levels.ndim and levels.size and levels.item(0) in (0, 1, 255):
        _refuse_two_levels(levels.ravel(), name)
    return levels


def _is_integer_mask(array: Array, name: str) -> bool:
    if array.dtype.kind not in "iu" or not array.ndim or not array.size:
        return False
    if (peak := array.max()) > 1 and array.dtype.kind == "u":
        raise ValueError(
            f"{name}: has unsigned integers up to {peak}, and a picture lies in -1..1; "
            "give a mask as Booleans, or scale an image as read_image(path, signed=True) does"
        )
    return bool(peak <= 1 and array.min() >= 0)


def _refuse_two_levels(values: Array, name: str) -> None:
    """Refuse 0 and 1 as floats, or 0 and 255: either may be black, or the 0 may be grey."""
    # A few values are enough to clear nearly every picture.
    if not set(values[:: values.size // 16 + 1].tolist()) <= {0, 1, 255} or values.min() != 0:
        return
    if (peak := values.max()) in (1, 255) and ((values == 0) | (values == peak)).all():
        raise ValueError(
            f"{name}: holds only 0 and {peak:g}, but white is -1 and 0 is mid-grey; give Booleans with True "
            "for black or, if these grey levels are meant, pass grey=True (--grey on the command line)"
        )


def start_picture(x0: Any, name: str, grey: bool = False) -> Array:
    """`signed`, for a start, in which zeros are usual as numbers."""
    levels = signed(x0, name, grey)
    if not grey and (array := np.asarray(x0)).dtype.kind == "i" and array.ndim and not array.any():
        raise ValueError(
            f"{name}: is all 0, which may be a white mask or a start at 0; give the one number -1 or 0"
        )
    return levels


def bias_map(bias: Any, name: str, grey: bool = False, *, picture: bool = False) -> Array:
    """`signed`, for a bias. Its 0 adds nothing, unless it is unsigned or the template takes a `picture`."""
    return finite(signed(bias, name, grey or not (picture or np.asarray(bias).dtype.kind == "u")), name)


def frozen_cells(frozen: Any) -> Array:
    """Where `frozen` is true or above 0."""
    return finite(signed(frozen, "frozen", grey=True), "frozen") > 0


def run_pictures(
    templates: list[Template], u: Any, x0: Any, bias: Any, frozen: Any, grey: bool
) -> tuple[Array, Any, Any, Any]:
    """The input, the start, and any bias map and frozen cells, from the arguments of `apply` or `clock`.

    The input's values are not checked, because the compiled code does that as it reads them.
    """
    u = signed(u, "u", grey)
    if u.ndim != 2 or not u.size:
        checked_input(u)
    for template in templates:
        template.require(bias=bias, frozen=frozen)
    start = templates[0].start(u, None if x0 is None else start_picture(x0, "x0", grey))
    if bias is not None:
        bias = bias_map(bias, "bias", grey, picture=any("bias" in template.needs for template in templates))
    return u, start, bias, None if frozen is None else frozen_cells(frozen)


def checked_input(u: Array) -> Array:
    """The `signed` picture `u`, which must be 2-D and lie in -1..1."""
    finite(u, "u")
    if u.ndim != 2 or not u.size:
        raise ValueError(f"u: expected a 2-D picture, got shape {u.shape}")
    if (peak := np.abs(u).max()) > 1:
        raise ValueError(
            f"u: must lie in -1..1, got a magnitude of {peak:g}; read_image(path, signed=True) scales it"
        )
    return u
