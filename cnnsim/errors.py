"""The exceptions that a failed run raises. Invalid arguments raise ``ValueError`` instead."""

import importlib.util
from typing import Any, Literal


class SimulationError(RuntimeError):
    """A run could not be completed. The message says what happened and, after a semicolon, what to do."""

    @property
    def finding(self) -> str:
        """The part of the message that says what happened, without the advice."""
        return str(self).partition("; ")[0]


class NgspiceMissing(SimulationError):
    """The ngspice program was not found."""


class BlowUp(SimulationError):
    """The state became infinite or NaN, or changed too fast for the smallest step size."""


class NotSettled(SimulationError):
    """A network did not reach a stable steady state.

    Attributes
    ----------
    reason : {"oscillates", "diverges", "slow", "unstable"}
        ``"slow"`` means that it was still changing at the time limit. ``"unstable"`` means that it stopped
        at an unstable equilibrium, which noise would make a real circuit leave.
    period : float or None
        The period of the oscillation, if one was found, in time units or iterations.
    motion : tuple or None
        What was measured of an oscillation or of a phase-locked state. `analysis.stability` reports it.
    """

    def __init__(
        self,
        message: str,
        reason: Literal["oscillates", "diverges", "slow", "unstable"] = "slow",
        period: float | None = None,
        motion: Any = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.period = period
        self.motion = motion


def require_extra(user: str, extra: str, *packages: str) -> None:
    """Raise ``ImportError``, with the remedy, unless these `packages` of an `extra` are installed."""
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise ImportError(
            f"{user} needs {' and '.join(missing)}; install cnnsim's '{extra}' extra, "
            f"with pip install '.[{extra}]' in its folder"
        )
