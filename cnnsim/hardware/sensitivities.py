"""How much each parameter, weight and input moves the steady state, to first order."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.fields import signals
from cnnsim.model.inputs import constant_input
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.timing import given_parameters, products_of
from cnnsim.model.values import Array, not_negative
from cnnsim.solvers.adjoint.quantities import Quantities, as_given, connections
from cnnsim.solvers.adjoint.steady import Adjoint
from cnnsim.solvers.settle import settle

#: The spread of every state takes one solve for each, so its time grows with the square of their number.
MAX_STATES = 128 * 128
#: Up to this many cells, a derivative by a matrix covers every pair of them, which takes about 50 MB.
MAX_DENSE = 2048


class Influence(NamedTuple):
    """The objective's change for a relative error of 1 in one quantity."""

    #: Its standard deviation, if the error is drawn anew for each cell or weight.
    mismatch: float
    #: Its shift, if all cells or weights share the error.
    common: float


@dataclass(frozen=True, eq=False, repr=False)
class Spread:
    """Predicted standard deviations: of the `objective`, and of its independent `parts`, by name."""

    objective: float
    parts: Mapping[str, float]
    _adjoint: Adjoint
    _sigmas: Mapping[str, float]

    @functools.cached_property
    def state(self) -> Array:
        """The standard deviation of every cell's state. It is computed when first asked for."""
        adjoint, net = self._adjoint, self._adjoint.net
        if adjoint.x.size > MAX_STATES:
            raise ValueError(
                f"Spread.state: the limit is {MAX_STATES:,} states, got {adjoint.x.size:,}; "
                "make the cell of interest the objective, or use monte_carlo"
            )
        variances = _variances(adjoint, self._sigmas, repeated=True)
        totals = [sum(variances(multiplier).values()) for multiplier in adjoint.all_multipliers()]
        deviations: Array = np.sqrt(np.reshape(totals, adjoint.x.shape))
        return deviations.T.reshape(net.shape + adjoint.x.shape[:1] * (len(deviations) > 1))

    def __repr__(self) -> str:
        parts = "".join(f", {name} {part:.3g}" for name, part in self.parts.items())
        return f"Spread(objective={self.objective:.4g}{parts})"


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """The result of `sensitivity`: the objective's `value` at the equilibrium `state`, and its slopes."""

    value: float
    state: Array
    _adjoint: Adjoint
    _multiplier: Array

    def derivative(self, name: str) -> Any:
        """The objective's derivative by each cell's ``"input"`` or parameter, or each weight of a coupling.

        For a coupling, the result has the layout in which `Network` takes weights, and includes weights of
        zero. On a lattice that is one kernel for each cell. On a graph it is a sparse matrix of every pair
        of cells or, above 2,048 cells, of the pairs that have a weight in any coupling.
        """
        net = self._adjoint.net
        if self._check_name(name) not in net.weights:
            return net.shaped(self._slopes([name], {})[name])
        pattern = connections(net, name, True, MAX_DENSE)
        values = self._slopes([], {name: pattern})[name]
        return (
            values.T.reshape(net.shape + pattern.box)
            if isinstance(pattern, Stencil)
            else as_given(pattern, values)
        )

    @functools.cached_property
    def ranking(self) -> dict[str, Influence]:
        """The `Influence` of each quantity that affects the objective, by falling effect of mismatch."""
        values, found = _values(self._adjoint), {}
        given = [name for name, value in values.items() if np.any(value)]
        slopes = self._adjoint.slopes(_quantities(self._adjoint.net, given), self._multiplier)
        for name, value in values.items():
            shifts = value * slopes[name] if name in given else np.zeros(1)
            found[name] = Influence(float(np.linalg.norm(shifts)), float(shifts.sum()))
        ranked = sorted(found.items(), key=lambda item: -item[1].mismatch)
        # Drop entries as small as the equilibrium's own error, such as a capacitance, whose true effect is 0.
        return {name: entry for name, entry in ranked if entry.mismatch > 1e-8 * ranked[0][1].mismatch}

    def spread(self, mismatch: Mapping[str, float]) -> Spread:
        """The standard deviations under independent errors with these relative sigmas, as in `fabricate`."""
        if not isinstance(mismatch, Mapping):
            raise ValueError(f"mismatch: expected a dict such as {{'input': 0.01}}, got {mismatch!r:.60}")
        sigmas = {self._check_name(n): not_negative(v, f"mismatch[{n!r}]") for n, v in mismatch.items()}
        variances = _variances(self._adjoint, sigmas, repeated=False)(self._multiplier)
        parts = {name: math.sqrt(variance) for name, variance in variances.items()}
        return Spread(float(np.linalg.norm(list(parts.values()))), parts, self._adjoint, sigmas)

    def plot(self) -> Any:
        """A Matplotlib figure of the ranking, and of the derivative by each cell's input."""
        from cnnsim.plot.hardware import sensitivity_figure

        net = self._adjoint.net
        by_input = self.derivative("input").reshape(net.topology.layout)
        return sensitivity_figure(self.ranking, by_input, net.cell.physical)

    def _check_name(self, name: str) -> str:
        if name not in (names := _values(self._adjoint)):
            raise ValueError(f"sensitivity: {name!r} is none of {', '.join(names)}")
        return name

    def _slopes(self, names: list[str], patterns: Mapping[str, Weights]) -> dict[str, Array]:
        quantities = Quantities(self._adjoint.net, names, patterns, per_cell=True)
        return self._adjoint.slopes(quantities, self._multiplier)

    def __repr__(self) -> str:
        ranked = ", ".join(f"{name} {found.mismatch / 100:.3g}" for name, found in self.ranking.items())
        return f"Sensitivity(value={self.value:.6g}; spread for 1% mismatch: {ranked or 'none'})"


def sensitivity(
    net: Network,
    input: ArrayLike,
    objective: Any = "mean",
    *,
    state: str | None = None,
    x0: ArrayLike | None = None,
    allow_unstable: bool = False,
) -> Sensitivity:
    """Differentiate a steady-state objective by every parameter, weight and input, with one adjoint solve.

    Delays decide which equilibrium is reached and whether it is stable, but do not move it.

    Parameters
    ----------
    objective
        ``"mean"``; a cell, as an integer or a tuple of them; or an array that weights each cell's state.
    state
        Which of the cell's states the objective reads; by default the first.
    x0, allow_unstable
        As for `cnnsim.settle`.

    Raises
    ------
    SimulationError
        If the network does not settle, or its Jacobian is singular there.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> sensitivity(Network(Shunting(decay=2.0), Lattice(3)), 8.0, 1).derivative("input")
    array([0. , 0.5, 0. ])
    """
    if not isinstance(net, Network):
        raise ValueError(f"sensitivity: expected a Network first, got {net!r:.80}")
    u, names = constant_input(net, input), net.cell.states
    if formulas := [name for name in signals(net.cell) if name not in net.cell.delays.values()]:
        name = next((n for n in net.weights if products_of(net.cell, n)), formulas[0])
        raise ValueError(f"sensitivity: {name} is a Signal, and only a delay may be one here; give its value")
    if state is not None and state not in names:
        raise ValueError(f"state: {state!r} is none of {', '.join(names)}")
    weights = np.zeros((len(names), net.size))
    weights[names.index(state) if state else 0] = _objective(net, objective)
    rest = settle(net, input, x0=x0, rtol=1e-10, allow_unstable=allow_unstable).state
    adjoint = Adjoint(net, net.pack(rest), u)
    value = float(np.vdot(weights.T, rest))
    return Sensitivity(value, rest, adjoint, adjoint.multiplier(weights))


def _objective(net: Network, objective: Any) -> Array:
    """The weight of each cell."""
    if isinstance(objective, str) and objective == "mean":
        return np.array(1 / net.size)
    if isinstance(objective, list | np.ndarray):
        return net.per_cell(objective, "objective")
    index = objective if isinstance(objective, tuple) else (objective,)
    shape = net.shape if len(index) == len(net.shape) else net.topology.layout
    if len(index) != len(shape) or not all(
        isinstance(i, int | np.integer) and -n <= i < n for i, n in zip(index, shape, strict=True)
    ):
        raise ValueError(
            f"objective: expected 'mean', the index of a cell in shape {net.shape} or an array of weights, "
            f"got {objective!r:.60}"
        )
    weights = np.zeros(shape)
    weights[index] = 1
    return weights.ravel()


def _values(adjoint: Adjoint) -> dict[str, Array]:
    """The value of each parameter, of the input and of each coupling's weights."""
    net = adjoint.net
    parameters = dict(zip(net.cell.parameters, net.parameters, strict=True))
    # A delay that varies in time is no parameter, and has no effect on an equilibrium.
    values = {name: parameters.get(name, np.zeros(())) for name in given_parameters(net)}
    return values | {"input": adjoint.u} | {name: weights.values for name, weights in net.weights.items()}


def _quantities(net: Network, names: Collection[str]) -> Quantities:
    """The slopes by each cell's own value of `names`, and by the weights that are not zero."""
    patterns = {name: net.weights[name].scaled(np.ones(net.size)) for name in names if name in net.weights}
    return Quantities(net, [name for name in names if name not in patterns], patterns, per_cell=True)


def _variances(
    adjoint: Adjoint, sigmas: Mapping[str, float], repeated: bool
) -> Callable[[Array], dict[str, float]]:
    """The function from a multiplier to its objective's variance under each of the relative `sigmas`."""
    values, quantities = _values(adjoint), _quantities(adjoint.net, sigmas)
    pullback = quantities.pullback(repeated)

    def variances(multiplier: Array) -> dict[str, float]:
        slopes = adjoint.slopes(quantities, multiplier, pullback)
        shifts = {name: sigma * values[name] * slopes[name] for name, sigma in sigmas.items()}
        return {name: float(np.vdot(shift, shift)) for name, shift in shifts.items()}

    return variances
