"""Fits a network's parameters to measured waveforms, by nonlinear least squares."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import optimize

from cnnsim.errors import SimulationError
from cnnsim.learn.examples import Example
from cnnsim.learn.experiments import Experiment, experiment_of, white_noise
from cnnsim.learn.objectives import Reading
from cnnsim.learn.variables import Variables
from cnnsim.model.network import Network
from cnnsim.model.values import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Each step of the fit takes one run for each free value.
MAX_VALUES = 200
#: A fit is poor if its residual exceeds this share of the signals' spread, and twice their noise.
_POOR = 0.05
#: The relative step of the differences.
_STEP = 1e-5
#: Changes of the values whose effects cancel to within this share cannot be told apart.
_DEGENERATE = 3e-4


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class WaveformFit:
    """The result of `fit_waveforms`.

    Attributes
    ----------
    network, values
        The fitted network, and its free parameters and weights by name.
    errors
        The standard error of each value, if the noise is independent from sample to sample. It is infinite
        for a value that the waveforms do not determine.
    residual
        The root mean square of the model's difference from the measurements.
    x0
        The start, as it was given or chosen.
    """

    network: Network
    values: dict[str, Any]
    errors: dict[str, Any]
    residual: float
    x0: Any
    experiments: list[Experiment]

    def plot(self) -> "Figure":
        """The measured and the fitted waveforms, and their difference."""
        from cnnsim.plot.waveforms import waveform_fit_figure

        runs = [(e.t, e.names, e.values, e.modelled(self.network, self.x0)) for e in self.experiments]
        return waveform_fit_figure(runs, self.network.cell.physical)

    def __repr__(self) -> str:
        parts = [
            f"{name} = {value:.6g} ± {self.errors[name]:.2g}" if np.ndim(value) == 0 else name
            for name, value in self.values.items()
        ]
        return f"WaveformFit({', '.join(parts)}; residual {self.residual:.3g})"


def fit_waveforms(
    net: Network,
    input: Any,
    measured: Any,
    free: str | Iterable[str],
    *,
    columns: Mapping[str, Any] | None = None,
    x0: Any = None,
    seconds: float | None = None,
    volts: float | None = None,
    bounds: Mapping[str, Any] | None = None,
    symmetry: str | Mapping[str, str] | None = None,
) -> WaveformFit:
    """Find the parameters and weights with which a network's states follow measured waveforms.

    It starts from the values in `net`, and warns if the fit is poor or leaves a value undetermined.

    Parameters
    ----------
    input
        As for `cnnsim.simulate`; samples before time 0 are then left out. Or the name of the column that
        holds the input of all cells; the run then begins at the first sample.
    measured
        A file for `read_waveforms`, or `Waveforms`. For several runs, give a list here and as `input`.
    free, bounds, symmetry
        As for `train`, with up to 200 values in all.
    columns
        The cell that each column measures, as in ``{"CH1": (2, 3)}``, and for a later state its name too,
        as in ``("w", 2, 3)``. By default the names are those of cnnsim's netlists, such as ``v(x_2_3)``,
        or there is one column for each cell, in order.
    x0
        The start: states, or ``"settled"`` for the steady state under the first input. By default it is
        that or the resting state, whichever fits better.
    seconds, volts
        For a normalised cell, the measured size of one unit of time, and of a state or the input.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> from cnnsim.learn import Waveforms
    >>> t = np.linspace(0, 3, 50)
    >>> measured = Waveforms(t, {"x": (1 - np.exp(-2 * t)) / 2})
    >>> fit = fit_waveforms(Network(Shunting(), Lattice(1)), 1.0, measured, "decay")
    >>> round(fit.values["decay"], 6)
    2.0
    """
    if not isinstance(net, Network):
        raise ValueError(f"fit_waveforms: expected a Network first, got {net!r:.80}")
    if isinstance(x0, str) and x0 != "settled":
        raise ValueError(f"x0: expected states or 'settled', got {x0!r}")
    several = isinstance(measured, list | tuple)
    if several and not (isinstance(input, list | tuple) and len(input) == len(measured) > 0):
        raise ValueError(f"input: there are {len(measured)} measured runs, so expected a list of as many")
    pairs = zip(input, measured, strict=True) if several else [(input, measured)]
    runs = [experiment_of(net, u, each, columns, seconds, volts) for u, each in pairs]
    example = Example(runs[0].input, None, None if isinstance(x0, str) else x0)
    unit = functools.partial(Reading(runs[0].t[-1]).unit, net, example)
    variables = Variables(net, free, None, bounds, symmetry, unit)
    count = int((variables.low < variables.high).sum())
    data = np.concatenate([e.values.ravel() for e in runs])
    if not 0 < count <= min(MAX_VALUES, data.size - 1):
        raise ValueError(
            f"free: has {count} values, and a fit takes 1 to {MAX_VALUES}, and fewer than the {data.size} "
            "samples; for more values, use learn.train with t_eval"
        )
    spread = math.sqrt(np.mean([e.values.var(axis=0).mean() for e in runs])) or float(np.abs(data).max())
    limit = max(_POOR * spread, 2 * max(white_noise(e.values) for e in runs))

    found, start = _best(variables, runs, [None, "settled"] if x0 is None else [x0], spread or 1.0, limit)
    names, residual = variables.quantities, _rms(found.fun) * (spread or 1.0)
    errors = variables.values(_standard_errors(found, variables.low < variables.high))
    if residual > limit:
        warnings.warn(
            f"fit_waveforms: the fit is poor, with a residual of {residual:.3g} on signals that vary by "
            f"{spread:.3g}; check the input, the units and the columns, free more values, or start nearer",
            stacklevel=2,
        )
    elif loose := [name for name, error in errors.items() if np.isinf(error).any()]:
        warnings.warn(
            f"fit_waveforms: the waveforms do not determine {' and '.join(loose)}, since other values fit "
            "equally well; free fewer values, or add a run with another input",
            stacklevel=2,
        )
    values, errors = (
        {n: names[n].given(v) for n, v in d.items()} for d in (variables.values(found.x), errors)
    )
    return WaveformFit(variables.network(found.x), values, errors, residual, start, runs)


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(values**2))


def _best(
    variables: Variables, runs: list[Experiment], starts: list[Any], size: float, limit: float
) -> tuple[Any, Any]:
    """The best result of `_solve`, and its start.

    If the whole runs give a poor fit, they are lengthened in stages, which keeps an oscillation in phase.
    If that fails too, the guess may be so far off that the waveforms do not depend on it, so it is rescaled.
    """
    results: list[tuple[float, int, Any, Any]] = []
    for shares, rescale in (([1.0], False), (2.0 ** np.arange(-5, 1), False), ([1.0], True)):
        for k, x0 in enumerate(starts):
            vector = _rescaled(variables, runs, x0) if rescale else variables.start
            with contextlib.suppress(*[SimulationError] * bool(results)):
                for share in shares:
                    found = _solve(variables, [run.first(share) for run in runs], x0, vector, size)
                    vector = found.x
                results.append((found.cost * (1 + 1e-3 * k), len(results), found, x0))
        if size * _rms((best := min(results))[2].fun) <= limit:
            break
    return best[2:]


def _rescaled(variables: Variables, runs: list[Experiment], x0: Any) -> Array:
    """The start, with each quantity in turn multiplied by the power of ten that fits best."""

    def misfit(vector: Array) -> float:
        try:
            return sum(_rms(run.modelled(variables.network(vector), x0) - run.values) for run in runs)
        except (SimulationError, ValueError):
            return math.inf

    vector = variables.start
    for index in variables.index.values():
        chosen = np.isin(np.arange(len(vector)), index)
        scaled = (vector * np.where(chosen, 10.0**power, 1) for power in sorted(range(-5, 6), key=abs))
        vector = min((v.clip(variables.low, variables.high) for v in scaled), key=misfit)
    return np.asarray(vector)


def _solve(variables: Variables, runs: list[Experiment], x0: Any, vector: Array, size: float) -> Any:
    """SciPy's result, with all variables in its ``x``. Residuals are divided by `size`."""
    loose = variables.low < variables.high
    # A value that must be positive is fitted by its logarithm, so a guess may be wrong by decades.
    logs = (variables.low > 0)[loose]

    def whole(z: Array) -> Array:
        full = vector.copy()
        full[loose] = np.where(logs, np.exp(np.where(logs, z, 0)), z)
        return full

    def fitted(values: Array) -> Array:
        return np.where(logs, np.log(np.where(logs, values[loose], 1)), values[loose])

    def residuals(z: Array) -> Array:
        net = variables.network(whole(z))
        return np.concatenate([(run.modelled(net, x0) - run.values).ravel() / size for run in runs])

    def allowed(z: Array) -> Array:
        try:
            return residuals(z)
        except (SimulationError, ValueError):
            return np.full(len(first), np.inf)

    low, high = fitted(variables.low), fitted(variables.high)
    # SciPy's first step is as long as the starting vector, so that is moved to 1, and off the bounds.
    margin = np.minimum((high - low) / 2, 1e-3)
    origin = fitted(vector).clip(low + margin, high - margin) - 1
    first = residuals(origin + 1)

    def jacobian(z: Array) -> Array:
        steps = _STEP * np.maximum(np.abs(z), 1)
        # A value may have fallen decades below its guess, and then needs a shorter step.
        for _ in range(3):
            slopes = optimize.approx_fprime(z, residuals, np.where(z + steps > high, -steps, steps))
            if (excess := steps * np.sqrt(np.mean(slopes**2, axis=0)) / _STEP).max() < 10:
                break
            steps /= np.maximum(excess, 1)
        return np.asarray(slopes)

    found = optimize.least_squares(
        lambda z: allowed(z + origin),
        np.ones(len(origin)),
        lambda z: jacobian(z + origin),
        (low - origin, high - origin),
        ftol=1e-7,
        gtol=1e-12,
        max_nfev=60,
    )
    found.x = whole(found.x + origin)
    found.jac /= np.where(logs, found.x[loose], 1)
    return found


def _standard_errors(found: Any, loose: Array) -> Array:
    """From the Jacobian at the solution. Infinite for the variables whose changes it cannot tell apart."""
    norms = np.linalg.norm(found.jac, axis=0)
    # A column that is no larger than the solver's error is that of a value with no effect.
    acts = norms * np.maximum(np.abs(found.x[loose]), 1e-3) > 1e-6 * math.sqrt(len(found.fun))
    norms = np.where(acts, norms, 1)
    _, singular, directions = np.linalg.svd(found.jac * acts / norms, full_matrices=False)
    seen, variance = singular > _DEGENERATE, 2 * found.cost / (len(found.fun) - len(norms))
    spread = np.sqrt(variance * ((directions[seen] / singular[seen, None]) ** 2).sum(axis=0)) / norms
    errors = np.zeros(len(loose))
    errors[loose] = np.where((directions[~seen] ** 2).sum(axis=0) > 1e-3, np.inf, spread)
    return errors
