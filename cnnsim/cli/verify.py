"""``cnnsim verify``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cnnsim.cli.options import takes_study
from cnnsim.cli.output import Json, check_output_folder, progress

if TYPE_CHECKING:
    from cnnsim.io.study import Study


@takes_study(sample=True)
def verify(
    study: "Study",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A folder for the netlist, state, edges, summary and figure."),
    ] = None,
    window: Annotated[
        int | None, typer.Option(help="Side of the window that ngspice runs (default 24); 0 for none.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check the circuit equations against the discrete-time equivalent and against ngspice."""
    from cnnsim.analysis import verification

    if output:
        names = [name for name in verification.FILES if window != 0 or name != "netlist.cir"]
        check_output_folder(output, verification.FORMAT, names, study.files)
    with progress("Verifying") as advance:
        result = verification.verify(study.network, study.input, x0=study.x0, window=window, progress=advance)
        written = result.save(output) if output else []
    if as_json:
        print(json.dumps(result.summary(), indent=2))
    else:
        print(result)
        if written:
            print(f"Wrote {', '.join(path.name for path in written)} to {output}.")
    if not result.passed:
        raise typer.Exit(1)
