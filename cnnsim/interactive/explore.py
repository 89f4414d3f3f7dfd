"""`explore`, and the sliders that it offers for a network. This module does not need Jupyter."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.cells import ChuaYang, Membrane, Shunting
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.values import Array
from cnnsim.plot.panels import engineering

ACTIVATIONS = ("linear", "rectified", "saturating", "tanh", "exponential", "x**2")
_MOST_FACTOR = 4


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

        names = {Shunting: ["decay"], Membrane: ["leak"]}.get(type(cell), list(cell.parameters))
        self.parameters = {name: self._parameter(name) for name in names}

        nonzero = [name for name, weights in net.weights.items() if weights.values.any()]
        recurrent = dict(zip(cell.couplings, cell.equation.recurrent, strict=True))
        self.couplings = [name for name in nonzero if recurrent[name]] or nonzero
        self._sides = {name: _sides(net.weights[name]) for name in self.couplings}

        # If the cell has a parameter called "strength" or "asymmetry", that parameter keeps the name.
        self._strength, self._asymmetry = (
            f"weight {name}" if name in names else name for name in ("strength", "asymmetry")
        )
        self.sliders = dict(self.parameters)
        if self.couplings:
            self.sliders[self._strength] = Slider(f"{', '.join(self.couplings)} ×", 1, 0, _MOST_FACTOR)
        if any(side.any() for side in self._sides.values()):
            # Beyond 1 the weights on one side change their sign, which a conductance cannot.
            most = 1 if set(self.couplings) & set(cell.conductances) else 2
            self.sliders[self._asymmetry] = Slider("asymmetry", 0, -most, most)

    def _parameter(self, name: str) -> Slider:
        cell, values = self.net.cell, self.net.cell.parameters[name]
        mean, label, unit = float(values.mean()), f"mean {name}" if values.ndim else name, 1.0
        if isinstance(cell, Membrane):
            usual = mean or self.net.weights["inhibition"].row_sum or Membrane.leak
            unit, label = engineering(np.array(usual), label, "S")
            return Slider(label, mean / unit, 0, _MOST_FACTOR * usual / unit, unit)
        if self._scales(name):
            return Slider(label, mean, 0, _MOST_FACTOR * mean or 1)
        spread = 2 * max(abs(mean), 1) if isinstance(cell, ChuaYang) else 2 * abs(mean) or 1
        return Slider(label, mean, mean - spread, mean + spread)

    def _scales(self, name: str) -> bool:
        """Whether a slider multiplies this parameter, which keeps its sign, rather than adding to it."""
        cell = self.net.cell
        if type(cell) in (Shunting, Membrane):
            return True
        return not isinstance(cell, ChuaYang) and bool(cell.parameters[name].min() > 0)

    def network(self, setting: Mapping[str, Any]) -> Network:
        """The network for these slider values. If none has moved, it is the user's own object."""
        moved = {
            name: setting[name] for name, s in self.sliders.items() if setting.get(name, s.start) != s.start
        }
        changes: dict[str, Any] = {}
        for name in moved.keys() & self.parameters.keys():
            values, mean = self.net.cell.parameters[name], moved[name] * self.sliders[name].unit
            scales = self._scales(name) and values.any()
            changes[name] = values / values.mean() * mean if scales else values - values.mean() + mean
        if moved.keys() - self.parameters.keys():
            strength, asymmetry = moved.get(self._strength, 1), moved.get(self._asymmetry, 0)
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


if TYPE_CHECKING:
    from cnnsim.interactive.widget import Explorer


def require(*packages: str) -> None:
    """Raise ``ImportError``, with the remedy, unless these `packages` are installed."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise ImportError(
            f"the explorer needs {' and '.join(missing)}; install cnnsim's 'notebooks' extra, "
            "with pip install '.[notebooks]' in its folder"
        )


def explore(
    net: Network,
    input: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    t_end: float | None = None,
    activations: Sequence[str] = ACTIVATIONS,
) -> "Explorer":
    """A Jupyter widget that redraws the state, energy, spectrum and verdict of `net` as sliders move.

    Parameters
    ----------
    input, x0
        A constant input, and the initial state; by default every cell at rest.
    t_end
        The end of the time slider; by default about when `net` comes to rest.
    activations
        The names or formulas to offer beside the cell's own. All are compiled before the widget shows.

    Raises
    ------
    ImportError
        If the ``notebooks`` extra is not installed.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> explorer = explore(Network(Shunting(), Lattice(8), inhibition=[1, 0, 1]), 5.0, activations=())
    >>> explorer.controls["decay"].value = 0.5
    >>> explorer.network.cell.decay, explorer.verdict
    (0.5, 'globally stable')
    """
    require("ipywidgets")
    from cnnsim.interactive.widget import Explorer

    return Explorer(net, input, x0, t_end, activations)
