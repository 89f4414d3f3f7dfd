"""The commands that process an image or a signal: edges and enhance."""

import dataclasses
import re
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli.cluster import connected
from cnnsim.cli.options import Json, Scheduler, argument, assignments, output_option
from cnnsim.cli.output import EXACT, check_distinct, check_output, progress, report, write_array
from cnnsim.io.atomic import together
from cnnsim.io.parsing import known

if TYPE_CHECKING:
    from cnnsim.edges.detection import Detector
    from cnnsim.model.values import Array

Input = Annotated[Path | None, argument("FILE", "An image, or a 1-D or 2-D array (.npy, .mat, text, .zarr).")]
Method = Annotated[str, typer.Option(metavar="NAME", help="The method; --list shows them all.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="An option of the method; repeatable.")
]
Listing = Annotated[bool, typer.Option("--list", help="List the methods and their options, and exit.")]

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_settings(texts: Iterable[str] | None) -> dict[str, Any]:
    """Parse the values of ``--set`` into keyword arguments for a method."""
    options = {name: _parse_value(text.strip()) for name, text in assignments(texts, "--set").items()}
    if "method" in options:
        raise ValueError("--set: cannot choose the method; use the option --method")
    return options


def _parse_value(text: str) -> Any:
    if "," in text or text.startswith("["):
        return tuple(_parse_value(part.strip()) for part in text.strip("[]()").split(",") if part.strip())
    if re.fullmatch(r"[-+]?\d+", text):
        return int(text)
    try:
        return float(text)
    except ValueError:
        return _WORDS.get(text.lower(), text)


def _list_methods(names: Iterable[str], build: Callable[[str], Any], as_json: bool) -> None:
    """Print each method with its summary and the defaults of its options."""
    methods, lines = {}, []
    for name in names:
        method = build(name)
        summary, options = method.__doc__.splitlines()[0].replace("`", ""), _options(method)
        methods[name] = {"summary": summary, "options": options}
        lines.append(name)
        defaults = " ".join(f"{option}={_format_value(value)}" for option, value in options.items())
        for text in (summary, defaults):
            lines.append(textwrap.indent(textwrap.fill(text, 106, break_on_hyphens=False), "    "))
    report(methods, as_json, "\n".join(lines))


def _options(method: Any) -> dict[str, Any]:
    """Return the options of `method`. Those of a nested method have names such as ``base.radius``."""
    options: dict[str, Any] = {}
    for field in (field for field in dataclasses.fields(method) if field.init):
        if dataclasses.is_dataclass(value := getattr(method, field.name)):
            options |= {f"{field.name}.{name}": inner for name, inner in _options(value).items()}
        else:
            options[field.name] = value
    return options


def _format_value(value: Any) -> str:
    return ",".join(map(_format_value, value)) if isinstance(value, tuple) else str(value).lower()


def _read_input(file: Path | None, scheduler: str | None, *outputs: Path | None) -> "tuple[Array, int]":
    """Check that the `outputs` can be written, and return the array in `file` and its bit depth.

    A Zarr array is returned as a Dask array. Any other is masked where the file has no data.
    """
    from cnnsim.edges.nodata import with_fills_masked
    from cnnsim.io.arrays import check_store, is_image, is_store, read_array, read_store
    from cnnsim.io.images import SUFFIXES, read_picture

    if file is None:
        raise ValueError("missing FILE: name an image or an array file (see --help)")
    paths = list(filter(None, outputs))
    for path in paths:
        if is_store(path) != is_store(file):
            raise ValueError(f"{path}: must be a .zarr array if and only if the input ({file}) is one")
    if is_store(file):
        lazy: Array = read_store(file)
        for k, path in enumerate(paths):
            check_store(path, file, *paths[:k])
        return lazy, 32
    if scheduler is not None:
        raise ValueError(f"--scheduler: needs a Zarr array as input, got {file}; remove the option")
    array, white, bits = (
        read_picture(file, allow_nan=True) if is_image(file) else (read_array(file, allow_nan=True), 1, 32)
    )
    for path in paths:
        check_output(path, [file], list(dict.fromkeys((*SUFFIXES, *EXACT))))
        if is_image(path) and array.ndim == 1:
            raise ValueError(f"{path}: an image needs a 2-D array, not {array.shape}; write a .npy or .csv")
    return with_fills_masked(array, white), bits


def _count_no_data(array: "Array") -> dict[str, int]:
    """Return the number of masked pixels as an entry for `report`; empty if the array has no mask."""
    import numpy as np

    return {"no_data": int(array.mask.sum())} if isinstance(array, np.ma.MaskedArray) else {}


def edges(
    file: Input = None,
    output: Annotated[Path | None, output_option("The edge map: an image, .npy, .csv or .zarr.")] = None,
    method: Method = "shunting",
    threshold: Annotated[
        float | None, typer.Option(help="The strength that an edge must exceed (default: automatic).")
    ] = None,
    settings: Settings = None,
    strength: Annotated[
        Path | None,
        typer.Option(help="Also write the edge strength. Images other than .tif are scaled to 0..1."),
    ] = None,
    scheduler: Scheduler = None,
    listing: Listing = False,
    as_json: Json = False,
) -> None:
    """Find the edges in an image or a signal."""
    import numpy as np

    from cnnsim.edges.detection import METHODS, detect, detector
    from cnnsim.io.arrays import is_store
    from cnnsim.model.values import number

    if listing:
        return _list_methods(METHODS, detector, as_json)
    options = parse_settings(settings)
    if threshold is not None:
        if "threshold" in options:
            raise ValueError("--threshold and --set both give the threshold; give one of them")
        options["threshold"] = number(threshold, "--threshold")
    check_distinct(output, strength, "--strength")
    method = known(method, METHODS, "method")
    find, (image, _) = _detector(method, options), _read_input(file, scheduler, output, strength)
    with connected(scheduler), progress("Detecting"), together() as staged:
        found = detect(image, find)
        if strength and is_store(strength):
            write_array(strength, find.strength(image))
        elif strength:
            values = find.strength(image)
            # The strength is infinite at pixels that are, or are not, edges at every threshold.
            finite = np.ma.compressed(values[np.isfinite(values)])
            low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
            if strength.suffix.lower() != ".npy":
                values = values.clip(low, high)
            if strength.suffix.lower() not in EXACT:
                values = np.ma.filled(values, 0).clip(0) / (high or 1)
            write_array(staged(strength), values)
        if output:
            found = write_array(output if is_store(output) else staged(output), found)
        count = int(found.sum())
    results = {"method": method, "shape": found.shape, "edges": count, "share": count / found.size}
    report(results | _count_no_data(image) | {"output": output, "strength": strength}, as_json)


def _detector(method: "str | Detector", options: dict[str, Any]) -> "Detector":
    """Build a detector. An option such as ``base.radius`` goes to the detector nested inside it."""
    from cnnsim.edges.detection import detector

    outer = detector(method, **{name: value for name, value in options.items() if "." not in name})
    inner = {name.removeprefix("base."): value for name, value in options.items() if name.startswith("base.")}
    for name in options:
        if "." in name and not (name.startswith("base.") and hasattr(outer, "base")):
            raise ValueError(f"--set: {type(outer).__name__} has no option {name!r}; see --list")
    return detector(outer, base=_detector(vars(outer)["base"], inner)) if inner else outer


def enhance(
    file: Input = None,
    output: Annotated[Path | None, output_option("The result: an image, .npy, .csv or .zarr.")] = None,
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

    if listing:
        return _list_methods(METHODS, enhancer, as_json)
    method = known(method, METHODS, "method")
    sharpen = enhancer(method, **parse_settings(settings))
    image, bits = _read_input(file, scheduler, output)
    if output is None:
        raise ValueError("missing --output: name the file to write, as in -o sharp.png")
    with connected(scheduler), progress("Enhancing"):
        result = write_array(output, sharpen(image), bits=bits)
        if is_store(output):
            result = with_fills_masked(result)
        least, greatest = as_floats(result.min(), result.max())
    results = {"method": method, "shape": result.shape, "min": least, "max": greatest}
    report(results | _count_no_data(image) | {"output": output}, as_json)
