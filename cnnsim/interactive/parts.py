"""The small widgets of which the explorer is made: exact numbers, text fields, pictures and progress."""

import base64
import html
import math
from collections.abc import Callable, Iterator
from typing import Any

import ipyevents
import ipywidgets
import traitlets

from cnnsim.interactive.export import File
from cnnsim.interactive.sliders import Slider
from cnnsim.interactive.worker import Worker
from cnnsim.parallel.interruption import checkpoint

# The delays keep a quick move from flickering.
STYLE = """<style>
.cnnsim-stale { opacity: 0.25; filter: grayscale(1); transition: opacity 0s 0.2s, filter 0s 0.2s }
.cnnsim-explorer .widget-html-content { line-height: 1.4; align-self: center }
.cnnsim-explorer .widget-tab-contents { padding: 8px !important }
.cnnsim-explorer .lm-TabBar-tab { flex: 0 1 130px !important }
.cnnsim-explorer .cnnsim-clickable { cursor: crosshair }
.cnnsim-explorer a[download] { color: #2166ac; text-decoration: underline; font-weight: bold }
.cnnsim-explorer .cnnsim-reason .widget-html-content { align-self: flex-start }
.cnnsim-explorer .widget-play .jupyter-button { width: 32px; padding: 0; flex: none }
.cnnsim-working { animation: cnnsim-pulse 1.2s infinite }
@keyframes cnnsim-pulse { 50% { opacity: 0.4 } }
</style>"""
RED, GREY = "#b2182b", "#616161"
_POSITIONS, _PLAY_INTERVAL_MS = 200, 120
# A value below this share of a linear slider's end cannot be set with it, so the scale becomes logarithmic.
_TOO_FINE = 0.01


def row(*children: Any, **layout: str) -> Any:
    """Widgets side by side, on as many lines as they need."""
    return ipywidgets.Box(children, layout={"flex_flow": "row wrap", "align_items": "center"} | layout)


def button(label: str, action: Callable[[], None], tooltip: str = "") -> Any:
    """A button that calls `action`."""
    made = ipywidgets.Button(description=label, tooltip=tooltip, layout={"width": "auto", "flex": "none"})
    made.on_click(lambda _: action())
    return made


def labelled(label: str, width: str = "auto") -> dict[str, Any]:
    """The options of a control with this `label`."""
    layout = {"width": width, "margin": "2px 12px 2px 2px"}
    return {"description": label, "style": {"description_width": "initial"}, "layout": layout}


def coloured(text: str, colour: str = GREY) -> str:
    """`text` as HTML."""
    return f'<span style="color:{colour};white-space:pre-wrap">{html.escape(text)}</span>' if text else ""


def mark_stale(stale: bool, *widgets: Any) -> None:
    """Grey out `widgets` that show an earlier setting, or restore them."""
    for widget in widgets:
        (widget.add_class if stale else widget.remove_class)("cnnsim-stale")


def link(file: File) -> str:
    """HTML that downloads `file`, and shows its text."""
    address = f"data:application/octet-stream;base64,{base64.b64encode(file.content).decode()}"
    text = f'<pre style="font-family:monospace;white-space:pre-wrap">{html.escape(file.text)}</pre>' * bool(
        file.text
    )
    return f'<a download="{file.name}" href="{address}">Download {file.name}</a>{text}'


def number(text: str, name: str) -> float:
    """The finite number in `text`."""
    try:
        if math.isfinite(value := float(text.replace("−", "-"))):
            return value
    except ValueError:
        pass
    raise ValueError(f"{name}: expected a number such as 0.5 or 2e-3, got {text!r}")


class Field(ipywidgets.Text):  # type: ignore[misc]
    """A line of text that is passed to `apply` when the user presses Enter or leaves it.

    If that raises ``ValueError``, the field goes back to its last text. `complain` gets the message, or "".
    """

    def __init__(self, apply: Callable[[str], None], complain: Callable[[str], None], **options: Any) -> None:
        super().__init__(continuous_update=False, **options)
        self._apply, self._complain, self._shown = apply, complain, self.value
        self.observe(lambda _: self._typed(), "value")

    def show(self, text: str) -> None:
        """Set the text without applying it."""
        self._shown = self.value = text

    def _typed(self) -> None:
        if (text := self.value) != (before := self._shown):
            self._shown = text
            try:
                self._complain("")
                self._apply(text)
            except ValueError as error:
                self._complain(str(error))
                self.show(before)


class Number(ipywidgets.HBox):  # type: ignore[misc]
    """A `value` that is kept exactly as it is typed or set, with a slider from `min` to `max`.

    The range grows to include the value. A value too small for a linear slider makes it `logarithmic`.
    """

    value, min, max = traitlets.Float(), traitlets.Float(), traitlets.Float()

    def __init__(self, name: str, slider: Slider, complain: Callable[[str], None]) -> None:
        self.label = ipywidgets.Label(layout={"min_width": "105px", "justify_content": "flex-end"})
        self.slider = ipywidgets.IntSlider(max=_POSITIONS, readout=False, layout={"width": "135px"})
        self.field = Field(
            lambda text: setattr(self, "value", number(text, self.label.value)),
            complain,
            layout={"width": "85px"},
        )
        self.logarithmic = ipywidgets.ToggleButton(
            description="log", tooltip="A logarithmic slider", layout={"width": "42px", "padding": "0"}
        )
        super().__init__([self.label, self.slider, self.field, self.logarithmic], layout={"flex": "none"})
        self.add_class(f"cnnsim-control-{name.replace(' ', '-')}")
        self._placing = False
        self.restart(slider, slider.start)
        self.observe(lambda _: self._follow(), "value")
        self.slider.observe(lambda _: self._slid(), "value")
        self.logarithmic.observe(lambda _: None if self._placing else self._place(afresh=True), "value")

    def restart(self, slider: Slider, value: float) -> None:
        """Go back to the range of `slider`, at this `value`."""
        self._linear, self.label.value, self._placing = slider, slider.label, True
        self.label.tooltip, self.logarithmic.value, self.min, self.max = slider.label, False, *slider[2:4]
        self.logarithmic.layout.visibility = "hidden" if slider.low < 0 else "visible"
        self.value, self._placing = value, False
        self._follow()

    def _follow(self) -> None:
        self.field.show(f"{self.value:.12g}")
        if self._placing:
            return
        before = self.logarithmic.value
        fine = self._linear.low >= 0 and 0 < self.value < _TOO_FINE * self.max
        self._placing, self.logarithmic.value = True, bool(self.value > 0 and (before or fine))
        self._place(afresh=before != self.logarithmic.value)

    def _place(self, afresh: bool) -> None:
        """Make the range include the value, and put the handle there."""
        value, self._placing = self.value, True
        low, high = self._linear[2:4] if afresh else (self.min, self.max)
        high = 2 * value if value > high else high
        if self.logarithmic.value and value >= 0:
            if low <= 0 or value < low:
                low = 10.0 ** math.floor(math.log10(min(value / 10 or high, high / 1000)))
            share = math.log(max(value, low) / low) / math.log(high / low)
        else:
            low, self.logarithmic.value = min(low, 2 * value) if value < low else low, False
            share = (value - low) / (high - low)
        self.min, self.max, self.slider.value, self._placing = low, high, round(share * _POSITIONS), False
        self.slider.tooltip = f"{low:.3g} to {high:.3g}"

    def _slid(self) -> None:
        if self._placing:
            return
        share, low, high = self.slider.value / _POSITIONS, self.min, self.max
        if self.logarithmic.value:
            value = float(f"{low * (high / low) ** share:.3g}")
        else:
            value = round(low + share * (high - low), 3 - math.floor(math.log10(high - low))) + 0.0
        self._placing = True
        try:
            self.value = min(max(value, low), high)
        finally:
            self._placing = False


class Clock(ipywidgets.HBox):  # type: ignore[misc]
    """The time on display, as a `value` from 0 to `max`, with a slider and buttons that play the run."""

    value, min, max = traitlets.Float(1.0), 0.0, traitlets.Float(1.0)

    def __init__(self) -> None:
        # The slider's own range is fixed, because a browser answers a new range with its old value.
        self.slider = ipywidgets.IntSlider(
            _POSITIONS, max=_POSITIONS, readout=False, **labelled("time", "260px")
        )
        self.play = ipywidgets.Play(max=_POSITIONS, step=4, interval=_PLAY_INTERVAL_MS, show_repeat=False)
        self.play.layout.width = "76px"
        self.play.add_class("cnnsim-control-play")
        self.slider.add_class("cnnsim-control-time")
        super().__init__([self.play, self.slider], layout={"flex": "none"})
        self.play.observe(lambda _: setattr(self.slider, "value", self.play.value), "value")
        self.slider.observe(lambda _: self._slid(), "value")
        self.observe(lambda _: setattr(self.slider, "value", self._position), "value")

    @property
    def share(self) -> float:
        """The `value` as a share of the run."""
        return float(min(max(self.value / self.max, 0), 1))

    @property
    def _position(self) -> int:
        return round(self.share * _POSITIONS)

    def _slid(self) -> None:
        if self.slider.value != self._position:
            self.value = self.max * self.slider.value / _POSITIONS

    def restart(self, end: float) -> None:
        """Stop playing, and go to the `end` of a run."""
        self.play.playing, self.max, self.value, self.slider.value = False, end, end, _POSITIONS


class Picture(ipywidgets.Image):  # type: ignore[misc]
    """A PNG image. `clicked` gets the pixel of a click, counted from the top left."""

    def __init__(
        self, name: str, clicked: Callable[[float, float], None] | None = None, **layout: str
    ) -> None:
        super().__init__(format="png", layout={"margin": "0", "object_fit": "contain"} | layout)
        self.add_class(f"cnnsim-{name}")
        if clicked:
            self.add_class("cnnsim-clickable")
            self._events = ipyevents.Event(source=self, watched_events=["click"])
            self._events.on_dom_event(lambda event: clicked(event["dataX"], event["dataY"]))


class Activity(ipywidgets.HBox):  # type: ignore[misc]
    """A `Worker`, with a line that says what it is doing and a button that stops it.

    `finish` gets the error that ended a job, or None. By default an error is shown in the line.
    """

    def __init__(self, lock: Any, finish: Callable[[Exception | None], None] | None = None) -> None:
        self.line, self.stop = ipywidgets.HTML(), button("Stop", self._stop)
        super().__init__([self.stop, self.line], layout={"align_items": "center", "min_height": "32px"})
        self.add_class("cnnsim-status")
        self._lock, self._finish, self._doing = lock, finish, ""
        self._worker = Worker(lock, self._report, self._finished)
        self.wait = self._worker.wait
        self.cancel()

    @property
    def busy(self) -> bool:
        """Whether a job is running."""
        return self._worker.busy

    def start(self, doing: str, job: Iterator[Any], deliver: Callable[[Any], None]) -> None:
        """As `Worker.start`."""
        with self._lock:
            self._worker.cancel()
            self.stop.layout.display = None
            self.add_class("cnnsim-busy")
            self.say(doing)
        self._worker.start(job, deliver)

    def say(self, doing: str, progress: str = "") -> None:
        """Name the job's present step."""
        self._doing = doing
        self.line.value = f'<span class="cnnsim-working">{html.escape(doing)}…</span> {coloured(progress)}'

    def step(self, doing: str) -> None:
        """`say`, for the job itself to call. It ends a job that has been cancelled."""
        with self._lock:
            checkpoint()
            self.say(doing)

    def cancel(self, message: str = "", colour: str = GREY) -> None:
        """Cancel any job, and show `message`."""
        with self._lock:
            self._worker.cancel()
            self.stop.layout.display, self.line.value = "none", coloured(message, colour)
            self.remove_class("cnnsim-busy")

    def _report(self, seconds: float, t: float | None) -> None:
        self.say(self._doing, f"{seconds:.0f} s" + (f", at t = {t:.3g}" if t else ""))

    def _finished(self, error: Exception | None) -> None:
        self.cancel("" if self._finish or not error else str(error) or type(error).__name__, RED)
        if self._finish:
            self._finish(error)

    def _stop(self) -> None:
        with self._lock:
            if self.busy:
                self.cancel("Stopped.")
                if self._finish:
                    self._finish(InterruptedError())
