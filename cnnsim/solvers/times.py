"""Which frames a run keeps."""

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import memory
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite

_DEFAULT_FRAMES = 101
_DEFAULT_BYTES = 256e6


def frame_times(net: Network, t_end: float, t_eval: ArrayLike | None) -> Array:
    """The checked `t_eval`; by default up to 101 even frames within 256 MB, and always both ends."""
    frame_bytes = 8 * net.size * len(net.cell.states)
    if t_eval is None:
        times = np.linspace(0, t_end, max(2, min(_DEFAULT_FRAMES, int(_DEFAULT_BYTES // frame_bytes))))
    else:
        times = np.array(finite(t_eval, "t_eval"), ndmin=1)
        if times.ndim != 1 or not times.size or (times.size > 1 and (times[1:] <= times[:-1]).any()):
            raise ValueError(f"t_eval: expected times that increase, got {times}")
        # np.arange and np.logspace can pass their end by a rounding.
        if times[0] < 0 or times[-1] > t_end * (1 + 1e-12):
            raise ValueError(
                f"t_eval: must lie between 0 and t_end = {t_end:g}, got {times[0]:g} to {times[-1]:g}"
            )
        times[-1] = min(times[-1], t_end)
    memory.require(frame_bytes * times.size, f"keeping {times.size} frames", "pass fewer times as t_eval")
    return times
