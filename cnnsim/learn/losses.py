"""A loss compares a network's output with a target, and gives its value and its slope by the output."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import sympy

from cnnsim.model.activations import parse_formula
from cnnsim.model.equation import Formulas, derivative
from cnnsim.model.values import Array, finite, number

Loss: TypeAlias = Callable[[Array, Any], tuple[float, Array]]


def mean_square(output: Array, target: Array) -> tuple[float, Array]:
    """The mean square of ``output - target``, and its slope."""
    error = output - target
    return float(np.vdot(error, error)) / error.size, error * (2 / error.size)


def as_loss(loss: str | Loss | None) -> Loss:
    """The checked loss for a formula of ``y`` and ``target``, a user's function, or the default."""
    if loss is None:
        return mean_square
    if isinstance(loss, str):
        return functools.partial(_checked, _of_formula(loss))
    if not callable(loss):
        raise ValueError(
            f"loss: expected a formula such as 'abs(y - target)' or a function, got {loss!r:.60}"
        )
    return functools.partial(_checked, loss)


@functools.cache
def _of_formula(text: str) -> Loss:
    y, target = sympy.symbols("y target", real=True)
    try:
        expr = parse_formula(text, {"y": y, "target": target})
    except ValueError as error:
        raise ValueError(f"loss: {error}") from None
    formulas = Formulas((expr, derivative(expr, y)), (y, target), ())

    def loss(output: Array, wanted: Any) -> tuple[float, Array]:
        if wanted is None and expr.has(target):
            raise ValueError(f"target: the loss {text!r} needs one")
        value, slope = formulas((), output, wanted)
        return float(value.mean()), np.broadcast_to(slope, output.shape) / output.size

    return loss


def _checked(loss: Loss, output: Array, target: Any) -> tuple[float, Array]:
    found = loss(output, target)
    if not isinstance(found, tuple | list) or len(found) != 2:
        raise ValueError(
            f"loss: a function must return its value and its slope by the output, got {found!r:.60}; "
            "a formula such as 'abs(y - target)' needs no slope"
        )
    value, slope = number(found[0], "the value of the loss"), finite(found[1], "the slope of the loss")
    if slope.shape != output.shape:
        raise ValueError(f"loss: its slope must have the output's shape {output.shape}, got {slope.shape}")
    return value, slope
