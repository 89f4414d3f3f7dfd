"""What ``cnnsim edges`` and ``cnnsim enhance`` share: their options, and their files."""

import contextlib
import dataclasses
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli.output import check_output

if TYPE_CHECKING:
    from cnnsim.model.values import Array

Input = Annotated[
    Path | None,
    typer.Argument(
        metavar="FILE",
        help="An image, or an array (.npy, .mat, text, .zarr) of 1 or 2 axes.",
        show_default=False,
    ),
]
Method = Annotated[str, typer.Option(metavar="NAME", help="One of those that --list shows.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="An option of the method; repeatable.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler for a Zarr array, as tcp://HOST:8786.")
]
Listing = Annotated[bool, typer.Option("--list", help="List the methods and their options, and stop.")]

#: Outputs that keep any value; the others hold grey levels from 0 to 1.
EXACT = (".npy", ".csv", ".txt", ".tif", ".tiff")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def settings(assignments: Iterable[str] | None) -> dict[str, Any]:
    """The options that ``--set`` gave. Names that differ only in spelling count as the same."""
    options: dict[str, Any] = {}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set: expected NAME=VALUE, got {assignment!r}")
        if (name := name.strip().lower().replace("-", "_")) in options:
            raise ValueError(f"--set: {name} is given twice")
        if name == "method":
            raise ValueError("--set: the method is no option of its own; use --method")
        options[name] = _value(text.strip())
    return options


def _value(text: str) -> Any:
    if "," in text or text.startswith("["):
        return tuple(_value(part.strip()) for part in text.strip("[]()").split(",") if part.strip())
    if re.fullmatch(r"[-+]?\d+", text):
        return int(text)
    try:
        return float(text)
    except ValueError:
        return _WORDS.get(text.lower(), text)


def list_methods(names: Iterable[str], build: Callable[[str], Any], as_json: bool) -> None:
    """Print each method with its summary and the defaults of its options."""
    methods: dict[str, Any] = {}
    for name in names:
        method = build(name)
        methods[name] = {
            "summary": method.__doc__.splitlines()[0].replace("`", ""),
            "options": _options(method),
        }
    if as_json:
        print(json.dumps(methods, indent=2, default=str))
        return
    for name, entry in methods.items():
        print(name)
        options = " ".join(f"{option}={_typed(value)}" for option, value in entry["options"].items())
        for text in (entry["summary"], options):
            print(textwrap.indent(textwrap.fill(text, 106, break_on_hyphens=False), "    "))


def _options(method: Any) -> dict[str, Any]:
    """The fields of `method`; those of a method inside it are named as in ``base.radius``."""
    options: dict[str, Any] = {}
    for field in (field for field in dataclasses.fields(method) if field.init):
        if dataclasses.is_dataclass(value := getattr(method, field.name)):
            options |= {f"{field.name}.{name}": inner for name, inner in _options(value).items()}
        else:
            options[field.name] = value
    return options


def _typed(value: Any) -> str:
    return ",".join(map(_typed, value)) if isinstance(value, tuple) else str(value).lower()


@contextlib.contextmanager
def on_cluster(file: Path | None, scheduler: str | None) -> Iterator[None]:
    """Inside the block, a Zarr `file` is worked on by the cluster at `scheduler`, if there is one."""
    from cnnsim.cli.cluster import connected
    from cnnsim.io.stores import is_store

    if scheduler is not None and file and not is_store(file):
        raise ValueError(f"--scheduler: only a Zarr array is shared among workers, got {file}; leave it out")
    if scheduler is None:
        yield
        return
    with connected(scheduler) as client:
        import dask.config

        with dask.config.set(scheduler=client):
            yield


def read(file: Path | None, *outputs: Path | None) -> "tuple[Array, int]":
    """The array in `file` and the bits of its values, once it is known that the `outputs` can be written.

    Unless it is lazy, it is masked where the file has no data.
    """
    from cnnsim.edges.nodata import with_fills_masked
    from cnnsim.io.arrays import is_image, read_array
    from cnnsim.io.images import SUFFIXES, read_picture
    from cnnsim.io.stores import check_store, is_store, read_store

    if file is None:
        raise ValueError("missing FILE: name an image or an array file (see --help)")
    paths = list(filter(None, outputs))
    for path in paths:
        if is_store(path) != is_store(file):
            raise ValueError(
                f"{path}: the output's name ends in .zarr if the input is one, and only then; got {file}"
            )
    if is_store(file):
        lazy: Array = read_store(file)
        for k, path in enumerate(paths):
            check_store(path, file, *paths[:k])
        return lazy, 32
    array, white, bits = (
        read_picture(file, allow_nan=True) if is_image(file) else (read_array(file, allow_nan=True), 1, 32)
    )
    for path in paths:
        check_output(path, [file], list(dict.fromkeys((*SUFFIXES, *EXACT))))
        if is_image(path) and array.ndim == 1:
            raise ValueError(f"{path}: an image needs a 2-D array, not {array.shape}; write a .npy or .csv")
    return with_fills_masked(array, white), bits


def no_data(array: "Array") -> dict[str, int]:
    """For a report: how many pixels are masked in what `read` gave, if any."""
    import numpy as np

    return {"no_data": int(array.mask.sum())} if isinstance(array, np.ma.MaskedArray) else {}


def write(path: Path, array: "Array", *, bits: int | None = None) -> "Array":
    """Write `array` as the suffix of `path` says, and return it: if it was lazy, as it is now stored.

    Masked values become NaN, or a TIFF's no data. In other images they keep the fill that they had.
    """
    import numpy as np

    from cnnsim.io.atomic import replacing
    from cnnsim.io.decoders import TIFF
    from cnnsim.io.images import write_image
    from cnnsim.io.stores import is_store, read_store, write_store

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
