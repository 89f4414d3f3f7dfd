"""``cnnsim simulate``."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli.options import CIRCUIT_OPTIONS, RUN_OPTIONS, takes_study
from cnnsim.cli.output import Json, check_output, progress, report, same_file

if TYPE_CHECKING:
    from cnnsim.cli.transistors import Transistors
    from cnnsim.solvers.results import Run
    from cnnsim.study.study import Study

_METHODS = ("auto", "ngspice", "RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
_PICTURES = (".png", ".tif", ".tiff")


@takes_study(*RUN_OPTIONS, circuit=CIRCUIT_OPTIONS)
def simulate(
    study: "Study",
    transistors: "Transistors | None",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A .npz or .gif of the run, or a .npy, .png or .tif of its last frame."
        ),
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png, .pdf or .svg figure of the run.")] = None,
    as_json: Json = False,
) -> None:
    """Integrate a network's circuit equations."""
    from cnnsim.io.atomic import together

    net, suffix = study.network, output.suffix.lower() if output else ""
    if output:
        check_output(output, study.files, (".npz", ".gif", ".npy", *_PICTURES))
    if plot:
        check_output(plot, study.files, (".png", ".pdf", ".svg"))
    if output and plot and same_file(output, plot):
        raise ValueError(f"{plot}: is named by both --output and --plot; give each its own file")
    if suffix in _PICTURES and len(net.topology.layout) != 2:
        raise ValueError(
            f"{output}: an image needs a 2-D array, not {net.shape}; write a .npy, or use --plot"
        )
    if suffix == ".gif" and study.frames == 1:
        raise ValueError(f"{output}: an animation needs at least two frames; raise --frames")
    if suffix not in (".npz", ".gif") and not plot and study.frames is None:
        study = dataclasses.replace(study, frames=1)

    run = _run(study, transistors)
    with together() as staged:
        if output:
            _save(run, study, staged(output))
        if plot:
            run.plot().savefig(staged(plot), dpi=150)
    last = run.state[-1]
    figures = {"cell": type(net.cell).__name__, "shape": net.shape, "t_end": float(run.t[-1])}
    figures |= {"frames": len(run.t), "method": run.stats.method, "steps": run.stats.steps}
    figures |= {"min": float(last.min()), "mean": float(last.mean()), "max": float(last.max())}
    report(figures | {"output": output and str(output), "plot": plot and str(plot)}, as_json)


def _run(study: "Study", transistors: "Transistors | None") -> "Run":
    import cnnsim
    from cnnsim.io.names import known

    method = known(study.method or "auto", _METHODS, "method")
    if transistors:
        if method not in ("auto", "ngspice"):
            raise ValueError(f"--circuit and --design need ngspice, not the method {method}; leave that out")
        method = "ngspice"
    net, problem = study.network, (study.input, study.duration)
    settings: dict[str, Any] = {"x0": study.x0, "t_eval": study.t_eval}
    with progress("Simulating") as advance:
        if method == "ngspice":
            from cnnsim import spice

            if study.rtol is not None:
                raise ValueError("rtol does not apply to ngspice, whose tolerances the netlist sets")
            spice.check_size(net)
            subject = transistors.design(study, study.duration) if transistors else net
            return spice.simulate(subject, *problem, **settings)
        if study.rtol is not None:
            settings["rtol"] = study.rtol
        return cnnsim.simulate(net, *problem, method=method, progress=advance, **settings)


def _save(run: "Run", study: "Study", path: Path) -> None:
    import numpy as np

    from cnnsim.io.images import write_image
    from cnnsim.model.cells import ChuaYang

    suffix, last = path.suffix.lower(), run.state[-1]
    if suffix == ".npz":
        run.save(path)
    elif suffix == ".gif":
        run.animate(path)
    elif suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, last)
    elif isinstance(study.network.cell, ChuaYang):
        write_image(path, study.network.output(last).reshape(run.axes.layout), signed=True)
    else:
        if suffix == ".png":
            # Counted from rest, so that a nearly flat state is not stretched into its rounding noise.
            last = study.network.pack(last)
            low, high = min(last.min(), 0), max(last.max(), 0)
            last = (last - low) / (high - low or 1)
        write_image(path, last.reshape(run.axes.layout))
