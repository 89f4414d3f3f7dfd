"""The built-in cells.

To add one, write its class here with `_built_in`, and export it in ``cnnsim/__init__.pyi``. Study files,
design files and the command line find it in `CELLS`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import sympy

from cnnsim.model.activations import Expr, X, activate, clip
from cnnsim.model.cell import Cell, Kind
from cnnsim.model.domains import Limit
from cnnsim.model.values import Array

#: One number, or an array with one per cell.
Parameter: TypeAlias = Any
#: The built-in cells, by their names in study files and on the command line.
CELLS: dict[str, type[Cell]] = {}
#: The SI units of a built-in cell's fields, couplings, state, input and time. Empty for a normalised cell.
CELL_UNITS: dict[type[Cell], dict[str, str]] = {}


def _built_in(name: str, **field_units: str) -> Callable[[type[Kind]], type[Kind]]:
    """A class decorator that registers a cell under `name`, with the units of a physical cell's fields."""

    def register(kind: type[Kind]) -> type[Kind]:
        common = {"state": "V", "input": "A", "time": "s"} | dict.fromkeys(kind.conductances, "S")
        CELLS[name], CELL_UNITS[kind] = kind, common | field_units if kind.physical else {}
        return kind

    return register


@_built_in("shunting")
@dataclass(frozen=True)
class Shunting(Cell):
    """The shunting inhibitory cell: a `Membrane` in normalised form (Pontecorvo 1998, eqs. 3.8 and 4.4).

    ``dx/dt = u - (a + Σ w f(x_j)) x``, with ``w`` the ``inhibition`` weights. The output is ``f(x)``.

    Parameters
    ----------
    decay
        The rate a.
    activation, beta
        The function f, by name or formula, and the ``beta`` that it may use.
    feedforward
        Inhibit by ``f(u_j)``, the neighbours' input, instead of their state.
    """

    decay: Parameter = 1.0
    activation: str = "linear"
    feedforward: bool = False
    beta: Parameter = 1.0

    couplings = conductances = ("inhibition",)

    def rate(self, x: Expr, u: Expr, inhibition: Expr) -> Expr:
        return u - (self.decay + inhibition) * x

    def output(self, x: Expr) -> Expr:
        return activate(self.activation, x, self.beta)

    def send(self, x: Expr, u: Expr) -> Expr:
        return self.output(u if self.feedforward else x)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check(self, positive=("beta",), non_negative=("decay",))


@_built_in("membrane", capacitance="F", leak="S", v_rest="V", v_shunt="V", v_excite="V", v_scale="V")
@dataclass(frozen=True)
class Membrane(Cell):
    """A membrane RC circuit with a shunting conductance, in SI units (Pontecorvo 1998, eq. 3.6).

    ``C dV/dt = i + g_r (V_r - V) + g_e (E_e - V) + g_s (V_s - V)``, where the shunting conductance is
    ``g_s = Σ w f((V_j - V_r) / v_scale)`` and the ``inhibition`` weights ``w`` are in siemens.

    Parameters
    ----------
    capacitance, leak, v_rest
        C in farads, g_r in siemens and V_r in volts.
    v_shunt
        V_s; ``None`` ties it to `v_rest`.
    v_excite
        E_e. If given, the input is the conductance g_e; if ``None``, it is the current i.
    v_scale
        The voltage above rest at which the activation's argument is 1.
    activation, beta
        The function f, by name or formula, and the ``beta`` that it may use.
    """

    capacitance: Parameter = 1e-12
    leak: Parameter = 1e-6
    v_rest: Parameter = 0.0
    v_shunt: Parameter | None = None
    v_excite: Parameter | None = None
    v_scale: Parameter = 1.0
    activation: str = "linear"
    beta: Parameter = 1.0

    states = ("v",)
    couplings = conductances = ("inhibition",)
    physical = True

    def currents(self, v: Expr, u: Expr, inhibition: Expr) -> Expr:
        excitation = u if self.v_excite is None else u * (self.v_excite - v)
        v_shunt = self.v_rest if self.v_shunt is None else self.v_shunt
        return excitation + self.leak * (self.v_rest - v) + inhibition * (v_shunt - v)

    def capacitances(self) -> Expr:
        return self.capacitance

    def output(self, v: Expr) -> Expr:
        return activate(self.activation, (v - self.v_rest) / self.v_scale, self.beta)

    def rest(self) -> Expr:
        return self.v_rest

    def __post_init__(self) -> None:
        super().__post_init__()
        _check(self, positive=("capacitance", "v_scale", "beta"), non_negative=("leak",))

    def check_input(self, u: Array) -> None:
        if self.v_excite is not None and u.min() < 0:
            raise ValueError(f"input: a conductance cannot be negative, got {u.min():g} S")


@_built_in("chua-yang")
@dataclass(frozen=True)
class ChuaYang(Cell):
    """The standard cellular neural network cell (Chua and Yang 1988).

    ``dx/dt = -x + Σ A y_j + Σ B u_j + z`` and ``y = clip(x, -1, 1)``, with A the ``feedback`` weights,
    B the ``control`` weights and z the `bias`.
    """

    bias: Parameter = 0.0

    couplings = ("feedback", "control")

    def rate(self, x: Expr, feedback: Expr, control: Expr) -> Expr:
        return -x + feedback + control + self.bias

    def output(self, x: Expr) -> Expr:
        return clip(x)

    def send(self, x: Expr, u: Expr) -> Expr:
        return self.output(x), u


@_built_in("polynomial")
@dataclass(frozen=True)
class Polynomial(ChuaYang):
    """A Chua-Yang cell whose own feedback is a polynomial (Pontecorvo 1998, 3.3.1).

    ``dx/dt = g(x) + Σ A y_j + Σ B u_j + z``, where the fields are the coefficients of g, from x to x⁵.
    By default ``g = x - x³``, with stable states at ±1.
    """

    linear: Parameter = 1.0
    quadratic: Parameter = 0.0
    cubic: Parameter = -1.0
    quartic: Parameter = 0.0
    quintic: Parameter = 0.0

    def rate(self, x: Expr, feedback: Expr, control: Expr) -> Expr:
        coefficients = (self.bias, self.linear, self.quadratic, self.cubic, self.quartic, self.quintic)
        return sum(c * x**n for n, c in enumerate(coefficients)) + feedback + control


@_built_in("full-range")
@dataclass(frozen=True)
class FullRange(ChuaYang):
    """A Chua-Yang cell whose state stays in -1..1, and so is its output.

    The rate is Chua and Yang's, but at most `sharpness` times the distance to the limit ahead. The equilibria
    are those of an ideal limiter, and a cell that arrives with the rate r lags it by ``r / (e * sharpness)``.
    """

    sharpness: Parameter = 100.0

    def rate(self, x: Expr, feedback: Expr, control: Expr) -> Expr:
        return Limit(0, -1, 1).slowed(x, super().rate(x, feedback, control), self.sharpness)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check(self, positive=("sharpness",))


@_built_in("hopfield-tank")
@dataclass(frozen=True)
class HopfieldTank(Cell):
    """Hopfield and Tank's neuron (Pontecorvo 1998, eq. 2.12).

    ``dx/dt = -x + Σ T y_j + u`` and ``y = (1 + tanh(x / width)) / 2``, with T the ``feedback`` weights.
    """

    width: Parameter = 0.1

    couplings = ("feedback",)

    def rate(self, x: Expr, u: Expr, feedback: Expr) -> Expr:
        return -x + feedback + u

    def output(self, x: Expr) -> Expr:
        return (1 + sympy.tanh(x / self.width)) / 2

    def __post_init__(self) -> None:
        super().__post_init__()
        _check(self, positive=("width",))


def _check(cell: Cell, positive: tuple[str, ...], non_negative: tuple[str, ...] = ()) -> None:
    for name in positive + non_negative:
        value = getattr(cell, name)
        least = np.min(value(0.0) if callable(value) else value)
        if least < 0 or (least == 0 and name in positive):
            rule = "must be positive" if name in positive else "cannot be negative"
            raise ValueError(f"{type(cell).__name__}.{name}: {rule}, got {least:g}")
    activate(getattr(cell, "activation", "linear"), X)
