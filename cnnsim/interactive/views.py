"""Draws a scene of the explorer in its four panels, as the user has chosen to look at it."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from cnnsim import analysis
from cnnsim.interactive.scene import Scene
from cnnsim.interactive.setting import listed
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.plot.dashboard import CellsPanel, LyapunovPanel, Panel, SpectrumPanel, WaveformPanel
from cnnsim.plot.panels import engineering, prefixed

PANELS = ("state", "waveform", "lyapunov", "spectrum")


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """How to look at a run. `cell` is a flat index, and `spice` and `steps` are states to lay over it."""

    quantity: str
    scale: str
    cell: int
    spice: Array | None = None
    steps: Array | None = None


def quantities(net: Network) -> list[str]:
    """What can be shown of each cell."""
    states = net.cell.states
    return [*(["state"] if len(states) == 1 else states), "output", "edges"]


def cell_name(net: Network, cell: int) -> str:
    """A flat index as the user types it, such as ``3, 4``."""
    return listed(np.unravel_index(cell, net.topology.layout))


def most_active_cell(scene: Scene) -> int:
    """The cell on display whose first state moves most."""
    net, run = scene.setting.base, scene.run
    path = np.abs(np.diff(run.state.reshape(len(run.t), net.size, -1)[..., 0], axis=0)).sum(axis=0)
    if len(layout := net.topology.layout) == 3:
        path.reshape(layout)[layout[0] // 2] += path.max() + 1
    return int(path.argmax())


class Dashboard:
    """The panels for networks with the layout and the kind of cell of `net`."""

    def __init__(self, net: Network, dpi: int = 120) -> None:
        physical = net.cell.physical
        self.cells = CellsPanel(net.topology.layout, dpi)
        self._waveform, self._lyapunov = WaveformPanel(physical, dpi), LyapunovPanel(physical, dpi)
        self._spectrum = SpectrumPanel(physical, dpi)
        self._panels: dict[str, Panel] = dict(
            zip(PANELS, (self.cells, self._waveform, self._lyapunov, self._spectrum), strict=True)
        )

    def set(self, panel: str, scene: Scene, view: View) -> None:
        """Give one `panel` its part of `scene`, which must have been computed."""
        net, run, t_end = scene.setting.network, scene.run, scene.t_end
        cell, volts = net.cell, "V" if net.cell.physical else None
        index = cell.states.index(view.quantity) if view.quantity in cell.states else 0
        name = "output" if view.quantity == "output" else cell.states[index]

        def values(states: Any, times: Array | None = None) -> Any:
            if states is None:
                return None
            shown = net.output(states, times) if view.quantity == "output" else states
            return shown.reshape(len(states), net.size, -1)[..., index]

        if panel == "state":
            self._shown = scene, view, values(run.state, run.t)
            if view.quantity == "edges":
                self.cells.set(np.array([[0.0, 1.0]]), "edges", None, binary=True)
            else:
                self.cells.set(self._shown[2], name, volts, cell.binary and name == "output", view.scale)
        elif panel == "waveform":
            labels = f"cell {cell_name(net, view.cell)}", name, volts
            others = values(view.spice, run.t), values(view.steps)
            self._waveform.set(run.t, t_end, values(run.state, run.t), view.cell, labels, *others)
        elif panel == "lyapunov" and scene.curve:
            self._lyapunov.set(run.t, t_end, scene.curve, _plane(scene, view.cell))
        elif scene.spectrum:
            self._spectrum.set(scene.spectrum, t_end)

    def render(self, panel: str, frame: int) -> Image.Image:
        """One panel at a `frame` of the run."""
        scene, view, frames = self._shown
        net, run = scene.setting.network, scene.run
        if panel == "state":
            tick, seconds = prefixed(np.array(scene.t_end), "s" if net.cell.physical else None)
            edges = view.quantity == "edges"
            values = _edges(net.at(run.t[frame]), run.state[frame]) if edges else frames[frame]
            title = f"{view.quantity} at t = {run.t[frame] / tick:.4g} {seconds}".strip()
            self.cells.show(values.ravel().astype(float), view.cell, title)
        elif panel != "spectrum":
            (self._waveform if panel == "waveform" else self._lyapunov).show(frame)
        return self._panels[panel].render()


def _edges(net: Network, state: Array) -> Array:
    """The `edge_map`. That of binary cells holds whole black regions, of which this keeps the outline."""
    marked = analysis.edge_map(net, state).reshape(net.topology.layout)
    return marked & ~ndimage.binary_erosion(marked, border_value=1) if net.cell.binary else marked


def _plane(scene: Scene, cell: int) -> list[tuple[str, Array]]:
    """Two waveforms to draw against each other: two states of `cell`, or it and the next cell, or time."""
    net, run = scene.setting.network, scene.run
    states, volts = run.state.reshape(len(run.t), net.size, -1), "V" if net.cell.physical else None
    pairs = [(cell, 0), (cell, 1) if states.shape[2] > 1 else ((cell + 1) % net.size, 0)]
    named = [(f"{net.cell.states[m]} of cell {cell_name(net, k)}", states[:, k, m], volts) for k, m in pairs]
    if states[0].size == 1:
        named[0] = "time", run.t, volts and "s"
    scaled = [(engineering(values, name, unit), values) for name, values, unit in named]
    return [(label, values / factor) for (factor, label), values in scaled]


def figure(scene: Scene, view: View, frame: int) -> Image.Image:
    """All four panels in one picture that is fine enough to print."""
    dashboard, panels = Dashboard(scene.setting.base, dpi=250), []
    for name in PANELS:
        dashboard.set(name, scene, view)
        panels.append(np.asarray(dashboard.render(name, frame)))
    return Image.fromarray(np.vstack([np.hstack(panels[:2]), np.hstack(panels[2:])]))
