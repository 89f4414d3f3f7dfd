"""Runs a detector on an ideal edge, with or without noise, and samples its output on and off the edge."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from cnnsim.edges.abdou.operators import Operator
from cnnsim.edges.detection import Detector
from cnnsim.io.parsing import known
from cnnsim.memory import require
from cnnsim.metrics.scenes import ADDITIVE, NOISES, ideal_edge, noisy, signed_distances
from cnnsim.metrics.threshold_design import Gradient
from cnnsim.model.values import Array, count, number, positive

Reading = Callable[[Array], Array]
AddNoise = Callable[[Array], Array]

SIDE = 64
# On a slanting edge, a pixel counts as a trial if its distance from the edge is within this of the target.
_ON_EDGE = 1 / 16
_MOSAIC_PIXELS = 1 << 20
_PILOT_TRIALS = 200
# A pixel beside the edge is read instead of the one on it if its response is this many times stronger.
_MIN_GAIN = 1.25
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Edge:
    """The arguments of `ideal_edge`."""

    angle: float
    displacement: float
    height: float
    background: float

    def image(self, shape: tuple[int, ...], shift: float = 0) -> Array:
        return ideal_edge(shape, **{**vars(self), "displacement": self.displacement + shift})


@dataclass(frozen=True)
class WindowSampler:
    """Samples a mask operator, whose output at the pixel `anchor` of a window depends only on that window."""

    masks: Array
    rule: str
    anchor: tuple[int, int]
    trials = 100_000

    def outputs(self, image: Array) -> Array:
        """The output of each mask for one window (Abdou 1978, eq. 3.18)."""
        return np.tensordot(self.masks, image)

    def covariance(self) -> Array:
        """The covariance of the masks' outputs in white noise of unit variance (eq. 3.20)."""
        flat = self.masks.reshape(len(self.masks), -1)
        return np.asarray(flat @ flat.T)

    def circular_sigma(self) -> float | None:
        """The noise gain if the operator is a gradient with independent components of equal variance."""
        covariance = self.covariance()
        if self.rule == "maximum" or len(covariance) != 2:
            return None
        alike = np.allclose(covariance / covariance[0, 0], np.eye(2), rtol=0, atol=1e-9)
        return math.sqrt(covariance[0, 0]) if alike else None

    def clean(self, read: Reading, edge: Edge) -> float:
        return float(read(edge.image(self.masks.shape[1:]))[self.anchor])

    def sample(self, read: Reading, edge: Edge, add_noise: AddNoise, trials: int) -> tuple[Array, Array]:
        """Readings on the edge and off it, from windows laid side by side so that no noise is shared."""
        _, rows, columns = self.masks.shape
        flat = np.full((rows, columns), edge.background)
        step = max(_MOSAIC_PIXELS // flat.size, 1)

        def readings(window: Array, n: int) -> Array:
            mosaics = (add_noise(np.tile(window, min(step, n - done))) for done in range(0, n, step))
            return np.concatenate([read(each)[self.anchor[0], self.anchor[1] :: columns] for each in mosaics])

        off = [readings(level, (trials + 1) // 2) for level in (flat, flat + edge.height)]
        return readings(edge.image(flat.shape), trials), np.concatenate(off)


@dataclass(frozen=True)
class ImageSampler:
    """Samples any detector on whole images with one edge each, since it may calibrate on the whole image."""

    shape: tuple[int, ...]
    #: How far south and east of its pixel the detector's centre lies.
    centre: tuple[float, ...] = (0, 0)
    trials = 4000

    def __post_init__(self) -> None:
        if len(self.shape) != 2 or min(self.shape) < 8:
            raise ValueError(f"detector: needs to take images of at least 8 x 8 pixels, got {self.shape}")

    def scene(self, edge: Edge, down: int = 0, right: int = 0) -> tuple[Array, Array]:
        """The clean image, and each pixel's signed distance from the one `down` and `right` of the middle."""
        depth = signed_distances(self.shape, edge.angle)
        middle = depth[self.shape[0] // 2 + down, self.shape[1] // 2 + right]
        aside = self.centre[1] * math.cos(edge.angle) - self.centre[0] * math.sin(edge.angle)
        return edge.image(self.shape, middle + aside), depth - middle

    def clean(self, read: Reading, edge: Edge) -> float:
        return float(read(self.scene(edge)[0])[self.shape[0] // 2, self.shape[1] // 2])

    def sample(self, read: Reading, edge: Edge, add_noise: AddNoise, trials: int) -> tuple[Array, Array]:
        """Readings along the edge, and in the flat parts of the same images, both clear of the border.

        The edge moves by whole pixels from image to image, since the cells of a chip differ.
        """
        margin, inner = min(self.shape) // 8, np.zeros(self.shape, bool)
        inner[margin:-margin, margin:-margin] = True
        upright = abs(math.cos(edge.angle)) >= abs(math.sin(edge.angle))
        max_shift = max((self.shape[upright] - 1) // 2 - margin - math.ceil(abs(edge.displacement)), 0)
        edges: list[Array] = []
        others: list[Array] = []
        taken = 0
        while taken < trials:
            move = edge_shift(len(edges), max_shift)
            clean, depth = self.scene(edge, *((0, move) if upright else (move, 0)))
            on = inner & (np.abs(depth) < _ON_EDGE)
            off = inner & (np.abs(depth - edge.displacement) >= min(self.shape) / 4)
            # A slanting edge needs many images, so keep only some of their flat pixels.
            stride = max(int(off.sum()) // (50 * int(on.sum())), 1)
            values = np.asarray(read(add_noise(clean)), float)
            edges.append(values[on])
            others.append(values[off][len(others) % stride :: stride].copy())
            taken += len(edges[-1])
        return np.concatenate(edges), np.concatenate(others)


Sampler = WindowSampler | ImageSampler


def edge_shift(k: int, max_shift: int) -> int:
    """The edge's shift in image `k`. The shifts start at 0 and cover ±`max_shift` evenly."""
    return int((0.5 + k * _GOLDEN) % 1 * (2 * max_shift + 1)) - max_shift


def array_shape(detector: Detector) -> tuple[int, ...] | None:
    """The shape of the only images that `detector` takes, if it is an array of cells."""
    # The `shape` of Pontecorvo's detector is a number, and describes its weights.
    shape = getattr(detector, "shape", None)
    return tuple(shape) if isinstance(shape, tuple | list) else None


def image_sampler(detector: Detector) -> ImageSampler:
    """A sampler of whole images, in the shape that `detector` accepts."""
    if isinstance(detector, Operator):
        sides = detector.masks.shape[1:]
        return ImageSampler((max(SIDE, 8 * detector.reach),) * 2, tuple((1 - side % 2) / 2 for side in sides))
    return ImageSampler(array_shape(detector) or (SIDE, SIDE))


def sampler_for(detector: Detector) -> Sampler:
    """A `WindowSampler` if the detector's strength matches its masks and rule, else an `ImageSampler`."""
    if isinstance(detector, Operator):
        masks = np.asarray(detector.masks, float)
        window = np.random.default_rng(0).uniform(1, 2, masks.shape[1:])
        order: Any = {"root": 2, "magnitude": 1, "maximum": np.inf}[detector.rule]
        expected = np.linalg.norm(np.tensordot(masks, window), order)
        matches = np.argwhere(np.isclose(detector.strength(window), expected, rtol=1e-9, atol=0))
        if len(matches) == 1:
            return WindowSampler(masks, detector.rule, tuple(matches[0]))
    return image_sampler(detector)


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The conditions of a test on a noisy edge. `detection_statistics` describes the fields."""

    snr: float
    angle: float = 0
    displacement: float | None = None
    height: float = 1
    background: float | None = None
    noise: str = "gaussian"
    trials: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "noise", known(self.noise, NOISES, "noise"))
        if not 1e-6 <= number(self.snr, "snr") <= 1e6:
            raise ValueError(f"snr: expected a ratio (not decibels) from 1e-06 to 1e+06, got {self.snr:g}")
        if self.displacement is not None and abs(number(self.displacement, "displacement")) > 8:
            raise ValueError(f"displacement: expected at most 8 pixels either way, got {self.displacement:g}")
        if self.trials is not None:
            require(1000 * count(self.trials, "trials", 1), f"{self.trials} trials", "make fewer")
        count(self.seed, "seed")

    @classmethod
    def from_conditions(cls, snr: float, conditions: dict[str, Any]) -> "Experiment":
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in conditions if name not in names]:
            raise ValueError(f"unknown condition {unknown[0]!r}; the conditions are {', '.join(names)}")
        return cls(snr=snr, **conditions)

    @property
    def sigma(self) -> float:
        return positive(self.height, "height") / math.sqrt(self.snr)

    def edge(self, detector: Detector, sampler: Sampler) -> Edge:
        """The edge to test. With no `displacement`, a short run finds where the detector responds most."""
        level = 10 * max(self.sigma, self.height) if self.background is None else self.background
        angle, level = number(self.angle, "angle"), number(level, "background")
        edge = Edge(angle, self.displacement or 0, self.height, level)
        if self.displacement is not None or isinstance(detector, Operator):
            return edge
        # Many detectors respond most beside the edge. A shunting array's response changes sign on it.
        nearby = [replace(edge, displacement=d) for d in (0, -0.5, 0.5, -1, 1)]
        pilot = replace(self, trials=_PILOT_TRIALS, seed=self.seed + 1)
        drawn = [pilot.sample(sampler, detector.strength, each) for each in nearby]
        on, off = np.array([each[0][:_PILOT_TRIALS] for each in drawn]), drawn[0][1]
        # Infinity marks a pixel that passes or fails every threshold.
        seen = np.r_[0, on[np.isfinite(on)], off[np.isfinite(off)]]
        on, off = (np.clip(each, seen.min() - 1, seen.max() + 1) for each in (on, off))
        gains = on.mean(axis=1) - off.mean()
        best = int(gains.argmax())
        noise_margin = 3 * math.sqrt((on[0].var() + on[best].var()) / on.shape[1])
        return nearby[best] if gains[best] > max(_MIN_GAIN * gains[0], gains[0] + noise_margin) else edge

    def sample(self, sampler: Sampler, read: Reading, edge: Edge) -> tuple[Array, Array]:
        sigma = self.sigma
        if self.noise not in ADDITIVE:
            sigma /= positive(edge.background + edge.height / 2, "the level in the middle of the edge")
        add_noise = partial(noisy, noise=self.noise, sigma=sigma, seed=np.random.default_rng(self.seed))
        return sampler.sample(read, edge, add_noise, self.trials or sampler.trials)

    def gradients(self, sampler: Sampler, edge: Edge) -> tuple[Gradient, Gradient] | None:
        """The distributions on the edge and off it, if they have a closed form."""
        if isinstance(sampler, ImageSampler) or self.noise != "gaussian" or self.trials is not None:
            return None
        gain, shape = sampler.circular_sigma(), sampler.masks.shape[1:]
        if gain is None or abs(sampler.outputs(np.ones(shape))).max() > 1e-9 * gain:
            return None
        x, y = sampler.outputs(replace(edge, background=0).image(shape))
        sigma = gain * self.sigma
        return Gradient(x, y, sigma, sampler.rule), Gradient(0, 0, sigma, sampler.rule)
