"""The explorer's tabs that change a setting: its weights, its start and input, and what to load."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import ipywidgets
import numpy as np
import sympy

from cnnsim import templates
from cnnsim.interactive.formulas import formula_text
from cnnsim.interactive.loading import load_file, load_template
from cnnsim.interactive.parts import Field, button, coloured, labelled, number, row
from cnnsim.interactive.setting import Setting, listed
from cnnsim.interactive.views import cell_name
from cnnsim.model.lattice import Stencil
from cnnsim.model.signals import Signal


class Owner(Protocol):
    """What a tab needs of the explorer."""

    setting: Setting
    cell: int

    def change(self, setting: Setting) -> None:
        """Show `setting`."""

    def load(self, doing: str, make: Callable[[], Setting]) -> None:
        """Show the setting that `make` returns, which may take time."""

    def complain(self, message: str) -> None:
        """Say why an entry was refused."""


class WeightEditor(ipywidgets.VBox):  # type: ignore[misc]
    """A table of single weights: a kernel, a small matrix, or the weights into the chosen cell."""

    def __init__(self, owner: Owner) -> None:
        self._owner, self._places = owner, list[Any]()
        self.coupling, self._hint = ipywidgets.Dropdown(**labelled("coupling", "240px")), ipywidgets.HTML()
        self._table = ipywidgets.VBox()
        #: The field of each weight on display, by its index in the kernel or matrix.
        self.fields: dict[tuple[int, ...], Field] = {}
        self.coupling.observe(lambda _: self.refresh(), "value")
        side = ipywidgets.VBox([self.coupling, self._hint], layout={"flex": "1 1 260px", "margin": "0 16px"})
        super().__init__([row(self._table, side, align_items="flex-start")])
        self.add_class("cnnsim-weights")

    def refresh(self) -> None:
        """Show the weights of the explorer's setting."""
        setting, cell = self._owner.setting, self._owner.cell
        if self.coupling.options != (names := tuple(setting.base.weights)):
            self.coupling.options = names
            self.coupling.value = next(iter([*setting.controls.couplings, *names]), None)
        if (name := self.coupling.value) not in names:
            self._table.children, self._hint.value = [], coloured("This cell has no weights.")
            return
        table, weights = setting.weights(name, cell), setting.base.weights[name]
        if (places := [[(name, w.label, w.place) for w in line] for line in table]) != self._places:
            for field in self.fields.values():
                field.close()
            self._places, self.fields = places, {p[2]: self._field(*p) for line in places for p in line}
            self._table.children = [row(*(self.fields[weight.place] for weight in line)) for line in table]
        for weight in (weight for line in table for weight in line):
            self.fields[weight.place].show(listed(weight.value))
        hint = "Each weight leads from the first cell into the second."
        if isinstance(weights, Stencil):
            whose = "every cell" if weights.uniform else f"cell {cell_name(setting.base, cell)}"
            hint = f"The neighbourhood of {whose}, with the cell itself in the middle."
        self._hint.value = coloured(f"{hint} The sliders under Parameters multiply these weights.")

    def _field(self, coupling: str, label: str, index: tuple[int, ...]) -> Field:
        def apply(text: str) -> None:
            self._owner.change(self._owner.setting.with_weight(coupling, index, number(text, "weight")))

        kernel = isinstance(self._owner.setting.base.weights[coupling], Stencil)
        options = {"layout": {"width": "80px"}} if kernel else labelled(label, "130px")
        return Field(apply, self._owner.complain, tooltip=label, **options)


class StartEditor(ipywidgets.VBox):  # type: ignore[misc]
    """Fields for the start and the input, of all cells and of the chosen one."""

    def __init__(self, owner: Owner) -> None:
        def field(name: str, edit: Callable[[Setting, str], Setting], width: str) -> Field:
            style = {"description": name, "style": {"description_width": "140px"}, "layout": {"width": width}}
            made = Field(lambda text: owner.change(edit(owner.setting, text)), owner.complain, **style)
            made.add_class(f"cnnsim-edit-{name.replace(' ', '-')}")
            return made

        self._owner = owner
        self.start = field("start", Setting.with_typed_start, "440px")
        self.input = field("input", Setting.with_typed_input, "440px")
        self.cell_start = field("cell start", lambda s, text: s.with_cell_start(owner.cell, text), "300px")
        self.cell_input = field(
            "cell input", lambda s, text: s.with_cell_input(owner.cell, number(text, "input")), "300px"
        )
        hint = (
            "Type one number, or one for each cell, and press Enter. The start may also be rest, input or "
            "random, and the input a formula such as 2 + sin(t). Click the picture to choose a cell."
        )
        super().__init__(
            [
                row(self.start, self.cell_start),
                row(self.input, self.cell_input),
                ipywidgets.HTML(coloured(hint)),
            ]
        )

    def refresh(self) -> None:
        """Show the start and the input of the explorer's setting."""
        setting, cell = self._owner.setting, self._owner.cell
        net, u, start = setting.base, setting.input, setting.start
        self.start.show("rest" if setting.x0 is None else _compact(start))
        self.input.show(_formula(u) if callable(u) else _compact(u))
        self.start.placeholder = "differs from cell to cell"
        self.input.placeholder = "varies in time" if callable(u) else self.start.placeholder
        self.cell_start.show(listed(start.reshape(net.size, -1)[cell]))
        self.cell_input.show("" if callable(u) else listed(np.broadcast_to(u, net.shape).flat[cell]))
        self.cell_input.disabled = callable(u)
        self.cell_start.description = f"start of cell {cell_name(net, cell)}"
        self.cell_input.description = f"input of cell {cell_name(net, cell)}"


def _formula(input: Any) -> str:
    """The text of an input that varies in time, if typing it would give the same input."""
    if isinstance(input, Signal) and not input.functions and not input.shape:
        with contextlib.suppress(ValueError):
            numbers = (sympy.Float(float(value)) for value in input.operands_at(0.0))
            return formula_text(input.expr, dict(zip(input.operands, numbers, strict=True)))
    return ""


def _compact(values: Any) -> str:
    return listed(values if np.ptp(values) else np.ravel(values)[0])


class Loader(ipywidgets.VBox):  # type: ignore[misc]
    """Loads a library template, or a picture, study or template from an upload or a path."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        choices = [("choose…", None), *((name, name) for name in templates.names())]
        self.template = ipywidgets.Dropdown(options=choices, **labelled("library template", "330px"))
        self.template.add_class("cnnsim-template")
        self.upload = ipywidgets.FileUpload(multiple=True, description="Upload", layout={"width": "130px"})
        self.path = ipywidgets.Text(placeholder="study.toml", continuous_update=False, **labelled("or path"))
        self.path.layout.width = "330px"
        self.role = ipywidgets.Dropdown(options=["input", "start"], **labelled("a picture is the"))
        self._about = ipywidgets.HTML()
        self.template.observe(lambda _: self._choose(), "value")
        self.upload.observe(lambda _: self._uploaded(), "value")
        self.path.observe(lambda _: self._open(), "value")
        hint = "Open a picture, an array, a study or a template. Upload a study with the files that it names."
        files = row(self.upload, self.path, button("Open", self._open), self.role)
        super().__init__([row(self.template, self._about), files, ipywidgets.HTML(coloured(hint))])

    def refresh(self) -> None:
        """Name the template that the explorer's setting came from."""
        template = self._owner.setting.template
        self._about.value = coloured(template.description if template else "")
        if not template or template.name != self.template.value:
            self.template.value = None

    def _choose(self) -> None:
        if name := self.template.value:
            setting = self._owner.setting
            self._owner.load(f"Loading {name}", lambda: load_template(setting, templates.load(name)))

    def _open(self) -> None:
        if text := self.path.value.strip():
            path, as_start = Path(text).expanduser(), self.role.value == "start"
            self._owner.load("Loading", functools.partial(load_file, self._owner.setting, path, as_start))

    def _uploaded(self) -> None:
        files = {Path(file["name"]).name: bytes(file["content"]) for file in self.upload.value}
        setting, as_start = self._owner.setting, self.role.value == "start"

        def make() -> Setting:
            with tempfile.TemporaryDirectory() as folder:
                for name, content in files.items():
                    Path(folder, name).write_bytes(content)
                first = min(files, key=lambda name: not name.lower().endswith(".toml"))
                try:
                    return load_file(setting, Path(folder, first), as_start)
                except ValueError as error:
                    raise ValueError(str(error).replace(str(Path(folder, "_"))[:-1], "")) from None

        if files:
            self._owner.load("Loading", make)
            self.upload.value = ()
