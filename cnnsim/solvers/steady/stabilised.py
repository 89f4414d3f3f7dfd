"""Longer explicit steps for an array in which a pattern forms.

Its couplings are some tens of times faster than its cells, and its defects drift for thousands of time
constants. Stability then limits the steps of `TSIT5`, but accuracy keeps implicit steps too short to repay
their cost. A stabilised explicit method takes steps over seven times as long, for the same work.
"""

import functools
import math

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.methods import Explicit
from cnnsim.solvers.mild_stiffness import is_mildly_stiff
from cnnsim.solvers.tableaus import TSIT5, Tableau

# A smaller array has cheap implicit steps.
_LEAST_CELLS = 400
# Implicit steps take over after so many steps, once the state moves by less than this share of its peak.
_PATIENCE, _STILL = 30_000, 0.01
# The steps over which the mean step is measured.
_BATCH = 40


def _stabilised() -> Tableau:
    """Four Euler steps, and two stages that make the order two.

    The Euler steps give the real roots of the sixth-degree polynomial 1 + z + z²/2 + ... that stays within
    ±0.9 for the longest stretch left of z = -1, which ends at -27.25. The error is estimated from the
    difference to the trapezoidal rule.
    """
    euler = [1 / root for root in (26.992961, 23.220103, 16.665966, 8.998579)]
    rest = 1 - sum(euler)
    last = (rest**2 + sum(length**2 for length in euler)) / rest
    result = [*euler, rest - last, last]
    rows = [*(euler[:k] for k in range(1, 5)), [*euler, rest / 2], result]
    # The `order` of a tableau is that of its error estimate.
    return Tableau("Tsit5 and stabilised RK2", 3, rows, [result[0] - 0.5, *result[1:], -0.5])


STABILISED = _stabilised()


def may_form_patterns(net: Network) -> bool:
    """Whether a `Stabiliser` can serve `net`."""
    ordinary = not (net.delays or net.varies or net.cell.internal_states)
    return net.size >= _LEAST_CELLS and ordinary and net.cell.equation.smooth


class Stabiliser:
    """Gives a run under the constant input `u` whichever of `TSIT5` and `STABILISED` takes longer steps."""

    def __init__(self, run: Integrator, u: Array) -> None:
        self._run, self._u, self._earlier = run, u, run.x.copy()
        self._mark, self._next_trial, self._plain_step = (run.t, 0, 0), 0, math.inf

    @functools.cached_property
    def _mild(self) -> bool:
        return is_mildly_stiff(self._run.net, self._run.x, self._u, self._run.peak)

    def keeps_explicit(self) -> bool:
        """Whether a run that is stiff should go on without implicit steps. It is asked ever more rarely."""
        run = self._run
        moved, self._earlier = np.abs(run.x - self._earlier).max(axis=1), run.x.copy()
        return self._mild and (run.control.steps < _PATIENCE or bool((moved > _STILL * run.peak).any()))

    def update(self) -> None:
        """Choose the method and the longest step from the recent steps."""
        run, control, (t, steps, rejected) = self._run, self._run.control, self._mark
        if not isinstance(method := run.method, Explicit) or (taken := control.steps - steps) < _BATCH:
            return
        step, self._mark = (run.t - t) / taken, (run.t, control.steps, control.rejected)
        if method.tableau is not STABILISED:
            if control.steps >= self._next_trial:
                self._next_trial = control.steps * 3 // 2
                if run.is_stiff() and self._mild:
                    self._use(method, STABILISED)
                    self._plain_step, method.name = step, STABILISED.name
        elif step < 0.8 * self._plain_step:
            self._use(method, TSIT5)
            self._next_trial = control.steps + min(control.steps // 2, 20 * _BATCH)
        elif control.rejected - rejected > 2 + taken / 100:
            # Past the limit of stability errors grow too steeply for the step control to hold the step there.
            run.limit_step(0.97 * min(control.max_step, 1.1 * step))
        else:
            run.limit_step(1.01 * control.max_step)

    def _use(self, method: Explicit, tableau: Tableau) -> None:
        method.tableau, method.control.power = tableau, 1 / tableau.order
        self._run.limit_step(math.inf)
