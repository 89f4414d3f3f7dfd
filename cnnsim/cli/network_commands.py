"""The commands that run or analyse one network: simulate, netlist, verify, stability and explore."""

import contextlib
import dataclasses
import json
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cnnsim
from cnnsim.cli.loading import Transistors, check_for_ngspice, takes_study
from cnnsim.cli.options import CIRCUIT_OPTIONS, RUN_OPTIONS, Json, output_option
from cnnsim.cli.output import check_distinct, check_output, check_output_folder, progress, report, write_array
from cnnsim.io.atomic import replacing, together
from cnnsim.io.parsing import known

if TYPE_CHECKING:
    from cnnsim.study.study import Study

_IMAGE_SUFFIXES = (".png", ".tif", ".tiff")


@takes_study(*RUN_OPTIONS, *CIRCUIT_OPTIONS)
def simulate(
    study: "Study",
    transistors: Transistors | None,
    output: Annotated[
        Path | None, output_option("The run (.npz, .gif) or its last frame (.npy, .png, .tif).")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png, .pdf or .svg figure of the run.")] = None,
    as_json: Json = False,
) -> None:
    """Simulate a network over time."""
    net, suffix = study.network, output.suffix.lower() if output else ""
    check_output(output, study.files, (".npz", ".gif", ".npy", *_IMAGE_SUFFIXES))
    check_output(plot, study.files, (".png", ".pdf", ".svg"))
    check_distinct(output, plot, "--plot")
    if suffix in _IMAGE_SUFFIXES and len(net.topology.layout) != 2:
        raise ValueError(
            f"{output}: an image needs a 2-D array, not {net.shape}; write a .npy, or use --plot"
        )
    if suffix == ".gif" and study.frames == 1:
        raise ValueError(f"{output}: an animation needs at least two frames; increase --frames")
    if suffix not in (".npz", ".gif") and not plot and study.frames is None:
        study = dataclasses.replace(study, frames=1)

    run = _run(study, transistors)
    with together() as staged:
        if output:
            _save(run, study, staged(output))
        if plot:
            run.plot().savefig(staged(plot), dpi=150)
    last = run.state[-1]
    results = {"cell": type(net.cell).__name__, "shape": net.shape, "t_end": float(run.t[-1])}
    results |= {"frames": len(run.t), "method": run.stats.method, "steps": run.stats.steps}
    results |= {"min": float(last.min()), "mean": float(last.mean()), "max": float(last.max())}
    report(results | {"output": output, "plot": plot}, as_json)


def _run(study: "Study", transistors: Transistors | None) -> "cnnsim.Run":
    method = "auto"
    if study.method:
        from cnnsim.solvers.scipy_methods import METHOD_NAMES

        method = known(study.method, ("auto", "ngspice", *METHOD_NAMES), "method")
    if transistors:
        if method not in ("auto", "ngspice"):
            raise ValueError(f"--circuit and --design need ngspice, not the method {method}; remove --method")
        method = "ngspice"
    net, problem = study.network, (study.input, study.duration)
    settings: dict[str, Any] = {"x0": study.x0, "t_eval": study.t_eval}
    with progress("Simulating") as advance:
        if method == "ngspice":
            check_for_ngspice(study)
            subject = transistors.design(study, study.duration) if transistors else net
            return cnnsim.spice.simulate(subject, *problem, **settings)
        if study.rtol is not None:
            settings["rtol"] = study.rtol
        return cnnsim.simulate(net, *problem, method=method, progress=advance, **settings)


def _save(run: "cnnsim.Run", study: "Study", path: Path) -> None:
    suffix, last = path.suffix.lower(), run.state[-1]
    if suffix == ".npz":
        run.save(path)
    elif suffix == ".gif":
        run.animate(path)
    elif suffix == ".npy":
        write_array(path, last)
    elif study.network.cell.binary:
        cnnsim.write_image(path, study.network.output(last).reshape(run.axes.layout), signed=True)
    else:
        if suffix == ".png":
            # Include the resting level in the range, or a nearly flat state would show only rounding noise.
            last = study.network.pack(last)
            low, high = min(last.min(), 0), max(last.max(), 0)
            last = (last - low) / (high - low or 1)
        cnnsim.write_image(path, last.reshape(run.axes.layout))


@takes_study("t_end", *CIRCUIT_OPTIONS)
def netlist(
    study: "Study",
    transistors: Transistors | None,
    output: Annotated[Path | None, output_option("The netlist (default: standard output).")] = None,
) -> None:
    """Write a network as a SPICE netlist that runs with ngspice -b."""
    check_output(output, study.files)
    with progress("Writing the netlist"):
        subject = transistors.design(study, study.duration) if transistors else study.network
        deck = cnnsim.spice.netlist(subject, study.input, study.duration, x0=study.x0, title=study.title)
    if output:
        deck.save(output)
    else:
        print(str(deck).rstrip("\n"))


@takes_study(*CIRCUIT_OPTIONS, sample=True)
def verify(
    study: "Study",
    transistors: Transistors | None,
    output: Annotated[Path | None, output_option("A folder for the results and figure.")] = None,
    window: Annotated[
        int | None,
        typer.Option(help="Width of the window for ngspice (default 24; 6 with --circuit); 0 skips it."),
    ] = None,
    expect: Annotated[
        str, typer.Option(help="What the network should do: rest, or oscillation, whose period is checked.")
    ] = "rest",
    as_json: Json = False,
) -> None:
    """Check a network's simulation against its discrete-time equivalent and against ngspice.

    With --circuit or --design, also simulate the whole array on its characterised transistors.
    """
    from cnnsim.analysis.verification import report as verification

    names = [name for name in verification.FILES if window != 0 or name != "netlist.cir"]
    names += verification.CHIP_FILES if transistors else ()
    check_output_folder(output, verification.FORMAT, names, study.files)
    options: dict[str, Any] = {"x0": study.x0, "window": window, "expect": expect}
    if callable(study.input) or study.network.varies:
        options["t_end"] = study.t_end
    subject = transistors.saved if transistors and transistors.saved else study.network
    if transistors:
        options["conditions"] = transistors.conditions
        if not transistors.saved:
            options |= {"circuit": transistors.circuit, "models": transistors.models}
    with progress("Verifying") as advance:
        result = verification.verify(subject, study.input, progress=advance, **options)
        written = result.save(output) if output else []
    report(result.summary(), as_json, result)
    if written and not as_json:
        print(f"Wrote {', '.join(path.name for path in written)} to {output}.")
    if not result.passed:
        raise typer.Exit(1)


_FAILING_VERDICTS = ("unstable", "oscillating", "diverging")


@takes_study()
def stability(
    study: "Study",
    output: Annotated[Path | None, output_option("A .json report, or a .png, .pdf or .svg figure.")] = None,
    t_max: Annotated[
        float | None, typer.Option(help="The longest time to simulate (in seconds for a membrane).")
    ] = None,
    as_json: Json = False,
) -> None:
    """Report whether a network converges, why, and how fast."""
    check_output(output, study.files, (".json", ".png", ".pdf", ".svg"))
    net, input, settling = study.network, study.input, None
    with progress("Analysing"):
        found = cnnsim.analysis.stability(net, input, x0=study.x0, t_max=t_max)
        if found.equilibrium is not None:
            with contextlib.suppress(cnnsim.NotSettled):
                settling = cnnsim.analysis.settling_time(net, net.shaped(found.u), x0=study.x0)
        results: dict[str, Any] = {
            name: getattr(found, name)
            for name in ("verdict", "proven", "reason", "abscissa", "abscissa_is_bound")
        }
        results |= {"discrete": found.discrete._asdict(), "settling_time": settling and settling.time}
        if output:
            with replacing(output) as temporary:
                if output.suffix.lower() == ".json":
                    temporary.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
                else:
                    figure = (settling or _transient(study)).plot()
                    figure.suptitle(found.verdict)
                    figure.savefig(temporary, dpi=150)
    report(results, as_json, _stability_text(results, net.cell.physical))
    if found.verdict in _FAILING_VERDICTS:
        raise typer.Exit(1)


def _transient(study: "Study") -> Any:
    """Simulate a network that does not settle for plotting, and stop early if it diverges."""
    from cnnsim.interactive.runs import duration, limited_run

    net, input, x0 = study.network, study.input, study.x0
    frames = max(2, min(401, 2**25 // (net.size * len(net.cell.states))))
    return limited_run(net, input, x0, study.t_end or duration(net, input, x0, 10), frames, 60)[0]


def _stability_text(results: dict[str, Any], physical: bool) -> str:
    lines = [f"{results['verdict']} ({'proven' if results['proven'] else 'from this start'})", ""]
    lines += [results["reason"], ""]
    if (abscissa := results["abscissa"]) is not None:
        bound = " (an upper bound)" * results["abscissa_is_bound"]
        lines.append(f"abscissa       {abscissa:+.4g}{' /s' * physical}{bound}")
    if (time := results["settling_time"]) is not None:
        lines.append(f"settling time  {time:.4g}{' s' * physical} (every cell within 1% of the peak)")
    return "\n".join([*lines, "discrete time  {verdict}: {reason}".format(**results["discrete"])])


_MAX_RESPONSIVE_CELLS = 128 * 128
# The photographer's face and camera.
_SAMPLE_WINDOW = (slice(120, 184), slice(220, 284))


@takes_study("t_end", sample=True)
def explore(
    study: "Study",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port (default: the first free from 8888).")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser.")] = True,
) -> None:
    """Open a page for studying how a network converges (on this computer only)."""
    from cnnsim.interactive.explore import require
    from cnnsim.io.images import sample_image, sample_path

    try:
        require("ipywidgets", "ipyevents", "voila")
    except ImportError as error:
        raise ValueError(str(error)) from None
    from cnnsim.interactive import server

    if port:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise ValueError(f"--port {port} cannot be used ({error.strerror}); choose another") from None
    if sample_path().absolute() in study.files and study.network.shape == sample_image().shape:
        study = study.crop(_SAMPLE_WINDOW)
    if study.network.size > _MAX_RESPONSIVE_CELLS:
        print(f"With {study.network.size:,} cells the sliders respond slowly; try --crop 64.")
    server.serve(study, port, browser, lambda url: print(f"Open {url}\nPress Ctrl-C to stop.", flush=True))
