"""Transposes a long, thin lattice before it is solved, because each line of cells has a fixed cost."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames, Signal
from cnnsim.model.values import Array
from cnnsim.solvers.results import Axes

Solver = TypeVar("Solver", bound=Callable[..., Any])
_SHORT_LINE, _SMALL_ARRAY = 24, 2000


def transposed_if_thin(solver: Solver) -> Solver:
    """Let ``solver(net, input, ..., x0=...)`` work with the lattice's longest axis last."""

    @functools.wraps(solver)
    def solve(net: Network, input: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(net, Network):
            raise ValueError(f"{solver.__name__}: expected a Network first, got {net!r:.60}")
        shape = net.shape
        if shape[-1] >= _SHORT_LINE or max(shape) < 4 * shape[-1] or net.size < _SMALL_ARRAY:
            return solver(net, input, *args, **options)
        if any(options.get(name) is not None for name in ("history", "impulses")) or net.cell.distributions:
            return solver(net, input, *args, **options)
        if net.cell.internal_states and options.get("x0") is not None:
            return solver(net, input, *args, **options)
        # Counted from the end of a state, which may have time before it and the cell's states after.
        last = -1 - (len(net.cell.states) > 1)
        axis = int(np.argmax(shape)) - len(shape)
        if options.get("x0") is not None:
            options["x0"] = net.unpack(net.pack(options["x0"])).swapaxes(axis + last + 1, last)
        result = solver(_transposed(net, axis), _transposed_input(net, input, axis), *args, **options)
        state = np.ascontiguousarray(getattr(result, "state", result).swapaxes(axis + last + 1, last))
        if isinstance(result, np.ndarray):
            return state
        if past := getattr(result, "past", None):
            result = dataclasses.replace(
                result, past=past.rearranged(functools.partial(_back, result.axes, axis))
            )
        output = functools.partial(net.output, times=getattr(result, "t", None))
        return dataclasses.replace(result, state=state, source=output, axes=Axes.of(net))

    return cast(Solver, solve)


def _back(axes: Axes, axis: int, values: Array) -> Array:
    """Undo the transposition of `values`, whose last axis is that of the cells."""
    return values.reshape(*values.shape[:-1], *axes.shape).swapaxes(axis, -1).reshape(values.shape)


def _swap(net: Network, values: Any, axis: int, name: str) -> Array:
    flat = net.per_cell(values, name)
    return net.shaped(flat).swapaxes(axis, -1) if flat.ndim else flat


def _transposed(net: Network, axis: int) -> Network:
    assert isinstance(net.topology, Lattice)
    order = list(range(len(net.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    lattice = Lattice(tuple(net.shape[k] for k in order), net.topology.boundary)
    weights = {}
    for name, old in net.weights.items():
        assert isinstance(old, Stencil)
        values = old.values if old.uniform else old.values.reshape(-1, *net.shape).swapaxes(axis, -1)
        weights[name] = Stencil(lattice, old.offsets[:, order], values.reshape(old.values.shape))
    fields = {name: _swap(net, value, axis, name) for name, value in net.cell.parameters.items()}
    swap = functools.partial(_swap, net, axis=axis, name="a function of time")
    return Network(net.cell.with_parameters(fields, swap), lattice, **weights)


def _transposed_input(net: Network, input: Any, axis: int) -> Any:
    if isinstance(input, Frames):
        return Frames(
            input.t, [_swap(net, frame, axis, "input") for frame in input.values], input.interpolation
        )
    if isinstance(input, Signal):
        return input.mapped(functools.partial(_swap, net, axis=axis, name="input"))
    if callable(input):
        return lambda t: _swap(net, input(t), axis, f"input at t = {t:g}")
    return _swap(net, input, axis, "input")
