"""``cnnsim edges``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli import methods
from cnnsim.cli.output import Json, progress, report, same_file

if TYPE_CHECKING:
    from cnnsim.edges.detection import Detector


def edges(
    file: methods.Input = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The map: an image with white edges, or a .npy, .csv or .zarr."),
    ] = None,
    method: methods.Method = "shunting",
    threshold: Annotated[
        float | None,
        typer.Option(help="The strength that an edge must pass (default: chosen for the input)."),
    ] = None,
    settings: methods.Settings = None,
    strength: Annotated[
        Path | None,
        typer.Option(
            help="Also write the strength map: exact in a .npy, .csv, .tif or .zarr, else scaled to white."
        ),
    ] = None,
    scheduler: methods.Scheduler = None,
    listing: methods.Listing = False,
    as_json: Json = False,
) -> None:
    """Find the edges in an image or a signal."""
    import numpy as np

    from cnnsim.edges.detection import METHODS, detect, detector
    from cnnsim.io.atomic import together
    from cnnsim.io.names import known
    from cnnsim.io.stores import is_store
    from cnnsim.model.values import number

    if listing:
        return methods.list_methods(METHODS, detector, as_json)
    options = methods.settings(settings)
    if threshold is not None:
        if "threshold" in options:
            raise ValueError("--threshold and --set both give the threshold; give one of them")
        options["threshold"] = number(threshold, "--threshold")
    if output and strength and same_file(output, strength):
        raise ValueError(f"{strength}: is named by both --output and --strength; give each its own file")
    method = known(method, METHODS, "method")
    find, (image, _) = _detector(method, options), methods.read(file, output, strength)
    with methods.on_cluster(file, scheduler), progress("Detecting"), together() as staged:
        found = detect(image, find)
        if strength and is_store(strength):
            methods.write(strength, find.strength(image))
        elif strength:
            values = find.strength(image)
            # A detector marks pixels that no threshold can change with an infinity.
            usual = np.ma.compressed(values[np.isfinite(values)])
            low, high = float(usual.min(initial=0)), float(usual.max(initial=0))
            if strength.suffix.lower() != ".npy":
                values = values.clip(low, high)
            if strength.suffix.lower() not in methods.EXACT:
                values = np.ma.filled(values, 0).clip(0) / (high or 1)
            methods.write(staged(strength), values)
        if output:
            found = methods.write(output if is_store(output) else staged(output), found)
        marks = int(found.sum())
    figures = {
        "method": method,
        "shape": found.shape,
        "edges": marks,
        "share": marks / found.size,
        **methods.no_data(image),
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
