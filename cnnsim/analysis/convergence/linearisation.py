"""What the linearisation at an equilibrium says about its stability, with or without delays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.algebra.characteristic import Characteristic, comparison, delays_vary, jacobians
from cnnsim.solvers.algebra.roots import Roots, rightmost_roots
from cnnsim.solvers.steady import nonsmooth


def comparison_is_stable(net: Network, points: Sequence[Array], u: Array) -> bool:
    """Whether one stable matrix bounds the Jacobians at all these packed states, for any bounded delays."""
    (prompt, *delayed) = zip(*(jacobians(net, x, u) for x in points), strict=True)
    worst = comparison(nonsmooth.steepest(prompt), *(nonsmooth.steepest([*map(abs, m)]) for m in delayed))
    return spectrum.side(worst, spectrum.abscissa(worst, 0.0)) < 0


@dataclass(frozen=True, eq=False)
class Linearisation:
    """A network near its packed equilibrium `x`. With delays, `k` roots are found with the `abscissa`."""

    net: Network
    x: Array
    u: Array
    k: int = 1

    @cached_property
    def jacobian(self) -> Any:
        """The Jacobian, as if there were no delays."""
        return dynamics.jacobian(self.net, self.x, self.u)

    @cached_property
    def _system(self) -> Characteristic:
        return Characteristic.of(self.net, self.x, self.u)

    @cached_property
    def _roots(self) -> Roots:
        return rightmost_roots(self._system, self.k)

    def roots(self, k: int) -> Array | None:
        """Up to `k` rightmost characteristic roots, or None if a delay varies."""
        if delays_vary(self.net):
            return None
        return (self._roots if k == self.k else rightmost_roots(self._system, k)).values

    @cached_property
    def abscissa(self) -> spectrum.Extreme | None:
        """The largest real part of any root, or None if a delay varies."""
        if self.net.state_delays:
            return None if delays_vary(self.net) else self._roots.abscissa
        if (states := len(self.x)) == 1 or self.x.size <= spectrum.MOST_DENSE:
            return spectrum.abscissa(self.jacobian)
        # The eigenvalues of a large array of cells with several states are costly, so try a bound first.
        bound = spectrum.Extreme(spectrum.cell_bound(self.jacobian, states), False)
        if self.net.cell.internal_states and bound.value < 0:
            return bound
        found = spectrum.abscissa(self.jacobian, np.inf if bound.value < 0 else -np.inf)
        return found if found.exact else min(found, bound)

    @cached_property
    def side(self) -> int:
        """1 if the equilibrium is unstable, -1 if it is stable, and 0 if that is uncertain."""
        if self.abscissa is None:
            return -comparison_is_stable(self.net, [self.x], self.u)
        if self.net.state_delays:
            return self._roots.side(self._system)
        return spectrum.side(self.jacobian, self.abscissa, len(self.x))

    @property
    def finding(self) -> str:
        """The evidence for `side`, as a clause about the equilibrium."""
        if self.abscissa is None:
            outcome = "passes" if self.side else "fails"
            return f"that {outcome} the test for all bounded delays, which a delay that varies needs"
        value, exact = self.abscissa
        delays = " with the delays" * bool(self.net.state_delays)
        return f"whose spectral abscissa{delays} is {'' if exact else 'at most '}{value:+.4g}"
