"""Sums up a shunting iterate in one pass over its arrays."""

import numpy as np

from cnnsim.backends.cpu.lines import magnitude
from cnnsim.model.values import Array


def imbalance(x: Array, image: Array, drive: Array) -> tuple[float, float, bool]:
    """The largest |dx/dt|, which is ``drive * (1 - x / image)``; the largest drive; whether any x < 0."""
    speed = largest = negative = 0
    for i in range(len(x)):
        speed = max(speed, magnitude(drive[i] * (1 - x[i] / image[i]) if image[i] else 0.0))
        largest = max(largest, magnitude(drive[i]))
        negative |= x[i] < 0
    return np.int64(speed).view(np.float64), np.int64(largest).view(np.float64), negative != 0
