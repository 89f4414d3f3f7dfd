"""Read arrays from images, NumPy, MATLAB and text files, and read and write Zarr arrays in chunks."""

import contextlib
import re
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cnnsim.io import images
from cnnsim.io.atomic import PathLike, temporary_prefix
from cnnsim.io.reading import check_size, decoding, read_text, reading
from cnnsim.io.tables import parse_table
from cnnsim.model.values import Array, finite

MAX_TEXT_BYTES = 250_000_000
_SPREADSHEETS = (".xls", ".xlsx", ".ods", ".numbers")


def read_array(
    path: PathLike, *, signed: bool = False, variable: str | None = None, allow_nan: bool = False
) -> Array:
    """Read an array from an image, a ``.npy``, ``.npz`` or ``.mat`` file, or a text table.

    Parameters
    ----------
    path
        The suffix gives the format. A file with any other suffix is read as text.
    signed
        Read an image as -1..1 with black = +1, instead of 0..1 with white = 1. Other files are not scaled.
    variable
        The name of the array to read from a ``.mat`` or ``.npz`` file that holds several.
    allow_nan
        Return NaN where the file has no data, instead of raising an error.

    Returns
    -------
    numpy.ndarray
        Values of type float64. A single row or column of a text or MATLAB file becomes a 1-D array.

    Raises
    ------
    ValueError
        If the file is missing, damaged, ambiguous or too large, or a value is not a finite real number.
    """
    return as_read(path, read_stored(path, signed=signed, variable=variable, allow_nan=allow_nan))


def as_read(path: PathLike, stored: Any) -> Array:
    """Convert a result of `read_stored` to the dense array that `read_array` returns."""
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
    """Like `read_array`, but a row or column stays 2-D and a sparse matrix stays sparse.

    With `masks`, Booleans and NumPy's integers keep their type. Text and MATLAB files do not distinguish
    integers from floats, so their numbers become integers if all are 0 or 1. `parse_table` explains
    `in_study`.
    """
    suffix = Path(path).suffix.lower()
    if variable is not None and suffix not in (".mat", ".npz"):
        raise ValueError(f"{path}: only .mat and .npz files have variables, got variable = {variable!r}")
    if is_image(path):
        return images.read_image(path, signed=signed, allow_nan=allow_nan)
    with reading(path) as file:
        if suffix == ".mat":
            array = _read_matlab(file, variable)
        elif suffix in (".npy", ".npz"):
            array = _read_numpy(file, variable)
        else:
            array = parse_table(table_text(file), allow_nan=allow_nan, in_study=in_study)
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
        # Copy the array, so that a memory-mapped file is closed on return.
        return images.check_values(np.array(array, float, order="C"), "values", allow_nan=allow_nan)


def is_image(path: PathLike) -> bool:
    """Return whether `path` has the suffix of an image."""
    return Path(path).suffix.lower() in images.SUFFIXES


def dense(array: Any) -> Array:
    """Return `array`, which may be sparse, as a dense array of floats."""
    if hasattr(array, "toarray"):
        check_size(array.shape)
        array = array.toarray()
    return np.asarray(array, float)


def table_text(file: Path) -> str:
    """Return the text of a table. Raise ``ValueError`` if it is a spreadsheet or too large."""
    if file.suffix.lower() in _SPREADSHEETS:
        raise ValueError("is a spreadsheet; save the sheet as CSV")
    if (size := file.stat().st_size) > MAX_TEXT_BYTES:
        raise ValueError(f"has {size:,} bytes, over the limit of {MAX_TEXT_BYTES:,}; save it as .npy")
    return read_text(file)


def _read_numpy(file: Path, variable: str | None) -> Any:
    kind = "a NumPy file of numbers"
    if file.suffix.lower() == ".npy":
        with decoding(kind):
            # Memory-map the file, so that its size can be checked before it is read.
            return np.lib.format.open_memmap(file, mode="r")
    with contextlib.ExitStack() as stack:
        with decoding(kind):
            archive = stack.enter_context(np.lib.npyio.NpzFile(stack.enter_context(file.open("rb"))))
        name = _choose(archive, variable)
        with decoding(kind):
            return np.asarray(archive[name])


def _read_matlab(file: Path, variable: str | None) -> Any:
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
        problem = "choose one with `variable`" if variable is None else f"none is named {variable!r}"
        raise ValueError(f"holds the arrays {list(arrays)}; {problem}")
    return variable


# The names of an array's metadata and chunk files, in Zarr's formats 3 and 2.
_ZARR_FILE = re.compile(r"zarr\.json|\.zarray|\.zattrs|\.DS_Store|c|(c[./])?\d+([./]\d+)*")


def is_store(path: Path) -> bool:
    """Return whether `path` ends in ``.zarr`` or is a folder with Zarr metadata."""
    return path.suffix.lower() == ".zarr" or any((path / name).is_file() for name in ("zarr.json", ".zarray"))


def read_store(path: Path) -> Any:
    """Open the Zarr array in the folder `path` as a Dask array."""
    try:
        import dask.array as da
        import zarr
    except ImportError:
        raise ValueError(f"{path}: a Zarr array needs Dask and Zarr: pip install 'cnnsim[dask]'") from None
    if not path.exists():
        raise ValueError(f"{path}: there is no such Zarr array")
    try:
        # Use an absolute path, because workers may have another working directory.
        array = zarr.open_array(path.resolve(), mode="r")
    except (ValueError, KeyError, TypeError, OSError):
        raise ValueError(f"{path}: is not a Zarr array; in a group, name the array's own folder") from None
    return da.from_zarr(array)  # type: ignore[no-untyped-call]


def check_store(path: Path, *others: Path) -> None:
    """Raise ``ValueError`` if `path` overlaps one of `others`, or holds anything but a Zarr array."""
    target = path.resolve()
    for other in others:
        if target.is_relative_to(other.resolve()) or other.resolve().is_relative_to(target):
            raise ValueError(
                f"{path}: would overwrite {other}, which this run also uses; choose another output"
            )
    if target.exists():
        try:
            read_store(path)
        except ValueError:
            raise ValueError(f"{path}: exists and is not a Zarr array; choose another output") from None
        for file in target.rglob("*"):
            if not _ZARR_FILE.fullmatch(name := file.relative_to(target).as_posix()):
                raise ValueError(f"{path}: also holds {name}, which would be lost; choose another output")


def write_store(path: Path, array: Any) -> None:
    """Compute a Dask `array` into a temporary Zarr array, and then rename that to `path`."""
    import zarr

    target = path.resolve()
    new = target.with_name(temporary_prefix(target.parent) + secrets.token_hex(8))
    # Between the two renames this is the only complete array. It has no temporary prefix, so that a later
    # run does not delete it.
    old = target.with_name(f".{target.name}.{secrets.token_hex(4)}.old")
    try:
        store = zarr.create_array(new, shape=array.shape, chunks=array.chunksize, dtype=array.dtype)
        array.rechunk(store.chunks).store(store, lock=False)
        # A folder cannot be renamed onto one that is not empty.
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        elif old.exists() and not new.exists():
            old.rename(new)
        shutil.rmtree(new, ignore_errors=True)
