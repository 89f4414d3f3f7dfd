"""The options that several commands share."""

# The calls in `Options` return dataclass fields, not shared mutable defaults.
# ruff: noqa: RUF009

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from cnnsim.io.parsing import quantity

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


def number(text: str | None, option: str, unit: str = "") -> Any:
    """Parse the value of an `option`, which may be a percentage, if it was given."""
    if text is None:
        return None
    return quantity(text.strip().removesuffix("%"), unit, option) / (100 if text.strip().endswith("%") else 1)


def numbers_by_name(texts: list[str] | None, option: str) -> dict[str, float]:
    """Parse the ``NAME=NUMBER`` values of a repeatable `option`."""
    return {name: number(text, f"{option} {name}") for name, text in assignments(texts, option).items()}


def panel_option(panel: str, metavar: str | None, help: str, *names: str) -> Any:
    """Return an option that ``--help`` lists in a `panel`."""
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def _field(*description: str) -> Any:
    return dataclasses.field(default=None, metadata={"option": panel_option(*description)})


_circuit = functools.partial(_field, "Transistors")
_cell = functools.partial(
    _field, "Cell (a VALUE is a number such as 0.1 or 10nA, or a file with one per cell)"
)
_weights = functools.partial(_field, "Weights (a KERNEL is rows such as '0 1 0; 1 0 1; 0 1 0', or a file)")
_run = functools.partial(_field, "Input and run")
circuit_option = functools.partial(panel_option, "Transistors")
flaw_option = functools.partial(panel_option, "Fabrication (a FRACTION is written as 0.05 or 5%)")


@dataclasses.dataclass(frozen=True)
class Options:
    """The options for a network, its run and its circuit. ``None`` keeps the study's value or the default."""

    circuit: str | None = _circuit("NAME", "The cell circuit: subthreshold, triode, log-domain or ota.")
    pdk: str | None = _circuit("NAME", "sky130, gf180mcu or ihp-sg13g2 (default: generic devices).")
    pdk_root: Path | None = _circuit("FOLDER", "A folder that contains the PDK (default $PDK_ROOT).")
    models: Path | None = _circuit("FILE", "A file with one model per device type, instead of a PDK.")
    design: Path | None = _circuit("FILE", "A design that `cnnsim design` saved.")
    corner: str | None = _circuit("NAME", "tt (default), ss, ff, fs, sf, or a section of the library.")
    temperature: float | None = _circuit("CELSIUS", "The temperature (default 27).")
    supply: str | None = _circuit("VOLTS", "Supply voltage (default: the design's).")
    seed: str | None = _circuit("SEED", "Add the PDK's mismatch with this seed, such as 7 or 0,17.")
    cell: str | None = _cell(
        "NAME", "Such as shunting (default), membrane, chua-yang, polynomial, full-range or hopfield-tank."
    )
    decay: str | None = _cell("VALUE", "Decay rate of a shunting cell (default 0.1).")
    activation: str | None = _cell(
        "F", "linear (default), saturating, tanh, ..., or a formula such as 'x**2'."
    )
    bias: str | None = _cell("VALUE", "Bias z of a Chua-Yang cell (default 0).")
    fields: list[str] | None = _cell("NAME=VALUE", "Any parameter, such as leak=2uS; repeatable.", "--set")
    kernel: str | None = _weights("KERNEL", "Inhibition weights.", "--kernel", "--inhibition")
    radius: int | None = _weights("R", "Use equal weights that sum to 1 within radius R (default 1).")
    strength: str | None = _weights("NUMBER", "Multiplies the inhibition weights.")
    feedback: str | None = _weights("KERNEL", "Template A of a Chua-Yang cell.")
    control: str | None = _weights("KERNEL", "Template B of a Chua-Yang cell.")
    boundary: str | None = _weights("KIND", "reflect (default), nearest, wrap or a number.")
    gain: str | None = _run("NUMBER", "Multiplies the input, such as 255 or 10nA.")
    x0: str | None = _run("VALUE", "The initial state, or 'input' (default: at rest).")
    crop: str | None = _run("WINDOW", "Keep the central 24 or 24x32 cells, or rows,columns 100:124,80:112.")
    t_end: str | None = _run("TIME", "End time (default 10, or 10 C/g for a membrane).")
    method: str | None = _run("NAME", "auto (default), ngspice, or SciPy's RK45, DOP853, BDF, Radau, LSODA.")
    rtol: str | None = _run("NUMBER", "Relative tolerance (default 1e-6).")
    frames: int | None = _run("N", "Frames to keep in a .npz file (default up to 101).")

    @property
    def given(self) -> set[str]:
        """The names of the options that the user gave."""
        return {name for name, value in vars(self).items() if value is not None}


#: Options that a command offers only if it names them, so that none is accepted and then ignored.
SIZING_OPTIONS = ("circuit", "pdk", "pdk_root", "models")
CIRCUIT_OPTIONS = (*SIZING_OPTIONS, "design", "corner", "temperature", "supply", "seed")
RUN_OPTIONS = ("t_end", "method", "rtol", "frames")
