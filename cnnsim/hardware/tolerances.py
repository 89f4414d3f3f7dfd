"""How much imperfection a design can bear."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.hardware.checkpoints import folder
from cnnsim.hardware.chips import Pelgrom
from cnnsim.hardware.montecarlo import RUNS, MonteCarlo, monte_carlo
from cnnsim.hardware.sweeps import Table
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite, positive

if TYPE_CHECKING:
    from cnnsim.spice import Design

Subject: TypeAlias = "Network | Design"
Mismatch: TypeAlias = Mapping[str, float | Pelgrom]
_MOST_SIGMA, _LEAST_SIGMA, _MOST_BITS = 0.5, 1e-6, 16


@dataclass(frozen=True, eq=False)
class YieldCurve:
    """The yield, with its 95% interval, as all mismatches are scaled together. `sigma` is the largest one."""

    sigma: Array
    yield_: Array
    low: Array
    high: Array
    unsettled: Array

    @property
    def table(self) -> Table:
        """One row for each point, to save as CSV."""
        columns = {
            field.name.rstrip("_"): getattr(self, field.name).tolist() for field in dataclasses.fields(self)
        }
        return Table([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])

    def plot(self, target: float | None = None) -> Any:
        """A Matplotlib figure of the yield against the mismatch."""
        from cnnsim.plot.hardware import yield_figure

        return yield_figure(self.sigma, self.yield_, self.low, self.high, target)


def _largest(mismatch: Mismatch) -> float:
    """The largest standard deviation; that of a unit device for a `Pelgrom` law."""
    if not isinstance(mismatch, Mapping):
        raise ValueError(f"mismatch: expected a dict such as {{'input': 0.02}}, got {mismatch!r}")
    sigmas = (v.sigma(np.array(v.unit or 1.0)) if isinstance(v, Pelgrom) else v for v in mismatch.values())
    return positive(max(sigmas, default=0), "the largest mismatch")


def _scaled(mismatch: Mismatch, sigma: float) -> dict[str, float | Pelgrom]:
    factor = sigma / _largest(mismatch)
    return {
        name: dataclasses.replace(v, coefficient=v.coefficient * factor)
        if isinstance(v, Pelgrom)
        else v * factor
        for name, v in mismatch.items()
    }


def _study(
    net: Subject, input: Input, mismatch: Mismatch | None, checkpoint: Any = None, **study: Any
) -> MonteCarlo:
    return monte_carlo(net, input, mismatch, checkpoint=checkpoint and folder(checkpoint), **study)


def yield_curve(
    net: Subject, input: Input, mismatch: Mismatch, sigmas: ArrayLike | None = None, **study: Any
) -> YieldCurve:
    """The yield as `mismatch` is scaled so that its largest entry is each of `sigmas`.

    By default they run from an eighth of it to eight times it. Every point has the same chips, scaled.
    Other arguments are those of `monte_carlo`, but `checkpoint` is a folder, with a file for each point.
    """
    default = np.unique(np.minimum(_largest(mismatch) * 2 ** np.linspace(-3, 3, 13), _MOST_SIGMA))
    points, tell = (
        default if sigmas is None else finite(sigmas, "sigmas").ravel(),
        study.pop("progress", None),
    )
    if not points.size:
        raise ValueError("sigmas: expected at least one")
    rows = []
    for k, sigma in enumerate(points.tolist(), start=1):
        found = _study(net, input, _scaled(mismatch, sigma), **study)
        rows.append((found.yield_, *found.interval(), sum(found.unsettled.values())))
        if tell:
            tell(k / len(points))
    return YieldCurve(points, *(np.array(column) for column in zip(*rows, strict=True)))


def _keeps(target: float, net: Subject, input: Input, mismatch: Mismatch | None, **study: Any) -> bool:
    """Whether the lower end of the yield's 95% interval reaches `target`."""
    if positive(target, "target") >= 1:
        raise ValueError(f"target: must be a share below 1, such as 0.99; got {target:g}")
    if (runs := study.get("runs", RUNS)) < (needed := math.ceil(math.log(0.025) / math.log(target))):
        raise ValueError(f"runs: a yield of {target:g} cannot be shown with {runs}; use at least {needed}")
    return _study(net, input, mismatch, **study).interval()[0] >= target


def largest_mismatch(
    net: Subject, input: Input, mismatch: Mismatch, target: float = 0.95, **study: Any
) -> dict[str, float | Pelgrom] | None:
    """`mismatch`, scaled as far as keeps the yield at `target` with 97.5% confidence, to within 3%.

    The search ends at 50%, and gives ``None`` if the other flaws alone cost too much.
    """

    def keeps(sigma: float) -> bool:
        return _keeps(target, net, input, _scaled(mismatch, sigma), **study)

    low = high = min(_largest(mismatch), _MOST_SIGMA)
    while not keeps(low):
        low, high = low / 4, low
        if low < _LEAST_SIGMA:
            return None
    if low == high:
        while low < _MOST_SIGMA and keeps(high := min(2 * low, _MOST_SIGMA)):
            low = high
    while high > 1.03 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if keeps(middle) else (low, middle)
    return _scaled(mismatch, low)


def fewest_bits(
    net: Subject, input: Input, mismatch: Mismatch | None = None, target: float = 0.95, **study: Any
) -> int | None:
    """The fewest weight bits that keep the yield at `target` with 97.5% confidence; ``None`` if 16 do not.

    Rounding is not monotonic: weights that fit n bits exactly may not fit n + 1.
    """
    if study.pop("bits", None) is not None:
        raise ValueError("bits: is what fewest_bits searches for; leave it out")
    return next(
        (n for n in range(1, _MOST_BITS + 1) if _keeps(target, net, input, mismatch, bits=n, **study)), None
    )
