"""The sources of a circuit's supplies: constant voltages, clocks and other waveforms."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

from cnnsim.model import values
from cnnsim.model.cells import Shunting
from cnnsim.model.inputs import Frames
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.spice.scaling import Scaling
from cnnsim.spice.sources import source_value
from cnnsim.spice.syntax import number
from cnnsim.spice.waveform import RISE, sample


@dataclass(frozen=True)
class Clock:
    """A supply that is at `high` volts for the share `duty` of each `period`, and otherwise at `low`.

    Times are in the network's unit. The first edge rises at `delay`, and each takes `edge` of the period.
    """

    period: float
    high: float
    _: KW_ONLY
    low: float = 0.0
    duty: float = 0.5
    delay: float = 0.0
    edge: float = 0.01

    def __post_init__(self) -> None:
        checks: dict[str, Callable[[Any, str], float]] = {"period": values.positive, "edge": values.positive}
        for name, value in vars(self).items():
            check = checks.get(name, values.not_negative if name == "delay" else values.number)
            vars(self)[name] = check(value, f"Clock.{name}")
        if not self.edge < self.duty < 1 - self.edge:
            raise ValueError(
                f"Clock.duty: must lie between the edge of {self.edge:g} and {1 - self.edge:g}, "
                f"got {self.duty:g}"
            )


Supply: TypeAlias = float | Clock | Frames | Callable[[float], float]


def supply_source(supply: Supply, gain: float, t_end: float, scaling: Scaling) -> float | str:
    """What a voltage source says for `gain` times the `supply`."""
    if isinstance(supply, Clock):
        period = supply.period * scaling.seconds
        edge = supply.edge * period
        times = (supply.delay * scaling.seconds, edge, edge, supply.duty * period - edge, period)
        return f"PULSE({' '.join(map(number, (gain * supply.low, gain * supply.high, *times)))})"
    if not callable(supply):
        return float(number(gain * supply))
    t, volts = sample(Network(Shunting(), Lattice(1)), supply, t_end, ()).corners(RISE * scaling.fastest)
    return source_value(t * scaling.seconds, gain * np.ravel(volts))
