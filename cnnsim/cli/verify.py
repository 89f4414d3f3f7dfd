"""``cnnsim verify``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli.options import CIRCUIT_OPTIONS, takes_study
from cnnsim.cli.output import Json, check_output_folder, progress

if TYPE_CHECKING:
    from cnnsim.cli.transistors import Transistors
    from cnnsim.study.study import Study


@takes_study(sample=True, circuit=CIRCUIT_OPTIONS)
def verify(
    study: "Study",
    transistors: "Transistors | None",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A folder for the netlist, state, edges, summary and figure."),
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(
            help="Side of the window that ngspice runs (default 24, or 6 of transistors); 0 for none."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check the circuit equations against the discrete-time equivalent and against ngspice."""
    from cnnsim.analysis.verification import report as verification

    if output:
        names = [name for name in verification.FILES if window != 0 or name != "netlist.cir"]
        check_output_folder(output, verification.FORMAT, names, study.files)
    options: dict[str, Any] = {"x0": study.x0, "window": window}
    subject = transistors.saved if transistors and transistors.saved else study.network
    if transistors:
        options["conditions"] = transistors.conditions
        if not transistors.saved:
            options |= {"circuit": transistors.circuit, "models": transistors.models}
    with progress("Verifying") as advance:
        result = verification.verify(subject, study.input, progress=advance, **options)
        written = result.save(output) if output else []
    if as_json:
        print(json.dumps(result.summary(), indent=2))
    else:
        print(result)
        if written:
            print(f"Wrote {', '.join(path.name for path in written)} to {output}.")
    if not result.passed:
        raise typer.Exit(1)
