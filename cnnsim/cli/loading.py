"""Load the study, and any transistor circuit, that a command's input file and options describe."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import cnnsim
from cnnsim.cli.options import CIRCUIT_OPTIONS, RUN_OPTIONS, Options, argument
from cnnsim.io.parsing import quantity

if TYPE_CHECKING:
    from cnnsim.model.network import Network
    from cnnsim.spice import Design, Models
    from cnnsim.study.study import Study

_FILE = "An image, an array file (.npy, .mat, text), or a .toml study, whose values the options override."


@dataclasses.dataclass(frozen=True)
class Transistors:
    """A `saved` design, or a `circuit` and `models` to size one from. `conditions` go to `Design.at`."""

    saved: "Design | None"
    circuit: str
    models: "Models"
    conditions: dict[str, Any]

    def design(self, study: "Study", t_end: float | None) -> "Design":
        """Return the saved design, or size one for a run until `t_end` (by default, until it settles)."""
        from cnnsim.analysis.verification.circuit_settling import rest_time
        from cnnsim.spice.designs import design_for_run

        t_end = t_end or rest_time(study.network, study.input, study.x0)
        design = self.saved or design_for_run(
            study.network, study.input, t_end, x0=study.x0, circuit=self.circuit, models=self.models
        )
        return design.at(**self.conditions)


def load(file: Path | None, options: Options) -> tuple["Study", Transistors | None]:
    """Return the study, and the transistor circuit if one is asked for. Its files join `study.files`."""
    from cnnsim.cli.overrides import load_study

    given = {name: f"--{name.replace('_', '-')}" for name in CIRCUIT_OPTIONS if name in options.given}
    if not given:
        return load_study(file, options), None
    if options.circuit is None and options.design is None:
        raise ValueError(
            f"{next(iter(given.values()))}: the behavioural cell has no transistors; choose a circuit as "
            "well, such as --circuit subthreshold"
        )
    for first, second in (("design", "circuit"), ("design", "models"), ("design", "pdk"), ("pdk", "models")):
        if first in given and second in given:
            raise ValueError(f"{given[first]} already sets the transistors; leave out {given[second]}")
    if options.pdk_root is not None and options.pdk is None:
        raise ValueError("--pdk-root: needs --pdk; a saved design finds its PDK under $PDK_ROOT")
    from cnnsim.spice.library import included

    conditions, read = _conditions(options), []
    if options.design:
        saved = cnnsim.spice.load(options.design)
        study, models, read = _study_of(saved, file, options), saved.models, [options.design]
        if isinstance(saved.circuit, cnnsim.spice.Subcircuit):
            read += included(saved.circuit.path)
    else:
        saved, study = None, load_study(file, options)
        if options.pdk is None:
            models = cnnsim.spice.Models(options.models)
        else:
            models = cnnsim.spice.pdk(options.pdk, options.pdk_root)
    if options.corner is not None:
        models.at(options.corner)
    read += [path for library in models.files for path in included(*library)]
    transistors = Transistors(saved, options.circuit or "", models, conditions)
    return dataclasses.replace(study, files=(*study.files, *read)), transistors


def check_for_ngspice(study: "Study") -> None:
    """Raise ``ValueError`` if the study sets a tolerance, or is too large for ngspice."""
    if study.rtol is not None:
        raise ValueError("rtol does not apply to ngspice, which uses the netlist's tolerances; remove it")
    cnnsim.spice.check_size(study.network)


def _conditions(options: Options) -> dict[str, Any]:
    conditions: dict[str, Any] = {"corner": options.corner, "temperature": options.temperature}
    if options.supply is not None:
        conditions["supply"] = quantity(options.supply, "V", "--supply")
    if options.seed is not None:
        if not re.fullmatch(r"\d+(\s*,\s*\d+)*", words := options.seed.strip("()[] ")):
            raise ValueError(
                f"--seed: expected a whole number, or several such as 0,17; got {options.seed!r}"
            )
        conditions["seed"] = [int(word) for word in words.split(",")]
    return {name: value for name, value in conditions.items() if value is not None}


def _study_of(design: "Design", file: Path | None, options: Options) -> "Study":
    """Return the study for a saved design. Raise ``ValueError`` if the user describes another network."""
    from cnnsim.cli.overrides import load_study
    from cnnsim.model.cells import CELLS

    net = design.net
    network_options = options.given - {*CIRCUIT_OPTIONS, *RUN_OPTIONS, "gain", "x0", "crop"}
    stated = network_options or (file and file.suffix.lower() == ".toml")
    if not stated:
        # The cell type decides how an image's grey levels are scaled.
        kind = next(name for name, cell in CELLS.items() if type(net.cell) is cell)
        template = "0" if "feedback" in net.weights else None
        options = dataclasses.replace(options, cell=kind, feedback=template)
    study = load_study(file, options)
    if study.network.topology.layout != net.topology.layout:
        raise ValueError(
            f"--design: has {net.topology.layout} cells, and the input has {study.network.topology.layout}; "
            "crop the input to that shape with --crop"
        )
    if stated and not _same_network(study.network, net):
        raise ValueError(
            f"--design: was sized for {net!r}, and the study or options give other cells or weights; "
            "give only the input, or size another design"
        )
    return dataclasses.replace(study, network=net)


def _same_network(first: "Network", second: "Network") -> bool:
    import numpy as np

    return (
        first.cell.equation.written == second.cell.equation.written
        and np.array_equal(first.clamped, second.clamped)
        and all(np.all(a == b) for a, b in zip(first.parameters, second.parameters, strict=True))
        and not any((w.matrix != second.weights[name].matrix).nnz for name, w in first.weights.items())
    )


Command = Callable[..., None]


def takes_study(*optional: str, sample: bool = False) -> Callable[[Command], Command]:
    """Add the input file and the network options to a command, and pass it the `Study` as first argument.

    `optional` names the `RUN_OPTIONS` and `CIRCUIT_OPTIONS` to add, unless the command has its own option of
    that name. With ``"circuit"``, the second argument is the `Transistors`, or ``None`` if none is asked for.
    With `sample`, the file defaults to the sample photograph.
    """
    help = f"{_FILE} Default: a sample photograph." if sample else _FILE
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    default = None if sample else inspect.Parameter.empty
    file = keyword("file", default=default, annotation=Annotated[Path | None, argument("FILE", help)])
    left_out, leading = {*RUN_OPTIONS, *CIRCUIT_OPTIONS} - {*optional}, 2 if "circuit" in optional else 1

    def decorate(command: Command) -> Command:
        own = dict(list(inspect.signature(command).parameters.items())[leading:])
        shared = {
            f.name: keyword(f.name, default=None, annotation=Annotated[f.type, f.metadata["option"]])
            for f in dataclasses.fields(Options)
            if f.name not in {*left_out, *own}
        }

        def run(file: Path | None, **values: Any) -> None:
            options = Options(**{name: values.pop(name) for name in shared})
            command(*load(file, options)[:leading], **values)

        parameters = [parameter.replace(kind=file.kind) for parameter in (file, *(own | shared).values())]
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        vars(run)["__signature__"] = inspect.Signature(parameters)
        return run

    return decorate
