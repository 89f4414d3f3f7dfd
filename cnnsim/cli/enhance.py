"""``cnnsim enhance``."""

from pathlib import Path
from typing import Annotated

import typer

from cnnsim.cli import methods
from cnnsim.cli.output import Json, progress, report


def enhance(
    file: methods.Input = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="An image (.png and .tif keep 16 bits), or a .npy, .csv or .zarr."
        ),
    ] = None,
    method: methods.Method = "shunting",
    settings: methods.Settings = None,
    scheduler: methods.Scheduler = None,
    listing: methods.Listing = False,
    as_json: Json = False,
) -> None:
    """Sharpen the edges of an image or a signal."""
    from cnnsim.edges.enhancement import METHODS, enhancer
    from cnnsim.edges.nodata import with_fills_masked
    from cnnsim.edges.pixels import evaluated
    from cnnsim.io.names import known
    from cnnsim.io.stores import is_store

    if listing:
        return methods.list_methods(METHODS, enhancer, as_json)
    method = known(method, METHODS, "method")
    sharpen, (image, bits) = enhancer(method, **methods.settings(settings)), methods.read(file, output)
    if output is None:
        raise ValueError("missing --output: name the file to write, as in -o sharp.png")
    with methods.on_cluster(file, scheduler), progress("Enhancing"):
        result = methods.write(output, sharpen(image), bits=bits)
        if is_store(output):
            result = with_fills_masked(result)
        least, greatest = evaluated(result.min(), result.max())
    figures = {
        "method": method,
        "shape": result.shape,
        "min": least,
        "max": greatest,
    }
    report(figures | methods.no_data(image) | {"output": str(output)}, as_json)
