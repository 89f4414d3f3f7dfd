"""The cell class of a characterised design."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import sympy

from cnnsim.backends import backend
from cnnsim.backends.interface import STAGES, K, Y, stage_weights
from cnnsim.errors import SimulationError
from cnnsim.model import dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.cell import Cell
from cnnsim.model.cells import Parameter
from cnnsim.model.factory import ClassPlan
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.spice.characterisation.equations import Model, symbol
from cnnsim.spice.characterisation.white_noise import rate_noises
from cnnsim.spice.periphery import Adc

_NEWTON_SWEEP = stage_weights([{K + s: 1} for s in range(STAGES)], {K + STAGES: 1, Y + STAGES: -1})


@dataclasses.dataclass(frozen=True)
class Characterised(Cell):
    """A transistor cell as tables. Its fields hold each cell's amount of the tables' modes."""

    input_gain_: Parameter = dataclasses.field(default=1.0, repr=False)
    input_offset_: Parameter = dataclasses.field(default=0.0, repr=False)
    #: 1 for a stuck cell, and its state.
    pinned_mask: Parameter | None = dataclasses.field(default=None, repr=False)
    pinned_level: Parameter | None = dataclasses.field(default=None, repr=False)
    #: Set by `at_start`.
    starting_: bool = dataclasses.field(default=False, repr=False)

    model: ClassVar[Model]
    adc: ClassVar[Adc | None]

    @property
    def binary(self) -> bool:
        return self.equation.is_clip(self.model.output) if self.adc else super().binary

    def _with(self, exprs: Sequence[Expr], symbols: Mapping[str, Any]) -> list[Expr]:
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | dict(symbols)
        values = {symbol(name): sympy.sympify(value) for name, value in given.items() if value is not None}
        return [sympy.sympify(expr).xreplace(values) for expr in exprs]

    def rate(self, **symbols: Expr) -> list[Expr]:
        equations = self.model.equations
        return self._with(equations.residuals if self.starting_ else equations.rates, symbols)

    def send(self, **symbols: Expr) -> list[Expr]:
        return self._with(self.model.equations.sends, symbols)

    def output(self, **symbols: Expr) -> list[Expr]:
        return self._with([self.adc.level(self.model.output) if self.adc else self.model.output], symbols)

    def rest(self) -> list[Expr]:
        return self._with([*self.model.rest, *[0] * self.internal_states], {})

    def noise_sources(self, shot: Expr, **symbols: Expr) -> list[tuple[Expr, list[Expr]]]:
        sources = rate_noises(self.model, shot)
        return [(self._with([density], symbols)[0], self._with(gains, symbols)) for density, gains in sources]

    def pinned(self) -> tuple[Any, Any] | None:
        return None if self.pinned_mask is None else (self.pinned_mask, self.pinned_level)

    def check_input(self, u: Array) -> None:
        low, high = self.model.input_range
        if not low - (slack := 1e-9 * (high - low)) <= u.min() <= u.max() <= high + slack:
            raise ValueError(
                f"input: spans {u.min():g} to {u.max():g}, and the tables cover {low:g} to {high:g}; "
                "make the design for a wider range"
            )

    @property
    def operating_states(self) -> int:
        return self.internal_states - len(self.model.rails)

    def at_start(self) -> tuple[Cell, float]:
        return self.replace(starting_=True), self.model.floor or -np.inf

    def operating_point(self, net: Network, x: Array, u: Array | None, moving: bool) -> Array:
        model, count = self.model, len(x) - self.operating_states
        if model.floor:
            np.maximum(x[0], model.floor * (x[0] >= 0), out=x[0])
        if count == len(x):
            return x
        x[count : len(model.nodes)] = np.array(model.typical)[count:, None]
        u = np.asarray(np.mean(model.input_range) if u is None else u)
        sweeper = backend().sweeper(net, model.equations.newton)
        sweeper.set_input(u)
        sweeper.evaluate(x)
        for _ in range(20):
            if not (change := sweeper.sweep(_NEWTON_SWEEP)["absolute"].max()) > 1e-9:
                break
        if not change <= 1e-9:
            problem = dynamics.outside_tables(net, x, u) or "its internal nodes have no operating point"
            raise SimulationError(f"the characterised cell cannot start: {problem}")
        x, lagged = np.array(sweeper.array(K)), slice(len(model.nodes), None)
        if not moving:
            lags = np.array([*model.tables.lagged.values()]) / model.seconds
            x[lagged] += lags[:, None] * backend().rate(net, x, u)[lagged]
        return x


def class_plan(model: Model, adc: Adc | None) -> ClassPlan:
    """The fields and attributes of the cell class for `model`."""
    tables, ideal = model.tables, sympy.Tuple(model.output, *model.rest).free_symbols
    names = [*tables.parameters, *(f"{name}_boundary" for name in tables.couplings if model.has_boundary)]
    names += ["rail_ohms"] * bool(model.rails)
    couplings = (*tables.couplings, *(f"mesh_{name}" for name, _ in model.rails))
    names += sorted({s.name for s in ideal} - {*model.states})
    attributes: dict[str, Any] = {"model": model, "adc": adc, "states": model.states, "couplings": couplings}
    attributes |= {"physical": model.physical, "internal_states": len(model.states) - len(model.rest)}
    return ClassPlan(
        [(name, Parameter, dataclasses.field(default=0.0, repr=False)) for name in names], attributes
    )
