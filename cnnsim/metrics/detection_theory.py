"""How well a detector finds an ideal edge and its direction (Abdou 1978, chapters 2 and 3)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from cnnsim import edges
from cnnsim.metrics.edge_experiment import Edge, Experiment, WindowSampler, image_sampler, sampler_for
from cnnsim.metrics.threshold_design import (
    CLOSED_FORM,
    SIMULATION,
    DetectionStatistics,
    OperatingPoint,
    Sample,
)
from cnnsim.model.values import Array, finite, number, positive


class EdgeResponse(NamedTuple):
    """The `orientation` is in radians, or ``None`` for a detector that gives none."""

    strength: Array
    orientation: Array | None


def edge_response(
    detector: Any,
    *,
    angle: ArrayLike = 0,
    displacement: ArrayLike = 0,
    height: float = 1,
    background: float | None = None,
) -> EdgeResponse:
    """A detector's output for an edge at each `angle` and `displacement` from its centre (Abdou 1978, 2.2).

    The two broadcast together, and mean what they do in `ideal_edge`. The `background` is by default ten
    times the `height`, since a shunting array divides by it.

    Examples
    --------
    >>> edge_response("sobel", displacement=[0, 0.5, 1]).strength.round(6).tolist()
    [4.0, 4.0, 2.0]
    """
    chosen, height = edges.detector(detector), positive(height, "height")
    level = 10 * height if background is None else number(background, "background")
    places = np.broadcast(finite(angle, "angle"), finite(displacement, "displacement"))
    shown, sampler = [Edge(float(a), float(d), height, level) for a, d in places], sampler_for(chosen)

    def readings(read: Callable[[Array], Array]) -> Array:
        return np.reshape([sampler.clean(read, edge) for edge in shown], places.shape)

    orientation = getattr(chosen, "orientation", None)
    return EdgeResponse(readings(chosen.strength), orientation and readings(orientation))


def detection_statistics(detector: Any, *, snr: float, **conditions: Any) -> DetectionStatistics:
    """The probabilities of detection and false alarm at every threshold, and the rules for choosing one.

    Parameters
    ----------
    detector
        Anything that `cnnsim.edges.detector` takes: a name, a detector, a function or a `Network`.
    snr
        The square of the edge's height over the noise's standard deviation.
    angle, height, background
        As in `ideal_edge`. The background is by default ten times the larger of the height and the noise.
    displacement
        How far the edge lies from the detector's centre. By default a mask operator is centred on it, and
        any other detector is read where it responds most within a pixel of it.
    noise
        As for `noisy`. For multiplicative noise, `snr` holds at the level in the middle of the edge.
    trials, seed
        Giving `trials` forces a simulation, with that many readings on the edge.

    Examples
    --------
    >>> found = detection_statistics("prewitt", snr=1)
    >>> found.method, round(float(found.pd(4)), 4), round(float(found.pf(4)), 4)
    ('closed form', 0.4941, 0.2636)
    """
    chosen, experiment = edges.detector(detector), Experiment.from_conditions(snr, conditions)
    edge = experiment.edge(chosen, sampler := sampler_for(chosen))
    if exact := experiment.gradients(sampler, edge):
        return DetectionStatistics(*exact, edge.displacement)
    on, off = (Sample(np.sort(each)) for each in experiment.sample(sampler, chosen.strength, edge))
    return DetectionStatistics(on, off, edge.displacement)


def detection_probabilities(detector: Any, *, snr: float, **conditions: Any) -> OperatingPoint:
    """The probabilities of detection and false alarm at the detector's own threshold, fixed or automatic.

    The `conditions` are those of `detection_statistics`.
    """
    chosen, experiment = edges.detector(detector), Experiment.from_conditions(snr, conditions)
    if chosen.threshold is not None and isinstance(sampler_for(chosen), WindowSampler):
        return detection_statistics(chosen, snr=snr, **conditions).at(chosen.threshold)
    sampler = image_sampler(chosen)
    on, off = experiment.sample(sampler, chosen, experiment.edge(chosen, sampler))
    return OperatingPoint(chosen.threshold, float(on.mean()), float(off.mean()), SIMULATION)


@dataclass(frozen=True, eq=False, repr=False)
class OrientationError:
    """The estimated direction minus the true one, as `errors` in radians with probabilities `weights`."""

    errors: Array
    weights: Array
    #: In closed form, the a of eq. 3.38 and the error without noise.
    phase: tuple[float, float] | None = None

    @property
    def method(self) -> str:
        """``"closed form"`` or ``"simulation"``."""
        return CLOSED_FORM if self.phase else SIMULATION

    @property
    def bias(self) -> float:
        """The circular mean."""
        return float(np.angle(self.weights @ np.exp(1j * self.errors)))

    @property
    def rms(self) -> float:
        """The root mean square."""
        return math.sqrt(self.weights @ self.errors**2)

    def within(self, tolerance: float) -> float:
        """The probability of an error no larger than `tolerance` (eqs. 3.40, 3.41)."""
        limit = min(positive(tolerance, "tolerance"), math.pi)
        if self.phase:
            return float(_quadrature(*self.phase, limit)[1].sum())
        return float(self.weights[abs(self.errors) <= limit + 1e-6].sum())

    def density(self, error: ArrayLike) -> Array:
        """The probability density, which exists in closed form only."""
        if not self.phase:
            raise ValueError("density: has no closed form for this detector; make a histogram of errors")
        return _phase_density(self.phase[0], finite(error, "error") - self.phase[1])

    def __repr__(self) -> str:
        return f"OrientationError(by {self.method}: bias {self.bias:.4f}, rms {self.rms:.4f} radians)"


def orientation_error(detector: Any, *, snr: float, **conditions: Any) -> OrientationError:
    """The error in the direction that a detector gives a noisy edge, at any strength (Abdou 1978, 3.3).

    The `conditions` are those of `detection_statistics`.
    """
    chosen, experiment = edges.detector(detector), Experiment.from_conditions(snr, conditions)
    if (read := getattr(chosen, "orientation", None)) is None:
        raise ValueError(f"detector: {type(chosen).__name__} gives no orientation; try one such as 'sobel'")
    edge = experiment.edge(chosen, sampler := sampler_for(chosen))
    if exact := experiment.gradients(sampler, edge):
        a = math.hypot(exact[0].x, exact[0].y) / (math.sqrt(2) * exact[0].sigma)
        offset = math.remainder(sampler.clean(read, edge) - edge.angle, math.tau)
        return OrientationError(*_quadrature(a, offset, math.pi), (a, offset))
    errors = (experiment.sample(sampler, read, edge)[0] - edge.angle + math.pi) % math.tau - math.pi
    return OrientationError(errors, np.full(errors.size, 1 / errors.size))


def _phase_density(a: float, gamma: Array) -> Array:
    # Eq. 3.37 with √2 a cos γ in the erf, without which it does not integrate to 1.
    along, across = a * np.cos(gamma), a * np.sin(gamma)
    peak = along * ndtr(math.sqrt(2) * along) * np.exp(-(across**2)) / math.sqrt(math.pi)
    return np.asarray(math.exp(-a * a) / math.tau + peak)


def _quadrature(a: float, offset: float, limit: float) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and probabilities for errors up to `limit`, in pieces narrower than the peak."""
    bounds, width = np.linspace(-limit, limit, 2 * math.ceil(limit * a) + 17, retstep=True)
    nodes, weights = np.polynomial.legendre.leggauss(6)
    errors = bounds[:-1, None] + (nodes + 1) * width / 2
    return errors.ravel(), (_phase_density(a, errors - offset) * weights * width / 2).ravel()
