"""The options that state a network, written once for all commands.

A command that starts with a `Study` gets them, and the input file, from one line::

    @takes_study(sample=True)
    def stability(study: "Study", as_json: Json = False) -> None: ...
"""

import dataclasses
import functools
from pathlib import Path
from typing import Annotated, Any

import typer


def _option(panel: str, metavar: str | None, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


_cell = functools.partial(
    _option, "Cell (a VALUE is a number such as 0.1 or 10nA, or a file of one per cell)"
)
_weights = functools.partial(_option, "Weights (a KERNEL is rows such as '0 1 0; 1 0 1; 0 1 0', or a file)")
_run = functools.partial(_option, "Input and run")
circuit_option = functools.partial(_option, "Transistors")


@dataclasses.dataclass(frozen=True)
class Options:
    """What the user typed; ``None`` leaves the study's value, or the default."""

    cell: Annotated[
        str | None,
        _cell(
            "NAME",
            "Such as shunting (default), membrane, chua-yang, polynomial, full-range or hopfield-tank.",
        ),
    ] = None
    decay: Annotated[str | None, _cell("VALUE", "Decay rate of a shunting cell (default 0.1).")] = None
    activation: Annotated[
        str | None, _cell("F", "linear (default), saturating, tanh, ..., or a formula such as 'x**2'.")
    ] = None
    bias: Annotated[str | None, _cell("VALUE", "Bias z of a Chua-Yang cell (default 0).")] = None
    fields: Annotated[
        list[str] | None, _cell("NAME=VALUE", "Any field, such as capacitance=2pF; repeatable.", "--set")
    ] = None
    kernel: Annotated[str | None, _weights("KERNEL", "Inhibition weights.", "--kernel", "--inhibition")] = (
        None
    )
    radius: Annotated[
        int | None, _weights("R", "Equal inhibition from all neighbours within R, 1 in all (default 1).")
    ] = None
    strength: Annotated[str | None, _weights("NUMBER", "Multiplies the inhibition weights.")] = None
    feedback: Annotated[str | None, _weights("KERNEL", "Template A of a Chua-Yang cell.")] = None
    control: Annotated[str | None, _weights("KERNEL", "Template B of a Chua-Yang cell.")] = None
    boundary: Annotated[str | None, _weights("KIND", "reflect (default), nearest, wrap or a number.")] = None
    gain: Annotated[str | None, _run("NUMBER", "Multiplies the input, such as 255 or 10nA.")] = None
    x0: Annotated[str | None, _run("VALUE", "The start, or 'input' (default: at rest).")] = None
    crop: Annotated[
        str | None, _run("WINDOW", "Keep the central 24 or 24x32 cells, or rows,columns 100:124,80:112.")
    ] = None
    t_end: Annotated[str | None, _run("TIME", "How long to run (default 10; 10 C/g for a membrane).")] = None
    method: Annotated[
        str | None, _run("NAME", "auto (default), ngspice, or SciPy's RK45, DOP853, BDF, Radau, LSODA.")
    ] = None
    rtol: Annotated[str | None, _run("NUMBER", "Relative tolerance (default 1e-6).")] = None
    frames: Annotated[int | None, _run("N", "Frames to keep in a .npz file (default up to 101).")] = None


@dataclasses.dataclass(frozen=True)
class CircuitOptions:
    """What the user typed about the transistors; with none of it, the cells are behavioural."""

    circuit: Annotated[
        str | None, circuit_option("NAME", "The cell to size: subthreshold, triode, log-domain or ota.")
    ] = None
    pdk: Annotated[
        str | None, circuit_option("NAME", "sky130, gf180mcu or ihp-sg13g2 (default: generic devices).")
    ] = None
    pdk_root: Annotated[
        Path | None, circuit_option("FOLDER", "A folder above the PDK's models (default $PDK_ROOT).")
    ] = None
    models: Annotated[
        Path | None, circuit_option("FILE", "Device models in place of a PDK, one of each type.")
    ] = None
    design: Annotated[
        Path | None, circuit_option("FILE", "A saved design, with its own network, circuit and models.")
    ] = None
    corner: Annotated[
        str | None, circuit_option("NAME", "tt (default), ss, ff, fs, sf, or a section of the library.")
    ] = None
    temperature: Annotated[float | None, circuit_option("CELSIUS", "The temperature (default 27).")] = None
    supply: Annotated[
        str | None, circuit_option("VOLTS", "The supply (default: the one that it is sized for).")
    ] = None
    seed: Annotated[
        str | None, circuit_option("SEED", "One chip with the PDK's device mismatch, such as 7 or 0,17.")
    ] = None


CIRCUIT_OPTIONS = tuple(field.name for field in dataclasses.fields(CircuitOptions))
#: Options that a command offers only if it names them, so that none is accepted and then ignored.
RUN_OPTIONS = ("t_end", "method", "rtol", "frames")
#: Options that state the cells and their weights.
NETWORK_OPTIONS = tuple(
    field.name
    for field in dataclasses.fields(Options)
    if field.name not in (*RUN_OPTIONS, "gain", "x0", "crop")
)
