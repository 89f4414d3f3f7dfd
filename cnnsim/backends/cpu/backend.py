"""The back-end interface on the compiled engine."""

import functools

import numpy as np
import sympy

from cnnsim.backends.cpu.engine import Engine
from cnnsim.backends.cpu.kernels import Kernel, kernel
from cnnsim.backends.cpu.pullback import CpuPullback
from cnnsim.backends.interface import NORMS, Backend, Sweeper
from cnnsim.model.activations import Expr, T
from cnnsim.model.equation import Equation, Formulas
from cnnsim.model.graph import Nodes
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Weights
from cnnsim.model.values import Array

# Up to this many multiply-adds NumPy is quicker than setting up a sweep.
_SMALL_SUM = 100_000


@functools.cache
def _compile(
    equation: Equation,
    function: tuple[Expr, ...],
    fields: tuple[Expr, ...],
    summed: tuple[int, ...],
    sent: tuple[Expr, ...],
    dtype: str,
) -> tuple[Kernel, Formulas, dict[Expr, int]]:
    """The kernel, the formulas of its constants, and the index of each of its fields."""
    exprs = (*function, *(sent[c] for c in summed))
    formulas = Formulas(exprs, (*equation.variables, *fields), equation.parameters)
    constants, sums = formulas.constant_symbols, tuple(equation.sums[c] for c in summed)
    results, sends = formulas.exprs[: len(function)], formulas.exprs[len(function) :]
    compiled = kernel(equation.states, constants + fields, sums, sends, results, dtype, constants)
    return compiled, formulas, {symbol: k for k, symbol in enumerate(constants + fields)}


@functools.cache
def _compile_delays(equation: Equation, delays: tuple[Expr, ...]) -> tuple[Kernel, Formulas]:
    formulas = Formulas(delays, (T,), equation.parameters)
    constants = formulas.constant_symbols
    return kernel(equation.states[:1], (*constants, T), (), (), formulas.exprs, "d"), formulas


class CpuSweeper(Engine, Sweeper):
    """An engine whose kernel is printed from the cell's equation."""

    def _setup(self) -> None:
        net, fields = self.net, (*self.extra, *self.inputs, *self.varying)
        compiled, formulas, self._index = _compile(
            net.cell.equation, self.function, fields, self.summed, self.sends, self.dtype.char
        )
        weights = list(net.weights.values())
        clamped = [net.clamped[c] if net.topology.clamps else np.empty(0) for c in self.summed]
        constants = [np.asarray(value) for value in formulas.constants(net.parameters)]
        self.allocate(compiled, net.topology, [weights[c] for c in self.summed], clamped, constants)
        if T in self.varying:
            self._times = self.stage_times(self._index[T])

    def set_field(self, symbol: Expr, value: Array, stage: int | None = None) -> None:
        if symbol == T:
            self._times[... if stage is None else stage] = value
        else:
            self.store_field(self._index[symbol], value, stage)

    def share_field(self, symbol: Expr, values: Array) -> None:
        self.store_stages(self._index[symbol], values)

    def delay_kernel(self, lags: tuple[Expr, ...]) -> tuple[int, list[Array]]:
        compiled, formulas = _compile_delays(self.net.cell.equation, lags)
        return compiled.rate, formulas.constants(self.net.parameters)


class CpuBackend(Backend):
    """Runs sweeps and large weighted sums in compiled code, on all cores."""

    sweeper_class, pullback_class = CpuSweeper, CpuPullback

    def weighted_sum(
        self, topology: Lattice | Nodes, weights: Weights, signal: Array, clamped: Array
    ) -> Array:
        if weights.values.ndim == 1 or (len(weights.values) - 1) * signal.size < _SMALL_SUM:
            return super().weighted_sum(topology, weights, signal, clamped)
        (x, total), engine = sympy.symbols("x total", real=True), Engine()
        engine.norms, dtype = np.zeros(1, NORMS), np.result_type(signal, np.float32).char
        sends_state = kernel((x,), (), (total,), (x,), (total,), dtype)
        engine.allocate(sends_state, topology, [weights], [clamped], [], sum_only=True)
        return engine.neighbour_sum(signal)
