"""Whether the delays stay bounded and non-negative, as every statement about a steady state assumes."""

import contextlib
import math

import numpy as np

from cnnsim.model.distributions import Distribution
from cnnsim.model.network import Network
from cnnsim.model.rewriting import keeping_last
from cnnsim.model.signals import Signal

# A delay with no proven bounds is sampled up to each power of 1000, since the unit of time is not known.
_TIMES = np.geomspace(1e-12, 1e12, 256).reshape(8, -1)
# It counts as unbounded if its peak grows by this factor in each of the last three stretches, as log(t) does.
_GROWTH = 1.2


@keeping_last
def delay_range(net: Network) -> tuple[float, float]:
    """Proven bounds for all t ≥ 0 on the delays of the states, or on the means of distributed ones."""
    least, most = math.inf, 0.0
    for delay in net.state_delays.values():
        if isinstance(delay, Signal):
            # This loads SciPy, which other networks do not need.
            from cnnsim.model.bounds import signal_bounds

            delay = signal_bounds(net, delay)
        values = delay.mean if isinstance(delay, Distribution) else delay
        least, most = min(least, float(np.min(values))), max(most, float(np.max(values)))
    return least, most


def delays_are_bounded(net: Network) -> bool:
    """Whether the delays of the states are proven to stay finite and non-negative."""
    least, most = delay_range(net)
    return least >= 0 and most < math.inf


@keeping_last
@np.errstate(all="ignore")
def runaway_delay(net: Network) -> str | None:
    """A clause on a delay that is seen to turn negative or to grow for ever; None if there is none."""
    for name, delay in () if delays_are_bounded(net) else net.state_delays.items():
        if not isinstance(delay, Signal):
            continue
        peaks = []
        # A function need not be defined far beyond the times of a run.
        with contextlib.suppress(ArithmeticError, LookupError, ValueError):
            for times in _TIMES:
                peaks.append(0.0)
                for t in times.tolist():
                    if (value := delay(t)).min() < -1e-13 * t:
                        return f"the delay of {name} is negative at t = {t:.3g}"
                    peaks[-1] = max(peaks[-1], float(value.max()))
        overflows = max(peaks) > 1e100
        if overflows or (len(peaks) > 3 and all(peaks[k] > _GROWTH * max(peaks[:k]) for k in (-3, -2, -1))):
            return f"the delay of {name} grows without bound"
    return None
