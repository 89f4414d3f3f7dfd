"""The adjoint method: derivatives of a weighted sum of steady states by parameters, weights and inputs."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy
from scipy import sparse
from scipy.sparse.linalg import splu

from cnnsim.errors import SimulationError
from cnnsim.hardware.connections import given_parameters
from cnnsim.model import dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.cell import Cell
from cnnsim.model.equation import Equation, derivative
from cnnsim.model.fields import argument, attributes, given_fields, overwritten, rebuilt
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.values import Array
from cnnsim.solvers.algebra.linear import linear_solver

#: An equilibrium is known to about 1e-10, so a Jacobian nearer than this to a singular one may be singular.
_SINGULAR_LIMIT = 1e-9
_BATCH_ENTRIES = 2**18


@functools.cache
def _slopes(equation: Equation, symbol: Expr) -> tuple[tuple[Expr, ...], ...]:
    """∂rates/∂symbol and ∂sends/∂symbol at fixed absolute states, since the rest may depend on `symbol`."""
    shift = {state: state + rest for state, rest in zip(equation.states, equation.rest, strict=True)}
    return tuple(tuple(derivative(e, symbol).xreplace(shift) for e in exprs) for exprs in equation.written)


class Adjoint:
    """A network linearised about the packed equilibrium `x`.

    A *multiplier* is the change of an objective for one unit added to each rate. Its shape is that of `x`,
    after an axis for several objectives.
    """

    def __init__(self, net: Network, x: Array, u: Array) -> None:
        equation = net.cell.equation
        self.net, self.x, self.u, self._sums = net, x, u, dynamics.sums(net, x, u)
        pairs = dict(
            zip(net.cell.parameters, zip(equation.parameters, net.parameters, strict=True), strict=True)
        )
        # A delay that varies in time has no symbol, and no effect on an equilibrium.
        unused = sympy.Symbol("_unused"), np.zeros(())
        #: The symbol and the value of the input and of each parameter.
        self.parameters = {name: pairs.get(name, unused) for name in given_parameters(net)}
        self.parameters["input"] = equation.input, u
        self._rates_by_sums = self._table(equation.sum_slopes).reshape(len(x), -1, net.size)
        jacobian = dynamics.jacobian(net, x, u)
        self._row_sizes = abs(jacobian).sum(axis=1)
        self._require_regular(self._row_sizes.all())
        self._matrix = sparse.csr_array((sparse.diags_array(-1 / self._row_sizes) @ jacobian).T)

    def multiplier(self, objective: Array) -> Array:
        """The multiplier of the sum of the states with the packed weights `objective`."""
        solve = linear_solver(self._matrix, 1e-11, states=len(self.x))
        # A symmetric objective can lie in the range of a singular matrix, so also solve for a random vector.
        random_vector = np.random.default_rng(0).uniform(-1, 1, self.x.size)
        try:
            found, random_solution = solve(objective.ravel()), solve(random_vector)
        except RuntimeError:
            found = random_solution = np.full(self.x.size, np.inf)
        self._require_regular(np.abs(random_solution).max() < 1 / _SINGULAR_LIMIT)
        return np.asarray(found / self._row_sizes).reshape(1, *self.x.shape)

    def all_multipliers(self) -> Iterator[Array]:
        """The multipliers of all single states, in batches, in the order of ``x.ravel()``."""
        size, factors = self.x.size, splu(sparse.csc_array(self._matrix), permc_spec="MMD_AT_PLUS_A")
        batch = max(1, _BATCH_ENTRIES // size)
        for first in range(0, size, batch):
            units = np.eye(min(batch, size - first), size, first)
            # Given a block, SuperLU starts BLAS threads, which cost several times what they save.
            solutions = np.array([factors.solve(unit) for unit in units]) / self._row_sizes
            yield solutions.reshape(-1, *self.x.shape)

    def by_sum(self, multiplier: Array, coupling: int) -> Array:
        """The objectives' derivatives by each cell's neighbour sum."""
        return np.asarray(np.einsum("kmi,mi->ki", multiplier, self._rates_by_sums[:, coupling]))

    def by_parameter(self, name: str) -> Callable[[Array], Array]:
        """The function from multipliers to the derivatives by each cell's input, or one of its parameters."""
        parts = [(self._by_symbol(other), gain) for other, gain in self._dependents(name).items()]
        return lambda multiplier: sum((part(multiplier) * gain for part, gain in parts), np.zeros(()))

    def _dependents(self, name: str) -> dict[str, Array | float]:
        """The slopes by `name` of itself, and of the values that the cell's own code computes from it."""
        net, cell = self.net, self.net.cell
        if name not in (fields := given_fields(cell)) or name not in cell.parameters:
            return {name: 1.0}
        value = np.asarray(argument(cell, name) if overwritten(cell, name) else cell.parameters[name])
        step = 1e-6 * np.where(value == 0, 1, np.abs(value))
        if attributes(cell).keys() == set(fields):
            self._require_same_form(name, rebuilt(type(cell), attributes(cell) | {name: value + step}))
            return {name: 1.0}
        above, below = (net.replace(**{name: v}) for v in (value + step, value - step * (value != 0)))
        self._require_same_form(name, above.cell, below.cell)
        pairs = zip(cell.parameters, above.parameters, below.parameters, strict=True)
        changes = {other: high - low for other, high, low in pairs if np.any(high != low)}
        if name not in changes:
            return {name: 1.0}
        return {other: change / changes[name] for other, change in changes.items()}

    def _require_same_form(self, name: str, *nearby: Cell) -> None:
        if any(cell.equation is not self.net.cell.equation for cell in nearby):
            raise ValueError(
                f"sensitivity: there is no slope by {name}, because the form of the equation of "
                f"{type(self.net.cell).__name__} changes with it, as through an `if` or a table; "
                "write one formula for all values in rate, or use monte_carlo"
            )

    def _by_symbol(self, name: str) -> Callable[[Array], Array]:
        net, equation = self.net, self.net.cell.equation
        rates, sends = _slopes(equation, self.parameters[name][0])
        direct, sent = self._table(rates), self._table(sends)
        # A boundary cell takes the mean of the cells' parameters, but has its own fixed input.
        virtual = np.zeros(net.clamped.shape)
        if name != "input":
            virtual[:] = np.nan_to_num(net.at_clamps(sends))

        def pull_back(multiplier: Array) -> Array:
            total: Array = np.einsum("kmi,mi->ki", multiplier, direct)
            for c, weights in enumerate(net.weights.values()):
                if sends[c] != 0:
                    by_send = self.by_sum(multiplier, c) @ weights.matrix
                    total += by_send[:, : net.size] * sent[c]
                    total += by_send[:, net.size :] @ virtual[c, :, None] / net.size
            return total

        return pull_back

    def weight_signals(self, name: str, weights: Weights) -> tuple[Array, Any]:
        """For each of a coupling's `weights`, the signal that it multiplies and the index of the target cell.

        Both broadcast with ``weights.values``.
        """
        net, c = self.net, list(self.net.weights).index(name)
        signal = self._table(net.cell.equation.sends)[c]
        if isinstance(weights, Stencil):
            views = weights.neighbours(signal, net.clamped[c].sum())
            return np.reshape(views, (-1, net.size)), np.arange(net.size)
        return np.append(signal, net.clamped[c])[weights.matrix.indices], weights.matrix.tocoo().row

    def _table(self, exprs: tuple[Expr, ...]) -> Array:
        # As in the Jacobian, an infinite slope, such as that of sqrt(x) at rest, is taken as zero.
        values = dynamics.table(self.net, exprs, self.x, self.u, self._sums)
        return np.nan_to_num(values, copy=False, posinf=0, neginf=0)

    @staticmethod
    def _require_regular(regular: Any) -> None:
        if not regular:
            raise SimulationError(
                "the Jacobian is singular at this equilibrium, so the state does not depend smoothly on the "
                "parameters; give every cell some leak or decay, or use monte_carlo"
            )
