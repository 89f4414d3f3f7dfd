"""The stability verdict over a grid of two parameters."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.analysis.convergence.continuation import family
from cnnsim.analysis.convergence.verdicts import stability
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.transforms import varied
from cnnsim.model.values import Array, finite

_MAX_POINTS = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class VerdictMap:
    """The result of `verdict_map`.

    Attributes
    ----------
    parameters, x, y
        The names of the two parameters, and the values of the first and of the second.
    verdicts
        The verdict of `stability` at each point, with shape ``(len(y), len(x))``.
    proven
        Whether each verdict rests on a theorem. The others describe only the run from the given start.
    """

    parameters: tuple[str, str]
    x: Array
    y: Array
    verdicts: Array
    proven: Array
    net: Network

    def plot(self, axes: Any = None) -> Any:
        """A Matplotlib figure of the verdicts, with the proven region hatched. It may use given `axes`."""
        from cnnsim.plot.verdicts import verdict_figure

        return verdict_figure(self, axes)

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {name}" for name, n in Counter(self.verdicts.flat).most_common())
        return f"VerdictMap({' × '.join(self.parameters)}: {counts}; {self.proven.sum()} proven)"


def verdict_map(
    net: Network,
    input: Input,
    values: Mapping[str, ArrayLike],
    *,
    x0: ArrayLike | None = None,
    t_max: float | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> VerdictMap:
    """Find the verdict of `stability` for each combination of two parameters.

    Parameters
    ----------
    values
        Two names, each with values that rise or fall. The first is drawn across. As in `critical_value`, a
        name is a numeric field of the cell, a delay such as ``"feedback_delay"``, a coupling, whose weights
        are multiplied by the value, or ``"input"``, whose largest entry is set to it.
    x0, t_max
        As in `stability`. Points near a threshold settle slowly, and `t_max` leaves them undecided sooner.
    progress
        Called as ``progress(done, total)`` after each point. It can raise an exception to stop the work.

    Examples
    --------
    >>> from cnnsim import ChuaYang, Lattice
    >>> net = Network(ChuaYang(), Lattice(1), feedback=1)
    >>> verdict_map(net, 0, {"feedback": [0.5, 2], "bias": [0.1, 0.2]}).verdicts[0].tolist()
    ['globally stable', 'convergent']
    """
    if not isinstance(values, Mapping) or len(values) != 2:
        raise ValueError(f"values: expected a dict of two parameters with their values, got {values!r:.80}")
    (across, x), (up, y) = ((name, _axis(axis, name)) for name, axis in values.items())
    if (total := x.size * y.size) > _MAX_POINTS:
        raise ValueError(f"values: expected at most {_MAX_POINTS:,} combinations, got {total:,}")

    def at(row: int, column: int) -> tuple[Network, Any]:
        one, u = net, input
        for name, value in ((across, x[column]), (up, y[row])):
            one, u = family(one, u, name)(value) if name == "input" else varied(one, u, name, value)  # type: ignore[arg-type]
        return one, u

    # This refuses last values that the network cannot have, before any work is done.
    at(-1, -1)
    verdicts, proven = [], []
    for row, column in np.ndindex(y.size, x.size):
        report = stability(*at(row, column), x0=x0, t_max=t_max)
        verdicts.append(report.verdict)
        proven.append(report.proven)
        if progress:
            progress(len(verdicts), total)
    grids = (np.reshape(found, (y.size, x.size)) for found in (verdicts, proven))
    return VerdictMap((across, up), x, y, next(grids), next(grids), net)


def _axis(values: ArrayLike, name: str) -> Array:
    axis = np.array(finite(values, name))
    if axis.ndim != 1 or axis.size < 2 or abs(np.sign(np.diff(axis)).sum()) != axis.size - 1:
        raise ValueError(f"{name}: expected two or more values that rise or fall, got {values!r:.60}")
    return axis
