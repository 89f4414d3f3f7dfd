"""The end of a Chua-Yang trajectory, found without following it, where that can be proven.

Each output gets an interval. The intervals are first widened from the present outputs until no cell can
leave its own, whatever its neighbours do within theirs. They are then narrowed to where each cell must go
under the worst and the best that its neighbours can do. If all shrink to +1 or -1, the trajectory ends
there. Waves that only ever switch cells one way, as in hole filling, are decided in one pass over the array.
"""

import numpy as np

from cnnsim.model.values import Array
from cnnsim.solvers.bilinear import Bilinear
from cnnsim.solvers.compiled.cache import compiled


def applies(form: Bilinear) -> bool:
    """Whether the cells leak, add their neighbours' outputs, and clip their own."""
    return form.chua_yang and bool(form.decay.min() > 0)


def saturated_end(form: Bilinear, x: Array) -> Array | None:
    """The packed state at which the run from `x` is sure to end; None if that is still open."""
    assert form.coupling is not None
    size, matrix = form.net.size, list(form.net.weights.values())[form.coupling].entries
    if matrix.nnz >= 2**31:
        return None
    pattern = (part.astype(np.int32, copy=False).view(np.uint32) for part in (matrix.indptr, matrix.indices))
    gain, bias = (np.full(size, value / form.decay) for value in (form.gain, form.drive))
    outputs, end = np.concatenate([np.clip(x[0], -1, 1), form.clamped]), np.empty((1, size))
    return end if compiled("fates", "decide")(*pattern, matrix.data, gain, bias, outputs, end[0]) else None
