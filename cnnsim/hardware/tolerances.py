"""How much mismatch, and how few bits, a network can tolerate at a given yield."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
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

NetOrDesign: TypeAlias = "Network | Design"
Mismatch: TypeAlias = Mapping[str, float | Pelgrom]
_MAX_SIGMA, _MIN_SIGMA, _MAX_BITS = 0.5, 1e-6, 16


@dataclass(frozen=True, eq=False)
class YieldCurve:
    """The result of `yield_curve`, with one entry for each point.

    `sigma` is the largest relative mismatch, `low` and `high` are the 95% interval of `yield_`, and
    `unsettled` is the number of chips that did not settle.
    """

    sigma: Array
    yield_: Array
    low: Array
    high: Array
    unsettled: Array

    @property
    def table(self) -> Table:
        """One row for each point, to save as CSV."""
        columns = {name.rstrip("_"): column.tolist() for name, column in vars(self).items()}
        return Table([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])

    def plot(self, target: float | None = None) -> Any:
        """A Matplotlib figure of the yield against the mismatch, which marks the `target` yield if given."""
        from cnnsim.plot.hardware import yield_figure

        return yield_figure(self.sigma, self.yield_, self.low, self.high, target)


def _largest(mismatch: Mismatch) -> float:
    """The largest standard deviation in `mismatch`. A `Pelgrom` law counts with that of its unit device."""
    if not isinstance(mismatch, Mapping):
        raise ValueError(f"mismatch: expected a dict such as {{'input': 0.02}}, got {mismatch!r}")
    sigmas = (v.sigma(np.array(v.unit or 1.0)) if isinstance(v, Pelgrom) else v for v in mismatch.values())
    return positive(max(sigmas, default=0), "the largest mismatch")


def _scaled(mismatch: Mismatch, sigma: float) -> dict[str, float | Pelgrom]:
    factor = sigma / _largest(mismatch)
    return {
        name: replace(v, coefficient=v.coefficient * factor) if isinstance(v, Pelgrom) else v * factor
        for name, v in mismatch.items()
    }


def _study(net: NetOrDesign, input: Input, mismatch: Any, checkpoint: Any = None, **study: Any) -> MonteCarlo:
    return monte_carlo(net, input, mismatch, checkpoint=checkpoint and folder(checkpoint), **study)


def yield_curve(
    net: NetOrDesign, input: Input, mismatch: Mismatch, sigmas: ArrayLike | None = None, **study: Any
) -> YieldCurve:
    """Compute the yield as all of `mismatch` is scaled, so that its largest entry is each of `sigmas`.

    The default `sigmas` run from 1/8 to 8 times that entry. Every point uses the same random draws.
    Other arguments are those of `monte_carlo`, but `checkpoint` is a folder, with a file for each point.
    """
    default = np.unique(np.minimum(_largest(mismatch) * 2 ** np.linspace(-3, 3, 13), _MAX_SIGMA))
    points = default if sigmas is None else finite(sigmas, "sigmas").ravel()
    progress = study.pop("progress", None)
    if not points.size:
        raise ValueError("sigmas: expected at least one")
    rows = []
    for k, sigma in enumerate(points.tolist(), start=1):
        found = _study(net, input, _scaled(mismatch, sigma), **study)
        rows.append((found.yield_, *found.interval(), sum(found.unsettled.values())))
        if progress:
            progress(k / len(points))
    return YieldCurve(points, *(np.array(column) for column in zip(*rows, strict=True)))


def _meets_target(target: float, *arguments: Any, **study: Any) -> bool:
    """Whether the lower end of the yield's 95% interval reaches `target`. The rest is for `_study`."""
    if positive(target, "target") >= 1:
        raise ValueError(f"target: must be a share below 1, such as 0.99; got {target:g}")
    if (runs := study.get("runs", RUNS)) < (needed := math.ceil(math.log(0.025) / math.log(target))):
        raise ValueError(f"runs: a yield of {target:g} cannot be shown with {runs}; use at least {needed}")
    return _study(*arguments, **study).interval()[0] >= target


def largest_mismatch(
    net: NetOrDesign, input: Input, mismatch: Mismatch, target: float = 0.95, **study: Any
) -> dict[str, float | Pelgrom] | None:
    """Scale `mismatch` to the largest size, within 3%, whose yield reaches `target` with 97.5% confidence.

    The largest entry is at most 50%. The result is ``None`` if the other flaws alone miss the target.
    Other arguments are those of `yield_curve`.
    """

    def meets_target(sigma: float) -> bool:
        return _meets_target(target, net, input, _scaled(mismatch, sigma), **study)

    low = high = min(_largest(mismatch), _MAX_SIGMA)
    while not meets_target(low):
        low, high = low / 4, low
        if low < _MIN_SIGMA:
            return None
    if low == high:
        while low < _MAX_SIGMA and meets_target(high := min(2 * low, _MAX_SIGMA)):
            low = high
    while high > 1.03 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if meets_target(middle) else (low, middle)
    return _scaled(mismatch, low)


def fewest_bits(
    net: NetOrDesign, input: Input, mismatch: Mismatch | None = None, target: float = 0.95, **study: Any
) -> int | None:
    """The fewest weight bits whose yield reaches `target` with 97.5% confidence; ``None`` if 16 are too few.

    More bits are not always better: weights that fit n bits exactly may not fit n + 1.
    Other arguments are those of `yield_curve`.
    """
    if study.pop("bits", None) is not None:
        raise ValueError("bits: fewest_bits searches for this value; leave it out")
    for bits in range(1, _MAX_BITS + 1):
        if _meets_target(target, net, input, mismatch, bits=bits, **study):
            return bits
    return None
