"""Discrete-time networks, whose output is a sign (Harrer and Nossek 1992; Pontecorvo 1998, 3.3.3, 3.3.4)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.errors import NotSettled, SimulationError
from cnnsim.io.atomic import PathLike
from cnnsim.model.inputs import constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count
from cnnsim.solvers.iterate import CycleDetector, ExplicitMap
from cnnsim.templates.library import load
from cnnsim.templates.pictures import checked_input, run_pictures
from cnnsim.templates.template import Template

# Weights such as 0.1 + 0.2 - 0.3 are a tie, which must not be decided by their rounding.
_TIE = 1e-13
_MOST_WORK, _MOST_STEPS = 5e10, 300_000


class _ClockStep:
    """One template's step: the discrete-time map of its array, followed by the comparator."""

    def __init__(self, net: Network, u: Array) -> None:
        net.require_undelayed("clock", "use apply")
        self._map = ExplicitMap(net, net.start(None), constant_input(net, u))
        self._tie = -_TIE * sum(weights.row_sum for weights in net.weights.values())

    def __call__(self, y: Array) -> Array:
        self._map.restart(y)
        if not np.isfinite(x := self._map.x).all():
            raise SimulationError("a state is not finite; check the functions of the template's terms")
        return (x >= self._tie) * 2.0 - 1


def clock(
    templates: Template | PathLike | Sequence[Template | PathLike],
    u: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    steps: int | None = None,
    bias: ArrayLike | None = None,
    frozen: ArrayLike | None = None,
    grey: bool = False,
) -> Array:
    """The output of ``x(n + 1) = Σ A y(n) + Σ B u + z``, where y is +1 if x ≥ 0 and otherwise -1.

    Parameters
    ----------
    templates
        One template, or a list of them that take one step each, in turn. The first sets the start.
    u, x0, bias, frozen, grey
        As for `apply`.
    steps
        How many steps to take. By default, until a whole round of the templates changes nothing.

    Raises
    ------
    NotSettled
        Without `steps`, if the output runs into a cycle. Its ``period`` is the cycle's length in steps.

    Examples
    --------
    >>> clock(Template(feedback=[1, 0, 0], initial="input", boundary=-1), [[True, False, False]], steps=2)
    array([[-1., -1.,  1.]])
    """
    listed: Any = templates if isinstance(templates, list | tuple) else [templates]
    cycle = [item if isinstance(item, Template) else load(item) for item in listed]
    if len(depths := {1 + len(template.layers) for template in cycle}) != 1:
        raise ValueError(f"templates: expected one or more, with equally many layers; got {sorted(depths)}")
    u, start, bias, frozen = run_pictures(cycle, u, x0, bias, frozen, grey)
    u, bias = checked_input(u), 0.0 if bias is None else bias
    nets = [template.network(u.shape, bias=bias, frozen=frozen, x0=start) for template in cycle]
    ticks, y = [_ClockStep(net, u) for net in nets], np.where(nets[0].pack(start) >= 0, 1.0, -1.0)
    if steps is None:
        y = _at_rest(ticks, y)
    else:
        for step in range(count(steps, "steps")):
            y = ticks[step % len(ticks)](y)
    output: Array = y[-1].reshape(u.shape)
    return output


def _at_rest(ticks: list[_ClockStep], y: Array) -> Array:
    rounds = int(min(_MOST_STEPS, _MOST_WORK / y.size) / len(ticks)) + 1
    cycle = CycleDetector(y, 0)
    for done in range(1, rounds + 1):
        before = y
        for tick in ticks:
            y = tick(y)
        if np.array_equal(y, before):
            return y
        if cycle.repeats(y):
            period = (done - cycle.step) * len(ticks)
            raise NotSettled(
                f"the output runs in a cycle of {period} steps; pass `steps` to stop it", "oscillates", period
            )
        cycle.update(y, done)
    raise NotSettled(
        f"the output has not repeated itself in {rounds * len(ticks):,} steps; pass `steps`", "slow"
    )
