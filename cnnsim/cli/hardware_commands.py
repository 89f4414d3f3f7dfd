"""``cnnsim montecarlo``.

``cnnsim design``.

``cnnsim corners``.
"""

import contextlib
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli.cluster import Scheduler, connected
from cnnsim.cli.loading import Transistors, takes_study, volts
from cnnsim.cli.options import CIRCUIT_OPTIONS, circuit_option
from cnnsim.cli.output import Json, check_output, check_output_folder, progress, report, same_file

if TYPE_CHECKING:
    from cnnsim.hardware import MonteCarlo
    from cnnsim.spice import Design
    from cnnsim.study.study import Study

_FORMAT = "cnnsim monte carlo"
_FILES = ("summary.json", "mean.npy", "std.npy", "spread.png", "yield.csv", "yield.png", "worst-chip.cir")
# A netlist of more cells is of no use to ngspice.
_NETLIST_CELLS = 4096


def _flaw(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Fabrication", show_default=False)


@takes_study("t_end", "rtol", circuit=CIRCUIT_OPTIONS)
def montecarlo(
    study: "Study",
    transistors: Transistors | None,
    mismatch: Annotated[
        list[str] | None,
        _flaw(
            "Relative sigma, as decay=5%; repeatable (default: the PDK's, or 2% on all weights).",
            "NAME=SHARE",
        ),
    ] = None,
    offset: Annotated[list[str] | None, _flaw("Absolute sigma in SI, as input=1n.", "NAME=VALUE")] = None,
    gradient: Annotated[list[str] | None, _flaw("Relative change across the die.", "NAME=SHARE")] = None,
    bits: Annotated[int | None, _flaw("Bits of each weight.", "N")] = None,
    stuck: Annotated[str | None, _flaw("The chance that a cell is stuck.", "SHARE")] = None,
    stuck_at: Annotated[
        list[str] | None, _flaw("A stuck state; repeatable (default: the swing's ends).", "STATE")
    ] = None,
    dead: Annotated[str | None, _flaw("The chance that a cell stays at rest.", "SHARE")] = None,
    swing: Annotated[tuple[str, str] | None, _flaw("Lowest and highest state.", "LOW HIGH")] = None,
    runs: Annotated[int, typer.Option(help="How many chips.")] = 1000,
    seed: Annotated[int, typer.Option(help="Chip k has the seed (SEED, k).")] = 0,
    within: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Judge states to this share of the peak, not edges.")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="The yield to keep; finds the mismatch and bits that do."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A folder for the spread, yield curve and worst chip."),
    ] = None,
    scheduler: Scheduler = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="A file that keeps the progress; the same command goes on from it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fabricate many chips of a network, and count those that work."""
    from cnnsim import hardware

    if output:
        check_output_folder(output, _FORMAT, _FILES, study.files)
    net, goal, volts = study.network, _number(target, "--target"), "V" * study.network.cell.physical
    options: dict[str, Any] = {
        "offsets": _table(offset, "--offset"),
        "gradients": _table(gradient, "--gradient"),
    }
    options |= {"bits": bits, "stuck": _number(stuck, "--stuck"), "dead": _number(dead, "--dead")}
    options["swing"] = swing and tuple(_number(end, "--swing", volts) for end in swing)
    options["stuck_at"] = stuck_at and [_number(level, "--stuck-at", volts) for level in stuck_at]
    named = any(value is not None and value != {} for value in options.values())
    sigmas = _table(mismatch, "--mismatch")
    design, devices_vary = _design(study, transistors) if transistors else (None, False)
    sigmas = sigmas or ({} if named or devices_vary else dict.fromkeys(net.weights, 0.02))
    options |= {"runs": runs, "seed": seed, "x0": study.x0, "t_end": study.t_end, "rtol": study.rtol or 1e-6}
    options["criterion"] = None if within is None else hardware.Within(_number(within, "--within"))
    problem = (design or net, study.input, sigmas)

    first, later, scratch = _checkpoints(checkpoint, output, study, (problem, options))
    with connected(scheduler) as client, _resumable(checkpoint or scratch):
        with progress("Fabricating") as advance:
            found = hardware.monte_carlo(
                *problem, progress=advance, executor=client, checkpoint=first, **options
            )
        options |= {"executor": client, "checkpoint": later}
        low, high = found.interval()
        figures = {
            "mismatch": sigmas,
            "runs": runs,
            "yield": found.yield_,
            "yield_low": low,
            "yield_high": high,
        }
        figures |= {"unsettled": found.unsettled, "worst_seed": list(found.worst_seed)}
        figures["worst_deviation"] = None if found.unsettled else found.worst_deviation
        figures["largest_std"] = None if found.std is None else float(found.std.max())
        if design:
            figures |= {"design": repr(design), "device_mismatch": devices_vary}
        varies = any(sigmas.values())
        if goal is not None:
            with progress("Searching"):
                figures["target"] = goal
                if varies:
                    figures["largest_mismatch"] = hardware.largest_mismatch(*problem, goal, **options)
                others = {name: value for name, value in options.items() if name != "bits"}
                figures["fewest_bits"] = hardware.fewest_bits(*problem, goal, **others)
        if output:
            with progress("Tracing the yield") as advance:
                curve = hardware.yield_curve(*problem, progress=advance, **options) if varies else None
            _save(output, study, found, curve, figures)
    if scratch and scratch.exists():
        shutil.rmtree(scratch)
    report(figures if as_json else {name: _plain(name, value) for name, value in figures.items()}, as_json)
    if goal is not None and low < goal:
        raise typer.Exit(1)


def _design(study: "Study", transistors: Transistors) -> tuple["Design", bool]:
    """The design of all chips, and whether its devices have mismatch."""
    from cnnsim import spice
    from cnnsim.analysis.verification.circuit_settling import rest_time
    from cnnsim.hardware.design_chips import has_mismatch

    if study.rtol is not None:
        raise ValueError("rtol does not apply to ngspice, whose tolerances the netlist sets")
    spice.check_size(study.network)
    design = transistors.design(study, study.t_end or rest_time(study.network, study.input, study.x0))
    return design, has_mismatch(design)


def _checkpoints(
    named: Path | None, output: Path | None, study: "Study", arguments: Any
) -> tuple[Any, Any, Path | None]:
    """The checkpoints of the study and of the searches, and their folder if it is to go at the end."""
    from cnnsim.hardware.checkpoints import folder
    from cnnsim.hardware.fingerprints import fingerprint

    if named:
        check_output(named, study.files)
        if output and any(same_file(named, output / name) for name in ("", *_FILES)):
            raise ValueError(f"--checkpoint: {named} is an output of this run; name another file")
        return named, f"{named}.searches", None
    if not output:
        return None, None, None
    # It is named for the arguments, so that it never stands in the way of another study.
    scratch = output / f"unfinished-{fingerprint(arguments)[:16]}"
    return folder(scratch), scratch, scratch


@contextlib.contextmanager
def _resumable(checkpoint: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if checkpoint and checkpoint.exists():
            print(f"cnnsim: interrupted; the same command goes on from {checkpoint}", file=sys.stderr)
        raise


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return ", ".join(f"{key} {number:.6g}" for key, number in value.items()) or "none"
    return "none keeps the target" if value is None and name in ("largest_mismatch", "fewest_bits") else value


def _number(text: str | None, option: str, unit: str = "") -> Any:
    from cnnsim.io.parsing import quantity

    if text is None:
        return None
    return quantity(text.strip().removesuffix("%"), unit, option) / (100 if text.strip().endswith("%") else 1)


def _table(assignments: list[str] | None, option: str) -> dict[str, float]:
    table = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not equals or (name := key.strip().lower().replace("-", "_")) in table:
            raise ValueError(
                f"{option}: expected NAME=VALUE, each name once, as in decay=5%; got {assignment!r}"
            )
        table[name] = _number(text, f"{option} {name}")
    return table


def _save(folder: Path, study: "Study", found: "MonteCarlo", curve: Any, figures: dict[str, Any]) -> None:
    import numpy as np

    from cnnsim import spice
    from cnnsim.io.atomic import save_folder

    writers: dict[str, Any] = {}
    if found.mean is not None and found.std is not None:
        writers |= {
            "mean.npy": lambda path: np.save(path, found.mean),
            "std.npy": lambda path: np.save(path, found.std),
        }
        writers["spread.png"] = found.plot().savefig
    if curve:
        writers |= {"yield.csv": curve.table.save, "yield.png": curve.plot(figures.get("target")).savefig}
    if study.network.size <= _NETLIST_CELLS:
        writers["worst-chip.cir"] = spice.netlist(
            found.worst_chip(), study.input, study.duration, x0=study.x0
        ).save
    save_folder(folder, {"format": _FORMAT, "version": 1, **figures}, writers, _FILES)


@takes_study("t_end", circuit=("circuit", "models", "pdk", "pdk_root"))
def design(
    study: "Study",
    transistors: Transistors | None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npz file to write, for --design.")],
    input_range: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="LOW HIGH", help="The inputs to size for (default: the range of this input)."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Size a transistor circuit once, and save it to run on other inputs and under other conditions."""
    import numpy as np

    from cnnsim import Frames, spice
    from cnnsim.io.parsing import quantity
    from cnnsim.spice.ngspice import check_memory

    if transistors is None:
        raise ValueError("design: needs a circuit to size, such as --circuit subthreshold --pdk gf180mcu")
    check_output(output, study.files, (".npz",))
    check_memory(net := study.network)
    if input_range:
        low, high = (quantity(end, "A" * net.cell.physical, "--input-range") for end in input_range)
    else:
        frames = study.input.values if isinstance(study.input, Frames) else [study.input]
        low, high = min(map(np.min, frames)), max(map(np.max, frames))
    with progress("Sizing"):
        sized = spice.design(
            net, (low, high), circuit=transistors.circuit, models=transistors.models, t_end=study.t_end
        )
        figures = {"design": repr(sized), "full_scale": sized.full_scale, "seconds_per_unit": sized.seconds}
        figures |= {"gate_area_um2": sized.gate_area, "output": str(output)}
    sized.save(output)
    report(figures, as_json)


_CORNER_FORMAT = "cnnsim corners"
_CORNER_FILES = ("summary.json", "corners.csv", "corners.png")


@takes_study("t_end", sample=True, circuit=CIRCUIT_OPTIONS)
def corners(
    study: "Study",
    transistors: Transistors | None,
    corner: Annotated[
        list[str] | None, circuit_option("NAME", "A process corner; repeatable (default: all five).")
    ] = None,
    temperature: Annotated[
        list[float] | None, circuit_option("CELSIUS", "Repeatable (default 0, 27 and 85).")
    ] = None,
    supply: Annotated[
        list[str] | None, circuit_option("VOLTS", "Repeatable (default: the design's, and ±10%).")
    ] = None,
    window: Annotated[int | None, typer.Option(help="Side of the window that is run (default 6).")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for the table, figure and summary.")
    ] = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Run one transistor circuit at every process corner, temperature and supply."""
    from cnnsim import hardware
    from cnnsim.analysis.verification.circuit_settling import rest_time
    from cnnsim.io.atomic import save_folder

    if transistors is None:
        raise ValueError("corners: needs --design FILE, or a circuit such as --circuit subthreshold")
    if transistors.saved and window is not None:
        raise ValueError("--window: a saved design runs as a whole; leave it out")
    if output:
        check_output_folder(output, _CORNER_FORMAT, _CORNER_FILES, study.files)
    supplies, whole, box = [volts(text) for text in supply] if supply else None, study.network.size, None
    with connected(scheduler) as client, progress("Running the corners") as advance:
        if not transistors.saved:
            study, box = _window(study, window)
        found = hardware.corners(
            transistors.design(study, study.t_end or rest_time(study.network, study.input, study.x0)),
            study.input,  # type: ignore[arg-type]
            study.t_end,
            corners=corner or None,
            temperatures=temperature or None,
            supplies=supplies,
            x0=study.x0,
            executor=client,
            progress=advance,
        )
    passed = all(row.status == "ok" for row in found.rows)
    summary = {"format": _CORNER_FORMAT, "version": 1, "passed": passed, "design": repr(found.design)}
    summary |= {"window": box, "gate_area_um2": found.gate_area, "rows": found.table.rows}
    if output:
        writers: dict[str, Any] = {"corners.csv": found.save, "corners.png": found.plot().savefig}
        save_folder(output, summary, writers, _CORNER_FILES)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        print(found)
        if study.network.size < whole:
            place = f" ({','.join(f'{start}:{stop}' for start, stop in box)})" if box else ""
            print(f"This is the window with the most edges{place}; --window sets its side.")
        if output:
            print(f"Wrote {', '.join(_CORNER_FILES)} to {output}.")
    if not passed:
        raise typer.Exit(1)


def _window(study: "Study", side: int | None) -> tuple["Study", list[list[int]] | None]:
    """The study of the window that `verify` gives to transistors, and its bounds on a lattice."""
    import dataclasses

    import cnnsim
    from cnnsim.analysis import edge_map
    from cnnsim.analysis.verification.checks import choose_window
    from cnnsim.model.inputs import constant_input
    from cnnsim.model.values import count

    net, side = study.network, None if side is None else count(side, "--window", 1)
    u = constant_input(net, study.input)
    edges = edge_map(net, cnnsim.settle(net, study.input, x0=study.x0).state)
    window = choose_window(net, edges.ravel(), side, transistors=True)
    x0 = None if study.x0 is None else window.net.unpack(net.pack(study.x0)[:, window.cells])
    box = [[axis.start, axis.stop] for axis in window.box] if window.box else None
    return dataclasses.replace(study, network=window.net, input=window.take(u), x0=x0), box
