"""How fast neighbouring trajectories part."""

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.analysis.corners import own_sizes
from cnnsim.analysis.verdicts import stability
from cnnsim.errors import NotSettled
from cnnsim.model import dynamics
from cnnsim.model.inputs import Input, held
from cnnsim.model.network import Network
from cnnsim.model.values import positive
from cnnsim.solvers.auto import AutoStepper
from cnnsim.solvers.watch import Watch

# Far above the solver's error, and far below the size of the attractor.
_SEPARATION, _RTOL = 1e-5, 1e-9
_STEPS_BETWEEN = 150


def lyapunov_exponent(
    net: Network, input: Input, *, x0: ArrayLike | None = None, t_end: float | None = None, seed: int = 0
) -> float:
    """The largest Lyapunov exponent of the trajectory from `x0`: above zero for chaos, zero on a cycle.

    A trajectory that settles has its equilibrium's spectral abscissa. Any other is followed beside a
    neighbour that is pulled back at intervals (Benettin's method) until `t_end`, by default for 3,000
    intervals, or as few as 100 on a large array. The first tenth is left out.
    """
    net.require_undelayed("lyapunov_exponent")
    limit = np.inf if t_end is None else positive(t_end, "t_end")
    report = stability(net, input, x0=x0)
    if report.abscissa is not None and not report.abscissa_is_bound:
        return report.abscissa
    if isinstance(report.end, NotSettled) and report.end.reason == "diverges":
        raise report.end

    piece, nothing = held(net, input, 0.0, limit), np.empty(0)
    ours = AutoStepper(net, net.pack(x0), rtol=_RTOL)
    t = ours.find_pace(piece._replace(end=limit / 10), 20 * _STEPS_BETWEEN)
    # Short enough that the pair parts by a modest factor, and never just a few steps.
    rate = dynamics.fastest_rate(net, ours.x, report.u)
    interval = min(t / 20, 5 / rate if rate and not ours.stiff(piece) else np.inf)
    count = int(np.clip(3e7 / ours.work, 100, 3000) if t_end is None else max(10, (limit - t) / interval))
    sizes, peak = np.zeros(ours.x.shape), np.maximum(ours.peak, 1e-290)
    other = AutoStepper(net, ours.x, rtol=_RTOL, scale=peak)
    offset, growths = np.random.default_rng(seed).standard_normal(ours.x.shape), []
    for k in range(count):
        # Each cell is measured on its own scale, which is taken from a few of the intervals left out.
        if k < count // 10 and not k & (k + 1):
            sizes = np.maximum(sizes, own_sizes(dynamics.jacobian(net, ours.x, report.u), ours.x))
            scale = np.where(sizes > 0, sizes, sizes[sizes > 0].min(initial=peak.max()))
            # If the pair parts in dim cells, the solver's error must be small on their scale too.
            state, cell = np.unravel_index(np.abs(offset).argmax(), offset.shape)
            if k and 1e-12 < scale[state, cell] / peak[state] < 1e-2:
                atol = _RTOL * min(scale[state, cell], peak[peak > 1e-290].min())
                ours, other = (AutoStepper(net, ours.x, rtol=_RTOL, atol=atol, scale=peak) for _ in range(2))
        offset *= _SEPARATION / np.linalg.norm(offset)
        other.x[:] = ours.x + scale * offset
        for stepper in (ours, other):
            stepper.advance(piece._replace(start=t, end=t + interval), nothing, nothing, Watch(t + interval))
        t, offset = t + interval, (other.x - ours.x) / scale + 1e-17
        growths.append(np.log(np.linalg.norm(offset) / _SEPARATION))
    return float(np.mean(growths[count // 10 :]) / interval)
