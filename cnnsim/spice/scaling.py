"""The volts and seconds in which a network is built, and the sizes that its tolerances follow."""

import math
from dataclasses import dataclass

import numpy as np

from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.scale import signal_scale
from cnnsim.spice.waveform import Waveform

#: A normalised cell has 1 pF and 1 µs, so that a rate of 1 is a conductance of 1 µS.
CAPACITANCE = 1e-12
SECOND = 1e-6


@dataclass(frozen=True, eq=False)
class Scaling:
    """Circuit units for one unit of the network's time, states, input and of what each coupling carries."""

    seconds: float
    volts: float
    input_volts: float
    send_volts: tuple[float, ...]
    #: A low estimate of each state's peak, in the network's units.
    signal: Array
    #: An estimate of the shortest time in which something happens, in the network's units.
    fastest: float
    #: The dimmest cell's input or start, as a share of the brightest's.
    dimmest: float

    @classmethod
    def of(cls, net: Network, x0: Array, waveform: Waveform) -> "Scaling":
        """The scaling for a run from the packed state `x0`."""
        t_end = float(waveform.t[-1])
        u = max((piece.u(piece.start) for piece in waveform.peaks), key=lambda u: float(np.abs(u).max()))
        signal = signal_scale(net, x0, waveform.peaks, t_end)
        speed = np.abs(dynamics.rate(net, x0, u)).max(axis=1)
        if not (x0.any() or u.any() or speed.any()):
            signal = np.ones_like(signal)
        jacobian = dynamics.jacobian(net, x0, u)
        slopes = abs(jacobian).sum(axis=1)
        rate = max(_largest(speed / signal), _largest(slopes))
        fastest = min(1 / max(rate, 1 / t_end), *(piece.end - piece.start for piece in waveform.peaks))
        input_volts = _near_a_volt(_largest(u))
        dimmest = min(_dimmest(waveform.values), _dimmest(x0))
        if net.cell.physical:
            return cls(1.0, 1.0, input_volts, (1.0,) * len(net.weights), signal, fastest, dimmest)
        # Unless Gershgorin's discs rule out growth, a small signal may be the seed of one of unit size.
        peak = signal if (slopes + 2 * jacobian.diagonal() <= 0).all() else np.maximum(signal, 1)
        sends = dynamics.table(net, net.cell.equation.sends, np.broadcast_to(peak[:, None], x0.shape), u)
        send_volts = tuple(_near_a_volt(_largest(send)) for send in sends)
        return cls(SECOND, _near_a_volt(_largest(peak)), input_volts, send_volts, signal, fastest, dimmest)


def decade(value: float) -> float:
    """The power of ten nearest to `value`."""
    return float(f"1e{round(math.log10(value))}")


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _dimmest(values: Array) -> float:
    peaks = np.abs(values).max(axis=0)
    return float(peaks[peaks > 0].min() / peaks.max()) if peaks.any() else 1.0


def _near_a_volt(size: float) -> float:
    """Volts per unit: 1 if that gives tens of millivolts to volts, otherwise the nearest power of ten."""
    return 1.0 if size == 0 or 0.01 <= size < 10 else decade(1 / size)
