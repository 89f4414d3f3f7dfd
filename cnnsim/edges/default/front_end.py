"""The compiled front end of the default detector. Outside the image lies its mirror image."""

import math

import numpy as np

from cnnsim.edges.default.noise_law import NoiseLaw
from cnnsim.jit.primitives import jit, pointer
from cnnsim.model.values import Array

real = np.float32
# Squares of values up to this stay finite in float32.
_LARGEST = 1e15
_GROUP = 6


@jit
def _fold(index: int, length: int, parity: int) -> tuple[int, int]:
    """Where a mirror at each end puts `index`, and the sign that it gives the value."""
    index %= 2 * length
    return (index, 1) if index < length else (2 * length - 1 - index, parity)


@jit
def _line(image: Array, row: int, centre: float, unit: float, line: Array) -> None:
    """A row in units of the noise, with two mirrored pixels at each end."""
    height, width = image.shape
    source, inner = image[_fold(row, height, 1)[0]], line[2:]
    for j in range(width):
        inner[j] = min(max((source[j] - centre) * unit, -_LARGEST), _LARGEST)
    line[1], line[width + 2] = inner[0], inner[width - 1]
    line[0], line[width + 3] = line[3], line[width]


def units(law: NoiseLaw, min_contrast: float) -> tuple[float, float, Array]:
    """The arguments of `contrasts` that make the noise 1. Centring keeps small steps on a large offset."""
    sigma = law.sigma(law.centre)
    # Where most of a picture is texture, as in a photograph, faint steps are texture too.
    texture = float(np.interp(law.busy, [0.2, 0.35], [1, 8]))
    least, slope = min_contrast * texture * law.span / 10, min_contrast * texture**0.25
    intensities = np.divide(
        [law.decay, law.decay + abs(law.centre), -abs(law.centre), law.darkest, least], sigma
    )
    return (
        law.centre,
        math.copysign(1 / sigma, law.centre),
        np.array([*intensities, slope, 1 / law.roughness], real),
    )


@jit
def _binomial(first: Array, middle: Array, last: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = real(0.25) * (first[j] + last[j]) + real(0.5) * middle[j]


@jit
def _contrast(u0: Array, u1: Array, law: Array, out: Array) -> None:
    """The difference of two shunting cells that are both inhibited by the mean of their inputs."""
    decay, scale, zero = law[0], law[1], law[2]
    for j in range(len(out)):
        out[j] = scale * (u1[j] - u0[j]) / (decay + real(0.5) * (abs(u0[j] - zero) + abs(u1[j] - zero)))


@jit
def _mean(first: Array, second: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = real(0.5) * (first[j] + second[j])


@jit
def _least(level: Array, law: Array, out: Array) -> None:
    decay, scale, zero, darkest, least, slope = law[0], law[1], law[2], law[3], law[4], law[5]
    for j in range(len(out)):
        light = abs(level[j] - zero)
        out[j] = scale * (least + slope * max(light - darkest, real(0))) / (decay + light)


@jit
def _calm(north: Array, south: Array, level: Array, law: Array, out: Array) -> None:
    """1 / (1 + the mixed difference), whose mean tells the noise and is little moved by an edge."""
    decay, zero, rough = law[0], law[2], law[1] * law[6]
    for j in range(len(out)):
        noise = decay + abs(level[j] - zero)
        out[j] = noise / (noise + rough * abs((north[j] - north[j + 1]) - (south[j] - south[j + 1])))


def contrasts(image: Array, centre: float, unit: float, law: Array, maps: Array) -> None:
    """Fill `maps` with the contrast along and across the rows, the calm of the pixels, and the least step.

    The cells see the pixels blurred by [1 2 1].
    """
    height, width = image.shape
    a, b, c, north, south, above, below, spare = np.zeros((8, width + 4), real)
    for row in range(-2, height + 2):
        a, b, c, north, south, above, below = b, c, a, south, north, below, above
        _line(image, row, centre, unit, c)
        _binomial(a, b, c, spare)
        _binomial(spare, spare[1:], spare[2:], south[: width + 2])
        _contrast(north[1:], south[1:], law, below[:width])
        if row < 2:
            continue
        _contrast(north, north[1:], law, spare[: width + 1])
        _mean(spare, spare[1:], maps[0, row - 2])
        _mean(above, below, maps[1, row - 2])
        _calm(a[2:], b[2:], north[1:], law, maps[2, row - 2])
        _least(north[1:], law, maps[3, row - 2])


@jit
def _weigh(source: int, places: Array, weights: Array, out: Array) -> None:
    """The weighted sum of the lines that start at `places` in `source`, six at a time."""
    x = pointer(source, real)
    for j in range(len(out)):
        out[j] = 0
    for k in range(0, len(places), _GROUP):
        p0, p1, p2, p3, p4, p5 = (
            places[k],
            places[k + 1],
            places[k + 2],
            places[k + 3],
            places[k + 4],
            places[k + 5],
        )
        w0, w1, w2, w3, w4, w5 = (
            weights[k],
            weights[k + 1],
            weights[k + 2],
            weights[k + 3],
            weights[k + 4],
            weights[k + 5],
        )
        for j in range(len(out)):
            out[j] += (w0 * x[p0 + j] + w1 * x[p1 + j] + w2 * x[p2 + j]) + (
                w3 * x[p3 + j] + w4 * x[p4 + j] + w5 * x[p5 + j]
            )


def smooth(values: Array, kernel: Array, down: int, along: int, out: Array) -> None:
    """Blur by `kernel` along both axes; the mirrors multiply by `down` and `along`."""
    height, width = values.shape
    reach, taps = len(kernel) // 2, -(-len(kernel) // _GROUP) * _GROUP
    line = np.zeros(width + taps, real)
    shifts, rows = np.arange(taps), np.zeros(taps, np.int64)
    weights, signed = np.zeros(taps, real), np.zeros(taps, real)
    for i in range(height):
        for k in range(len(kernel)):
            row, sign = _fold(i + k - reach, height, down)
            rows[k], weights[k], signed[k] = row * width, kernel[k], sign * kernel[k]
        _weigh(values.ctypes.data, rows, signed, line[reach : reach + width])
        for k in range(reach):
            for j in (-1 - k, width + k):
                source, sign = _fold(j, width, along)
                line[reach + j] = sign * line[reach + source]
        _weigh(line.ctypes.data, shifts, weights, out[i])
