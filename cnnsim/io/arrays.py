"""One reader for every array: images, NumPy and MATLAB files, and text."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnsim.io import images
from cnnsim.io.atomic import PathLike
from cnnsim.io.reading import check_size, decoding, reading
from cnnsim.io.tables import parse_table
from cnnsim.io.text import read_text
from cnnsim.model.values import Array, finite

MAX_TEXT_BYTES = 250_000_000
_SPREADSHEETS = (".xls", ".xlsx", ".ods", ".numbers")


def read_array(
    path: PathLike, *, signed: bool = False, variable: str | None = None, allow_nan: bool = False
) -> Array:
    """Read an array of finite float64 from an image, a ``.npy``, ``.npz`` or ``.mat`` file, or text.

    Text and MATLAB files have no 1-D arrays, so their single row or column is read as one.

    Parameters
    ----------
    path
        The suffix tells the kind; an unknown one means text.
    signed
        Read an image as -1..1 with black = +1. Other files hold the values themselves.
    variable
        The array to take from a ``.mat`` or ``.npz`` file that holds several.
    allow_nan
        Give NaN where a TIFF, NumPy or MATLAB file has no data, instead of refusing the file.
    """
    return as_read(path, read_stored(path, signed=signed, variable=variable, allow_nan=allow_nan))


def as_read(path: PathLike, stored: Any) -> Array:
    """What `read_array` makes of the array that `read_stored` gives."""
    array = dense(stored)
    always_2d = not is_image(path) and Path(path).suffix.lower() not in (".npy", ".npz")
    return array.ravel() if always_2d and array.ndim == 2 and 1 in array.shape else array


def read_stored(
    path: PathLike,
    *,
    signed: bool = False,
    variable: str | None = None,
    allow_nan: bool = False,
    masks: bool = False,
    in_study: bool = False,
) -> Any:
    """As `read_array`, but rows and columns stay 2-D and a sparse matrix stays sparse.

    With `masks`, Booleans and NumPy's integers keep their type. Text and MATLAB files do not tell integers
    from floats, so their numbers become integers if all are 0 or 1.
    """
    suffix = Path(path).suffix.lower()
    if variable is not None and suffix not in (".mat", ".npz"):
        raise ValueError(f"{path}: only .mat and .npz files have variables, got variable = {variable!r}")
    if is_image(path):
        return images.read_image(path, signed=signed, allow_nan=allow_nan)
    with reading(path) as file:
        if suffix == ".mat":
            array = _matlab(file, variable)
        elif suffix in (".npy", ".npz"):
            array = _numpy(file, variable)
        else:
            array = _text(file, allow_nan, in_study)
        if hasattr(array, "toarray"):
            finite(array.data, "values")
            if not masks:
                return array.astype(float, copy=False)
            check_size(array.shape)
            array = array.toarray()
        if array.dtype.kind not in "biuf" or not array.size:
            raise ValueError(f"expected real numbers, got {array.size} values of type {array.dtype}")
        check_size(array.shape)
        if masks and (array.dtype == bool or (suffix in (".npy", ".npz") and array.dtype.kind != "f")):
            return np.array(array)
        if masks and suffix not in (".npy", ".npz") and np.isin(array, (0, 1)).all():
            return array.astype(np.int8)
        # A copy, so that no map of the file outlives the call.
        return images.check_values(np.array(array, float, order="C"), "values", allow_nan=allow_nan)


def is_image(path: PathLike) -> bool:
    """Whether `path` is read as an image."""
    return Path(path).suffix.lower() in images.SUFFIXES


def dense(array: Any) -> Array:
    """`array`, filled in if it is sparse."""
    if hasattr(array, "toarray"):
        check_size(array.shape)
        array = array.toarray()
    return np.asarray(array, float)


def _text(file: Path, allow_nan: bool, in_study: bool) -> Array:
    if file.suffix.lower() in _SPREADSHEETS:
        raise ValueError("is a spreadsheet; save the sheet as CSV")
    if (size := file.stat().st_size) > MAX_TEXT_BYTES:
        raise ValueError(f"has {size:,} bytes and a text table may have {MAX_TEXT_BYTES:,}; save it as .npy")
    return parse_table(read_text(file), allow_nan=allow_nan, in_study=in_study)


def _numpy(file: Path, variable: str | None) -> Any:
    kind = "a NumPy file of numbers"
    if file.suffix.lower() == ".npy":
        with decoding(kind):
            # Mapped, so that the size is known before anything is read.
            return np.lib.format.open_memmap(file, mode="r")
    with contextlib.ExitStack() as stack:
        with decoding(kind):
            archive = stack.enter_context(np.lib.npyio.NpzFile(stack.enter_context(file.open("rb"))))
        name = _choose(archive, variable)
        with decoding(kind):
            return np.asarray(archive[name])


def _matlab(file: Path, variable: str | None) -> Any:
    from scipy.io import loadmat, whosmat

    with file.open("rb") as stream:
        if stream.read(10) == b"MATLAB 7.3":
            raise ValueError("is in MATLAB's format 7.3; save it with save(..., '-v7')")
        stream.seek(0)
        with decoding("a binary MATLAB file"):
            stored = loadmat(stream, spmatrix=False)
            logical = [name for name, _, kind in whosmat(stream) if kind == "logical"]
    arrays = {name: value for name, value in stored.items() if not name.startswith("__")}
    name = _choose(arrays, variable)
    # SciPy gives a logical array as bytes.
    return arrays[name].astype(bool) if name in logical else arrays[name]


def _choose(arrays: Mapping[str, Any], variable: str | None) -> str:
    if variable is None and len(arrays) == 1:
        return next(iter(arrays))
    if variable is None or variable not in arrays:
        problem = "save one alone, or choose one as `variable`" if variable is None else f"not {variable!r}"
        raise ValueError(f"holds the arrays {list(arrays)}; {problem}")
    return variable
