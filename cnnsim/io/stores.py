"""Zarr arrays on disk, read and written in chunks by Dask."""

import re
import secrets
import shutil
from pathlib import Path
from typing import Any

from cnnsim.io.atomic import temporary_prefix

# The metadata and chunks of an array, in Zarr's formats 3 and 2.
_OWN = re.compile(r"zarr\.json|\.zarray|\.zattrs|\.DS_Store|c|(c[./])?\d+([./]\d+)*")


def is_store(path: Path) -> bool:
    """Whether `path` names a Zarr array, by its suffix or by what it holds."""
    return path.suffix.lower() == ".zarr" or _holds_zarr(path)


def _holds_zarr(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zarray").is_file()


def read_store(path: Path) -> Any:
    """The Zarr array in the folder `path`, as a Dask array."""
    try:
        import dask.array as da
        import zarr
    except ImportError:
        raise ValueError(f"{path}: a Zarr array needs Dask and Zarr: pip install 'cnnsim[dask]'") from None
    if not path.exists():
        raise ValueError(f"{path}: there is no such Zarr array")
    try:
        # Workers need not share this process's working folder.
        array = zarr.open_array(path.resolve(), mode="r")
    except (ValueError, KeyError, TypeError, OSError):
        raise ValueError(f"{path}: is not a Zarr array; in a group, name the array's own folder") from None
    return da.from_zarr(array)  # type: ignore[no-untyped-call]


def check_store(path: Path, *others: Path) -> None:
    """Refuse a `path` whose replacement would destroy anything but an older array, or touch the `others`."""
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
            if not _OWN.fullmatch(name := file.relative_to(target).as_posix()):
                raise ValueError(f"{path}: also holds {name}, which would be lost; choose another output")


def write_store(path: Path, array: Any) -> None:
    """Compute a Dask `array` into a new store, which takes the place of `path` only once it is whole."""
    import zarr

    target = path.resolve()
    new = target.with_name(temporary_prefix(target.parent) + secrets.token_hex(8))
    # Between the two renames this is the only whole array, so no later run may take it for a temporary one.
    old = target.with_name(f".{target.name}.{secrets.token_hex(4)}.old")
    try:
        store = zarr.create_array(new, shape=array.shape, chunks=array.chunksize, dtype=array.dtype)
        array.rechunk(store.chunks).store(store, lock=False)
        # A folder cannot be renamed onto another that holds anything.
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        elif old.exists() and not new.exists():
            old.rename(new)
        shutil.rmtree(new, ignore_errors=True)
