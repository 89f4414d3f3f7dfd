"""``cnnsim netlist``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cnnsim.cli.options import CIRCUIT_OPTIONS, takes_study
from cnnsim.cli.output import check_output, progress

if TYPE_CHECKING:
    from cnnsim.cli.transistors import Transistors
    from cnnsim.study.study import Study


@takes_study("t_end", circuit=CIRCUIT_OPTIONS)
def netlist(
    study: "Study",
    transistors: "Transistors | None",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write (default: standard output).")
    ] = None,
) -> None:
    """Write a network as a SPICE netlist that runs with ngspice -b."""
    from cnnsim import spice

    if output:
        check_output(output, study.files)
    with progress("Writing the netlist"):
        subject = transistors.design(study, study.duration) if transistors else study.network
        deck = spice.netlist(subject, study.input, study.duration, x0=study.x0, title=study.title)
    if output:
        deck.save(output)
    else:
        print(str(deck).rstrip("\n"))
