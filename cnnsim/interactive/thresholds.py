"""Asks the library where a setting changes its verdict, in terms of the explorer's sliders."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cnnsim import analysis
from cnnsim.analysis.convergence.critical import CriticalValue
from cnnsim.interactive.setting import Setting

# Ends that differ by more than this factor are spanned in geometric progression.
_WIDE = 30
_OTHER_SIDE: dict[Any, Any] = {"below": "above", "above": "below", None: None}


def critical_values(
    setting: Setting, slider: str, first: float, last: float
) -> list[tuple[float, CriticalValue]]:
    """Follow the equilibrium towards both ends, and list its changes of stability, nearest first.

    Raises ``ValueError`` if it does so in neither direction.
    """
    if first == last:
        raise ValueError("from and to must differ")
    (name, unit), (low, high) = setting.parameters[slider], sorted((first, last))
    here = min(max(setting.value(slider), low), high)
    present = setting.moved(**{slider: here})
    report = analysis.stability(present.network, present.input, x0=present.x0)
    guess, start = (report.oscillation or report).equilibrium, setting.unscaled(slider)
    found, refusals = [], []
    for end in (end for end in (low, high) if end != here):
        try:
            span = here * unit, end * unit
            found.append(analysis.critical_value(start.network, start.input, name, span, x0=guess))
        except ValueError as error:
            finding = str(error).removeprefix("critical_value: ").partition("; ")[0]
            refusals.append(f"{finding[0].upper()}{finding[1:]}.")
    if unit < 0:
        found = [dataclasses.replace(one, stable_side=_OTHER_SIDE[one.stable_side]) for one in found]
    if not found:
        raise ValueError(" ".join([*refusals, "Try other ends, or another start."]))
    return sorted(((one.value / unit, one) for one in found), key=lambda pair: abs(pair[0] - here))


def verdict_map(
    setting: Setting,
    spans: Sequence[tuple[str, float, float]],
    points: int,
    progress: Callable[[int, int], None],
) -> Any:
    """The `analysis.verdict_map` over two `spans`, each a slider with its first and last value."""
    ranges = {}
    for slider, first, last in spans:
        name, unit = setting.parameters[slider]
        wide = first * last > 0 and not 1 / _WIDE < last / first < _WIDE
        ranges[name] = (np.geomspace if wide else np.linspace)(first, last, points) * unit
    if len(ranges) < 2:
        raise ValueError("choose two different parameters")
    start = setting.unscaled(*(slider for slider, _, _ in spans))
    return analysis.verdict_map(start.network, start.input, ranges, x0=start.x0, progress=progress)
