"""The gradient of a loss by a network's weights, parameters, input and start."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.learn.examples import numbers
from cnnsim.learn.losses import Loss, as_loss
from cnnsim.learn.responses import quantities_of, response
from cnnsim.model.network import Network
from cnnsim.model.values import Array, Shape, finite


def _is_batch(values: Any, single: Iterable[Shape]) -> bool:
    """Whether `values` has one more axis than an array of one of the `single` shapes."""
    if isinstance(values, list | tuple) and any(map(callable, values)):
        return True
    shape, single = np.shape(values) if not callable(values) else (), list(single)
    return len(shape) > 1 and shape not in single and shape[1:] in single


def _per_example(values: Any, name: str, count: int | None, single: list[Shape]) -> list[Any]:
    """One of the `values` for each of `count` examples. None is one example that is not in a batch."""
    if count is None or values is None or not _is_batch(finite(values, name), single):
        return [values] * (count or 1)
    if len(values) != count:
        raise ValueError(f"{name}: there are {count} inputs, so expected as many, got {len(values)}")
    return list(values)


def _target(values: Any, output: Array, layout: Shape) -> Array:
    target = finite(values, "target")
    if target.shape in ((), output.shape):
        return target
    if target.shape == (*output.shape[:-1], *layout) and target.size == output.size:
        return target.reshape(output.shape)
    raise ValueError(f"target: expected one number or the output's shape {output.shape}, got {target.shape}")


def gradient(
    net: Network,
    input: Any,
    target: ArrayLike | None = None,
    t_end: float | None = None,
    *,
    x0: ArrayLike | None = None,
    t_eval: ArrayLike | None = None,
    loss: str | Loss | None = None,
    free: str | Iterable[str] | None = None,
    rtol: float = 1e-6,
) -> tuple[float, dict[str, Any]]:
    """A loss of the network's output, and its slopes by every weight and parameter, the input and the start.

    It uses the adjoint method, so all slopes together cost a few runs.

    Parameters
    ----------
    input
        As for `cnnsim.simulate`, or a batch of inputs along a first axis. The loss is then their mean.
    target, x0
        The wanted output, and the start. In a batch each is either shared, or has that first axis too.
    t_end
        The time at which the output is read. By default it is read at rest.
    t_eval
        Several times at which to read it. The target then has an axis for them, before those of the cells.
    loss
        By default the mean square of ``output - target``. A formula of ``y`` and ``target`` is averaged over
        the cells. A function takes the output and the target, and returns the loss and its slope by the
        output.
    free
        The names to take slopes by; by default all. Fewer take less time.
    rtol
        The tolerance of the run and of the adjoint.

    Returns
    -------
    loss, slopes
        `slopes` has an entry for each coupling and parameter, in the shape in which it was given and with
        zero weights included. On a graph a coupling's entry is a sparse matrix, of every pair of cells or,
        above 128 cells, of the pairs that were given. ``"input"`` and ``"x0"`` have a slope for each cell,
        and in a batch for each example. For an input that varies, it is the slope by a constant added to it.

    Raises
    ------
    SimulationError
        If the network does not settle, or if the loss does not depend smoothly on the parameters.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> net = Network(Shunting(decay=1.0), Lattice(3, "wrap"), inhibition=[0, 0, 0])
    >>> loss, slopes = gradient(net, 2.0, target=1.0)
    >>> round(loss, 6), round(slopes["decay"], 6), slopes["inhibition"].round(6)
    (1.0, -4.0, array([-8., -8., -8.]))
    """
    if not isinstance(net, Network):
        raise ValueError(f"gradient: expected a Network first, got {net!r:.80}")
    if target is None and loss is None:
        raise ValueError("target: the default loss needs the wanted output")
    measure, names, shapes = as_loss(loss), quantities_of(net, free), [net.shape, net.topology.layout]
    input = (
        input
        if callable(input) or (isinstance(input, list | tuple) and any(map(callable, input)))
        else numbers(net, input, "input")
    )
    target = None if target is None else numbers(net, target, "target")
    count = len(input) if _is_batch(input, shapes) else None
    if count == 0:
        raise ValueError("input: the batch is empty")
    times, states = (
        () if t_eval is None else (np.size(t_eval),),
        (len(net.cell.states),) * (len(net.cell.states) > 1),
    )
    examples = zip(
        [input] if count is None else input,
        _per_example(target, "target", count, [times + shape for shape in shapes]),
        _per_example(x0, "x0", count, [shape + states for shape in shapes]),
        strict=True,
    )
    total, slopes = 0.0, dict[str, Any]()
    for u, wanted, start in examples:
        found = response(net, u, t_end, x0=start, t_eval=t_eval, rtol=rtol)
        wanted = wanted if wanted is None else _target(wanted, found.output, net.topology.layout)
        value, by_output = measure(found.output, wanted)
        total += value / (count or 1)
        for name, slope in found.slopes(by_output / count if count else by_output, free=names).items():
            if count and name in ("input", "x0"):
                slopes.setdefault(name, []).append(slope)
            else:
                slopes[name] = slopes[name] + slope if name in slopes else slope
    return total, {name: np.array(v) if isinstance(v, list) else v for name, v in slopes.items()}
