"""The end of a Chua-Yang trajectory, found without following it, where that can be proven.

Each output gets an interval. The intervals are first widened from the present outputs until no cell can
leave its own, whatever its neighbours do within theirs. They are then narrowed to where each cell must go
under the worst and the best that its neighbours can do. If all shrink to +1 or -1, the trajectory ends
there. Waves that only ever switch cells one way, as in hole filling, are decided in one pass over the array.
Otherwise, cells whose interval never widened keep their output, and only the rest need be followed.
"""

from dataclasses import dataclass

import numpy as np

from cnnsim.backends.cpu import fates
from cnnsim.jit import workspace
from cnnsim.jit.cache import compiled
from cnnsim.model.activations import Expr, clip
from cnnsim.model.cell import Cell
from cnnsim.model.cells import Parameter
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.steady.bilinear import Bilinear
from cnnsim.solvers.steady.links import links


def applies(form: Bilinear) -> bool:
    """Whether the cells leak, add their neighbours' outputs, and clip their own."""
    return form.chua_yang and bool(form.decay.min() > 0)


def scratch(size: int) -> Array:
    """The `work` that `fates.decide` needs for `size` cells."""
    return workspace.allocate(8 * fates.WORK * size).view(float)


@dataclass(frozen=True)
class _Remainder(Cell):
    """A cell whose neighbours with fixed outputs have become part of its drive."""

    drive: Parameter
    decay: Parameter

    couplings = ("feedback",)

    def rate(self, x: Expr, feedback: Expr) -> Expr:
        return self.drive - self.decay * x + feedback

    def output(self, x: Expr) -> Expr:
        return clip(x)


class Outlook:
    """What follows from the packed state `x`: its `end` if that is sure, and which cells are still `free`."""

    def __init__(self, form: Bilinear, x: Array) -> None:
        assert form.coupling is not None
        self._form, self._outputs, size = form, np.clip(x[0], -1, 1), form.net.size
        self._weights = list(form.net.weights.values())[form.coupling]
        tables = links(self._weights.scaled(np.ravel(form.gain / form.decay)), form.clamped)
        work, self.free = scratch(size), np.zeros(size, bool)
        work[:size] = form.drive / form.decay
        decided = compiled(fates.decide)(tables.address, self._outputs, self.free[:0], self.free, work)
        self.end = self._balance(self._outputs)[None] if decided else None

    def _balance(self, outputs: Array) -> Array:
        form = self._form
        return np.asarray((form.drive + form.gain * form.weigh(outputs)) / form.decay)

    def remainder(self) -> Network:
        """The free cells as a network of their own, which needs no input."""
        form, free = self._form, np.flatnonzero(self.free)
        drive = form.drive + form.gain * form.weigh(np.where(self.free, 0, self._outputs))
        decay, gain = (np.broadcast_to(value, form.net.size)[free] for value in (form.decay, form.gain))
        feedback = self._weights.matrix[free][:, free].multiply(gain[:, None])
        return Network.from_matrices(_Remainder(drive[free], decay), feedback=feedback)

    def completed(self, end: Array) -> Array:
        """The whole network's end, given that of the `remainder`."""
        outputs = self._outputs.copy()
        outputs[self.free] = np.clip(end[0], -1, 1)
        x = self._balance(outputs)
        x[self.free] = end[0]
        return np.asarray(x[None])
