"""The ``cnnsim template`` command."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cnnsim
from cnnsim.cli.options import Json, argument, output_option
from cnnsim.cli.output import EXACT, check_output, progress, report, write_array
from cnnsim.io.parsing import known

if TYPE_CHECKING:
    from cnnsim.model.values import Array

# JPEG compression would turn some black and white pixels grey.
_LOSSY = (".jpg", ".jpeg")
_Convert = Callable[["Array", str, bool], "Array"]


def template(
    source: Annotated[
        str | None, argument("NAME_OR_FILE", "A name from --list, or a .toml, .tem, .json or gene file.")
    ] = None,
    image: Annotated[
        Path | None, argument("IMAGE", "An image (black is +1), an array in -1..1, or a 0/1 mask.")
    ] = None,
    output: Annotated[Path | None, output_option("An image, or a .npy or .csv in -1..1.")] = None,
    x0: Annotated[
        str | None, typer.Option("--x0", "--second", help="The initial state: an image, a number or 'input'.")
    ] = None,
    bias: Annotated[str | None, typer.Option(help="An image or a number to add to the bias.")] = None,
    frozen: Annotated[
        Path | None, typer.Option(help="An image that is black where cells keep their initial state.")
    ] = None,
    boundary: Annotated[
        str | None, typer.Option(help="reflect, nearest, wrap, black, white or a number.")
    ] = None,
    invert: Annotated[
        bool, typer.Option("--invert", help="Treat white as +1 in all images, as celnn does.")
    ] = False,
    grey: Annotated[
        bool, typer.Option("--grey", help="Treat 0 as mid-grey even if an array has only 0 and 1.")
    ] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the built-in templates, and exit.")] = False,
    as_json: Json = False,
) -> None:
    """Apply a Chua-Yang template to an image, and write the steady state."""
    import numpy as np

    from cnnsim.io.arrays import is_image, read_stored
    from cnnsim.io.images import SUFFIXES, write_image
    from cnnsim.templates import pictures
    from cnnsim.templates.template import MAPS

    if listing:
        return _list(as_json)
    if source is None or image is None:
        raise ValueError("missing NAME_OR_FILE or IMAGE: name a template and then an image (see --help)")
    chosen, files = cnnsim.templates.load(source), [Path(source)] if Path(source).is_file() else []
    if output is None:
        raise ValueError("missing --output: name the file to write, as in -o result.png")
    if x0 is None and chosen.initial == "given":
        raise ValueError(f"{source} starts from a second picture; give it with --x0")
    for name in chosen.needs:
        if {"bias": bias, "frozen": frozen}[name] is None:
            raise ValueError(f"{source} needs {MAPS[name]}; give it with --{name}")
    sign = -1 if invert else 1
    if boundary is not None:
        names = {"reflect": "reflect", "nearest": "nearest", "wrap": "wrap", "black": sign, "white": -sign}
        level = _number(boundary)
        edge: Any = names[known(boundary, names, "--boundary")] if level is None else level
        chosen = dataclasses.replace(chosen, boundary=edge)

    def read(path: Path, convert: _Convert) -> "Array":
        files.append(path)
        picture: Array = np.atleast_2d(read_stored(path, signed=True, masks=True))
        return sign * picture if is_image(path) else convert(picture, str(path), grey)

    def number_or_image(text: str | Path | None, option: str, convert: _Convert) -> Any:
        if text is None or (isinstance(text, str) and (level := _number(text)) is not None):
            return None if text is None else level
        if (picture := read(Path(text), convert)).shape != u.shape:
            raise ValueError(f"{option}: {text} has the shape {picture.shape}, but {image} has {u.shape}")
        return picture

    u = read(image, pictures.signed)
    start = u if x0 and x0.lower() == "input" else number_or_image(x0, "--x0", pictures.start_picture)
    offsets = number_or_image(
        bias, "--bias", functools.partial(pictures.bias_map, picture="bias" in chosen.needs)
    )
    mask = number_or_image(frozen, "--frozen", lambda array, *_: pictures.frozen_cells(array))
    check_output(output, files, [s for s in dict.fromkeys((*SUFFIXES, *EXACT)) if s not in _LOSSY])
    with progress("Settling"):
        y = cnnsim.templates.apply(chosen, u, start, bias=offsets, frozen=mask, grey=True)
    if is_image(output):
        write_image(output, sign * y, signed=True)
    else:
        write_array(output, y)
    black, white = (int(np.count_nonzero(sign * y == level)) for level in (1, -1))
    results = {"template": chosen.name, "shape": y.shape, "black": black, "white": white}
    report(results | {"grey": y.size - black - white, "output": output}, as_json)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _list(as_json: bool) -> None:
    entries, lines = {}, {}
    for name in cnnsim.templates.names():
        each = cnnsim.templates.load(name)
        entries[name] = {"description": each.description, "second_picture": each.initial == "given"}
        lines[name] = each.description + " (needs --x0)" * (each.initial == "given")
    report(entries if as_json else lines, as_json)
