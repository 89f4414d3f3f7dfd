"""``cnnsim template``."""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli.output import EXACT, Json, check_output, progress, report, write_array

if TYPE_CHECKING:
    from cnnsim.model.values import Array

# These would turn black and white to grey.
_LOSSY = (".jpg", ".jpeg")
_Convert = Callable[["Array", str, bool], "Array"]


def template(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME_OR_FILE",
            help="A name that --list shows, or a .toml, .tem, celnn .json or gene file.",
            show_default=False,
        ),
    ] = None,
    image: Annotated[
        Path | None,
        typer.Argument(
            metavar="IMAGE",
            help="An image, where black is +1, an array in -1..1, or a mask of 0 and 1.",
            show_default=False,
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The result: an image, or a .npy or .csv in -1..1.")
    ] = None,
    x0: Annotated[
        str | None,
        typer.Option("--x0", "--second", help="The start: a second picture, a number, or 'input'."),
    ] = None,
    bias: Annotated[str | None, typer.Option(help="A picture or a number to add to the bias.")] = None,
    frozen: Annotated[
        Path | None, typer.Option(help="A picture that is black where cells keep their start.")
    ] = None,
    boundary: Annotated[
        str | None, typer.Option(help="reflect, nearest, wrap, black, white or a number.")
    ] = None,
    invert: Annotated[
        bool, typer.Option("--invert", help="Take white as +1 in all images, as celnn does.")
    ] = False,
    grey: Annotated[
        bool, typer.Option("--grey", help="Take 0 as mid-grey even in an array of 0 and 1 alone.")
    ] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the library's templates, and stop.")] = False,
    as_json: Json = False,
) -> None:
    """Run a Chua-Yang template on an image until the array is at rest."""
    import numpy as np

    from cnnsim import templates
    from cnnsim.io.arrays import is_image
    from cnnsim.io.images import SUFFIXES, write_image
    from cnnsim.templates import pictures
    from cnnsim.templates.template import MAPS

    if listing:
        return _list(as_json)
    if source is None or image is None:
        raise ValueError("missing NAME_OR_FILE or IMAGE: name a template and then an image (see --help)")
    chosen, files = templates.load(source), [Path(source)] if Path(source).is_file() else []
    if output is None:
        raise ValueError("missing --output: name the file to write, as in -o result.png")
    if x0 is None and chosen.initial == "given":
        raise ValueError(f"{source} starts from a second picture; give it with --x0")
    for name in chosen.needs:
        if {"bias": bias, "frozen": frozen}[name] is None:
            raise ValueError(f"{source} needs {MAPS[name]}; give it with --{name}")
    sign = -1 if invert else 1
    if boundary is not None:
        chosen = dataclasses.replace(chosen, boundary=_boundary(boundary, sign))
    u = _picture(image, sign, grey, pictures.signed, files)

    def beside(text: str | Path | None, option: str, convert: _Convert) -> Any:
        if text is None or (isinstance(text, str) and (level := _number(text)) is not None):
            return None if text is None else level
        if (picture := _picture(Path(text), sign, grey, convert, files)).shape != u.shape:
            raise ValueError(f"{option}: {text} has the shape {picture.shape}, but {image} has {u.shape}")
        return picture

    start = u if x0 and x0.lower() == "input" else beside(x0, "--x0", pictures.start_picture)
    offsets = beside(bias, "--bias", functools.partial(pictures.bias_map, picture="bias" in chosen.needs))
    mask = beside(frozen, "--frozen", lambda array, *_: pictures.frozen_cells(array))
    check_output(output, files, [s for s in dict.fromkeys((*SUFFIXES, *EXACT)) if s not in _LOSSY])
    with progress("Settling"):
        y = templates.apply(chosen, u, start, bias=offsets, frozen=mask, grey=True)
    if is_image(output):
        write_image(output, sign * y, signed=True)
    else:
        write_array(output, y)
    black, white = (int(np.count_nonzero(sign * y == level)) for level in (1, -1))
    figures = {"template": chosen.name, "shape": y.shape, "black": black, "white": white}
    report(figures | {"grey": y.size - black - white, "output": str(output)}, as_json)


def _picture(path: Path, sign: int, grey: bool, convert: _Convert, files: list[Path]) -> "Array":
    """The picture in `path`, which joins the `files` that were read. An array file goes through `convert`."""
    import numpy as np

    from cnnsim.io.arrays import is_image, read_stored

    files.append(path)
    picture: Array = np.atleast_2d(read_stored(path, signed=True, masks=True))
    return sign * picture if is_image(path) else convert(picture, str(path), grey)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _boundary(text: str, sign: int) -> str | float:
    from cnnsim.io.parsing import known

    if (level := _number(text)) is not None:
        return level
    name = known(text, ("reflect", "nearest", "wrap", "black", "white"), "--boundary")
    return {"black": sign, "white": -sign}.get(name, name)


def _list(as_json: bool) -> None:
    from cnnsim import templates

    library = {name: templates.load(name) for name in templates.names()}
    if as_json:
        entries = {
            name: {"description": each.description, "second_picture": each.initial == "given"}
            for name, each in library.items()
        }
        print(json.dumps(entries, indent=2))
    else:
        report(
            {name: t.description + " (needs --x0)" * (t.initial == "given") for name, t in library.items()},
            False,
        )
