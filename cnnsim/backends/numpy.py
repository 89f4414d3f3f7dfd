"""The back end in plain NumPy. It needs no compiler, and is the reference for the others."""

import numpy as np

from cnnsim.backends.interface import Backend, K, Sweeper, Y, error_scale
from cnnsim.model.activations import Expr
from cnnsim.model.equation import Formulas
from cnnsim.model.values import Array


class NumpySweeper(Sweeper):
    """Evaluates one stage at a time, on whole arrays."""

    def _setup(self) -> None:
        equation = self.net.cell.equation
        self.work = 1e5 + 100 * len(self.function) * self.net.size
        variables = (*equation.states, equation.input, *equation.sums, *self.extra)
        self._formulas = Formulas(self.function, variables, equation.parameters)
        self._sends = {c: Formulas((self.sends[c],), variables, equation.parameters) for c in self.summed}
        self._values = np.zeros((4, len(self.function), self.net.size), self.dtype)
        self._fields: list[dict[Expr, Array]] = [{} for _ in range(K)]
        self._sizes: Array | None = None

    def array(self, column: int, pending: bool = False) -> Array:
        return np.asarray(self._values[2 * pending + (column == K)])

    def set_field(self, symbol: Expr, value: Array, stage: int | None = None) -> None:
        for fields in self._fields if stage is None else [self._fields[stage]]:
            fields[symbol] = value

    def share_field(self, symbol: Expr, values: Array) -> None:
        for stage, value in enumerate(values, start=1):
            self.set_field(symbol, value, stage)

    def track_sizes(self) -> Array:
        self._sizes = np.zeros(self._values.shape[1:])
        return self._sizes

    def accept(self) -> None:
        self._values[:2] = self._values[2:]

    def _function(self, y: Array, fields: dict[Expr, Array]) -> list[Array]:
        net, equation = self.net, self.net.cell.equation
        u, *sums = (fields.get(symbol, 0.0) for symbol in (equation.input, *equation.sums))
        parameters = [fields.get(s, v) for s, v in zip(equation.parameters, net.parameters, strict=True)]
        extra = [fields[symbol] for symbol in self.extra]
        for c in self.summed:
            (signal,) = self._sends[c](parameters, *y, u, *sums, *extra)
            sums[c] = self.backend.coupling_sum(net, c, signal)
        values = self._formulas(parameters, *y, u, *sums, *extra)
        return [np.broadcast_to(value, net.size) for value in values]

    @np.errstate(all="ignore")
    def sweep(self, weights: Array, accept: bool = True, frames: Array | None = None) -> Array:
        columns, norms = {Y: self.array(Y), K: self.array(K)}, self.norms
        last = len(weights) - 1 - (0 if frames is None else len(frames))

        def combine(row: Array) -> Array:
            return sum((row[j] * columns[j] for j in np.flatnonzero(row)[::-1]), np.zeros(columns[Y].shape))

        for s in range(1, last + 1):
            columns[Y + s] = combine(weights[s])
            columns[K + s] = np.array(self._function(columns[Y + s], self._fields[s]))
        for frame, row in zip([] if frames is None else frames, weights[last + 1 :], strict=True):
            frame[:] = combine(row)
        sizes, error, end = np.abs(columns[Y]), np.abs(combine(weights[0])), columns[Y + last]
        if self._sizes is not None:
            sizes = np.maximum(norms["fade"][:, None] * self._sizes, sizes, out=self._sizes)
        norms["relative"] = (error / error_scale(end, sizes, norms["floor"], norms["cap"])).max(axis=1)
        norms["absolute"], norms["peak"] = error.max(axis=1), np.abs(end).max(axis=1)
        self._values[2:] = end, columns[K + last]
        if accept:
            self.accept()
        return norms


class NumpyBackend(Backend):
    """Runs everything in NumPy."""

    sweeper_class = NumpySweeper
