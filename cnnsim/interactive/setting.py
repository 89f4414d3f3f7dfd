"""A setting of the explorer, as plain data, and the edits that lead from one setting to the next."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cnnsim.interactive.sliders import MOST_FACTOR, Controls, Slider
from cnnsim.model.cells import Membrane
from cnnsim.model.inputs import checked_input
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array, positive
from cnnsim.plot.panels import engineering
from cnnsim.solvers.simulate import frame_times
from cnnsim.templates.template import Template

# Up to FEW_CELLS cells, a run keeps enough frames to draw a smooth oscillation.
FEW_CELLS, _FRAMES, _SMOOTH_FRAMES = 64, 51, 601
# The table of weights has at most this many rows and columns.
_MOST_SHOWN = 7
_MOST_LISTED = 16


class Parameter(NamedTuple):
    """How `critical_value` and `verdict_map` vary a slider: its `name` there, and its `unit`."""

    name: str
    unit: float


class Weight(NamedTuple):
    """One entry of a kernel or matrix, with its `place` there."""

    label: str
    place: tuple[int, ...]
    value: float


@dataclasses.dataclass(frozen=True, eq=False)
class Setting:
    """A network with its input, start and length of run, and the `values` of the sliders that have moved.

    The sliders act on `base` and `base_input`, which gives `network` and `input`.
    """

    base: Network
    base_input: Any
    x0: Array | None
    t_end: float
    activations: Sequence[str] = ()
    values: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    #: The template that `base` was made from, which says how to start from another picture.
    template: Template | None = None

    @classmethod
    def of(cls, net: Network, input: Any, x0: Any, t_end: float, activations: Sequence[str]) -> "Setting":
        """The setting for a user's arguments, which are checked and copied."""
        u = checked_input(net, input(0.0) if callable(input) else input).copy()
        start = None if x0 is None else net.unpack(net.pack(x0, u=u))
        return cls(
            net, input if callable(input) else net.shaped(u), start, positive(t_end, "t_end"), activations
        )

    def replace(self, **changes: Any) -> "Setting":
        """A copy with other fields."""
        copy = dataclasses.replace(self, **changes)
        if copy.base is self.base:
            vars(copy)["controls"] = self.controls
        return copy

    def moved(self, **values: Any) -> "Setting":
        """A copy with these sliders at other `values`."""
        return self.replace(values={**self.values, **values})

    def agrees(self, other: "Setting", *ignored: str) -> bool:
        """Whether `other` is the same, apart from the length of its run and the `ignored` sliders."""
        if self.base is not other.base or self.base_input is not other.base_input or self.x0 is not other.x0:
            return False
        starts: dict[str, Any] = {name: slider.start for name, slider in self.sliders.items()}
        starts = {"activation": next(iter(self.controls.activations), None), **starts}
        first, second = ({**starts, **setting.values, **dict.fromkeys(ignored)} for setting in (self, other))
        return first == second

    @cached_property
    def controls(self) -> Controls:
        """The sliders of the network."""
        return Controls(self.base, self.activations)

    @cached_property
    def sliders(self) -> dict[str, Slider]:
        """All sliders by name. That of a constant input sets its largest entry."""
        if callable(u := self.base_input):
            return {"input": Slider("input ×", 1, 0, MOST_FACTOR)} | self.controls.sliders
        peak, cell, unit = _peak(u), self.base.cell, 1.0
        label = "peak input" if np.ndim(u) else "input"
        if isinstance(cell, Membrane):
            unit, label = engineering(np.array(peak), label, "A" if cell.v_excite is None else "S")
        reach = MOST_FACTOR * abs(peak) / unit or 1
        # The peak of a picture is shown as a magnitude, even if that entry is negative.
        unit = -unit if peak < 0 and np.ndim(u) else unit
        slider = Slider(label, peak / unit, -reach if peak / unit < 0 or cell.binary else 0, reach, unit)
        return self.controls.sliders | {"input": self.controls.sliders.get("input", slider)}

    def value(self, name: str) -> float:
        """The value of a slider."""
        return float(self.values.get(name, self.sliders[name].start))

    @cached_property
    def network(self) -> Network:
        """The network with the sliders applied. If none has moved, it is `base` itself."""
        return self.controls.network(self.values)

    @cached_property
    def input(self) -> Any:
        """The input with its slider applied."""
        u, slider, value = self.base_input, self.sliders["input"], self.value("input")
        if value == slider.start or "input" in self.controls.sliders:
            return u
        if callable(u):
            return Signal(u) * value
        return (u / _peak(u) if np.any(u) else np.ones(())) * (value * slider.unit)

    @property
    def start(self) -> Array:
        """The state at time 0, even if `x0` is None."""
        return self.network.unpack(self.network.pack(self.x0))

    @property
    def frames(self) -> int:
        """How many frames a run keeps."""
        if self.base.size <= FEW_CELLS:
            return _SMOOTH_FRAMES
        return min(_FRAMES, len(frame_times(self.base, self.t_end, None)))

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The sliders that `critical_value` and `verdict_map` can vary in `unscaled`."""
        controls, cell = self.controls, self.base.cell
        if callable(self.base_input) or self.base.varies:
            return {}
        found = {
            name: Parameter(name, slider.unit)
            for name, slider in controls.parameters.items()
            if name in cell.parameters and not cell.parameters[name].ndim
        }
        if len(controls.couplings) == 1:
            found[controls.strength] = Parameter(controls.couplings[0], 1.0)
        return found | {"input": Parameter("input", self.sliders["input"].unit)}

    def unscaled(self, *names: str) -> "Setting":
        """The setting in which to vary these sliders: those that are factors are back at their start."""
        factors = {self.controls.strength, "input"} & set(names)
        return self.moved(**{name: self.sliders[name].start for name in factors})

    def with_input(self, input: Any) -> "Setting":
        """A copy with exactly this input."""
        checked = Setting.of(self.base, input, None, self.t_end, ())
        values = {name: value for name, value in self.values.items() if name != "input"}
        return self.replace(base_input=checked.base_input, values=values)

    def with_start(self, x0: Any) -> "Setting":
        """A copy with this start; None is rest."""
        return self.replace(x0=None if x0 is None else self.network.unpack(self.network.pack(x0)))

    def with_typed_input(self, text: str) -> "Setting":
        """A copy whose input is a number, one for each cell, or a formula in t."""
        if (numbers := _numbers(text, self.base.shape)) is not None:
            return self.with_input(numbers)
        return self.with_input(Signal(text))

    def with_typed_start(self, text: str) -> "Setting":
        """A copy whose start is a number, one for each state, ``rest``, ``input`` or ``random``."""
        word, shape = text.strip().lower(), self.start.shape
        if word in ("rest", ""):
            return self.with_start(None)
        u = self.input(0.0) if callable(self.input) else self.input
        if word == "input":
            states = len(self.base.cell.states)
            return self.with_start(u if states == 1 else np.stack([u] * states, axis=-1))
        if word == "random":
            cell, rng = self.base.cell, np.random.default_rng()
            spread = np.abs(self.network.pack(self.x0)).max() or (1e-2 if cell.physical else 1.0)
            packed = spread * rng.uniform(-cell.binary, 1, (len(cell.states), self.base.size))
            return self.with_start(self.network.unpack(packed))
        if (numbers := _numbers(text, shape)) is None:
            raise ValueError(f"start: expected numbers, rest, input or random; got {text!r}")
        return self.with_start(numbers)

    def with_cell_start(self, cell: int, text: str) -> "Setting":
        """A copy in which one cell has another start: a number, or one for each of its states."""
        start = self.start.reshape(self.base.size, -1)
        if (numbers := _numbers(text, start.shape[1:])) is None or numbers.shape not in ((), start.shape[1:]):
            raise ValueError(f"start: expected {start.shape[1]} number(s) for this cell, got {text!r}")
        start[cell] = numbers
        return self.with_start(start.reshape(self.start.shape))

    def with_cell_input(self, cell: int, value: float) -> "Setting":
        """A copy in which one cell has another constant input."""
        u = np.array(np.broadcast_to(self.input, self.base.shape))
        u.flat[cell] = value
        return self.with_input(u)

    def weights(self, coupling: str, cell: int) -> list[list[Weight]]:
        """A table of the weights of `base`: a small matrix, or the kernel or the weights into `cell`."""
        weights = self.base.weights[coupling]
        if isinstance(weights, Stencil):
            kernel = _padded(weights)
            own: Any = () if weights.uniform else np.unravel_index(cell, self.base.shape)
            box = kernel.shape[len(own) :]
            near = [range(max(n - _MOST_SHOWN, 0) // 2, (n + min(n, _MOST_SHOWN)) // 2) for n in box]
            places = np.stack(np.meshgrid(*near, indexing="ij"), -1).reshape(-1, len(near[-1]), len(box))
            return [
                [
                    Weight(f"offset {listed(k - np.array(box) // 2)}", (*own, *k), kernel[*own, *k])
                    for k in row
                ]
                for row in places
            ]
        matrix, size = weights.matrix, self.base.size
        if size <= _MOST_SHOWN:
            rows = [[(i, j) for j in range(size)] for i in range(size)]
        else:
            pairs = [(cell, j) for j in sorted({cell, *weights.given[[cell]].indices.tolist()})]
            rows = [pairs[k : k + _MOST_SHOWN] for k in range(0, len(pairs), _MOST_SHOWN)][:_MOST_SHOWN]
        return [[Weight(f"{j} → {i}", (i, j), matrix[i, j]) for i, j in row] for row in rows]

    def with_weight(self, coupling: str, index: tuple[int, ...], value: float) -> "Setting":
        """A copy in which the entry of `weights` at `index` has another value."""
        old = self.base.weights[coupling]
        entries = _padded(old) if isinstance(old, Stencil) else old.matrix.tolil()
        entries[index] = value
        # Connected weights keep any gain that varies in time.
        return self.replace(
            base=self.base.replace(**{coupling: self.base.topology.connect(entries, coupling)})
        )


def _peak(u: Array) -> float:
    return float(u.flat[np.abs(u).argmax()])


def _padded(weights: Stencil) -> Array:
    """The kernel, with room for the nearest neighbours."""
    kernel = weights.kernel
    rims = [(int(n == 1 < cells),) * 2 for n, cells in zip(weights.box, weights.lattice.shape, strict=True)]
    return np.pad(kernel, [(0, 0)] * (kernel.ndim - len(rims)) + rims)


def _numbers(text: str, shape: tuple[int, ...]) -> Array | None:
    """The numbers in `text`, in `shape` if they fill it; None if it holds anything else."""
    with contextlib.suppress(ValueError):
        if numbers := [float(word) for word in re.findall(r"[^\s,;\[\]]+", text)]:
            return np.reshape(
                numbers, () if len(numbers) == 1 else shape if len(numbers) == np.prod(shape) else -1
            )
    return None


def listed(values: Any) -> str:
    """`values` as a user would type them, or an empty string if they are too many."""
    values = np.ravel(values)
    return ", ".join(f"{value:.12g}" for value in values) if values.size <= _MOST_LISTED else ""
