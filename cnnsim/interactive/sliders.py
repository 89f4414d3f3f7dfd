"""Which numbers of a network can be moved, their ranges, and the network that each choice of them gives."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnsim.model.cells import ChuaYang, Membrane, Shunting
from cnnsim.model.fields import signals
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.timing import Timed
from cnnsim.model.values import Array
from cnnsim.plot.panels import engineering

MOST_FACTOR = 4


class Slider(NamedTuple):
    """A slider's range and its `start`, the value in the user's network. All are multiples of `unit`."""

    label: str
    start: float
    low: float
    high: float
    unit: float = 1.0


class Controls:
    """The sliders for `net`, and the network that each setting of them gives."""

    def __init__(self, net: Network, activations: Sequence[str]) -> None:
        if isinstance(activations, str):
            raise ValueError(f"activations: expected a list, such as [{activations!r}]")
        self.net, cell = net, net.cell
        own = getattr(cell, "activation", None)
        #: The choice of activations, the cell's own first; empty if it has none.
        self.activations = list(dict.fromkeys([own, *activations])) if isinstance(own, str) else []

        self._kind, self._signals = cell.plain_class if isinstance(cell, Timed) else type(cell), signals(cell)
        fields = [field.name for field in dataclasses.fields(cell)]
        added = cell.timing_fields if isinstance(cell, Timed) else ()
        names = [name for name in fields if name in (*cell.parameters, *self._signals) and name not in added]
        names = {Shunting: ["decay"], Membrane: ["leak"]}.get(self._kind, names)
        names += [name for name in added if name in cell.delays.values()]
        self.parameters = {name: self._parameter(name) for name in names}

        nonzero = [name for name, weights in net.weights.items() if weights.values.any()]
        recurrent = dict(zip(cell.couplings, cell.equation.recurrent, strict=True))
        self.couplings = [name for name in nonzero if recurrent[name]] or nonzero
        self._sides = {name: _sides(net.weights[name]) for name in self.couplings}

        # If the cell has a parameter called "strength" or "asymmetry", that parameter keeps the name.
        self.strength, self._asymmetry = (
            f"weight {name}" if name in names else name for name in ("strength", "asymmetry")
        )
        self.sliders = dict(self.parameters)
        if self.couplings:
            self.sliders[self.strength] = Slider(f"{', '.join(self.couplings)} ×", 1, 0, MOST_FACTOR)
        if any(side.any() for side in self._sides.values()):
            # Beyond 1 the weights on one side change their sign, which a conductance cannot.
            most = 1 if set(self.couplings) & set(cell.conductances) else 2
            self.sliders[self._asymmetry] = Slider("asymmetry", 0, -most, most)

    def _parameter(self, name: str) -> Slider:
        if name in self._signals:
            return Slider(f"{name} ×", 1, 0, MOST_FACTOR)
        cell, values = self.net.cell, self.net.cell.parameters[name]
        mean, label, unit = float(values.mean()), f"mean {name}" if values.ndim else name, 1.0
        if name in cell.delays.values():
            if cell.physical:
                unit, label = engineering(np.array(mean), label, "s")
            return Slider(label, mean / unit, 0, MOST_FACTOR * mean / unit or 1, unit)
        if isinstance(cell, Membrane):
            usual = mean or self.net.weights["inhibition"].row_sum or Membrane.leak
            unit, label = engineering(np.array(usual), label, "S")
            return Slider(label, mean / unit, 0, MOST_FACTOR * usual / unit, unit)
        if self._scales(name):
            return Slider(label, mean, 0, MOST_FACTOR * mean or 1)
        spread = 2 * max(abs(mean), 1) if isinstance(cell, ChuaYang) else 2 * abs(mean) or 1
        return Slider(label, mean, mean - spread, mean + spread)

    def _scales(self, name: str) -> bool:
        """Whether a slider multiplies this parameter, which keeps its sign, rather than adding to it."""
        cell = self.net.cell
        if self._kind in (Shunting, Membrane) or name in cell.delays.values():
            return True
        return not isinstance(cell, ChuaYang) and bool(cell.parameters[name].min() > 0)

    def network(self, setting: Mapping[str, Any]) -> Network:
        """The network for these slider values. If none has moved, it is the user's own object."""
        moved = {
            name: setting[name] for name, s in self.sliders.items() if setting.get(name, s.start) != s.start
        }
        changes: dict[str, Any] = {}
        for name in moved.keys() & self._signals.keys():
            changes[name] = self._signals[name] * moved[name]
        for name in moved.keys() & self.parameters.keys() - self._signals.keys():
            values, mean = self.net.cell.parameters[name], moved[name] * self.sliders[name].unit
            scales = self._scales(name) and values.any()
            changes[name] = values / values.mean() * mean if scales else values - values.mean() + mean
        if moved.keys() - self.parameters.keys():
            strength, asymmetry = moved.get(self.strength, 1), moved.get(self._asymmetry, 0)
            for name, side in self._sides.items():
                weights = self.net.weights[name]
                changes[name] = weights.with_values(weights.values * strength * (1 - asymmetry * side))
        if self.activations and setting.get("activation", self.activations[0]) != self.activations[0]:
            changes["activation"] = setting["activation"]
        return self.net.replace(**changes) if changes else self.net


def _sides(weights: Weights) -> Array:
    """For each weight, -1 if it comes from the left, +1 from the right, and otherwise 0."""
    if isinstance(weights, Stencil):
        axis = max((k for k, reach in enumerate(weights.reach) if reach), default=0)
        return np.asarray(np.sign(weights.offsets[:, axis, None]))
    entries, size = weights.matrix.tocoo(), weights.matrix.shape[0]
    ahead = entries.col.astype(np.int64) - entries.row
    # Treat the nodes as a circle, so that the link that closes a ring points the same way as the others.
    return np.asarray(np.sign(ahead) * np.where(2 * np.abs(ahead) > size, -1, 1) * (entries.col < size))
