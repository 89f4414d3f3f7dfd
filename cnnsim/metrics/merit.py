"""Pratt's figure of merit and other distance scores (Pontecorvo 1998, 2.4.1; Abdou 1978, chapter 5)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from cnnsim import edges
from cnnsim.edges.detection import Method
from cnnsim.io.parsing import known
from cnnsim.memory import require
from cnnsim.metrics.edge_experiment import array_shape, edge_shift
from cnnsim.metrics.pixel_scores import edge_map, strengths, truth_for
from cnnsim.metrics.scenes import Scene, check_shape, noisy
from cnnsim.model.values import Array, Shape, count, finite, positive

#: The customary weight of a squared distance in the figure of merit.
ALPHA = 1 / 9


def figure_of_merit(found: ArrayLike, truth: ArrayLike, *, alpha: float = ALPHA) -> float:
    """Pratt's figure of merit: 1 for a perfect map, and less for missed, false or displaced pixels.

    Each pixel found scores ``1 / (1 + alpha * d**2)`` at the distance d from the nearest true one. The sum
    is divided by the larger of the two maps' counts. Two empty maps score 1, and one empty map 0.
    A stack of trials gives their mean.

    Examples
    --------
    >>> round(figure_of_merit([False, False, True], [False, True, False]), 3)
    0.9
    """
    alpha = positive(alpha, "alpha")
    marks, true = _as_trials(found, truth)
    counts = np.array([np.count_nonzero(trial) for trial in marks])
    if not true.any():
        return float(np.mean(counts == 0))
    scores = 1 / (1 + alpha * _distances(marks, true) ** 2)
    return float(np.sum(scores / np.maximum(counts, np.count_nonzero(true)).repeat(counts)) / len(marks))


def mean_square_deviation(found: ArrayLike, truth: ArrayLike) -> float:
    """The mean squared distance from a pixel found to the nearest true one, in square pixels."""
    return float(np.mean(_deviations(found, truth) ** 2))


def mean_absolute_deviation(found: ArrayLike, truth: ArrayLike) -> float:
    """The mean distance from a pixel found to the nearest true one, in pixels."""
    return float(np.mean(_deviations(found, truth)))


def _deviations(found: ArrayLike, truth: ArrayLike) -> Array:
    marks, true = _as_trials(found, truth)
    for name, each in ("found", marks), ("truth", true):
        if not each.any():
            raise ValueError(f"{name}: has no edge, so there is no distance to average; use figure_of_merit")
    return _distances(marks, true)


def _as_trials(found: ArrayLike, truth: ArrayLike) -> tuple[Array, Array]:
    marks = edge_map(found, "found")
    true = truth_for(marks.shape, truth, "found")
    return marks.reshape(-1, *true.shape), true


def _distances(stack: Array, truth: Array) -> Array:
    """For each pixel marked in `stack`, in order, the distance to `truth`."""
    places = np.flatnonzero(stack) % truth.size
    # The tree's time grows with the marked pixels, and the transform's with the image. On a sparse map the
    # tree is up to 40 times as fast.
    if 10 * (len(places) + np.count_nonzero(truth)) > truth.size:
        return np.asarray(distance_transform_edt(~truth)).ravel()[places]
    points = np.transpose(np.unravel_index(places, truth.shape))
    return np.asarray(KDTree(np.argwhere(truth), balanced_tree=False).query(points)[0])


@dataclass(frozen=True, eq=False, repr=False)
class MeritSweep:
    """The figure of `merit` of ``strength > t`` for each t in `thresholds`, which decrease."""

    thresholds: Array
    merit: Array

    @property
    def best_threshold(self) -> float:
        """The middle of the range of thresholds with the highest merit, which is safest for new images."""
        best = int(self.merit.argmax())
        low, high = float(self.thresholds[best]), float(self.thresholds[max(best - 1, 0)])
        # Round to the type of the strengths, in which the comparison will be made.
        middle = float(self.thresholds.dtype.type(low / 2 + high / 2))
        return middle if middle < high else low

    def __repr__(self) -> str:
        return f"MeritSweep(best {self.merit.max():.4f} at {self.best_threshold:.4g})"


def merit_sweep(strength: ArrayLike, truth: ArrayLike, *, alpha: float = ALPHA) -> MeritSweep:
    """The `figure_of_merit` at every threshold, from one sort. A stack of trials gives their mean.

    Examples
    --------
    >>> merit_sweep([0.0, 3.0, 5.0, 1.0], [False, False, True, False])
    MeritSweep(best 1.0000 at 4)
    """
    values = strengths(strength)
    true = truth_for(values.shape, truth, "strength")
    if not true.any():
        raise ValueError("truth: has no edge, so no threshold is better than the highest")
    pixel_scores = 1 / (1 + positive(alpha, "alpha") * distance_transform_edt(~true).ravel() ** 2)
    return _sweep(values.reshape(-1, true.size), pixel_scores, int(true.sum()))


def _sweep(values: Array, pixel_scores: Array, ideal: int) -> MeritSweep:
    """`values` has a row of strengths for each trial, and `ideal` is the number of true edge pixels."""
    require(64 * values.size, f"a sweep over {values.size:,} pixels", "use fewer trials")
    trials, size = values.shape
    order = values.argsort(axis=None)[::-1]
    # The positions of each trial's pixels in that order. NumPy sorts small integer types in linear time.
    places = (order // size).astype(np.min_scalar_type(trials)).argsort(kind="stable").reshape(trials, size)
    running = pixel_scores[order[places] % size].cumsum(axis=1) / np.maximum(np.arange(1, size + 1), ideal)
    gains = np.zeros(values.size + 1)
    gains[places + 1] = np.diff(running, prepend=0) / trials
    levels = np.append(values.ravel()[order], values.dtype.type(-np.inf))
    first = np.r_[True, levels[1:] != levels[:-1]]
    return MeritSweep(levels[first], gains.cumsum()[first])


def predict_merit(
    pd: ArrayLike, displaced: ArrayLike, fa: ArrayLike, *, size: int = 64, alpha: float = ALPHA
) -> Array:
    """The figure of merit of a 3×3 operator on the vertical test image, without trials (Abdou, eq. 5.3).

    It is a ratio of means, so it is up to 0.04 too high where about `size` pixels are marked.

    Parameters
    ----------
    pd, displaced, fa
        The probabilities of marking a pixel on the edge, beside it, and anywhere else.
    size
        The side of the image.

    Examples
    --------
    >>> print(predict_merit(1, 1, 0).round(3))
    0.933
    """
    size, alpha = count(size, "size", 3), positive(alpha, "alpha")
    given = {"pd": finite(pd, "pd"), "displaced": finite(displaced, "displaced"), "fa": finite(fa, "fa")}
    for name, p in given.items():
        if (wrong := p[(p < 0) | (p > 1)]).size:
            raise ValueError(f"{name}: expected a probability from 0 to 1, got {wrong[0]:g}")
    on, beside, elsewhere = given.values()
    # The printed sum starts at d = -2, which counts the three central columns twice.
    d = np.arange(size) - size // 2
    far = np.sum(1 / (1 + alpha * d[abs(d) > 1] ** 2))
    marked = on + 2 * beside + (size - 3) * elsewhere
    return np.asarray((on + 2 * beside / (1 + alpha) + far * elsewhere) / np.maximum(marked, 1))


_SIDES = {"vertical": 64, "diagonal": 128}
_WHITE = 255


class MeritCurve(NamedTuple):
    """For each `snr`, the mean figure of `merit`, its standard `error`, and the threshold used."""

    snr: Array
    merit: Array
    error: Array
    thresholds: Array


def pratt_edge(edge: str = "vertical", *, shape: Sequence[int] | None = None, height: float = 25.0) -> Scene:
    """A step of `height` about mid-grey on a scale of 0 to 255. The true edge is a line at half height.

    A ``"vertical"`` edge has 64 × 64 pixels by default, and a ``"diagonal"`` one 128 × 128.

    Examples
    --------
    >>> pratt_edge(shape=(1, 4)).image
    array([[115. , 115. , 127.5, 140. ]])
    """
    if (height := positive(height, "height")) > _WHITE:
        raise ValueError(f"height: the grey levels end at {_WHITE}, got {height:g}")
    across, _ = _edge_coordinates(*_check_geometry(edge, shape))
    return Scene((_WHITE + height * np.sign(across)) / 2, across == 0)


def merit_curve(
    detector: Method,
    snr: ArrayLike = (1, 5, 10, 20, 100),
    *,
    edge: str = "vertical",
    trials: int = 20,
    seed: int = 0,
    margin: int = 0,
    height: float = 25.0,
    alpha: float = ALPHA,
) -> MeritCurve:
    """The figure of merit on `pratt_edge` at the best threshold, against SNR = (height / σ)².

    The threshold is the best for one set of noisy images, and the merit is measured on another. Every
    detector gets the same images, clipped to 0..255. A diagonal edge is scored on the central half of
    the image, with distances multiplied by √2 (Figure 5.2).

    Parameters
    ----------
    detector
        Anything that `edges.detector` takes. A network sets the shape of the image, and since its cells
        may differ, the edge moves over the middle half of its columns from image to image.
    trials
        The number of images in each set.
    margin
        Noisy pixels around the image that are not scored, to keep a wide operator off the border.
    """
    operator, trials, margin = edges.detector(detector), count(trials, "trials", 2), count(margin, "margin")
    ratios = np.array([positive(ratio, "snr") for ratio in finite(snr, "snr").ravel()])
    edge, shape = _check_geometry(edge, None)
    edge, shape = _check_geometry(edge, array_shape(operator) or [n + 2 * margin for n in shape])
    clean = pratt_edge(edge, shape=shape, height=height).image
    across, along = _edge_coordinates(edge, shape)
    if min(shape) - 2 * margin < 4:
        raise ValueError(f"margin: {margin} leaves fewer than 4 rows or columns of shape {shape} to score")
    scored = np.pad(np.ones([n - 2 * margin for n in shape], bool), margin)
    if edge == "diagonal":
        half = min(shape) // 2 - margin
        scored &= (-half <= across) & (across < half) & (-half <= along) & (along < half)
    pixel_scores = 1 / (1 + positive(alpha, "alpha") * across[scored] ** 2)
    ideal, points = np.count_nonzero(across[scored] == 0), np.empty((3, len(ratios)))
    max_shift = (min(shape) - 2 * margin) // 4 if array_shape(operator) else 0
    columns = slice(margin, shape[1] - margin)

    def scores(image: Array, move: int) -> Array:
        if move:
            image += height / 2 * (np.sign(across - move) - np.sign(across))
        strength = np.array(operator.strength(image.clip(0, _WHITE, out=image)), float)
        if move:
            # Undo the shift, so that every image has as many pixels at each distance from its edge.
            strength[:, columns] = np.roll(strength[:, columns], -move, axis=1)
        return np.asarray(strength[scored])

    draws = noisy(np.zeros(shape), sigma=1, trials=2 * trials, seed=seed)
    for k, ratio in enumerate(ratios):
        images = (clean + height / ratio**0.5 * draw for draw in draws)
        values = np.array([scores(image, edge_shift(n, max_shift)) for n, image in enumerate(images)])
        threshold = _sweep(values[:trials], pixel_scores, int(ideal)).best_threshold
        found = values[trials:] > threshold
        merits = found @ pixel_scores / np.maximum(found.sum(axis=1), ideal)
        points[:, k] = merits.mean(), merits.std(ddof=1) / trials**0.5, threshold
    return MeritCurve(ratios, *points)


def _check_geometry(edge: str, shape: Sequence[int] | None) -> tuple[str, Shape]:
    edge = known(edge, _SIDES, "edge")
    size = check_shape([_SIDES[edge]] * 2 if shape is None else shape)
    if len(size) != 2 or size[1] < 3:
        raise ValueError(f"shape: a test image needs rows and at least 3 columns, got {size}")
    return edge, size


def _edge_coordinates(edge: str, shape: Shape) -> tuple[Array, Array]:
    """How many lines of pixels each pixel lies across the edge, and along it, from the centre."""
    down, right = np.indices(shape) - np.array(shape)[:, None, None] // 2
    return (right, down) if edge == "vertical" else (right - down, right + down)
