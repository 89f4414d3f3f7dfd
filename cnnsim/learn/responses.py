"""One run of a network, with all that is needed to take the slopes of any function of its result."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike

from cnnsim.learn.examples import numbers
from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation
from cnnsim.model.inputs import Input, constant_input, pieces
from cnnsim.model.network import Network
from cnnsim.model.timing import given_parameters
from cnnsim.model.values import Array, finite, positive, tolerance
from cnnsim.solvers.adjoint.quantities import Quantities, as_given, connections, slopes_of
from cnnsim.solvers.adjoint.recording import Recording
from cnnsim.solvers.adjoint.steady import Adjoint
from cnnsim.solvers.adjoint.transient import pull_back
from cnnsim.solvers.scale import signal_scale
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import frame_times

#: Up to this many cells, the slopes by a matrix or graph cover every pair of them.
MAX_DENSE = 128


def quantities_of(net: Network, free: str | Iterable[str] | None = None) -> list[str]:
    """The checked names in `free`; by default all couplings and constant parameters, input and x0."""
    cell = net.cell
    constant = [
        name for name in given_parameters(net) if name in cell.parameters and name not in cell.functions
    ]
    names = [*net.weights, *constant, "input", "x0"]
    if free is None:
        return [name for name in names if name not in constant or hasattr(cell.nominal, name)]
    chosen = list(dict.fromkeys([free] if isinstance(free, str) else free))
    if unknown := [name for name in chosen if name not in names]:
        raise ValueError(f"free: {unknown[0]!r} is none of {', '.join(names)}")
    return chosen


class Response:
    """The result of `response`.

    Attributes
    ----------
    state, output
        At rest or at `t_end`. With `t_eval`, the first axis is that of the times.
    """

    def __init__(
        self, net: Network, x0: Any, u: Array, frames: Array, times: Array | None, recording: Recording | None
    ) -> None:
        self._net, self._x0, self._u, self._frames = net, x0, u, frames
        self._times, self._recording = times, recording
        self.state = net.unpack(frames.copy())
        self.output = net.output(self.state, times)

    def slopes(
        self,
        by_output: ArrayLike | None = None,
        by_state: ArrayLike | None = None,
        free: str | Iterable[str] | None = None,
    ) -> dict[str, Any]:
        """The slopes of a loss, as `gradient` gives them, from its slopes by the `output` and the `state`.

        The slopes by ``"input"`` and ``"x0"`` are those by each cell's value.
        """
        net, names = self._net, quantities_of(self._net, free)
        patterns = {name: connections(net, name, False, MAX_DENSE) for name in names if name in net.weights}
        others = [name for name in names if name not in (*patterns, "x0")]
        quantities = Quantities(net, others, patterns)
        by_frames = self._by_frames(quantities, by_output, by_state)
        if self._recording is None or self._times is None:
            adjoint = Adjoint(net, self._frames[0], self._u)
            found = adjoint.slopes(quantities, adjoint.multiplier(by_frames[0]))
            by_start = np.zeros(by_frames[0].shape)
        else:
            pullback, result = pull_back(self._recording, self._times, list(by_frames), quantities)
            by_start = pullback.array.take(pullback.by_states(result)).copy()
            extra = self._through_operating_point(others, patterns, by_start)
            self._through_start(quantities, by_start)
            found = {name: v + extra.get(name, 0) for name, v in quantities.slopes(pullback, result).items()}
        found["x0"] = np.moveaxis(by_start, 0, -1).reshape(
            net.shape + by_start.shape[:1] * (len(by_start) > 1)
        )
        return {name: self._shaped(name, found[name], patterns.get(name)) for name in names}

    def _through_operating_point(self, names: list[str], patterns: Any, by_start: Array) -> dict[str, Array]:
        """The slopes through the internal states that the start left out. Corrects `by_start` in place."""
        shape, net, slopes = np.shape(self._x0), self._net, {}
        complete = shape not in ((), net.shape, net.topology.layout) and shape[-1] == len(net.cell.states)
        if complete or not net.cell.internal_states:
            return {}
        (cell, least), x = net.cell.at_start(), net.start(self._x0, self._u)
        if nodes := cell.operating_states:
            starting = Network(cell, net.topology, **net.weights)
            adjoint = Adjoint(starting, x, self._u, slice(-nodes, None))
            by_start[:] = adjoint.multiplier(by_start)
            slopes = adjoint.slopes(Quantities(starting, names, patterns), by_start)
            by_start[-nodes:] = 0
        by_start[0] *= x[0] > least
        return slopes

    def _shaped(self, name: str, values: Array, pattern: Any) -> Any:
        if pattern is not None:
            return as_given(pattern, values)
        return values if name == "x0" else self._net.shaped(values) if values.ndim else float(values)

    def _by_frames(self, quantities: Quantities, by_output: Any, by_state: Any) -> Array:
        """The loss's slopes by the packed frames. Those through the output's own parameters are added."""
        net, equation, total = self._net, self._net.cell.equation, np.zeros(self._frames.shape)
        if by_state is not None:
            values = _like(by_state, self.state, "by_state").reshape(len(total), net.size, -1)
            total += values.swapaxes(1, 2)
        if by_output is not None:
            written = _written_output(equation)
            by_states = slopes_of(equation, written, equation.states)
            for k, values in enumerate(_like(by_output, self.output, "by_output").reshape(len(total), -1)):
                present = net if self._times is None else net.at(self._times[k])
                x = net.within_limits(self._frames[k].copy()) if net.limits else self._frames[k]
                for row, slope in zip(total[k], present.evaluate(by_states, x), strict=True):
                    row += values * slope
                quantities.add_through(written, values, x, present)
        return total

    def _through_start(self, quantities: Quantities, by_start: Array) -> None:
        """Add the slopes by the parameters on which the start depends."""
        net, cell = self._net, self._net.cell
        if pinned := cell.pinned():
            stuck = net.per_cell(pinned[0], "pinned") > 0
            for name, symbol in zip(cell.parameters, cell.equation.parameters, strict=True):
                if getattr(cell, name, None) is pinned[1]:
                    quantities.add_through(symbol, by_start[0] * stuck)
            by_start[0] *= ~stuck
        if self._x0 is None:
            for rest, values in zip(cell.equation.rest, by_start, strict=True):
                quantities.add_through(rest, values)

    def __repr__(self) -> str:
        when = "at rest" if self._times is None else f"to t = {self._times[-1]:g}"
        return f"Response({when}, output of shape {self.output.shape})"


def _like(values: ArrayLike, result: Array, name: str) -> Array:
    if (array := finite(values, name)).shape != result.shape:
        raise ValueError(f"{name}: expected the shape {result.shape}, got {array.shape}")
    return array


@functools.cache
def _written_output(equation: Equation) -> Expr:
    """The output as an expression of the absolute states."""
    pairs = zip(equation.states, equation.rest, strict=True)
    return sympy.sympify(equation.output).xreplace({state: state - rest for state, rest in pairs})


def response(
    net: Network,
    input: Input,
    t_end: float | None = None,
    *,
    x0: ArrayLike | None = None,
    t_eval: ArrayLike | None = None,
    rtol: float = 1e-6,
) -> Response:
    """Run a network so that the slopes of any function of the result can be taken afterwards.

    The arguments are those of `gradient`, for one input.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> found = response(Network(Shunting(decay=2.0), Lattice(3)), 8.0)
    >>> found.output
    array([4., 4., 4.])
    >>> found.slopes(by_output=[0, 1, 0], free=["decay", "input"])
    {'decay': -2.0, 'input': array([0. , 0.5, 0. ])}
    """
    if not isinstance(net, Network):
        raise ValueError(f"expected a Network first, got {net!r:.80}")
    input = input if callable(input) else numbers(net, input, "input")
    x0 = None if x0 is None else numbers(net, x0, "x0")
    rtol, times, recording = tolerance(rtol), None, None
    if t_end is None and t_eval is None:
        u = constant_input(net, input)
        frames = net.pack(settle(net, input, x0=x0, rtol=max(rtol / 1e4, 1e-12)).state)[None]
    else:
        net.require_undelayed("the gradient of a transient", "take it at rest, with t_end=None")
        t_end = positive(np.max(finite(t_eval, "t_eval"), initial=0) if t_end is None else t_end, "t_end")
        times = frame_times(net, t_end, [t_end] if t_eval is None else t_eval)
        positive(times[-1], "the last of t_eval")
        schedule = list(pieces(net, input, t_end))
        x = net.start(x0, u := schedule[0].u(0.0))
        changes = net.varies or not all(piece.constant for piece in schedule)
        scale = signal_scale(net, x, schedule, t_end) if changes else np.zeros(len(x))
        # At a corner the slopes are less accurate than the states.
        recording = Recording(net, schedule, x, rtol if net.cell.equation.smooth else rtol / 5, scale)
        frames = recording.run(times)
    found = Response(net, x0, u, frames, times, recording)
    if t_eval is None:
        found.state, found.output = found.state[0], found.output[0]
    return found
