"""What ``cnnsim edges`` and ``cnnsim enhance`` share: their options, and their files.

``cnnsim edges``.

``cnnsim enhance``.
"""

import contextlib
import dataclasses
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli.output import EXACT, Json, check_output, progress, report, same_file, write_array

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

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_settings(assignments: Iterable[str] | None) -> dict[str, Any]:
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
    from cnnsim.io.arrays import is_store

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
    from cnnsim.io.arrays import check_store, is_image, is_store, read_array, read_store
    from cnnsim.io.images import SUFFIXES, read_picture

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


if TYPE_CHECKING:
    from cnnsim.edges.detection import Detector
    from cnnsim.model.values import Array


def edges(
    file: Input = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The map: an image with white edges, or a .npy, .csv or .zarr."),
    ] = None,
    method: Method = "shunting",
    threshold: Annotated[
        float | None,
        typer.Option(help="The strength that an edge must pass (default: chosen for the input)."),
    ] = None,
    settings: Settings = None,
    strength: Annotated[
        Path | None,
        typer.Option(
            help="Also write the strength map: exact in a .npy, .csv, .tif or .zarr, else scaled to white."
        ),
    ] = None,
    scheduler: Scheduler = None,
    listing: Listing = False,
    as_json: Json = False,
) -> None:
    """Find the edges in an image or a signal."""
    import numpy as np

    from cnnsim.edges.detection import METHODS, detect, detector
    from cnnsim.io.arrays import is_store
    from cnnsim.io.atomic import together
    from cnnsim.io.parsing import known
    from cnnsim.model.values import number

    if listing:
        return list_methods(METHODS, detector, as_json)
    options = parse_settings(settings)
    if threshold is not None:
        if "threshold" in options:
            raise ValueError("--threshold and --set both give the threshold; give one of them")
        options["threshold"] = number(threshold, "--threshold")
    if output and strength and same_file(output, strength):
        raise ValueError(f"{strength}: is named by both --output and --strength; give each its own file")
    method = known(method, METHODS, "method")
    find, (image, _) = _detector(method, options), read(file, output, strength)
    with on_cluster(file, scheduler), progress("Detecting"), together() as staged:
        found = detect(image, find)
        if strength and is_store(strength):
            write_array(strength, find.strength(image))
        elif strength:
            values = find.strength(image)
            # A detector marks pixels that no threshold can change with an infinity.
            usual = np.ma.compressed(values[np.isfinite(values)])
            low, high = float(usual.min(initial=0)), float(usual.max(initial=0))
            if strength.suffix.lower() != ".npy":
                values = values.clip(low, high)
            if strength.suffix.lower() not in EXACT:
                values = np.ma.filled(values, 0).clip(0) / (high or 1)
            write_array(staged(strength), values)
        if output:
            found = write_array(output if is_store(output) else staged(output), found)
        marks = int(found.sum())
    figures = {
        "method": method,
        "shape": found.shape,
        "edges": marks,
        "share": marks / found.size,
        **no_data(image),
    }
    report(figures | {"output": output and str(output), "strength": strength and str(strength)}, as_json)


def _detector(method: "str | Detector", options: dict[str, Any]) -> "Detector":
    """As `detector`, where an option such as ``base.radius`` belongs to the detector inside another."""
    from cnnsim.edges.detection import detector

    outer = detector(method, **{name: value for name, value in options.items() if "." not in name})
    inner = {name.removeprefix("base."): value for name, value in options.items() if name.startswith("base.")}
    for name in options:
        if "." in name and not (name.startswith("base.") and hasattr(outer, "base")):
            raise ValueError(f"--set: {type(outer).__name__} has no option {name!r}; see --list")
    return detector(outer, base=_detector(vars(outer)["base"], inner)) if inner else outer


def enhance(
    file: Input = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="An image (.png and .tif keep 16 bits), or a .npy, .csv or .zarr."
        ),
    ] = None,
    method: Method = "shunting",
    settings: Settings = None,
    scheduler: Scheduler = None,
    listing: Listing = False,
    as_json: Json = False,
) -> None:
    """Sharpen the edges of an image or a signal."""
    from cnnsim.edges.enhancement import METHODS, enhancer
    from cnnsim.edges.nodata import with_fills_masked
    from cnnsim.edges.pixels import as_floats
    from cnnsim.io.arrays import is_store
    from cnnsim.io.parsing import known

    if listing:
        return list_methods(METHODS, enhancer, as_json)
    method = known(method, METHODS, "method")
    sharpen, (image, bits) = enhancer(method, **parse_settings(settings)), read(file, output)
    if output is None:
        raise ValueError("missing --output: name the file to write, as in -o sharp.png")
    with on_cluster(file, scheduler), progress("Enhancing"):
        result = write_array(output, sharpen(image), bits=bits)
        if is_store(output):
            result = with_fills_masked(result)
        least, greatest = as_floats(result.min(), result.max())
    figures = {
        "method": method,
        "shape": result.shape,
        "min": least,
        "max": greatest,
    }
    report(figures | no_data(image) | {"output": str(output)}, as_json)
