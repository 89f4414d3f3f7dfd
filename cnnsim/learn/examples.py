"""The examples to train on: each an input, the wanted output and the start, checked against the network."""

from typing import Any, NamedTuple

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.values import Array, Shape, finite, number
from cnnsim.templates.pictures import signed


class Example(NamedTuple):
    """An input, which may vary in time, its target or None, and its start or None."""

    input: Any
    target: Any
    x0: Any

    def started(self, net: Network, x0: Any) -> "Example":
        """The same example from the start `x0`, which may be ``"input"``."""
        if isinstance(x0, str):
            if x0 != "input":
                raise ValueError(f"x0: expected 'input', a number, or states, got {x0!r}")
            if len(net.cell.states) - net.cell.internal_states > 1:
                raise ValueError(f"x0: 'input' sets one state, but the cell has {net.cell.states}; give all")
            x0 = self.input(0.0) if callable(self.input) else self.input
        net.pack(x0)
        return self._replace(x0=x0)


def examples_of(net: Network, inputs: Any, targets: Any, x0: Any, t_eval: Array | None) -> list[Example]:
    """The checked examples. One input that is not in a batch is one example."""
    shapes = [net.shape, net.topology.layout]
    times = () if t_eval is None else t_eval.shape
    us = _batch(net, inputs, "inputs", shapes)
    ys: list[Any] = [None] * len(us)
    if targets is not None:
        ys = _batch(net, targets, "targets", [times + shape for shape in shapes])
        if len(ys) != len(us):
            raise ValueError(f"targets: there are {len(us)} inputs, so expected as many, got {len(ys)}")
        if any(map(callable, ys)):
            raise ValueError("targets: expected arrays; for a waveform, give its values at the times t_eval")
        ys = [np.broadcast_to(y, times + net.shape) for y in ys]
    starts = [x0] * len(us)
    if x0 is not None and not isinstance(x0, str):
        x0, states = numbers(net, x0, "x0"), len(net.cell.states)
        counts = {states, states - net.cell.internal_states}
        single = [shape + (n,) * (n > 1) for shape in shapes for n in counts]
        starts = list(x0) if x0.shape not in single and x0.shape[1:] in single else [x0[()]] * len(us)
        if len(starts) != len(us):
            raise ValueError(f"x0: there are {len(us)} inputs, so expected as many, got {len(starts)}")
    return [Example(u, y, None).started(net, x) for u, y, x in zip(us, ys, starts, strict=True)]


def numbers(net: Network, values: Any, name: str) -> Array:
    """`values` as floats. For a binary cell, a mask of Booleans or of 0 and 1 becomes -1 and 1."""
    array = finite(values, name)
    # Integer zeros are a usual start.
    kinds = "b" if name == "x0" and not array.any() else "biu"
    is_mask = array.ndim and np.asarray(values).dtype.kind in kinds and np.isin(array, (0, 1)).all()
    return signed(array > 0, name) if net.cell.binary and is_mask else array


def _batch(net: Network, values: Any, name: str, single: list[Shape]) -> list[Any]:
    """A function of time, one number, or an array of the first of the `single` shapes, for each example."""
    if callable(values):
        return [values]
    try:
        alone = np.shape(values) in [(), *single] and not any(map(callable, np.ravel(values)[:1]))
    except ValueError:
        alone = False
    found = []
    for k, value in enumerate([values] if alone else values):
        label = name if alone else f"{name}[{k}]"
        if not callable(value) and (value := numbers(net, value, label)).ndim:
            if value.shape not in single:
                raise ValueError(
                    f"{label}: has the shape {value.shape}, but the network needs {single[0]}; give each "
                    "example that shape, along a first axis or in a list"
                )
            value = value.reshape(single[0])
        found.append(value)
    if not found:
        raise ValueError(f"{name}: expected at least one example, got none")
    return found


def split(examples: list[Example], held_out: Any) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and the share `held_out` of them, from the end, to test on."""
    if not 0 <= (share := number(held_out, "held_out")) < 1:
        raise ValueError(f"held_out: expected a share of the examples, such as 0.25; got {share:g}")
    kept = len(examples) - max(round(share * len(examples)), share > 0)
    if not kept:
        raise ValueError(f"held_out: {share:g} of {len(examples)} example(s) leaves none to train on")
    return examples[:kept], examples[kept:]


def two_levels(examples: list[Example]) -> tuple[float, float] | None:
    """The low and the high value of the targets, if they are -1 and 1, or 0 and 1."""
    if examples[0].target is None:
        return None
    levels = set(np.unique([example.target for example in examples])[:3].tolist())
    return (-1.0, 1.0) if levels <= {-1, 1} else (0.0, 1.0) if levels == {0, 1} else None
