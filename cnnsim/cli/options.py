"""The options that several commands share."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask scheduler at tcp://HOST:PORT.")
]


def output_option(help: str) -> Any:
    """Return the ``--output`` option, with a command's own help text."""
    return typer.Option("--output", "-o", help=help)


def argument(metavar: str, help: str) -> Any:
    """Return a positional argument."""
    return typer.Argument(metavar=metavar, help=help, show_default=False)


def assignments(texts: Iterable[str] | None, option: str) -> dict[str, str]:
    """Parse the ``NAME=VALUE`` values of a repeatable `option`. Names become lower case, with underscores."""
    values = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"{option}: expected NAME=VALUE, got {text!r}")
        if (name := name.strip().lower().replace("-", "_")) in values:
            raise ValueError(f"{option}: {name} is given twice")
        values[name] = value
    return values


def _option(panel: str, metavar: str | None, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


_cell = functools.partial(
    _option, "Cell (a VALUE is a number such as 0.1 or 10nA, or a file with one per cell)"
)
_weights = functools.partial(_option, "Weights (a KERNEL is rows such as '0 1 0; 1 0 1; 0 1 0', or a file)")
_run = functools.partial(_option, "Input and run")
circuit_option = functools.partial(_option, "Transistors")
flaw_option = functools.partial(_option, "Fabrication (a FRACTION is written as 0.05 or 5%)")


@dataclasses.dataclass(frozen=True)
class Options:
    """The options that describe a network and its run. ``None`` keeps the study's value or the default."""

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
        list[str] | None, _cell("NAME=VALUE", "Any parameter, such as leak=2uS; repeatable.", "--set")
    ] = None
    kernel: Annotated[str | None, _weights("KERNEL", "Inhibition weights.", "--kernel", "--inhibition")] = (
        None
    )
    radius: Annotated[
        int | None, _weights("R", "Use equal weights that sum to 1 within radius R (default 1).")
    ] = None
    strength: Annotated[str | None, _weights("NUMBER", "Multiplies the inhibition weights.")] = None
    feedback: Annotated[str | None, _weights("KERNEL", "Template A of a Chua-Yang cell.")] = None
    control: Annotated[str | None, _weights("KERNEL", "Template B of a Chua-Yang cell.")] = None
    boundary: Annotated[str | None, _weights("KIND", "reflect (default), nearest, wrap or a number.")] = None
    gain: Annotated[str | None, _run("NUMBER", "Multiplies the input, such as 255 or 10nA.")] = None
    x0: Annotated[str | None, _run("VALUE", "The initial state, or 'input' (default: at rest).")] = None
    crop: Annotated[
        str | None, _run("WINDOW", "Keep the central 24 or 24x32 cells, or rows,columns 100:124,80:112.")
    ] = None
    t_end: Annotated[str | None, _run("TIME", "End time (default 10, or 10 C/g for a membrane).")] = None
    method: Annotated[
        str | None, _run("NAME", "auto (default), ngspice, or SciPy's RK45, DOP853, BDF, Radau, LSODA.")
    ] = None
    rtol: Annotated[str | None, _run("NUMBER", "Relative tolerance (default 1e-6).")] = None
    frames: Annotated[int | None, _run("N", "Frames to keep in a .npz file (default up to 101).")] = None


@dataclasses.dataclass(frozen=True)
class CircuitOptions:
    """The options that describe a transistor circuit. If none is given, the cells are behavioural."""

    circuit: Annotated[
        str | None, circuit_option("NAME", "The cell circuit: subthreshold, triode, log-domain or ota.")
    ] = None
    pdk: Annotated[
        str | None, circuit_option("NAME", "sky130, gf180mcu or ihp-sg13g2 (default: generic devices).")
    ] = None
    pdk_root: Annotated[
        Path | None, circuit_option("FOLDER", "A folder that contains the PDK (default $PDK_ROOT).")
    ] = None
    models: Annotated[
        Path | None, circuit_option("FILE", "A file with one model per device type, instead of a PDK.")
    ] = None
    design: Annotated[Path | None, circuit_option("FILE", "A design that `cnnsim design` saved.")] = None
    corner: Annotated[
        str | None, circuit_option("NAME", "tt (default), ss, ff, fs, sf, or a section of the library.")
    ] = None
    temperature: Annotated[float | None, circuit_option("CELSIUS", "The temperature (default 27).")] = None
    supply: Annotated[str | None, circuit_option("VOLTS", "Supply voltage (default: the design's).")] = None
    seed: Annotated[
        str | None, circuit_option("SEED", "Add the PDK's mismatch with this seed, such as 7 or 0,17.")
    ] = None


CIRCUIT_OPTIONS = tuple(field.name for field in dataclasses.fields(CircuitOptions))
#: Options that a command offers only if it names them, so that none is accepted and then ignored.
RUN_OPTIONS = ("t_end", "method", "rtol", "frames")
#: Options that describe the cells and their weights.
NETWORK_OPTIONS = tuple(
    field.name
    for field in dataclasses.fields(Options)
    if field.name not in (*RUN_OPTIONS, "gain", "x0", "crop")
)
