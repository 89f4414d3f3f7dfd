"""The volts and seconds that stand for a network's units, and the sizes of the signals in a run."""

import math
from dataclasses import dataclass

import numpy as np

from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.scale import signal_scale
from cnnsim.spice.sources import Waveform

#: A normalised cell has 1 pF and 1 µs, so that a rate of 1 is a conductance of 1 µS.
CAPACITANCE = 1e-12
SECOND = 1e-6
#: The fractions of a run at which coefficients that vary are read. No period can alias them.
MOMENTS = np.arange(16) * (math.sqrt(5) - 1) / 2 % 1


@dataclass(frozen=True, eq=False)
class Scaling:
    """The seconds and volts for one unit of the network's time, states, input and each coupling's signal."""

    seconds: float
    volts: float
    input_volts: float
    send_volts: tuple[float, ...]
    #: A low estimate of each state's peak, in the network's units.
    signal: Array
    #: An estimate of the shortest time constant or input interval, in the network's units.
    fastest: float
    #: The dimmest cell's input or start, as a fraction of the brightest cell's.
    dimmest: float
    #: An estimate of the shortest time constant alone.
    time_constant: float
    #: An estimate of the radians that any angle reaches, and at least 1.
    angle: float = 1.0

    @classmethod
    def of(cls, net: Network, x0: Array, waveform: Waveform) -> "Scaling":
        """The scaling for a run from the packed state `x0`."""
        t_end = float(waveform.t[-1])
        u = max((piece.u(piece.start) for piece in waveform.peaks), key=lambda u: float(np.abs(u).max()))
        if net.varying:
            moments = [net.at(t) for t in (t_end * MOMENTS).tolist()]
            net = max(moments, key=lambda held: largest(dynamics.rate(held, x0, u)))
        signal = signal_scale(net, x0, waveform.peaks, t_end)
        speed = np.abs(dynamics.rate(net, x0, u)).max(axis=1)
        if not (x0.any() or u.any() or speed.any()):
            signal = np.ones_like(signal)
        jacobian = dynamics.jacobian(net, x0, u)
        slopes = abs(jacobian).sum(axis=1)
        rate = max(largest(speed / signal), largest(slopes))
        tau = 1 / max(rate, 1 / t_end)
        fastest = min(tau, *(piece.end - piece.start for piece in waveform.peaks))
        input_volts = near_a_volt(largest(u))
        dimmest = min(_dimmest(waveform.values), _dimmest(x0))
        angle = max([1.0, *(largest(x0[m]) + largest(speed[[m]]) * t_end for m in net.cell.equation.angles)])
        sizes = signal, fastest, dimmest, tau, angle
        if net.cell.physical:
            return cls(1.0, 1.0, input_volts, (1.0,) * len(net.weights), *sizes)
        # Unless Gershgorin's discs rule out growth, a small signal may grow to a size of about 1.
        peak = signal if (slopes + 2 * jacobian.diagonal() <= 0).all() else np.maximum(signal, 1)
        sends = dynamics.table(net, net.cell.equation.sends, np.broadcast_to(peak[:, None], x0.shape), u)
        send_volts = tuple(near_a_volt(largest(send)) for send in sends)
        return cls(SECOND, near_a_volt(largest(peak)), input_volts, send_volts, *sizes)


def decade(value: float) -> float:
    """The power of ten nearest to `value`."""
    return float(f"1e{round(math.log10(value))}")


def largest(values: Array) -> float:
    """The largest finite magnitude among `values`, or 0."""
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _dimmest(values: Array) -> float:
    peaks = np.abs(values).max(axis=0)
    return float(peaks[peaks > 0].min() / peaks.max()) if peaks.any() else 1.0


def near_a_volt(size: float) -> float:
    """Volts per unit: 1 if that gives tens of millivolts to volts, otherwise the nearest power of ten."""
    return 1.0 if size == 0 or 0.01 <= size < 10 else decade(1 / size)
