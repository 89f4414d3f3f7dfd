"""What commands write: checked paths, progress, and figures for people or programs."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.io.atomic import check_folder

if TYPE_CHECKING:
    from cnnsim.model.values import Array

#: Outputs that keep any value; the others hold grey levels from 0 to 1.
EXACT = (".npy", ".csv", ".txt", ".tif", ".tiff")
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]


def check_output(path: Path, inputs: Iterable[Path], suffixes: Sequence[str] = ()) -> None:
    """Refuse, before any work is done, a file that cannot be written or that is one of `inputs`."""
    # As it will be written: a path may lead through folders that do not exist.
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


def check_output_folder(folder: Path, kind: str, names: Sequence[str], inputs: Sequence[Path]) -> None:
    """Refuse, before any work is done, a folder where writing `names` would fail or lose a file."""
    for name in names:
        check_output(folder / name, inputs)
    check_folder(folder, kind, names)


def same_file(first: Path, second: Path) -> bool:
    """Whether two outputs would be one file, here or where letter case does not count."""
    return str(first.resolve()).casefold() == str(second.resolve()).casefold()


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[float], None] | None]:
    """Yield a callback that shows the share done as a bar, or ``None`` away from a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        # With no total the bar pulses, which suits work that never reports.
        task = bar.add_task(escape(label), total=None)
        yield lambda share: bar.update(task, completed=share, total=1)


def report(figures: Mapping[str, Any], as_json: bool) -> None:
    """Print `figures` as JSON, or one to a line; those that are ``None`` appear in JSON only."""
    if as_json:
        print(json.dumps(figures, indent=2))
        return
    width = max(map(len, figures))
    for name, value in figures.items():
        if value is not None:
            text = " x ".join(map(str, value)) if isinstance(value, tuple) else value
            print(f"{name:{width}}  {text:{'.6g' if isinstance(value, float) else ''}}")


def write_array(path: Path, array: "Array", *, bits: int | None = None) -> "Array":
    """Write `array` as the suffix of `path` says, and return it: if it was lazy, as it is now stored.

    Masked values become NaN, or a TIFF's no data. In other images they keep the fill that they had.
    """
    import numpy as np

    from cnnsim.io.arrays import is_store, read_store, write_store
    from cnnsim.io.atomic import replacing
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
                # A float keeps its point, so that a first 0 is not taken for a column's number.
                fmt="%s" if array.dtype.kind == "f" else "%d",
                delimiter="," if suffix == ".csv" else " ",
            )
    else:
        data = np.ma.getdata(array)
        shown = suffix not in TIFF and np.ma.is_masked(array) and 0 <= data.min() <= data.max() <= 1
        write_image(path, data if shown else array, bits=bits)
    return array
