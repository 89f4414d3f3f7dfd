"""What every back end offers: the rate, its Jacobian, its vector-Jacobian product, and sweeps of stages.

A *sweep* carries all cells through up to six stages. Stage ``s`` forms a state ``Y[s]`` as a weighted sum of
earlier values, and evaluates a function of the cell there: ``K[s] = F(Y[s])``. A Runge-Kutta step, several
discrete iterations and a single evaluation are all sweeps. They differ in their weights and in ``F``.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from cnnsim.backends.pullback import Pullback
from cnnsim.backends.step_control import StepControl
from cnnsim.model import dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation
from cnnsim.model.graph import Nodes
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network, Weights
from cnnsim.model.values import Array

STAGES = 6
#: A table of stage weights has the columns ``Y + s`` and ``K + s``, for the stages 0 to `STAGES`.
Y, K, COLUMNS = 0, STAGES + 1, 2 * STAGES + 2
#: One record for each state. A sweep measures its error in the maximum norm, both `absolute` and `relative`
#: to `error_scale`, and the `peak` of the last stage's ``|Y|``. The caller sets `floor`, `cap` and `fade`,
#: and keeps the peak of the whole run in `highest`. A state with a `unit`, an angle, is judged against that.
NORMS = np.dtype(
    [(name, float) for name in ("relative", "absolute", "peak", "floor", "cap", "fade", "highest", "unit")]
)


def stage_weights(stages: Sequence[Mapping[int, float]], error: Mapping[int, float]) -> Array:
    """The table for a sweep. Row 0 forms the error estimate, and row ``s`` forms ``Y[s]``."""
    table = np.zeros((len(stages) + 1, COLUMNS))
    for row, weights in zip(table, [error, *stages], strict=True):
        row[list(weights)] = list(weights.values())
    return table


_EVALUATE = stage_weights([{Y: 1}], {K + 1: 1})


def error_scale(x: Array, sizes: Array, floor: Array, cap: Array) -> Array:
    """What the errors of the packed state `x` are divided by: ``|x| + min(|sizes|, cap) + floor``."""
    return np.asarray(np.abs(x) + np.minimum(np.abs(sizes), cap[:, None]) + floor[:, None] + 1e-290)


@functools.cache
def _operands(
    equation: Equation, function: tuple[Expr, ...], given: tuple[int, ...], sends: tuple[Expr, ...]
) -> tuple[tuple[int, ...], dict[Expr, int | None], tuple[Expr, ...]]:
    used = (c for c, total in enumerate(equation.sums) if any(expr.has(total) for expr in function))
    summed = tuple(
        c for c in used if (equation.recurrent[c] or sends[c].has(*equation.varying)) and c not in given
    )
    exprs = sympy.Tuple(*function, *(sends[c] for c in summed))
    others = {equation.input: None} | {s: c for c, s in enumerate(equation.sums) if c not in summed}
    inputs = {symbol: c for symbol, c in others.items() if exprs.has(symbol)}
    return summed, inputs, tuple(symbol for symbol in equation.varying if exprs.has(symbol))


class DelayedRun(NamedTuple):
    """What `Sweeper.integrate` needs to read and to extend the past. See `backends.history`."""

    tables: Any
    #: ``values[slots[k]]`` has the state, the slope and the middle of node k.
    slots: Array
    values: Array
    #: The fields that take the earlier state, by lag and by stage. Lags that carry the state come first.
    late: Array
    #: Each lag as a number or as a formula of the time, and the limits of that time.
    lags: tuple[float | Expr, ...]
    inside: tuple[float, float]
    #: Whether the rate at the start, which is the slope of the last node, has still to be evaluated.
    restarted: bool


class Sweeper(ABC):
    """The state of `net` and the value of `function` there, kept in a back end's memory.

    Parameters
    ----------
    function
        F: one expression for each state, in the cell's symbols and those in `extra`.
    extra
        Further symbols, whose values the caller sets with `set_field`.
    given
        Couplings whose sums the caller sets too, because they are delayed.
    sends
        What each coupling sends, if not the cell's own signals. It may use the `extra` symbols.
    timed
        Whether the caller calls `set_time`. Otherwise a network that varies in time is refused.
    """

    #: About how many multiply-adds one stage takes.
    work: float

    def __init__(
        self,
        backend: "Backend",
        net: Network,
        function: tuple[Expr, ...],
        *,
        extra: tuple[Expr, ...] = (),
        given: tuple[int, ...] = (),
        sends: tuple[Expr, ...] | None = None,
        dtype: str = "float64",
        timed: bool = False,
    ) -> None:
        self.backend, self.net, self.function, self.extra = backend, net, function, extra
        self.dtype, self.given, self.sends = np.dtype(dtype), given, sends or net.cell.equation.sends
        #: The couplings that each stage sums, and the symbols of the input (None) and of the other sums.
        self.summed, self.inputs, varying = _operands(net.cell.equation, function, given, self.sends)
        #: The parameters that vary in time and that a stage uses. They are fields, which `set_time` sets.
        self.varying, self._present = varying if net.varying else (), net
        if not timed:
            net.require_held(self.varying)
        self.norms = np.zeros(len(function), NORMS)
        self._setup()

    @abstractmethod
    def _setup(self) -> None:
        """Allocate the memory, and compile whatever is needed."""

    @abstractmethod
    def array(self, column: int, pending: bool = False) -> Array:
        """The packed `Y` or `K`, as a view that later sweeps overwrite; or a sweep's `pending` result."""

    @abstractmethod
    def set_field(self, symbol: Expr, value: Array, stage: int | None = None) -> None:
        """Give a field, such as one of `inputs`, one number or one for each cell, in one stage or in all."""

    @abstractmethod
    def share_field(self, symbol: Expr, values: Array) -> None:
        """Let the stages from 1 on read a field from the rows of `values`, which the caller may change."""

    @abstractmethod
    def track_sizes(self) -> Array:
        """Keep a recent size for each state in the array that this returns, and use it in `error_scale`.

        Each sweep multiplies it by ``fade`` and raises it to ``|Y[0]|``. Otherwise the size is ``|Y[0]|``.
        """

    @abstractmethod
    def sweep(self, weights: Array, accept: bool = True, frames: Array | None = None) -> Array:
        """Run a table of stage `weights`, whose last rows form the `frames`, and return the `norms`."""

    @abstractmethod
    def accept(self) -> None:
        """Make the pending last stage of a sweep the stage 0 of the next."""

    def integrate(
        self,
        control: StepControl,
        increments: Array,
        times: Array,
        frames: Array,
        attempts: int,
        delayed: DelayedRun | None = None,
    ) -> bool:
        """Take explicit Runge-Kutta steps without returning to Python, or return False if it cannot.

        `increments` is `Tableau.increments`. The result must be that of `Explicit.attempt` in a loop, or
        that of `Delayed.attempt` if the run is `delayed`.
        """
        return False

    def set_input(self, u: Array, stage: int | None = None) -> None:
        """Apply the input `u`, in one stage or in all."""
        for symbol, c in self.inputs.items():
            if c not in self.given:
                self.set_field(symbol, u if c is None else self.backend.input_sum(self._present, c, u), stage)

    def set_time(self, t: float, stage: int | None = None) -> None:
        """Give the parameters their values at `t`, in one stage or in all, and for the next `set_input`."""
        self._present = present = self.net.at(t)
        for symbol in self.varying:
            self.set_field(symbol, present.parameters[present.cell.equation.parameters.index(symbol)], stage)

    def evaluate(self, x: Array | float | None = None) -> Array:
        """Evaluate K at the packed state `x`, by default the present one. The `norms` then measure K."""
        if x is not None:
            self.array(Y)[:] = x
        return self.sweep(_EVALUATE)


class Backend:
    """Evaluates networks on packed states. A subclass names its `Sweeper`, and may override the rest."""

    sweeper_class: type[Sweeper]
    pullback_class: type[Pullback] = Pullback
    rate, jacobian = staticmethod(dynamics.rate), staticmethod(dynamics.jacobian)

    def sweeper(self, net: Network, function: tuple[Expr, ...], **options: Any) -> Sweeper:
        """A `Sweeper` with these arguments."""
        return self.sweeper_class(self, net, function, **options)

    def weighted_sum(
        self, topology: Lattice | Nodes, weights: Weights, signal: Array, clamped: Array
    ) -> Array:
        """`weights` applied to the cells' flat `signal`, and to the virtual cells' `clamped` signals."""
        with np.errstate(all="ignore"):
            return weights.apply(signal, clamped)

    def coupling_sum(self, net: Network, coupling: int, signal: Array) -> Array:
        """The neighbour sum of a coupling of `net` when the cells send `signal`."""
        weights, signal = list(net.weights.values())[coupling], np.broadcast_to(signal, net.size)
        return self.weighted_sum(net.topology, weights, signal, net.clamped[coupling])

    def input_sum(self, net: Network, coupling: int, u: Array) -> Array:
        """The neighbour sum of a coupling that carries the input alone."""
        return self.coupling_sum(net, coupling, net.evaluate((net.cell.equation.sends[coupling],), u=u)[0])
