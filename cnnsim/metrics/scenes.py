"""Test images whose true edges are known, and the noise to put on them."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.pixels import pixels
from cnnsim.io.parsing import known
from cnnsim.memory import require
from cnnsim.model.values import Array, Shape, count, not_negative, number, positive

_PATCH_LEVELS = 7


class Scene(NamedTuple):
    """An `image` and the Boolean map of its true edges."""

    image: Array
    truth: Array


def step(
    shape: int | Sequence[int] = 200,
    *,
    mean: float = 10.0,
    contrast: float = 0.25,
    position: int | None = None,
) -> Scene:
    """A step from ``mean * (1 - contrast)`` to ``mean * (1 + contrast)`` (Pontecorvo 1998, 5.2.2).

    Parameters
    ----------
    shape
        The length of a signal, or the rows and columns of an image with a vertical edge.
    mean, contrast
        A negative contrast makes the step fall. The true edge is the bright sample next to the step.
    position
        The first sample, or column, after the step. The default is the middle.

    Examples
    --------
    >>> step(4)
    Scene(image=array([ 7.5,  7.5, 12.5, 12.5]), truth=array([False, False,  True, False]))
    """
    size = check_shape(shape)
    mean, contrast = positive(mean, "mean"), number(contrast, "contrast")
    if not 0 < abs(contrast) <= 1:
        raise ValueError(f"contrast: must be between -1 and 1 and not 0, got {contrast:g}")
    position = size[-1] // 2 if position is None else count(position, "position")
    if not 0 < position < size[-1]:
        raise ValueError(f"position: {position} leaves one side of the step empty in {size[-1]} samples")
    image = np.full(size, mean * (1 - contrast))
    image[..., position:] = mean * (1 + contrast)
    return Scene(image, bright_side(image))


def patchwork(
    shape: int | Sequence[int] = (256, 256),
    *,
    patch: int = 32,
    mean: float = 62.0,
    contrast: float = 0.52,
    seed: int = 0,
) -> Scene:
    """Square patches of seven grey levels. Neighbouring patches always differ.

    The defaults are the statistics of the thesis's test image (Pontecorvo 1998, 6.3.3).

    Parameters
    ----------
    patch
        The side of a patch, in pixels.
    mean, contrast
        The intensity and the contrast of an edge, each averaged over all edges.
        The true edges are the pixels with a darker neighbour to the north, south, east or west.
    seed
        Chooses the arrangement.
    """
    from scipy.optimize import brentq

    size, patch = check_shape(shape), count(patch, "patch", 1)
    mean, contrast = positive(mean, "mean"), number(contrast, "contrast")
    if not 0 < contrast < 1:
        raise ValueError(f"contrast: must be above 0 and below 1, got {contrast:g}")
    if patch >= max(size):
        raise ValueError(f"patch: {patch} leaves no edge in shape {size}; use a smaller patch")
    rng = np.random.default_rng(count(seed, "seed"))
    walks = [rng.integers(1, _PATCH_LEVELS, n // patch + 1).cumsum()[np.arange(n) // patch] for n in size]
    rank = reduce(np.add.outer, [(walk % _PATCH_LEVELS).astype(np.uint8) for walk in walks]) % _PATCH_LEVELS
    low, high = edge_levels(rank)
    # Levels in the ratio exp(2 x) have the contrast tanh(x).
    gaps = np.bincount(high - low) / len(low)
    spread = brentq(lambda x: gaps @ np.tanh(x * np.arange(len(gaps))) - contrast, 0, 20, xtol=1e-15)
    levels = np.exp(2 * spread * np.arange(_PATCH_LEVELS))
    levels *= 2 * mean / np.mean(levels[low] + levels[high])
    return Scene(levels[rank], bright_side(rank))


def polygons(
    shape: Sequence[int] = (256, 256), *, regions: int = 8, spread: float = 40.0, seed: int = 0
) -> Scene:
    """Polygons of three to six corners on a background, later ones covering earlier ones.

    Parameters
    ----------
    regions
        How many polygons there are.
    spread
        The brightest level is 1 and the darkest ``1 / spread``. The others lie at equal ratios between them.
    seed
        Chooses the polygons, and which has which level.
    """
    from skimage.draw import polygon

    size, regions = _image_shape(shape), count(regions, "regions", 1)
    if (spread := number(spread, "spread")) <= 1:
        raise ValueError(f"spread: must be above 1, got {spread:g}")
    rng = np.random.default_rng(count(seed, "seed"))
    background, *levels = rng.permutation(np.geomspace(1 / spread, 1, regions + 1))
    image = np.full(size, background)
    for level in levels:
        corners = rng.integers(3, 7)
        turns = rng.random() + (np.arange(corners) + rng.uniform(-0.3, 0.3, corners)) / corners
        points = np.exp(2j * np.pi * turns) * rng.uniform(0.15, 0.35, corners) + rng.random(2) @ [1, 1j]
        image[polygon(size[0] * points.real, size[1] * points.imag, size)] = level
    return Scene(image, bright_side(image))


def bright_side(image: Array) -> Array:
    """The pixels that have a darker neighbour along some axis."""
    truth = np.zeros(image.shape, bool)
    for axis in range(image.ndim):
        lines, marks = np.moveaxis(image, axis, 0), np.moveaxis(truth, axis, 0)
        marks[1:] |= lines[1:] > lines[:-1]
        marks[:-1] |= lines[:-1] > lines[1:]
    return truth


def edge_levels(image: Array) -> tuple[Array, Array]:
    """The darker and the brighter value of each pair of neighbours that differ."""
    pairs = []
    for axis in range(image.ndim):
        lines = np.moveaxis(image, axis, 0)
        differ = lines[1:] != lines[:-1]
        pairs.append([lines[1:][differ], lines[:-1][differ]])
    both = np.hstack(pairs)
    return both.min(axis=0), both.max(axis=0)


def _image_shape(shape: Any, bytes_per_pixel: int = 32) -> Shape:
    if np.size(shape) != 2:
        raise ValueError(f"shape: expected rows and columns, got {shape!r:.60}")
    return check_shape(shape, bytes_per_pixel)


def check_shape(shape: int | Sequence[int], bytes_per_pixel: int = 32) -> Shape:
    """`shape` as a tuple of one or two lengths, if a scene of that size fits in memory."""
    size = tuple(count(n, "shape", 1) for n in (shape if isinstance(shape, Sequence) else [shape]))
    if len(size) not in (1, 2):
        raise ValueError(f"shape: expected a length, or rows and columns, got {shape!r:.60}")
    require(bytes_per_pixel * math.prod(size), f"a scene of shape {size}", "use a smaller shape")
    return size


def ideal_edge(
    shape: int | tuple[int, ...] = 3,
    *,
    angle: float = 0,
    displacement: float = 0,
    height: float = 1,
    background: float = 0,
) -> Array:
    """An image of a straight step, each pixel being the mean over its square (Abdou 1978, 2.2).

    Parameters
    ----------
    shape
        Rows and columns, or the side of a square.
    angle
        The direction from dark to bright in radians: 0 is to the right, π/2 upwards.
    displacement
        How many pixels from the middle of the image the edge lies, in that direction.
    height, background
        The size of the step and the level of its dark side.

    Examples
    --------
    >>> ideal_edge((1, 3), displacement=0.25).tolist()
    [[0.0, 0.25, 1.0]]
    """
    size = _image_shape(np.ravel(shape).tolist() if np.ndim(shape) else (shape, shape), 48)
    angle = number(angle, "angle")
    depth = signed_distances(size, angle) - number(displacement, "displacement")
    # Projected on the edge's normal, a pixel is a trapezium: the convolution of two boxes of these widths.
    narrow, wide = sorted((abs(math.cos(angle)), abs(math.sin(angle))))
    beyond = np.maximum((wide + narrow) / 2 - np.abs(depth), 0)
    corner = np.minimum(beyond, narrow)
    cut = (beyond - corner + (corner**2 / (2 * narrow) if narrow else 0)) / wide
    bright = np.where(depth > 0, 1 - cut, cut)
    return np.asarray(number(background, "background") + number(height, "height") * bright)


def signed_distances(shape: tuple[int, ...], angle: float) -> Array:
    """How far each pixel's centre lies from the middle of the image, in the direction `angle`."""
    down, right = (np.arange(side) - (side - 1) / 2 for side in shape)
    return np.asarray(right * math.cos(angle) - down[:, None] * math.sin(angle))


ADDITIVE = ("gaussian", "uniform")
NOISES = (*ADDITIVE, "multiplicative", "speckle")


def noisy(
    image: ArrayLike,
    noise: str = "gaussian",
    *,
    enr: float | None = None,
    sigma: float | None = None,
    looks: float | None = None,
    trials: int | None = None,
    seed: int | np.random.Generator | None = None,
) -> Array:
    """A copy of `image` with white noise. Give its level as exactly one of `enr`, `sigma` and `looks`.

    Parameters
    ----------
    noise
        ``"gaussian"`` and ``"uniform"`` are added. ``"multiplicative"`` (Gaussian) and ``"speckle"``
        (gamma) are factors of mean 1. Nothing is clipped, so only speckle keeps every pixel positive.
    enr
        The edge-to-noise ratio in dB, for a scene of flat regions; see `noise_sigma`.
    sigma
        The standard deviation of additive noise, or of the factor of multiplicative noise.
    looks
        For speckle, the number of looks averaged, which is ``1 / sigma**2``.
    trials
        Make this many noisy copies, along a new first axis.
    seed
        The same number gives the same noise. Without one, each call gives new noise.

    Examples
    --------
    >>> noisy([7.5, 7.5, 12.5, 12.5], "speckle", looks=4, trials=1000).shape
    (1000, 4)
    """
    clean, noise = _clean(image), known(noise, NOISES, "noise")
    if sum(level is not None for level in (enr, sigma, looks)) != 1:
        raise ValueError(f"give one of enr, sigma and looks, got {enr=}, {sigma=}, {looks=}")
    if enr is not None:
        sigma = noise_sigma(clean, noise, enr=enr)
    elif looks is not None:
        if noise != "speckle":
            raise ValueError(f"looks: applies to speckle only; give enr or sigma for {noise} noise")
        sigma = positive(looks, "looks") ** -0.5
    sigma = not_negative(sigma, "sigma")
    shape = clean.shape if trials is None else (count(trials, "trials", 1), *clean.shape)
    require(8 * math.prod(shape), f"noise of shape {shape}", "make fewer trials at a time")
    rng = np.random.default_rng(seed if isinstance(seed, np.random.Generator | None) else count(seed, "seed"))
    drawn: Array
    if noise == "uniform":
        drawn = rng.uniform(-math.sqrt(3) * sigma, math.sqrt(3) * sigma, shape)
    elif noise == "speckle":
        drawn = rng.gamma(sigma**-2, sigma**2, shape) if sigma > 1e-100 else np.ones(shape)
    else:
        drawn = rng.normal(noise == "multiplicative", sigma, shape)
    return (np.add if noise in ADDITIVE else np.multiply)(drawn, clean, out=drawn)


def noise_sigma(image: ArrayLike, noise: str = "gaussian", *, enr: float) -> float:
    """The `sigma` that gives a clean scene of flat regions an edge-to-noise ratio of `enr` dB.

    Added noise has ENR = 20 log(c I0 / sigma) (Pontecorvo 1998, eq. 5.2), with the contrast c and the
    intensity I0 averaged over the edges. Multiplicative noise has the same mean power (the Q of A.1.3).

    Examples
    --------
    >>> noise_sigma([7.5, 12.5], enr=20)
    0.25
    """
    low, high = edge_levels(_clean(image).astype(float, copy=False))
    if not low.size:
        raise ValueError("enr: the image has no edge to measure the noise against; give sigma")
    if low.min() < 0:
        raise ValueError(f"enr: contrast needs intensities of 0 or more, got {low.min():g}; give sigma")
    if abs(enr := number(enr, "enr")) > 1000:
        raise ValueError(f"enr: expected decibels between -1000 and 1000, got {enr:g}")
    contrast = np.mean((high - low) / (high + low))
    additive = known(noise, NOISES, "noise") in ADDITIVE
    scale = np.mean(high + low) / 2 if additive else 1 / math.hypot(1, contrast)
    return float(contrast * scale / 10 ** (enr / 20))


def _clean(image: ArrayLike) -> Array:
    if isinstance(image, Scene):
        raise ValueError("image: got a whole Scene; pass scene.image")
    return pixels(image)
