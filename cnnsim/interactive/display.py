"""The explorer's pictures, and the controls that choose what they show without changing the setting."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets
import numpy as np

import cnnsim
from cnnsim.interactive import views
from cnnsim.interactive.export import File
from cnnsim.interactive.parts import Activity, Clock, Field, Picture, labelled, mark_stale, row
from cnnsim.interactive.runs import iterates
from cnnsim.interactive.scene import Scene
from cnnsim.interactive.setting import Setting
from cnnsim.interactive.views import PANELS, Dashboard, View, cell_name
from cnnsim.plot.dashboard import png
from cnnsim.plot.panels import prefixed
from cnnsim.solvers.results import Axes

_STEPS = 20


class Display(ipywidgets.VBox):  # type: ignore[misc]
    """Four `pictures` of a scene. `chosen` is called when the user chooses a cell."""

    def __init__(self, lock: Any, complain: Callable[[str], None], chosen: Callable[[], None]) -> None:
        self._lock, self._chosen, self._quiet = lock, chosen, False
        self._scene: Scene | None = None
        self._kind: Any = None
        self._frames = 1
        #: The panels that show the present setting.
        self._fresh: list[str] = []
        self.view = View("", "", 0)

        self.time = Clock()
        self.quantity = ipywidgets.Dropdown(**labelled("show"))
        self.scale = ipywidgets.Dropdown(
            options=["automatic", "linear", "logarithmic"], **labelled("colours")
        )
        self.cell = Field(self._typed_cell, complain, **labelled("cell", "115px"))
        self.iteration, self.spice = (
            ipywidgets.Checkbox(indent=False, **labelled(label))
            for label in ("discrete iteration", "ngspice")
        )
        self.activity = Activity(lock)
        for name in ("quantity", "scale", "cell", "iteration", "spice"):
            getattr(self, name).add_class(f"cnnsim-control-{name}")
        self.time.observe(lambda _: self._draw(PANELS[:3], again=False), "value")
        for choice in (self.quantity, self.scale):
            choice.observe(
                lambda _: self._look(quantity=self.quantity.value, scale=self.scale.value), "value"
            )
        for box in (self.iteration, self.spice):
            box.observe(lambda _: self._overlay(), "value")

        self.pictures = {n: Picture(n, self._clicked if n == "state" else None, width="50%") for n in PANELS}
        images = list(self.pictures.values())
        pairs = (ipywidgets.HBox(images[k : k + 2], layout={"flex": "1 1 600px"}) for k in (0, 2))
        super().__init__(
            [
                row(self.quantity, self.scale, self.cell, self.iteration, self.spice, self.activity),
                row(*pairs, align_items="flex-start"),
            ]
        )

    def outdate(self) -> None:
        """Mark all pictures as those of an earlier setting."""
        self._fresh = []
        self.activity.cancel()
        mark_stale(True, *self.pictures.values())

    def hide(self) -> None:
        """Hide the pictures that are out of date, until the next scene."""
        for name in set(PANELS) - set(self._fresh):
            self.pictures[name].layout.visibility = "hidden"

    def show(self, scene: Scene) -> None:
        """Draw the parts of `scene` that are new."""
        first, self._scene = not self._fresh, scene
        if first:
            self._suit(scene)
        known = zip(PANELS, (scene.run, scene.run, scene.curve, scene.spectrum), strict=True)
        new = tuple(name for name, part in known if part is not None and name not in self._fresh)
        self._fresh += new
        self._draw(new)
        if first:
            self._overlay()

    def figure(self, setting: Setting) -> File:
        """The panels as a file."""
        with self._lock:
            scene, view, frame = self._scene, self.view, self._frame
            if not scene or len(self._fresh) < len(PANELS):
                raise ValueError("the pictures are not finished; wait for them, or press Follow further")
        return File("setting.png", png(views.figure(scene, view, frame)))

    def _suit(self, scene: Scene) -> None:
        """Fit the controls to a new run. A new kind of network gets new panels."""
        net, t_end, self._quiet = scene.setting.base, scene.t_end, True
        if (kind := (Axes.of(net), net.cell.binary)) != self._kind:
            self._kind, self._dashboard = kind, Dashboard(net)
            self.quantity.options = choices = views.quantities(net)
            self.quantity.value = "output" if net.cell.binary and len(net.topology.layout) > 1 else choices[0]
            self.view = View(self.quantity.value, self.scale.value, views.most_active_cell(scene))
            self.cell.show(cell_name(net, self.view.cell))
            self.scale.layout.display = None if len(net.topology.layout) > 1 else "none"
        self.view = dataclasses.replace(self.view, spice=None, steps=None)
        tick, seconds = prefixed(np.array(t_end), "s" if net.cell.physical else None)
        if (end := t_end / tick) != self.time.max:
            self.time.restart(end)
        self._frames = len(scene.run.t)
        self.time.slider.description, self._quiet = f"time ({seconds})" if seconds else "time", False

    @property
    def _frame(self) -> int:
        return round(self.time.share * (self._frames - 1))

    def _draw(self, panels: tuple[str, ...], again: bool = True) -> None:
        """Render those of `panels` that are up to date. Without `again`, only the frame has changed."""
        with self._lock:
            for name in (name for name in panels if name in self._fresh and not self._quiet):
                assert self._scene
                if again:
                    self._dashboard.set(name, self._scene, self.view)
                picture = self.pictures[name]
                picture.value, picture.layout.visibility = (
                    png(self._dashboard.render(name, self._frame)),
                    "visible",
                )
                mark_stale(False, picture)

    def _look(self, **changes: Any) -> None:
        with self._lock:
            if not self._quiet:
                self.view = dataclasses.replace(self.view, **changes)
                self._draw(PANELS[:3])

    def _clicked(self, x: float, y: float) -> None:
        with self._lock:
            if self._fresh and (cell := self._dashboard.cells.cell_at(x, y)) is not None:
                self._choose(cell)

    def _typed_cell(self, text: str) -> None:
        layout = self._kind[0].layout
        try:
            cell = np.ravel_multi_index([int(word) for word in text.replace(",", " ").split()], layout)
        except (ValueError, TypeError):
            last = ", ".join(str(length - 1) for length in layout)
            raise ValueError(f"cell: expected whole numbers up to {last}, got {text!r}") from None
        self._choose(int(cell))

    def _choose(self, cell: int) -> None:
        with self._lock:
            assert self._scene
            self._look(cell=cell)
            self.cell.show(cell_name(self._scene.setting.base, cell))
            if self._fresh:
                self._chosen()

    def _overlay(self) -> None:
        """Lay over the waveform what the boxes ask for."""
        with self._lock:
            view, scene, steps, spice = self.view, self._scene, self.iteration.value, self.spice.value
            self.activity.cancel()
            if not scene or not self._fresh:
                return
            unwanted = [name for name, on in (("steps", steps), ("spice", spice)) if not on]
            if any(getattr(view, name) is not None for name in unwanted):
                self._look(**dict.fromkeys(unwanted))
            if steps or spice:
                job = _overlays(scene, steps and view.steps is None, spice and view.spice is None)
                self.activity.start(
                    "Running ngspice" if spice else "Iterating", job, lambda c: self._look(**c)
                )


def _overlays(scene: Scene, steps: bool, spice: bool) -> Iterator[dict[str, Any]]:
    """The states by ngspice and by the discrete iteration. If one is refused, the other is still given."""
    net, u, x0, t, refusal = scene.setting.network, scene.setting.input, scene.setting.x0, scene.run.t, None
    if steps:
        try:
            net.require_undelayed("the discrete iteration", "untick it")
            yield {"steps": iterates(net, u, x0, _STEPS)}
        except (ValueError, cnnsim.SimulationError) as error:
            refusal = error
    if spice:
        yield {"spice": cnnsim.spice.simulate(net, u, t[-1], x0=x0, t_eval=t).state}
    if refusal:
        raise refusal
