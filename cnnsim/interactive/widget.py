"""The explorer's Jupyter widget, and the sliders that it offers for a network."""

import contextlib
import dataclasses
import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import ipywidgets
import numpy as np
from numpy.typing import ArrayLike

from cnnsim.analysis.convergence.verdicts import stability
from cnnsim.analysis.verification.window import busiest
from cnnsim.errors import SimulationError
from cnnsim.interactive.preview import FEW_CELLS, Scene, compute_scene, duration
from cnnsim.model.cells import ChuaYang, Membrane, Shunting
from cnnsim.model.fields import signals
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.timing import Timed
from cnnsim.model.values import Array, positive
from cnnsim.plot.animation import Dashboard
from cnnsim.plot.panels import engineering
from cnnsim.solvers.results import Axes, Run
from cnnsim.solvers.simulate import frame_times

_FRAMES, _SMOOTH_FRAMES = 51, 201
_SLIDER_STEPS = 200
_FURTHER_EFFORT = 60
_GOOD, _BAD, _GREY = "#1b7837", "#b2182b", "#616161"
_COLOURS = {
    "globally stable": _GOOD,
    "convergent": _GOOD,
    "locally stable": "#2166ac",
    "phase-locked": "#2166ac",
    "undecided": _GREY,
}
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
        if name in self._signals:
            return Slider(f"{name} ×", 1, 0, _MOST_FACTOR)
        cell, values = self.net.cell, self.net.cell.parameters[name]
        mean, label, unit = float(values.mean()), f"mean {name}" if values.ndim else name, 1.0
        if name in cell.delays.values():
            unit, label = engineering(np.array(mean), label, "s" if cell.physical else None)
            return Slider(label, mean / unit, 0, _MOST_FACTOR * mean / unit or 1, unit)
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


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """The Jupyter widget that `cnnsim.explore` returns.

    Attributes
    ----------
    controls
        The sliders and the choice of activation, by name. Setting a ``value`` moves one.
    network
        The network for the current slider values.
    picture, text
        The widgets that hold the figure, and the verdict with its reason or an error.
    """

    def __init__(
        self,
        net: Network,
        input: ArrayLike,
        x0: ArrayLike | None,
        t_end: float | None,
        activations: Sequence[str],
        model_id: str | None = None,
    ) -> None:
        if callable(input):
            raise ValueError("input: explore needs a constant input; pass one frame, or use simulate")
        report = stability(net, input, x0=x0)
        self.network, self._u, self._x0 = net, report.u, report.x0
        t_end = duration(net, self._u, net.pack(x0)) if t_end is None else positive(t_end, "t_end")
        frames = _SMOOTH_FRAMES if net.size <= FEW_CELLS else min(_FRAMES, len(frame_times(net, t_end, None)))
        self._times = np.linspace(0, t_end, frames)
        self._model = Controls(net, activations)
        self._precompile()
        self._dashboard, self._resetting = Dashboard(Axes.of(net).layout, net.cell, t_end), False

        self.controls = {name: _slider(slider) for name, slider in self._model.sliders.items()}
        if len(choices := self._model.activations) > 1:
            self.controls["activation"] = ipywidgets.Dropdown(options=choices, **_control_style("activation"))
        self._start = {name: control.value for name, control in self.controls.items()}
        for control in self.controls.values():
            control.observe(lambda _: None if self._resetting else self._update(), "value")
        tick, label = engineering(self._times, "time", "s") if net.cell.physical else (1.0, "time")
        self._time = _slider(Slider(label, t_end / tick, 0, t_end / tick), len(self._times) - 1)
        self._time.observe(lambda _: self._draw(), "value")

        self.reset = ipywidgets.Button(description="Reset", tooltip="Go back to the first network")
        self.reset.on_click(lambda _: self._reset())
        self.further = ipywidgets.Button(description="Follow further", tooltip="Spend seconds on the verdict")
        self.further.on_click(lambda _: self._update(_FURTHER_EFFORT))
        self.picture = ipywidgets.Image(format="png", layout={"width": "100%", "margin": "6px 0"})
        self.text = ipywidgets.HTML(layout={"min_height": "13em"})
        buttons = ipywidgets.HBox([self.reset, self.further], layout={"width": "340px", "padding": "0 20px"})
        self.controls.setdefault("time", self._time)
        row = dict.fromkeys([*self.controls.values(), self._time, buttons])
        self._show(compute_scene(net, self._u, self._x0, self._times))
        super().__init__(
            [ipywidgets.HBox(list(row), layout={"flex_flow": "row wrap"}), self.picture, self.text],
            layout={"max_width": "1100px"},
            model_id=model_id,
        )

    @property
    def run(self) -> Run:
        """The transient that is displayed."""
        return self._scene.run

    @property
    def verdict(self) -> str:
        """The stability verdict that is displayed."""
        return self._scene.verdict

    def __repr__(self) -> str:
        return f"Explorer({self.network!r}, {self.verdict})"

    def _precompile(self) -> None:
        """Compile everything that a slider can need, by running a few of the cells."""
        window = busiest(self.network, np.zeros(self.network.size), side=4)
        small, u = Controls(window.net, self._model.activations), window.take(self._u)
        middle = {name: (s.low + s.high) / 2 for name, s in small.sliders.items()}
        # These settings reach each code path: an energy, a distance (asymmetric), and no theorem (no decay).
        lowest = {name: s.low for name, s in small.parameters.items()}
        for activation in small.activations or [""]:
            small.network({"activation": activation})
            for setting in (middle, middle | {"asymmetry": 0.5}, lowest):
                # The error is reported later, if the user chooses this setting.
                with contextlib.suppress(ValueError, SimulationError), np.errstate(all="ignore"):
                    net = small.network(setting | {"activation": activation})
                    compute_scene(net, u.ravel() if u.ndim else u, None, self._times[:2], effort=0.2)

    def _reset(self) -> None:
        self._resetting = True
        for name, value in self._start.items():
            self.controls[name].value = value
        self._resetting = False
        self._update()

    def _update(self, effort: float = 1.0) -> None:
        self.further.disabled |= effort > 1
        try:
            net = self._model.network({name: control.value for name, control in self.controls.items()})
            self._show(compute_scene(net, self._u, self._x0, self._times, effort))
            self.network = net
        except Exception as error:
            # Show the error. Jupyter would only log it, and leave an outdated picture on screen.
            self.picture.layout.visibility = "hidden"
            self.text.value = _paragraph("error", _BAD, str(error) or type(error).__name__)

    def _show(self, scene: Scene) -> None:
        self._dashboard.set(scene.run.t, scene.run.state, scene.curve, scene.spectrum)
        self._scene = scene
        self.text.value = _paragraph(scene.verdict, _COLOURS.get(scene.verdict, _BAD), scene.reason)
        self.further.disabled, self.picture.layout.visibility = not scene.unfinished, "visible"
        self._draw()

    def _draw(self) -> None:
        frame = round(self._time.value / self._time.step)
        self.picture.value = self._dashboard.png(min(frame, len(self.run.t) - 1))


def _control_style(label: str) -> dict[str, Any]:
    return {"description": label, "style": {"description_width": "90px"}, "layout": {"width": "340px"}}


def _slider(slider: Slider, steps: int = _SLIDER_STEPS) -> Any:
    label, start, low, high, _ = slider
    step = (high - low) / steps
    return ipywidgets.FloatSlider(
        start, min=low, max=high, step=step, readout_format=".3g", **_control_style(label)
    )


def _paragraph(heading: str, colour: str, body: str) -> str:
    return (
        f'<b style="background:{colour};color:white;padding:4px 10px;border-radius:4px">{heading}</b>'
        f'<div style="white-space:pre-wrap;line-height:1.4;margin-top:6px">{html.escape(body)}</div>'
    )
