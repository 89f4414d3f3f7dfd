"""``cnnsim design``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cnnsim.cli.options import takes_study
from cnnsim.cli.output import Json, check_output, progress, report

if TYPE_CHECKING:
    from cnnsim.cli.transistors import Transistors
    from cnnsim.study.study import Study


@takes_study("t_end", circuit=("circuit", "models", "pdk", "pdk_root"))
def design(
    study: "Study",
    transistors: "Transistors | None",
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
    from cnnsim.io.quantities import quantity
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
