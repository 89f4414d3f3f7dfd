"""Turns the options that name a transistor circuit into a design."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cnnsim.cli.options import NETWORK_OPTIONS, RUN_OPTIONS, CircuitOptions, Options

if TYPE_CHECKING:
    from cnnsim.model.network import Network
    from cnnsim.spice import Design, Models
    from cnnsim.study.study import Study

_FILE = "An image, an array file (.npy, .mat, text), or a .toml study, whose values the options override."


@dataclasses.dataclass(frozen=True)
class Transistors:
    """A `saved` design, or a `circuit` of `models` that is yet to be sized; and arguments of `Design.at`."""

    saved: "Design | None"
    circuit: str
    models: "Models"
    conditions: dict[str, Any]

    def design(self, study: "Study", t_end: float) -> "Design":
        """The saved design, or one sized for this run of `study`, under the conditions."""
        from cnnsim.spice.designs import design_for_run
        from cnnsim.spice.ngspice import check_memory

        check_memory(study.network)
        design = self.saved or design_for_run(
            study.network, study.input, t_end, x0=study.x0, circuit=self.circuit, models=self.models
        )
        return design.at(**self.conditions)


def load(file: Path | None, options: Options, asked: CircuitOptions) -> tuple["Study", Transistors | None]:
    """The study, whose `files` include those of the circuit, and the transistors if any are `asked` for."""
    from cnnsim.cli.overrides import load_study

    given = {name: f"--{name.replace('_', '-')}" for name, value in vars(asked).items() if value is not None}
    if not given:
        return load_study(file, options), None
    if asked.circuit is None and asked.design is None:
        raise ValueError(
            f"{next(iter(given.values()))}: the behavioural cell has no transistors; choose a circuit as "
            "well, such as --circuit subthreshold"
        )
    for first, second in (("design", "circuit"), ("design", "models"), ("design", "pdk"), ("pdk", "models")):
        if first in given and second in given:
            raise ValueError(f"{given[first]} has its own transistors; leave out {given[second]}")
    if asked.pdk_root is not None and asked.pdk is None:
        raise ValueError("--pdk-root: goes with --pdk; a saved design finds its PDK under $PDK_ROOT")
    from cnnsim import spice
    from cnnsim.spice.library import included

    conditions, read = _conditions(asked), []
    if asked.design:
        saved = spice.load(asked.design)
        study, models, read = _study_of(saved, file, options), saved.models, [asked.design]
        if isinstance(saved.circuit, spice.Subcircuit):
            read += included(saved.circuit.path)
    else:
        saved, study = None, load_study(file, options)
        models = spice.Models(asked.models) if asked.pdk is None else spice.pdk(asked.pdk, asked.pdk_root)
    if asked.corner is not None:
        models.at(asked.corner)
    read += [path for library in models.files for path in included(*library)]
    transistors = Transistors(saved, asked.circuit or "", models, conditions)
    return dataclasses.replace(study, files=(*study.files, *read)), transistors


def volts(text: str) -> float:
    """The value of one ``--supply``."""
    from cnnsim.io.parsing import quantity

    return quantity(text, "V", "--supply")


def _conditions(asked: CircuitOptions) -> dict[str, Any]:
    conditions: dict[str, Any] = {"corner": asked.corner, "temperature": asked.temperature}
    if asked.supply is not None:
        conditions["supply"] = volts(asked.supply)
    if asked.seed is not None:
        if not re.fullmatch(r"\d+(\s*,\s*\d+)*", words := asked.seed.strip("()[] ")):
            raise ValueError(f"--seed: expected a whole number, or several such as 0,17; got {asked.seed!r}")
        conditions["seed"] = [int(word) for word in words.split(",")]
    return {name: value for name, value in conditions.items() if value is not None}


def _study_of(design: "Design", file: Path | None, options: Options) -> "Study":
    """The study of a saved design's network. If the user states a network too, it must be the same one."""
    from cnnsim.cli.overrides import load_study
    from cnnsim.model.cells import CELLS

    net = design.net
    stated = any(getattr(options, name) is not None for name in NETWORK_OPTIONS) or bool(
        file and file.suffix.lower() == ".toml"
    )
    if not stated:
        # The kind of cell decides what a picture's greys stand for.
        kind = next(name for name, cell in CELLS.items() if type(net.cell) is cell)
        template = "0" if "feedback" in net.weights else None
        options = dataclasses.replace(options, cell=kind, feedback=template)
    study = load_study(file, options)
    if study.network.topology.layout != net.topology.layout:
        raise ValueError(
            f"--design: has {net.topology.layout} cells, and the input has {study.network.topology.layout}; "
            "cut the input to that shape with --crop"
        )
    if stated and not _same(study.network, net):
        raise ValueError(
            f"--design: was sized for {net!r}, and the study or options state other cells or weights; "
            "give only the input, or size another design"
        )
    return dataclasses.replace(study, network=net)


def _same(first: "Network", second: "Network") -> bool:
    import numpy as np

    return (
        first.cell.equation.written == second.cell.equation.written
        and np.array_equal(first.clamped, second.clamped)
        and all(np.all(a == b) for a, b in zip(first.parameters, second.parameters, strict=True))
        and not any((w.matrix != second.weights[name].matrix).nnz for name, w in first.weights.items())
    )


Command = Callable[..., None]


def takes_study(
    *run_options: str, sample: bool = False, circuit: Sequence[str] = ()
) -> Callable[[Command], Command]:
    """Give a command an input file and the network's options, and hand it their `Study` as first argument.

    Parameters
    ----------
    *run_options
        Which of `RUN_OPTIONS` the command uses.
    sample
        Make the file optional, with the sample photograph as its default.
    circuit
        Which of `CIRCUIT_OPTIONS` the command uses, unless it has its own option of that name. Its second
        argument is then their `Transistors`, or ``None``.
    """
    help = f"{_FILE} Default: a sample photograph." if sample else _FILE
    argument = Annotated[Path | None, typer.Argument(metavar="FILE", help=help, show_default=False)]
    keyword, default = inspect.Parameter.KEYWORD_ONLY, None if sample else inspect.Parameter.empty
    file = inspect.Parameter("file", keyword, default=default, annotation=argument)
    shared = {
        name: parameter
        for name, parameter in inspect.signature(Options).parameters.items()
        if name in run_options or name not in RUN_OPTIONS
    }

    def decorate(command: Command) -> Command:
        own = dict(list(inspect.signature(command).parameters.items())[2 if circuit else 1 :])
        offered = {
            name: parameter
            for name, parameter in inspect.signature(CircuitOptions).parameters.items()
            if name in circuit and name not in own
        }

        def run(file: Path | None, **values: Any) -> None:
            options = Options(**{name: values.pop(name) for name in shared})
            study, transistors = load(
                file, options, CircuitOptions(**{name: values.pop(name) for name in offered})
            )
            command(study, *([transistors] if circuit else []), **values)

        parameters = [
            parameter.replace(kind=keyword) for parameter in (file, *(own | offered | shared).values())
        ]
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        vars(run)["__signature__"] = inspect.Signature(parameters)
        return run

    return decorate
