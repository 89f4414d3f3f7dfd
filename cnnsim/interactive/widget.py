"""The explorer's Jupyter widget."""

import contextlib
import html
from collections.abc import Sequence
from typing import Any

import ipywidgets
import numpy as np
from numpy.typing import ArrayLike

from cnnsim.analysis.convergence.verdicts import ode_stability
from cnnsim.analysis.verification.window import busiest
from cnnsim.errors import SimulationError
from cnnsim.interactive.explore import Controls, Slider
from cnnsim.interactive.preview import FEW_CELLS, Scene, compute_scene, duration
from cnnsim.model.network import Network
from cnnsim.model.values import positive
from cnnsim.plot.animation import Dashboard
from cnnsim.plot.panels import engineering
from cnnsim.solvers.results import Axes, Run
from cnnsim.solvers.simulate import frame_times

_FRAMES, _SMOOTH_FRAMES = 51, 201
_SLIDER_STEPS = 200
_FURTHER_EFFORT = 60
_GOOD, _BAD, _UNDECIDED = "#1b7837", "#b2182b", "#616161"
_COLOURS = {
    "globally stable": _GOOD,
    "convergent": _GOOD,
    "locally stable": "#2166ac",
    "undecided": _UNDECIDED,
}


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
        report = ode_stability(net, input, x0)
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
        settings = [
            middle,
            middle | {"asymmetry": 0.5},
            {name: s.low for name, s in small.parameters.items()},
        ]
        for activation in small.activations or [""]:
            small.network({"activation": activation})
            for setting in settings:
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
