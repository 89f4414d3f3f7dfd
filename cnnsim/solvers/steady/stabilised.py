"""Longer explicit steps for an array in which a pattern forms.

Its couplings are some tens of times faster than its cells, and its defects drift for thousands of time
constants. Stability then limits the steps of `TSIT5`, but accuracy keeps implicit steps too short to repay
their cost. Stabilised explicit methods take steps four to seven times as long, for the same work.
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
# Without t_max, a pattern is followed for this many microseconds of estimated work.
_MOST_COST = 2e7
NAME = "Tsit5 and stabilised Runge-Kutta"


def _second_order() -> Tableau:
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
    return Tableau(NAME, 3, rows, [result[0] - 0.5, *result[1:], -0.5])


# fmt: off
#: Order 3, with the polynomial that stays within ±0.9 for the longest stretch, which ends at -15.65. The
#: error is the difference to a result of order 4. The free weights keep the stages and that error small.
THIRD_ORDER = Tableau(NAME, 4, [
    [0.070481802150897],
    [0.02126762353062, 0.188684113848853],
    [-0.038669048196471, 0.126576006043706, 0.125055219481213],
    [-0.578571217025083, -0.011143515967393, 0.649791583559671, 0.703636976574509],
    [-0.075962728958368, 0.210727953595226, 0.148062352836646, 0.178341037112504, 0.092843577916958],
    [0.189449825745225, 0.068612094626122, -0.100284385032028, 0.072020293085939, 0.353740612211343,
     0.416461559363399],
], [
    0.107947942375209, 0.024662713929708, -0.21208836947832, 0.002625116151112, 0.281394535701984,
    -0.071454956887254, -0.133086981792438,
])
# fmt: on
SECOND_ORDER = _second_order()
#: The methods, from the most accurate to the most stable.
_METHODS = TSIT5, THIRD_ORDER, SECOND_ORDER


def may_form_patterns(net: Network) -> bool:
    """Whether a `Stabiliser` can serve `net`."""
    ordinary = not (net.delays or net.varies or net.cell.internal_states)
    return net.size >= _LEAST_CELLS and ordinary and net.cell.equation.smooth


class Stabiliser:
    """Gives a run under the constant input `u` whichever explicit method takes the longest steps."""

    def __init__(self, run: Integrator, u: Array) -> None:
        self._run, self._u, self._earlier = run, u, run.x.copy()
        self._mark, self._next_trial = (run.t, 0, 0), 0
        #: The last mean step of each method that is more accurate than the present one.
        self._shorter_steps: list[float] = []
        self._cost, self._attempts = 0.0, 0

    @functools.cached_property
    def _mild(self) -> bool:
        return is_mildly_stiff(self._run.net, self._run.x, self._u, self._run.peak)

    def keeps_explicit(self) -> bool:
        """Whether a run that is stiff should go on without implicit steps. It is asked ever more rarely."""
        run = self._run
        moved, self._earlier = np.abs(run.x - self._earlier).max(axis=1), run.x.copy()
        return self._mild and (run.control.steps < _PATIENCE or bool((moved > _STILL * run.peak).any()))

    @property
    def exhausted(self) -> bool:
        """Whether a pattern has been followed for as long as a user would wait."""
        return self._cost > _MOST_COST and self._mild

    def update(self) -> None:
        """Choose the method and the longest step from the recent steps."""
        run, control, (t, steps, rejected) = self._run, self._run.control, self._mark
        self._cost += (control.steps + control.rejected - self._attempts) * run.step_cost
        self._attempts = control.steps + control.rejected
        if not isinstance(method := run.method, Explicit) or (taken := control.steps - steps) < _BATCH:
            return
        step, self._mark = (run.t - t) / taken, (run.t, control.steps, control.rejected)
        shorter, due = self._shorter_steps, control.steps >= self._next_trial
        if shorter and step < 0.9 * shorter[-1]:
            earlier = shorter.pop()
            self._use(method, earlier if shorter else math.inf)
            self._next_trial = control.steps + min(control.steps // 2, 20 * _BATCH)
        elif not shorter:
            if due:
                self._next_trial = control.steps * 3 // 2
                if run.is_stiff() and self._mild:
                    shorter.append(step)
                    self._use(method, math.inf)
                    method.name = NAME
        elif due and len(shorter) + 1 < len(_METHODS):
            shorter.append(step)
            # This method is stable for steps 1.74 times as long as the one before.
            self._use(method, 1.7 * step)
        elif control.rejected - rejected > 2 + taken / 100:
            # Past the limit of stability errors grow too steeply for the step control to hold the step there.
            run.limit_step(0.97 * min(control.max_step, 1.1 * step))
        else:
            run.limit_step((1.01 if control.rejected > rejected else 1.02) * control.max_step)

    def pause(self) -> None:
        """Take `TSIT5`'s steps until the next `update`, since a cycle's period needs their accuracy."""
        run, control = self._run, self._run.control
        if isinstance(run.method, Explicit) and self._shorter_steps:
            self._shorter_steps.clear()
            self._use(run.method, math.inf)
        self._mark = run.t, control.steps, control.rejected

    def _use(self, method: Explicit, longest: float) -> None:
        method.tableau = _METHODS[len(self._shorter_steps)]
        method.control.power = 1 / method.tableau.order
        self._run.limit_step(longest)
