"""Jumps of the state at given times."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite, not_negative

#: For each time, the change of the state, or a function of the time and the state that gives it.
Impulses: TypeAlias = Mapping[float, ArrayLike | Callable[[float, Array], ArrayLike]]


class Impulse(NamedTuple):
    """At the time `t`, `jump` changes the packed state in place."""

    t: float
    jump: Callable[[Array], None]


def impulses_between(net: Network, impulses: Impulses | None, start: float, end: float) -> list[Impulse]:
    """The checked impulses of a run, in order. One at a `start` after 0 belongs to the run before."""
    if impulses is None:
        return []
    if not isinstance(impulses, Mapping):
        raise ValueError(
            f"impulses: expected a dict from time to change, such as {{5.0: 0.1}}, got {impulses!r:.60}"
        )
    found = []
    for key, change in impulses.items():
        t = not_negative(key, "impulses: a time")
        change = change if callable(change) else _packed(net, change, t)
        # A time such as 3 * 0.1 can pass the end of a run by a rounding.
        if (t > start * (1 + 1e-12) or not start) and t <= end * (1 + 1e-12):
            found.append(Impulse(min(t, end), functools.partial(_jump, net, change, t)))
    return sorted(found, key=lambda impulse: impulse.t)


def _packed(net: Network, change: Any, t: float) -> Array:
    """`change` with a row for each state, and one column or one for each cell."""
    name, count = f"impulses at t = {t:g}", len(net.rest)
    array = finite(change, name)
    if count > 1 and array.ndim and array.shape[-1] != count:
        raise ValueError(f"{name}: the last axis must hold the {count} states, got shape {array.shape}")
    parts = np.unstack(array, axis=-1) if count > 1 and array.ndim else [array]
    return np.array([net.per_cell(part, name).reshape(-1) for part in parts])


def _jump(net: Network, change: Any, t: float, x: Array) -> None:
    step = _packed(net, change(t, net.unpack(x.astype(float))), t) if callable(change) else change
    stuck = net.within_limits(x)[0].copy()
    x += step
    net.within_limits(x)
    if pinned := net.cell.pinned():
        np.copyto(x[0], stuck, where=net.per_cell(pinned[0], "pinned") > 0)
