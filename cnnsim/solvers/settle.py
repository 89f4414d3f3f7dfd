"""The steady state of a network."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.errors import NotSettled
from cnnsim.model import dynamics
from cnnsim.model.inputs import Input, constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, positive, tolerance
from cnnsim.solvers.iterate import discrete_map
from cnnsim.solvers.results import Axes, Stats, SteadyState
from cnnsim.solvers.steady import contraction, roundoff, saturation
from cnnsim.solvers.steady.bilinear import Bilinear
from cnnsim.solvers.steady.contraction import Solution
from cnnsim.solvers.steady.limiter import with_soft_limits
from cnnsim.solvers.steady.relaxation import End, relax
from cnnsim.solvers.steady.trajectory import PATH_RTOL
from cnnsim.solvers.transposed import transposed_if_thin

_PREDICTED = "saturation"


class _Limits(NamedTuple):
    rtol: float
    t_max: float
    path_rtol: float
    patient: bool

    def relax(self, net: Network, x0: Array, u: Array, form: Bilinear | None) -> End:
        """Follow the run; a Chua-Yang `form` lets its end be predicted on the way."""
        predict = functools.partial(_predict, form, self) if form else None
        return relax(
            net, x0, u, self.rtol, self.t_max, path_rtol=self.path_rtol, predict=predict, patient=self.patient
        )


@transposed_if_thin
def settle(
    net: Network,
    input: Input,
    *,
    x0: ArrayLike | None = None,
    rtol: float = 1e-8,
    allow_unstable: bool = False,
    t_max: float | None = None,
    path_rtol: float = PATH_RTOL,
    patient: bool = True,
) -> SteadyState:
    """Find where the trajectory from `x0` ends under a constant input.

    States that are angles are returned between -π and π.

    Parameters
    ----------
    rtol
        The distance allowed from that equilibrium. Where the result has an ``error_bound`` it is proven,
        cell by cell; otherwise it is estimated, relative to each cell's own size.
    allow_unstable
        Return an unstable equilibrium on which a symmetric start or a tie has stopped, instead of raising.
    t_max
        How long to follow the trajectory, if that is needed to tell its end. By default, until it is clear
        that it oscillates or diverges, or for about a minute of work.
    path_rtol
        How closely to follow it, at most 1e-3. This decides which equilibrium is reached when cells
        compete, and not its accuracy; 1e-4 is some twenty times as fast for Chua-Yang cells.
    patient
        If false, give up once a swing has kept its size for as long as a wave needs to cross the array,
        although it might yet die away. That suits a search among many networks.

    Raises
    ------
    NotSettled
        If the network oscillates, diverges, is too slow, or stops on an unstable equilibrium.

    Examples
    --------
    >>> from cnnsim import Lattice, Network, Shunting
    >>> net = Network(Shunting(decay=1.0), Lattice(3), inhibition=[1, 0, 1])
    >>> settle(net, 5.0).state.round(4)
    array([1.3508, 1.3508, 1.3508])
    """
    u, rtol = constant_input(net, input), tolerance(rtol)
    x = net.start(x0, u)
    t_max = math.inf if t_max in (None, math.inf) else positive(t_max, "t_max")
    if not 1e-12 <= (path_rtol := positive(path_rtol, "path_rtol")) <= 1e-3:
        raise ValueError(f"path_rtol: must lie between 1e-12 and 1e-3, got {path_rtol:g}")
    form = Bilinear.of(net, u)
    if form and all(
        premise.holds for premise in contraction.conditions(form, x if x0 is not None else x[:, :1])
    ):
        found = _unique(form, x, rtol, t_max)
    else:
        found = _followed(net, form, x, u, _Limits(rtol, t_max, path_rtol, patient), allow_unstable)
    bound = roundoff.unpacked_bound(form, found.x, found.bound) if form else math.inf
    return SteadyState(
        state=net.unpack(found.x),
        source=net.output,
        residual=found.residual,
        error_bound=bound if bound <= rtol else None,
        stats=found.stats,
        axes=Axes.of(net),
    )


def _unique(form: Bilinear, x0: Array, rtol: float, t_max: float) -> Solution:
    """One equilibrium attracts under any bounded delay, so any method of finding it will do."""
    found = contraction.Contraction(form).solve(rtol)
    if found.bound <= rtol or contraction.Contraction(form).recovers(found, rtol):
        return found
    end = relax(form.net, found.x if found.x.min() >= 0 else x0, form.u, rtol / 1e4, t_max, stable=True)
    proven = contraction.Contraction(form).certify(end.x)
    if proven.bound <= rtol:
        return proven._replace(stats=end.stats)
    end.x[:, np.broadcast_to(form.drive == 0, form.net.size)] = 0
    return Solution(end.x, math.inf, dynamics.residual(form.net, end.x, form.u), end.stats)


def _followed(
    net: Network, form: Bilinear | None, x0: Array, u: Array, limits: _Limits, allow_unstable: bool
) -> Solution:
    form = form if form and not net.state_delays and saturation.applies(form) else None
    end = _predict(form, limits, x0) if form else None
    if form and not end and (shrink := form.row_sum * np.abs(form.gain / form.decay).max()) < 0.995:
        # The discrete map contracts, so there is one equilibrium. This many steps reach it, in dim cells too.
        steps = math.ceil(
            math.log(max(1e-8 * limits.rtol, 1e-16) * (1 - shrink)) / math.log(max(shrink, 1e-3))
        )
        iteration = discrete_map(net, np.zeros(x0.shape), u)
        iteration.advance(steps)
        end = End(iteration.x.copy(), 0.0, Stats("iteration", steps, 0, steps))
    end = end or limits.relax(net, x0, u, form)
    if end.growth and not allow_unstable:
        raise NotSettled(
            f"the run stops on an unstable equilibrium, where disturbances grow at the rate {end.growth:.3g} "
            "and no real circuit stays; pass an x0 that breaks the symmetry, or allow_unstable=True",
            "unstable",
        )
    if not allow_unstable and (not form or (np.abs(np.abs(end.x) - 1) < 1e-6).any()):
        from cnnsim.solvers.steady.growth import corner_growth_rate

        if growth := corner_growth_rate(with_soft_limits(net, end.x, u), end.x, u):
            raise NotSettled(
                "the run ends in a tie, exactly on a corner of the activation: on one side disturbances "
                f"grow at the rate {growth:.3g}, so noise decides where a real circuit ends; change the "
                "input or a weight slightly, or pass allow_unstable=True",
                "unstable",
            )
    # A predicted state was computed as the balance of its currents.
    residual = 0.0 if end.stats.method == _PREDICTED else dynamics.residual(net, end.x, u)
    return Solution(end.x, math.inf, residual, end.stats)


def _predict(form: Bilinear, limits: _Limits, x: Array) -> End | None:
    """The end of a Chua-Yang run from `x`, if it is proven or few enough cells can still change it."""
    bounds = saturation.OutputBounds(form, x)
    if bounds.end is not None:
        return End(bounds.end, 0.0, Stats(_PREDICTED))
    # A cell in a graph costs about as much as eight in a lattice. A time limit concerns the whole network.
    if limits.t_max < math.inf or form.net.size < 1000 or bounds.free.mean() > 1 / 12:
        return None
    part, nothing = bounds.remainder(), np.zeros(())
    end = limits.relax(part, x[:, bounds.free], nothing, Bilinear.of(part, nothing))
    return end._replace(x=bounds.completed(end.x))
