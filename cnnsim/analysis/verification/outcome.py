"""The outcome of one check, and the deviations that are allowed."""

from typing import Literal, NamedTuple

import numpy as np

from cnnsim.model.values import Array

#: Allowed deviations, relative to the peak.
AT_REST, IN_TRANSIENT = 1e-6, 1e-4
TRANSISTORS_AT_REST = 0.05
TABLES_AT_REST, TABLES_IN_TRANSIENT = 0.003, 0.01
#: Allowed deviations of an oscillation, relative to its period and to its largest amplitude.
IN_PERIOD, IN_AMPLITUDE = 1e-4, 1e-3


class Check(NamedTuple):
    """One comparison. `deviation` and `tolerance` are relative to the peak, or are counts of cells.

    Those of a period or a frequency are relative to it. The status ``"info"`` marks a finding that does not
    say whether the circuit is sound.
    """

    name: str
    status: Literal["passed", "failed", "not run", "info"]
    detail: str
    deviation: float | None = None
    tolerance: float | None = None


def judge(name: str, deviation: float, tolerance: float, detail: str) -> Check:
    """The check that passes if the `deviation` is within the `tolerance`."""
    return Check(name, "passed" if deviation <= tolerance else "failed", detail, deviation, tolerance)


def compare(name: str, ours: Array, theirs: Array, tolerance: float, scale: Array, detail: str) -> Check:
    """Compare packed states, after any leading axes, relative to each state's `scale`."""
    return judge(name, float((np.abs(ours - theirs) / scale).max()), tolerance, detail)


def not_run(reason: str, *names: str) -> list[Check]:
    """The checks of these `names`, which were not run for this `reason`."""
    return [Check(name, "not run", reason) for name in names]
