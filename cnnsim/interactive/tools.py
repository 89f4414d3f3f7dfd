"""The explorer's tabs that work on a setting when asked: three analyses, and the files to take away."""

import functools
import html
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import ipywidgets

from cnnsim import analysis
from cnnsim.interactive import export
from cnnsim.interactive.editors import Owner
from cnnsim.interactive.export import File
from cnnsim.interactive.parts import (
    Activity,
    Picture,
    button,
    coloured,
    labelled,
    link,
    mark_stale,
    number,
    row,
)
from cnnsim.interactive.setting import Setting
from cnnsim.interactive.thresholds import critical_values, verdict_map
from cnnsim.model.values import Array

_DPI, _MAP_POINTS, _PORTRAIT_POINTS = 110, 15, 41
_MOST_PORTRAYED = 32


class Result(NamedTuple):
    """What a tool has found: HTML, any figure, and the `values` or units of the sliders that it varied."""

    text: str
    figure: Any = None
    values: Mapping[str, float] = {}


class Tool(ipywidgets.VBox):  # type: ignore[misc]
    """Computes something of the present setting. A move that bears on it cancels it, or greys it out."""

    def __init__(self, owner: Owner, lock: Any, name: str) -> None:
        self._owner, self.activity, self.text = owner, Activity(lock), ipywidgets.HTML()
        size = {"width": "100%", "max_width": "820px", "display": "none"}
        self.picture = Picture(f"{name}-figure", self._clicked, **size)
        self._result, self._name = Result(""), name
        #: The setting of the job that is running, and the setting of the result.
        self._running = self._basis = owner.setting
        super().__init__()
        self.add_class(f"cnnsim-{name}")

    def follow(self, setting: Setting) -> None:
        """Cancel the work on an earlier setting, and mark a result that does not hold for `setting`."""
        if self.activity.busy and setting.agrees(self._running):
            return
        if (setting.base.shape, type(setting.base.cell)) != (
            self._basis.base.shape,
            type(self._basis.base.cell),
        ):
            self.clear()
        stale = bool(self.text.value) and not setting.agrees(self._basis, *self._result.values)
        cancelled = "Cancelled by a move." * self.activity.busy
        self.activity.cancel(cancelled or "The result below is for an earlier setting." * stale)
        mark_stale(stale, self.text, self.picture)

    def clear(self) -> None:
        """Remove the result."""
        self._show(Result(""), b"")
        self.activity.line.value = ""

    def refresh(self) -> None:
        """Offer what applies to the explorer's setting."""

    def _start(self, doing: str, work: Callable[[Setting], Result]) -> None:
        def job(setting: Setting) -> Iterator[tuple[Result, bytes]]:
            result, file = work(setting), io.BytesIO()
            if figure := result.figure:
                _close(figure)
                figure.set_dpi(_DPI)
                figure.savefig(file, format="png", dpi=_DPI)
            yield result, file.getvalue()

        self._running = self._owner.setting
        mark_stale(True, self.text, self.picture)
        self.activity.start(doing, job(self._running), lambda found: self._show(*found))

    def _show(self, result: Result, picture: bytes) -> None:
        self._result, self._basis, self.picture.value = result, self._running, picture
        self.text.value = result.text + (f" {link(File(f'{self._name}.png', picture))}" if picture else "")
        self.picture.layout.display = None if picture else "none"
        mark_stale(False, self.text, self.picture)

    def _clicked(self, x: float, y: float) -> None:
        figure = self._result.figure
        if figure and figure.axes[0].bbox.contains(*(point := (x, figure.bbox.height - y))):
            self._go_to(figure.axes[0].transData.inverted().transform(point))

    def _go_to(self, point: Array) -> None:
        """Move the setting to this `point` of the figure."""

    def _move(self, values: Mapping[str, float]) -> None:
        if values.keys() <= self._owner.setting.sliders.keys():
            self._owner.change(self._owner.setting.moved(**values))


def _close(figure: Any) -> None:
    if figure.canvas.manager:
        import matplotlib.pyplot as plt

        plt.close(figure)


class Span(ipywidgets.HBox):  # type: ignore[misc]
    """The choice of a slider to vary, and of its first and last value."""

    def __init__(self, label: str, default: int) -> None:
        self.name = ipywidgets.Dropdown(**labelled(label, "210px"))
        self.first, self.last = (ipywidgets.Text(**labelled(text, "130px")) for text in ("from", "to"))
        self._default, self._ranges = default, dict[str, Any]()
        self.name.observe(lambda _: self._suggest(), "value")
        super().__init__([self.name, self.first, self.last])

    def offer(self, setting: Setting) -> None:
        """List the sliders that can be varied in `setting`."""
        if (ranges := {name: setting.sliders[name] for name in setting.parameters}) != self._ranges:
            self._ranges, names, chosen = ranges, list(ranges), self.name.value
            self.name.options = [(ranges[name].label, name) for name in names]
            self.name.value = chosen if chosen in names else [*names, None, None][self._default]
            self._suggest()

    def _suggest(self) -> None:
        if slider := self._ranges.get(self.name.value):
            # At zero a network is often degenerate. A threshold of the weights may lie decades below 1.
            low = slider.low or slider.high / (4e4 if slider.label.endswith("×") else 20)
            self.first.value, self.last.value = f"{low:.3g}", f"{slider.high:.3g}"

    def read(self) -> tuple[str, float, float]:
        """The slider's name, and the two values."""
        if self.name.value is None:
            raise ValueError("this needs a network and an input that are constant in time")
        return self.name.value, number(self.first.value, "from"), number(self.last.value, "to")


class CriticalTool(Tool):
    """Finds the value of a slider at which the equilibrium on display changes stability."""

    def __init__(self, owner: Owner, lock: Any) -> None:
        super().__init__(owner, lock, "critical")
        self.span = Span("vary", 0)
        self.find = button(
            "Find critical value", lambda: self._start("Following the equilibrium", self._find)
        )
        self.go = button("Go there", lambda: self._move(self._result.values))
        self.go.disabled = True
        self.children = [row(self.span, self.find, self.go, self.activity), self.text]

    def refresh(self) -> None:
        self.span.offer(self._owner.setting)

    def _find(self, setting: Setting) -> Result:
        slider, first, last = self.span.read()
        found = critical_values(setting, slider, first, last)
        label, lines = setting.sliders[slider].label, []
        for value, critical in found:
            details = repr(critical).partition(": ")[2].removesuffix(")")
            lines.append(f"<b>{html.escape(label)} = {value:.6g}</b>: {details}.")
        return Result("<br>".join(lines), values={slider: found[0][0]})

    def _show(self, result: Result, picture: bytes) -> None:
        super()._show(result, picture)
        self.go.disabled = not result.values


class MapTool(Tool):
    """Maps the verdict over two sliders. A click on the map moves them."""

    def __init__(self, owner: Owner, lock: Any) -> None:
        super().__init__(owner, lock, "map")
        self.spans = [Span("across", 0), Span("up", 1)]
        self.points = ipywidgets.BoundedIntText(_MAP_POINTS, min=2, max=101, **labelled("points", "120px"))
        self.draw = button("Draw map", lambda: self._start("Mapping", self._map))
        self.children = [row(*self.spans, self.points, self.draw, self.activity), self.text, self.picture]

    def refresh(self) -> None:
        for span in self.spans:
            span.offer(self._owner.setting)

    def _map(self, setting: Setting) -> Result:
        def progress(done: int, total: int) -> None:
            self.activity.step(f"Mapping: {done} of {total} points done")

        spans = [span.read() for span in self.spans]
        figure = verdict_map(setting, spans, self.points.value, progress).plot()
        units = {slider: setting.parameters[slider].unit for slider, _, _ in spans}
        return Result(coloured("Click the map to go to a setting."), figure, units)

    def _go_to(self, point: Array) -> None:
        pairs = zip(self._result.values.items(), point, strict=True)
        self._move({name: float(f"{x / unit:.3g}") for (name, unit), x in pairs})


class PortraitTool(Tool):
    """Draws the flow of two states over the energy, with the equilibria and their basins."""

    def __init__(self, owner: Owner, lock: Any) -> None:
        super().__init__(owner, lock, "portrait")
        self.draw = button("Draw portrait", lambda: self._start("Following the flow", self._portrait))
        self._hint = ipywidgets.HTML()
        self.children = [row(self.draw, self._hint, self.activity), self.text, self.picture]

    def refresh(self) -> None:
        net = self._owner.setting.base
        states = net.size * len(net.cell.states)
        self.draw.disabled = not 2 <= states <= _MOST_PORTRAYED
        need = f"A portrait needs 2 to {_MOST_PORTRAYED} states, and this network has {states:,}."
        self._hint.value = coloured(need * self.draw.disabled)

    def _portrait(self, setting: Setting) -> Result:
        net, u = setting.network, setting.input
        return Result("", analysis.phase_portrait(net, u, x0=setting.x0, resolution=_PORTRAIT_POINTS))


class SaveTool(Tool):
    """Makes the files in which to take a setting away. `figure` draws the panels as they are."""

    def __init__(self, owner: Owner, lock: Any, figure: Callable[[Setting], File]) -> None:
        super().__init__(owner, lock, "save")
        makers = {
            "Study file": export.study_file,
            "Netlist": export.netlist_file,
            "Figure": figure,
            "Python": export.python_file,
        }
        self.buttons = {label: button(label, functools.partial(self._make, f)) for label, f in makers.items()}
        self.children = [row(*self.buttons.values(), self.activity), self.text]

    def follow(self, setting: Setting) -> None:
        self.activity.cancel("Cancelled by a move." * self.activity.busy)
        self.text.value = ""

    def _make(self, maker: Callable[[Setting], File]) -> None:
        self.text.value = ""
        self._start("Writing", lambda setting: Result(link(maker(setting))))
