"""Networks whose couplings are only some tens of times faster than their cells, as those of a pattern are.

Implicit steps repay their cost while such a network moves slowly, which cannot be told in advance. So they
are taken on trial, and explicit steps resume if those would have cost less.
"""

import numpy as np

from cnnsim.backends.step_control import StepControl
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.methods import Explicit

# The most times that the couplings may be as fast as a cell's slowest state.
_MILD = 500
# A trial may lose this share of the cost of the rest of the run. The next waits so many times its loss.
_STAKE, _PAUSE = 0.1, 5
# A trial goes on while its step doubles within so many attempts.
_DOUBLING = 3
# If a cell's own leak has this share of the fastest rate, Newton's method iterates instead of factorising.
# A step then has about the second share of the cost.
_LEAK_SHARE, _ITERATIVE_COST = 0.9, 0.08


def is_mildly_stiff(net: Network, x: Array, u: Array, peak: Array) -> bool:
    """Whether the couplings are faster than a typical cell, but not by too much."""
    if not net.cell.equation.smooth or net.cell.internal_states:
        return False
    here, changes = dynamics.rate(net, x, u), 1e-7 * peak + 1e-300
    # Diffusion does not act on a change that is the same in all cells.
    effects = sum(np.abs(dynamics.rate(net, x + row[:, None], u) - here) for row in np.diag(changes))
    rates = np.median(effects, axis=1) / changes
    return bool(rates.max() < dynamics.fastest_rate(net, x, u) / 2 <= _MILD * rates.min())


def _is_stiff_in_leak(method: Explicit, t: float) -> bool:
    net, x, u = method.net.at(t), method.x.astype(float), method.piece.u(t)
    slopes = dynamics.table(net, net.cell.equation.own_slopes[:: len(x) + 1], x, u, dynamics.sums(net, x, u))
    return bool(-slopes.min() > _LEAK_SHARE * dynamics.fastest_rate(net, x, u))


class Trial:
    """Compares the cost of implicit steps with that of the `explicit` method, which they replace from now."""

    def __init__(self, explicit: Explicit, control: StepControl) -> None:
        #: The explicit method and the length of its steps.
        self.tableau, self.step = explicit.tableau, min(control.h, control.max_step)
        self._control, self._step_cost = control, explicit.step_cost
        self._last, self._doubled = (control.t, control.steps + control.rejected), (self.step, 0)
        #: By how many explicit steps the implicit ones have fallen behind since they were last ahead.
        self._loss = 0.0
        self._discount = _ITERATIVE_COST if _is_stiff_in_leak(explicit, control.t) else 1.0

    def has_failed(self, step_cost: float, most: float, end: float) -> bool:
        """Whether steps of this cost have lost `most` microseconds, or a share of the run to `end`."""
        control, (t, before) = self._control, self._last
        self._last = _, attempts = control.t, control.steps + control.rejected
        spent = (attempts - before) * self._discount * step_cost / self._step_cost
        self._loss = max(self._loss + spent - (control.t - t) / self.step, 0.0)
        if (step := min(control.h, control.max_step)) > 2 * self._doubled[0] or not self._doubled[1]:
            self._doubled = step, attempts
        allowed = min(most / self._step_cost, _STAKE * max((end - control.t) / self.step, attempts))
        return self._loss > allowed and attempts >= self._doubled[1] + _DOUBLING

    @property
    def pause(self) -> int:
        """The number of explicit steps to take before the next trial."""
        return int(_PAUSE * self._loss)
