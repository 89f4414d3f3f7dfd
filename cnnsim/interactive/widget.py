"""The explorer's Jupyter widget, which joins a setting to its controls, its pictures and its tools."""

import contextlib
import html
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ipywidgets
from numpy.typing import ArrayLike

from cnnsim.interactive.display import Display
from cnnsim.interactive.editors import Loader, StartEditor, WeightEditor
from cnnsim.interactive.loading import fitted, opened
from cnnsim.interactive.parts import (
    GREY,
    RED,
    STYLE,
    Activity,
    Field,
    Number,
    button,
    coloured,
    labelled,
    mark_stale,
    number,
    row,
)
from cnnsim.interactive.scene import SECONDS, Scene, precompile, scenes
from cnnsim.interactive.setting import Setting
from cnnsim.interactive.tools import CriticalTool, MapTool, PortraitTool, SaveTool
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import positive
from cnnsim.solvers.results import Run

_FURTHER_EFFORT = 60
_MISSED = "Not met. "
_GREEN, _BLUE, _AMBER = "#1b7837", "#2166ac", "#9a5b00"
_COLOURS = {"globally stable": _GREEN, "convergent": _GREEN, "locally stable": _BLUE, "phase-locked": _BLUE}


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """The Jupyter widget that `cnnsim.explore` returns.

    In Jupyter the work runs in the background, and `network`, `run` and `verdict` wait for it.

    Attributes
    ----------
    controls
        The sliders and the choice of activation, by name. Setting a ``value`` moves one.
    setting
        What the controls say, with the attributes ``network``, ``input``, ``x0`` and ``t_end``.
    picture, text
        The widgets that hold the picture of the cells, and the verdict with its reason or an error.
    """

    def __init__(
        self,
        net: Network,
        input: Input,
        x0: ArrayLike | None,
        t_end: float | None,
        activations: Sequence[str],
    ) -> None:
        self.setting = self._first = opened(net, input, x0, t_end, activations)
        precompile(self.setting)
        # Jupyter's thread and the workers take turns to change the widgets and to draw.
        self._lock = lock = threading.RLock()
        self._scene: Scene | None = None
        self._following = False
        self.controls: dict[str, Any] = {}
        self._offered: dict[str, Any] = {}

        self.display = Display(lock, self.complain, self._refresh)
        self.picture, self.activity = self.display.pictures["state"], Activity(lock, self._finished)
        self.badge, self.text, self.note, self.message = (ipywidgets.HTML() for _ in range(4))
        self.length = Field(self._typed_length, self.complain, **labelled("run until", "150px"))
        for name in ("badge", "text", "note", "message", "length"):
            known_as = {"badge": "verdict", "text": "reason", "length": "control-t_end"}.get(name, name)
            getattr(self, name).add_class(f"cnnsim-{known_as}")
        self.reset = button("Reset", self._reset, "Go back to the first setting")
        self.fit = button("Fit run", self._fit, "Run until the network is at rest, or for ten periods")
        self.further = button("Follow further", self._further, "Allow sixty times the time for this setting")

        self._sliders = row()
        self.editors: dict[str, Any] = {
            "Weights": WeightEditor(self),
            "Start and input": StartEditor(self),
            "Load": Loader(self),
        }
        save = SaveTool(self, lock, self.display.figure)
        analyses = {
            "Critical value": CriticalTool(self, lock),
            "Verdict map": MapTool(self, lock),
            "Phase portrait": PortraitTool(self, lock),
        }
        self.tools: dict[str, Any] = analyses | {"Save": save}
        super().__init__(
            [
                ipywidgets.HTML(STYLE, layout={"display": "none"}),
                _tabs({"Parameters": self._sliders, **self.editors, "Save": save}),
                self.message,
                row(self.display.time, self.length, self.fit, self.further, self.reset),
                row(self.badge, self.note, self.activity, min_height="36px"),
                self.display,
                row(self.text, _tabs(analyses, flex="1 1 640px"), align_items="flex-start"),
            ],
            layout={"max_width": "1700px"},
        )
        self.badge.layout.min_width = "130px"
        self.text.layout = {"flex": "1 1 500px", "min_height": "13em", "margin": "4px 12px 8px 2px"}
        self.add_class("cnnsim-explorer")
        self.change(self.setting)

    @property
    def _finished_scene(self) -> Scene:
        # An observer of a control may ask while the controls are being set, when no work can go on.
        if not self._following:
            self.activity.wait()
        with self._lock:
            if not self._scene:
                raise ValueError("the explorer has no run to show; see its message")
            return self._scene

    @property
    def network(self) -> Network:
        """The network that is displayed."""
        return self._finished_scene.setting.network

    @property
    def run(self) -> Run:
        """The transient that is displayed."""
        return self._finished_scene.run

    @property
    def verdict(self) -> str:
        """The stability verdict that is displayed."""
        return self._finished_scene.verdict or "undecided"

    @property
    def cell(self) -> int:
        """The flat index of the cell whose waveform is displayed."""
        return self.display.view.cell

    def __repr__(self) -> str:
        return f"Explorer({self.setting.base!r})"

    def close(self) -> None:
        """Stop all work, and close the widget."""
        if hasattr(self, "tools"):
            for activity in (
                self.activity,
                self.display.activity,
                *(t.activity for t in self.tools.values()),
            ):
                activity.cancel()
        super().close()

    def change(self, setting: Setting, effort: float = 1.0) -> None:
        """Show `setting`, and cancel the work on any other."""
        with self._lock:
            self._adopt(setting)
            self.activity.start("Simulating", scenes(setting, effort), self._show)

    def load(self, doing: str, make: Callable[[], Setting]) -> None:
        """Show the setting that `make` returns. If it raises ``ValueError``, say why and keep this one."""

        def job(present: Setting) -> Iterator[Any]:
            try:
                yield (present := make())
            except ValueError as error:
                yield str(error)
            yield from scenes(present)

        def deliver(result: Setting | str | Scene) -> None:
            if isinstance(result, Scene):
                return self._show(result)
            self.complain(result) if isinstance(result, str) else self._adopt(result)
            self.activity.say("Simulating")

        with self._lock:
            self._outdate()
            self.activity.start(doing, job(self.setting), deliver)

    def complain(self, message: str) -> None:
        """Say why an entry was refused."""
        self.message.value = coloured(message, RED)

    def _outdate(self) -> None:
        self.display.outdate()
        mark_stale(True, self.badge, self.text)
        self.note.value, self.message.value, self.further.disabled = "", "", True
        self.add_class("cnnsim-busy")

    def _adopt(self, setting: Setting) -> None:
        """Make the controls show `setting`, and mark all else as out of date."""
        if setting is not self.setting:
            for tool in self.tools.values():
                tool.follow(setting)
        self._outdate()
        afresh = setting is self._first or (setting.base is not self.setting.base and not setting.values)
        self.setting, self._following = setting, True
        try:
            self._offer(setting, afresh)
        finally:
            self._following = False
        self.length.show(f"{setting.t_end:.12g}")
        self.length.description = "run until (s)" if setting.base.cell.physical else "run until"
        self.length.layout.width = "175px" if setting.base.cell.physical else "150px"

    def _offer(self, setting: Setting, afresh: bool) -> None:
        """Give `controls` the sliders and activations of `setting`. `afresh` also restores their ranges."""
        choices = setting.controls.activations
        offered: dict[str, Any] = setting.sliders | ({"activation": choices} if len(choices) > 1 else {})
        controls = {
            name: self.controls[name] if name in self._offered else self._control(name) for name in offered
        }
        for name, control in controls.items():
            if name == "activation" and name not in setting.sliders:
                control.options, control.value = choices, setting.values.get(name, choices[0])
            elif offered[name] != self._offered.get(name) or afresh:
                control.restart(offered[name], setting.value(name))
            else:
                control.value = setting.value(name)
        self._offered, self._sliders.children = offered, list(controls.values())
        self.controls.clear()
        self.controls.update(controls | {"time": controls.get("time", self.display.time)})

    def _control(self, name: str) -> Any:
        if name in self.setting.sliders:
            control = Number(name, self.setting.sliders[name], self.complain)
        else:
            control = ipywidgets.Dropdown(description=name, style={"description_width": "103px"})
            control.layout.width = "250px"
            control.add_class("cnnsim-control-activation")
        control.observe(lambda _: self._moved(name, control.value), "value")
        return control

    def _moved(self, name: str, value: Any) -> None:
        with self._lock:
            if not self._following:
                self.change(self.setting.moved(**{name: value}))

    def _typed_length(self, text: str) -> None:
        self.change(self.setting.replace(t_end=positive(number(text, "run until"), "run until")))

    def _reset(self) -> None:
        with self._lock:
            self.display.outdate()
            self.display.time.restart(self.display.time.max)
            for tool in self.tools.values():
                tool.clear()
            self.change(self._first)

    def _fit(self) -> None:
        setting = self.setting
        self.load("Finding where the run ends", lambda: fitted(setting, _FURTHER_EFFORT * SECONDS))

    def _further(self) -> None:
        self.change(self.setting, _FURTHER_EFFORT)

    def _refresh(self) -> None:
        for part in (*self.editors.values(), *self.tools.values()):
            part.refresh()

    def _show(self, scene: Scene) -> None:
        self._scene = scene
        self.display.show(scene)
        if scene.curve is None:
            self._refresh()
        self.note.value = coloured(scene.note, _AMBER)
        if scene.verdict:
            colour = _COLOURS.get(scene.verdict, GREY if scene.verdict == "undecided" else RED)
            self._announce(scene.verdict, colour, scene.reason)
        if scene.spectrum is None:
            self.activity.say("Finding where the run ends")
        self.further.disabled = not scene.out_of_time

    def _announce(self, heading: str, colour: str, reason: str) -> None:
        style = f"background:{colour};color:white;padding:4px 10px;border-radius:4px;white-space:nowrap"
        self.badge.value = f'<b style="{style}">{heading}</b>'
        lines = html.escape(reason).splitlines()
        missed = [line.removeprefix(_MISSED) for line in lines if line.startswith(_MISSED)]
        body = "<br>".join(line for line in lines if not line.startswith(_MISSED))
        if missed:
            summary = '<summary style="cursor:pointer;display:list-item">Theorems that do not apply</summary>'
            body += f"<details{' open' * (not body)}>{summary}{'<br>'.join(missed)}</details>"
        self.text.value = f'<b style="color:{colour}">{heading}:</b> {body}'
        mark_stale(False, self.badge, self.text)

    def _finished(self, error: Exception | None) -> None:
        self.remove_class("cnnsim-busy")
        if isinstance(error, InterruptedError):
            self.further.disabled = False
            if not (self._scene and self._scene.setting is self.setting and self._scene.verdict):
                self._announce("stopped", GREY, "Grey pictures are out of date. Follow further starts again.")
        elif error:
            self.display.hide()
            self._announce("error", RED, message := str(error) or type(error).__name__)
            self.note.value = coloured(message, RED)
            with contextlib.suppress(ValueError):
                self._refresh()


def _tabs(pages: dict[str, Any], **layout: str) -> Any:
    return ipywidgets.Tab(list(pages.values()), titles=list(pages), layout=layout)
