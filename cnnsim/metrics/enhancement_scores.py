"""Measures of edge enhancement (Pontecorvo 1998, section 9.3)."""

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.values import Array, count, finite


def edge_enhancement_product(enhanced: ArrayLike, scene: ArrayLike, *, radius: int = 5) -> float:
    """The edge enhancement product (EEP), 4q(1 - q), averaged over the steps (Pontecorvo 1998, eq. 9.3).

    q is the difference of a step's backgrounds divided by that of its peaks. The EEP is 0 for a plain step,
    and has its maximum of 1 at q = 1/2. A blurred or reversed step (q outside 0 to 1) counts as 0, because
    one such step could otherwise outweigh all the rest.

    Parameters
    ----------
    scene
        The noise-free image, which locates the steps. A step along an axis counts if the scene is flat for
        ``2 * radius`` pixels on both sides. A 1-D scene also serves for rows of separate trials.
    radius
        A step's peaks are the extremes of the first `radius` pixels on each side, and its backgrounds are the
        means of the next `radius`. It should be at least the enhancer's radius.

    Examples
    --------
    >>> edge_enhancement_product([2, 1, 5, 4], [2, 2, 4, 4], radius=1)
    1.0
    """
    peaks, bright, dark = _steps(enhanced, scene, radius, "enhanced")
    q = np.divide(bright - dark, peaks, out=np.zeros(len(dark)), where=peaks > 0).clip(0, 1)
    return float(np.mean(4 * q * (1 - q)))


def relative_edge_enhancement(
    enhanced: ArrayLike, scene: ArrayLike, *, original: ArrayLike | None = None, radius: int = 5
) -> float:
    """The REE: the difference of the peaks over that of the backgrounds (Paradis and Jernigan 1994).

    It is divided by the same ratio in `original`, by default the `scene`. See `edge_enhancement_product`.
    """
    peaks, bright, dark = _steps(enhanced, scene, radius, "enhanced")
    peaks0, bright0, dark0 = _steps(scene if original is None else original, scene, radius, "original")
    gain = _ratio(peaks, peaks0, "original: the peaks of a step are equal")
    loss = _ratio(bright0 - dark0, bright - dark, "enhanced: a step has equal sides")
    return float(np.mean(gain * loss))


def contrast_improvement_index(
    enhanced: ArrayLike, scene: ArrayLike, *, original: ArrayLike | None = None, radius: int = 5
) -> float:
    """The CII: the Michelson contrast of the backgrounds, divided by that in `original`.

    `original` is by default the `scene`. The other arguments are as for `edge_enhancement_product`.
    """

    def contrast(image: ArrayLike, name: str) -> Array:
        _, bright, dark = _steps(image, scene, radius, name)
        return _ratio(bright - dark, bright + dark, f"{name}: the sides of a step sum to zero")

    before = contrast(scene if original is None else original, "original")
    return float(np.mean(_ratio(contrast(enhanced, "enhanced"), before, "original: a step has no contrast")))


def _ratio(top: Array, bottom: Array, problem: str) -> Array:
    if not bottom.all():
        raise ValueError(f"{problem}, so the measure is not defined")
    return np.asarray(top / bottom)


def _steps(image: ArrayLike, scene: ArrayLike, radius: int, name: str) -> tuple[Array, Array, Array]:
    """For each step: the difference of its peaks, its bright background and its dark background."""
    values, levels, r = finite(image, name), finite(scene, "scene"), count(radius, "radius", 1)
    if not levels.ndim or values.shape[-levels.ndim :] != levels.shape:
        raise ValueError(f"{name}: shape {values.shape} does not fit the scene's shape {levels.shape}")
    profiles = []
    for axis in range(-levels.ndim, 0):
        lines = np.moveaxis(np.broadcast_to(levels, values.shape), axis, -1)
        *line, at = np.nonzero(np.diff(lines)[..., 2 * r - 1 : max(lines.shape[-1] - 2 * r, 0)])
        window = (*(index[:, None] for index in line), at[:, None] + np.arange(4 * r))
        clean, profile = lines[window], np.moveaxis(values, axis, -1)[window]
        alone = np.count_nonzero(np.diff(clean), axis=1) == 1
        profiles.append(np.where(clean[:, :1] < clean[:, -1:], profile, profile[:, ::-1])[alone])
    dark, below, above, bright = np.split(np.concatenate(profiles), 4, axis=1)
    if not dark.size:
        raise ValueError(
            f"scene: has no step with {2 * r} equal pixels on each side; give the noise-free picture, "
            "or a smaller radius"
        )
    return above.max(axis=1) - below.min(axis=1), bright.mean(axis=1), dark.mean(axis=1)
