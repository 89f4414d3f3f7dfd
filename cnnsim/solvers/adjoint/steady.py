"""The adjoint at an equilibrium, which takes one linear solve for each objective."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cnnsim.backends.pullback import Pullback
from cnnsim.errors import SimulationError
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.adjoint.quantities import Quantities, at_limits, past_limits
from cnnsim.solvers.algebra.linear import linear_solver

#: An equilibrium is known to about 1e-10, so a Jacobian nearer than this to a singular one may be singular.
_SINGULAR_LIMIT = 1e-9


class Adjoint:
    """A network linearised about the packed equilibrium `x`.

    A *multiplier* is the change of an objective for one unit added to each rate. It has the shape of `x`.
    Only the `states` in this slice are taken to be at rest, and the others to be fixed.
    """

    def __init__(self, net: Network, x: Array, u: Array, states: slice = slice(None)) -> None:
        self.net, self.x, self.u = net, x, u
        fixed = np.ones(x.shape, bool)
        fixed[states] = False
        for m, low, high in net.limits:
            fixed[m] |= np.logical_or(*at_limits(x[m], low, high))
        self._fixed, jacobian = fixed, dynamics.jacobian(net, x, u)
        if fixed.any():
            # The multiplier of a fixed state is then the objective's slope by that state.
            held = sparse.diags_array(fixed.ravel().astype(float))
            jacobian = jacobian - held @ jacobian - held
        self._row_sizes = abs(jacobian).sum(axis=1)
        _require_regular(self._row_sizes.all())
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
        _require_regular(np.abs(random_solution).max() < 1 / _SINGULAR_LIMIT)
        return np.asarray(found / self._row_sizes).reshape(self.x.shape)

    def all_multipliers(self) -> Iterator[Array]:
        """The multiplier of each single state, in the order of ``x.ravel()``."""
        factors = splu(sparse.csc_array(self._matrix), permc_spec="MMD_AT_PLUS_A")
        for k in range(self.x.size):
            unit = np.eye(1, self.x.size, k)[0]
            yield (factors.solve(unit) / self._row_sizes).reshape(self.x.shape)

    def pull_back(self, pullback: Pullback, multiplier: Array) -> Array:
        """The result of `pullback` for the objective with this `multiplier`."""
        pullback.set_values(self.u)
        return pullback.at(past_limits(self.net, self.x.copy()), multiplier * ~self._fixed)

    def slopes(
        self, quantities: Quantities, multiplier: Array, pullback: Pullback | None = None
    ) -> dict[str, Array]:
        """`Quantities.slopes` of the objective with this `multiplier`."""
        pullback = pullback or quantities.pullback(repeated=False)
        quantities.stop_at_limits(self.x, multiplier.copy())
        return quantities.slopes(pullback, self.pull_back(pullback, multiplier))


def _require_regular(regular: Any) -> None:
    if not regular:
        raise SimulationError(
            "the Jacobian is singular at this equilibrium, so the state does not depend smoothly on the "
            "parameters; give every cell some leak or decay, or use monte_carlo"
        )
