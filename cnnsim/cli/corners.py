"""``cnnsim corners``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli.cluster import Scheduler, connected
from cnnsim.cli.options import CIRCUIT_OPTIONS, circuit_option, takes_study
from cnnsim.cli.output import Json, check_output_folder, progress

if TYPE_CHECKING:
    from cnnsim.cli.transistors import Transistors
    from cnnsim.study.study import Study

_FORMAT, _VERSION = "cnnsim corners", 1
_FILES = ("summary.json", "corners.csv", "corners.png")


@takes_study("t_end", sample=True, circuit=CIRCUIT_OPTIONS)
def corners(
    study: "Study",
    transistors: "Transistors | None",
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
    from cnnsim.cli.transistors import volts
    from cnnsim.io.folders import save_folder

    if transistors is None:
        raise ValueError("corners: needs --design FILE, or a circuit such as --circuit subthreshold")
    if transistors.saved and window is not None:
        raise ValueError("--window: a saved design runs as a whole; leave it out")
    if output:
        check_output_folder(output, _FORMAT, _FILES, study.files)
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
    summary = {"format": _FORMAT, "version": _VERSION, "passed": passed, "design": repr(found.design)}
    summary |= {"window": box, "gate_area_um2": found.gate_area, "rows": found.table.rows}
    if output:
        writers: dict[str, Any] = {"corners.csv": found.save, "corners.png": found.plot().savefig}
        save_folder(output, summary, writers, _FILES)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        print(found)
        if study.network.size < whole:
            place = f" ({','.join(f'{start}:{stop}' for start, stop in box)})" if box else ""
            print(f"This is the window with the most edges{place}; --window sets its side.")
        if output:
            print(f"Wrote {', '.join(_FILES)} to {output}.")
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
