"""The commands about fabricated chips and transistor circuits: montecarlo, design and corners."""

import contextlib
import dataclasses
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cnnsim
from cnnsim.cli.cluster import connected
from cnnsim.cli.loading import Transistors, check_for_ngspice, takes_study
from cnnsim.cli.options import (
    CIRCUIT_OPTIONS,
    SIZING_OPTIONS,
    Json,
    Scheduler,
    circuit_option,
    flaw_option,
    number,
    numbers_by_name,
    output_option,
)
from cnnsim.cli.output import check_output, check_output_folder, progress, report, same_file
from cnnsim.io.atomic import Writers, save_folder
from cnnsim.io.parsing import quantity

if TYPE_CHECKING:
    from cnnsim.hardware import MonteCarlo
    from cnnsim.study.study import Study

_FORMAT = "cnnsim monte carlo"
_FILES = ("summary.json", "mean.npy", "std.npy", "spread.png", "yield.csv", "yield.png", "worst-chip.cir")
# ngspice is too slow for larger netlists, so none is written.
_NETLIST_CELLS = 4096


@takes_study("t_end", "rtol", *CIRCUIT_OPTIONS)
def montecarlo(
    study: "Study",
    transistors: Transistors | None,
    mismatch: Annotated[
        list[str] | None,
        flaw_option(
            "NAME=FRACTION",
            "Relative sigma, such as decay=5%; repeatable (default: the PDK's, or 2% on weights).",
        ),
    ] = None,
    offset: Annotated[list[str] | None, flaw_option("NAME=VALUE", "Standard deviation in SI units.")] = None,
    gradient: Annotated[list[str] | None, flaw_option("NAME=FRACTION", "Change across the die.")] = None,
    bits: Annotated[int | None, flaw_option("N", "Round each weight to this many bits.")] = None,
    stuck: Annotated[str | None, flaw_option("FRACTION", "Probability that a cell is stuck.")] = None,
    stuck_at: Annotated[
        list[str] | None,
        flaw_option("STATE", "A stuck cell's state; repeatable (default: the swing limits)."),
    ] = None,
    dead: Annotated[str | None, flaw_option("FRACTION", "Probability that a cell stays at rest.")] = None,
    swing: Annotated[tuple[str, str] | None, flaw_option("LOW HIGH", "Limits on the state.")] = None,
    runs: Annotated[int, typer.Option(help="The number of chips.")] = 1000,
    seed: Annotated[int, typer.Option(help="Chip k has the random seed (SEED, k).")] = 0,
    within: Annotated[
        str | None,
        typer.Option(
            metavar="FRACTION",
            help="Judge chips by their largest error, relative to the peak state, instead of by edges.",
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="FRACTION", help="Find the mismatch and bits that give this yield.")
    ] = None,
    simulator: Annotated[
        str | None,
        circuit_option("NAME", "cnnsim, on characterised devices (the default without flaws), or ngspice."),
    ] = None,
    output: Annotated[Path | None, output_option("A folder for the results and figures.")] = None,
    scheduler: Scheduler = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Save progress in this file, and resume from it if it exists.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Simulate many chips with random fabrication errors, and report the yield."""
    check_output_folder(output, _FORMAT, _FILES, study.files)
    net, goal, volts = study.network, number(target, "--target"), "V" * study.network.cell.physical
    options: dict[str, Any] = {"offsets": numbers_by_name(offset, "--offset")}
    options["gradients"] = numbers_by_name(gradient, "--gradient")
    options |= {"bits": bits, "stuck": number(stuck, "--stuck"), "dead": number(dead, "--dead")}
    options["swing"] = swing and tuple(number(end, "--swing", volts) for end in swing)
    options["stuck_at"] = stuck_at and [number(level, "--stuck-at", volts) for level in stuck_at]
    has_flaws = any(value is not None and value != {} for value in options.values())
    sigmas = numbers_by_name(mismatch, "--mismatch")
    design, devices_vary = None, False
    if transistors:
        from cnnsim.hardware.design_chips import has_mismatch

        devices_vary = has_mismatch(transistors.models)
        if simulator == "ngspice" or sigmas or has_flaws or not devices_vary:
            check_for_ngspice(study)
        design = transistors.design(study, study.t_end)
    sigmas = sigmas or ({} if has_flaws or devices_vary else dict.fromkeys(net.weights, 0.02))
    options |= {"runs": runs, "seed": seed, "x0": study.x0, "t_end": study.t_end, "rtol": study.rtol}
    options["simulator"] = simulator
    options["criterion"] = None if within is None else cnnsim.hardware.Within(number(within, "--within"))
    problem = (design or net, study.input, sigmas)

    first, later, scratch = _checkpoints(checkpoint, output, study, (problem, options))
    with connected(scheduler) as client, _resumable(checkpoint or scratch):
        with progress("Simulating chips") as advance:
            found = cnnsim.hardware.monte_carlo(
                *problem, progress=advance, executor=client, checkpoint=first, **options
            )
        options |= {"executor": client, "checkpoint": later}
        low, high = found.interval()
        results = {"mismatch": sigmas, "runs": runs, "yield": found.yield_}
        results |= {"yield_low": low, "yield_high": high}
        results |= {"unsettled": found.unsettled, "worst_seed": list(found.worst_seed)}
        results["worst_deviation"] = None if found.unsettled else found.worst_deviation
        results["largest_std"] = None if found.std is None else float(found.std.max())
        if design:
            results |= {"design": repr(design), "device_mismatch": devices_vary}
        varies = any(sigmas.values())
        if goal is not None:
            with progress("Searching"):
                results["target"] = goal
                if varies:
                    results["largest_mismatch"] = cnnsim.hardware.largest_mismatch(*problem, goal, **options)
                others = {name: value for name, value in options.items() if name != "bits"}
                results["fewest_bits"] = cnnsim.hardware.fewest_bits(*problem, goal, **others)
        if output:
            with progress("Computing the yield curve") as advance:
                curve = cnnsim.hardware.yield_curve(*problem, progress=advance, **options) if varies else None
            _save(output, study, found, curve, results)
    if scratch and scratch.exists():
        shutil.rmtree(scratch)
    report(
        results if as_json else {name: _for_terminal(name, value) for name, value in results.items()}, as_json
    )
    if goal is not None and low < goal:
        raise typer.Exit(1)


def _checkpoints(
    named: Path | None, output: Path | None, study: "Study", arguments: Any
) -> tuple[Any, Any, Path | None]:
    """Return the checkpoints for the main run and the searches, and any folder to delete on success."""
    from cnnsim.hardware.checkpoints import folder
    from cnnsim.hardware.fingerprints import fingerprint

    if named:
        check_output(named, study.files)
        if output and any(same_file(named, output / name) for name in ("", *_FILES)):
            raise ValueError(f"--checkpoint: {named} is an output of this run; name another file")
        return named, f"{named}.searches", None
    if not output:
        return None, None, None
    # The name is a hash of the arguments, so that a different run does not find this checkpoint.
    scratch = output / f"unfinished-{fingerprint(arguments)[:16]}"
    return folder(scratch), scratch, scratch


@contextlib.contextmanager
def _resumable(checkpoint: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if checkpoint and checkpoint.exists():
            print(f"cnnsim: interrupted; repeat the command to resume from {checkpoint}", file=sys.stderr)
        raise


def _for_terminal(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return ", ".join(f"{key} {number:.6g}" for key, number in value.items()) or "none"
    return (
        "none reaches the target" if value is None and name in ("largest_mismatch", "fewest_bits") else value
    )


def _save(folder: Path, study: "Study", found: "MonteCarlo", curve: Any, results: dict[str, Any]) -> None:
    import numpy as np

    writers: Writers = {}
    mean, std = found.mean, found.std
    if mean is not None and std is not None:
        writers["mean.npy"] = lambda path: np.save(path, mean)
        writers["std.npy"] = lambda path: np.save(path, std)
        writers["spread.png"] = found.plot().savefig
    if curve:
        writers |= {"yield.csv": curve.table.save, "yield.png": curve.plot(results.get("target")).savefig}
    if study.network.size <= _NETLIST_CELLS:
        writers["worst-chip.cir"] = cnnsim.spice.netlist(
            found.worst_chip(), study.input, study.duration, x0=study.x0
        ).save
    save_folder(folder, {"format": _FORMAT, "version": 1, **results}, writers, _FILES)


@takes_study("t_end", *SIZING_OPTIONS)
def design(
    study: "Study",
    transistors: Transistors | None,
    output: Annotated[Path, output_option("The .npz file to write, for --design.")],
    input_range: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="LOW HIGH", help="The range to size for (default: the input's)."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Size a transistor circuit and save it, to run later with --design."""
    import numpy as np

    from cnnsim.spice.ngspice import check_memory

    if transistors is None:
        raise ValueError("design: needs a circuit to size, such as --circuit subthreshold --pdk gf180mcu")
    check_output(output, study.files, (".npz",))
    check_memory(net := study.network)
    if input_range:
        low, high = (quantity(end, "A" * net.cell.physical, "--input-range") for end in input_range)
    else:
        frames = study.input.values if isinstance(study.input, cnnsim.Frames) else [study.input]
        low, high = min(map(np.min, frames)), max(map(np.max, frames))
    with progress("Sizing"):
        sized = cnnsim.spice.design(
            net, (low, high), circuit=transistors.circuit, models=transistors.models, t_end=study.t_end
        )
        results = {"design": repr(sized), "full_scale": sized.full_scale, "seconds_per_unit": sized.seconds}
        results |= {"gate_area_um2": sized.gate_area, "output": str(output)}
    sized.save(output)
    report(results, as_json)


_CORNER_FORMAT = "cnnsim corners"
_CORNER_FILES = ("summary.json", "corners.csv", "corners.png")


@takes_study("t_end", *CIRCUIT_OPTIONS, sample=True)
def corners(
    study: "Study",
    transistors: Transistors | None,
    corner: Annotated[
        list[str] | None, circuit_option("NAME", "A process corner; repeatable (default: all five).")
    ] = None,
    temperature: Annotated[
        list[float] | None, circuit_option("CELSIUS", "A temperature; repeatable (default 0, 27 and 85).")
    ] = None,
    supply: Annotated[
        list[str] | None,
        circuit_option("VOLTS", "A supply voltage; repeatable (default: the design's, and ±10%)."),
    ] = None,
    window: Annotated[int | None, typer.Option(help="Width of the window to run (default 6).")] = None,
    simulator: Annotated[
        str | None,
        circuit_option("NAME", "ngspice, or cnnsim to run the whole array on characterised devices."),
    ] = None,
    output: Annotated[Path | None, output_option("A folder for the results and figure.")] = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Simulate a transistor circuit at every process corner, temperature and supply voltage."""
    if transistors is None:
        raise ValueError("corners: needs --design FILE, or a circuit such as --circuit subthreshold")
    if transistors.saved and window is not None:
        raise ValueError("--window: a saved design cannot be cropped; remove the option")
    check_output_folder(output, _CORNER_FORMAT, _CORNER_FILES, study.files)
    supplies = [quantity(text, "V", "--supply") for text in supply] if supply else None
    whole, box = study.network.size, None
    with connected(scheduler) as client, progress("Running the corners") as advance:
        if not transistors.saved and (simulator != "cnnsim" or window is not None):
            study, box = _window(study, window)
        found = cnnsim.hardware.corners(
            transistors.design(study, study.t_end),
            study.input,  # type: ignore[arg-type]
            study.t_end,
            corners=corner or None,
            temperatures=temperature or None,
            supplies=supplies,
            x0=study.x0,
            simulator=simulator,
            executor=client,
            progress=advance,
        )
    passed = all(row.status == "ok" for row in found.rows)
    summary = {"format": _CORNER_FORMAT, "version": 1, "passed": passed, "design": repr(found.design)}
    summary |= {"window": box, "gate_area_um2": found.gate_area, "rows": found.table.rows}
    summary["simulator"] = found.simulator
    if output:
        writers: Writers = {"corners.csv": found.save, "corners.png": found.plot().savefig}
        save_folder(output, summary, writers, _CORNER_FILES)
    report(summary, as_json, found)
    if not as_json and study.network.size < whole:
        place = f" ({','.join(f'{start}:{stop}' for start, stop in box)})" if box else ""
        print(f"This is the window with the most edges{place}; --window sets its width.")
        print("To run the whole array, give --simulator cnnsim and no --window.")
    if not as_json and output:
        print(f"Wrote {', '.join(_CORNER_FILES)} to {output}.")
    if not passed:
        raise typer.Exit(1)


def _window(study: "Study", side: int | None) -> tuple["Study", list[list[int]] | None]:
    """Crop the study to the window that `verify` would use. Return it, with its bounds on a lattice."""
    from cnnsim.analysis.verification.checks import choose_window
    from cnnsim.model.inputs import constant_input
    from cnnsim.model.values import count

    net, side = study.network, None if side is None else count(side, "--window", 1)
    u = constant_input(net, study.input)
    edges = cnnsim.analysis.edge_map(net, cnnsim.settle(net, study.input, x0=study.x0).state)
    window = choose_window(net, edges.ravel(), side, transistors=True)
    x0 = None if study.x0 is None else window.net.unpack(net.pack(study.x0)[:, window.cells])
    box = [[axis.start, axis.stop] for axis in window.box] if window.box else None
    return dataclasses.replace(study, network=window.net, input=window.take(u), x0=x0), box
