"""Command output: checks on output paths, array files, progress bars and printed results."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnnsim.io.atomic import check_folder, replacing

if TYPE_CHECKING:
    from cnnsim.model.values import Array

#: Output formats that can hold any value. The others hold grey levels from 0 to 1.
EXACT = (".npy", ".csv", ".txt", ".tif", ".tiff")


def check_output(path: Path | None, inputs: Iterable[Path], suffixes: Sequence[str] = ()) -> None:
    """Raise ``ValueError`` if `path` cannot be written, lacks one of `suffixes`, or is one of `inputs`."""
    if path is None:
        return
    # Resolve first, because a path such as a/../b may pass through a folder that does not exist.
    target = path.resolve()
    if target.is_dir():
        raise ValueError(f"{path}: is a folder; name a file to write")
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: the output's name must end in one of {', '.join(suffixes)}")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path}: is not an ordinary file; name a file to write")
    if target.exists() and any(target.samefile(source) for source in inputs):
        raise ValueError(f"{path}: is an input of this run and would be overwritten; choose another output")
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        raise ValueError(f"{path}: cannot be written, because {folder} is a file")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"{path}: cannot be written, because {folder} is read-only")


def check_output_folder(folder: Path | None, kind: str, names: Sequence[str], inputs: Sequence[Path]) -> None:
    """Raise ``ValueError`` if writing `names` in `folder` would fail or overwrite a user's file."""
    if folder is None:
        return
    for name in names:
        check_output(folder / name, inputs)
    check_folder(folder, kind, names)


def check_distinct(output: Path | None, other: Path | None, option: str) -> None:
    """Raise ``ValueError`` if ``--output`` and another `option` name the same file."""
    if output and other and same_file(output, other):
        raise ValueError(f"{other}: is named by both --output and {option}; give each its own file")


def same_file(first: Path, second: Path) -> bool:
    """Return whether two paths name the same file, ignoring case as Windows and macOS do."""
    return str(first.resolve()).casefold() == str(second.resolve()).casefold()


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[float | str], None] | None]:
    """Show a progress bar on a terminal, and yield a callback for the fraction done or a new label."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        # With no total the bar pulses, which suits work that does not report its progress.
        task = bar.add_task(escape(label), total=None)
        yield (
            lambda news: (
                bar.update(task, description=escape(news))
                if isinstance(news, str)
                else bar.update(task, completed=news, total=1)
            )
        )


def report(results: Mapping[str, Any], as_json: bool, text: object = None) -> None:
    """Print `results` as JSON, or else `text`. The default text lists the results that are not ``None``."""
    if as_json or text is not None:
        print(json.dumps(results, indent=2, default=str) if as_json else text)
        return
    width = max(map(len, results))
    for name, value in results.items():
        if value is not None:
            shown = " x ".join(map(str, value)) if isinstance(value, tuple) else value
            print(f"{name:{width}}  {format(value, '.6g') if isinstance(value, float) else shown}")


def write_array(path: Path, array: "Array", *, bits: int | None = None) -> "Array":
    """Write `array` in the format of `path`'s suffix. Return it, or the stored copy of a Dask array.

    Masked values become NaN, or no-data pixels in a TIFF. Other images keep the values under the mask.
    """
    import numpy as np

    from cnnsim.io.arrays import is_store, read_store, write_store
    from cnnsim.io.images import TIFF, write_image

    suffix = path.suffix.lower()
    if is_store(path):
        from cnnsim.edges.nodata import filled_with

        write_store(path, filled_with(array, np.nan))
        array = read_store(path)
    elif suffix == ".npy":
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.save(file, np.ma.filled(array, np.nan))
    elif suffix in (".csv", ".txt"):
        with replacing(path) as temporary:
            np.savetxt(
                temporary,
                np.ma.filled(array, np.nan),
                # Write 0.0 rather than 0, so that the first row is not read back as column numbers.
                fmt="%s" if array.dtype.kind == "f" else "%d",
                delimiter="," if suffix == ".csv" else " ",
            )
    else:
        data = np.ma.getdata(array)
        shown = suffix not in TIFF and np.ma.is_masked(array) and 0 <= data.min() <= data.max() <= 1
        write_image(path, data if shown else array, bits=bits)
    return array
