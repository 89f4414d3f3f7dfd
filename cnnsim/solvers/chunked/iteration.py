"""`iterate` on a Dask array."""

from functools import partial
from typing import Any

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, tolerance
from cnnsim.parallel.chunks import Lazy
from cnnsim.solvers.chunked.blocks import Blocks, joined
from cnnsim.solvers.chunked.equilibrium import equilibrium
from cnnsim.solvers.iterate import discrete_map, require_finite, start

#: The overlap for one round of steps is at most this share of a chunk's length, or else this many cells.
_SHARE, _CELLS = 1 / 8, 16


def iterate(net: Network, input: Any, steps: int | None, *, x0: Any, rtol: float) -> Lazy:
    """Take the steps in rounds, between which the chunks exchange their edges."""
    blocks, equation = Blocks(net, input, x0, "iterate"), net.cell.equation
    couplings = zip(net.weights.values(), equation.recurrent, strict=True)
    coupled = any(weights.values.any() for weights, recurrent in couplings if recurrent)
    if steps is None and (coupled or not equation.discrete_map or len(equation.states) > 1):
        # In memory `rtol` is only estimated, so accept a bound that rounding keeps slightly above it.
        return equilibrium(blocks, tolerance(rtol), "iterate without steps", or_else=1e-8).state
    steps = 1 if steps is None else count(steps, "steps")
    cut = [(max(sizes), far) for sizes, far in zip(blocks.u.chunks, blocks.reach, strict=True) if sizes[1:]]
    most = min((int(max(_SHARE * n, _CELLS) // far) or 1 for n, far in cut if far), default=steps or 1)
    x = blocks.x0
    for done in range(0, steps or 1, most):
        now = min(most, steps - done)
        # The operating point of internal states may depend on the neighbours, as a step does.
        reach = now + (not done and net.cell.internal_states > 0)
        x = blocks.map_states(partial(_round, now, done > 0), *x, steps=reach)
    # The overlap holds wrong values, so the states are checked only after it has been trimmed.
    return blocks.unpack([v.map_blocks(partial(require_finite, steps=steps), meta=v._meta) for v in x])


def _round(steps: int, packed: bool, net: Network, u: Array, *starts: Array) -> Array:
    # States stay packed between rounds, because adding the resting value would round them.
    x = np.stack(starts).reshape(-1, net.size) if packed else start(net, u, joined(starts))
    if steps:
        iteration = discrete_map(net, x, u)
        if steps > 1:
            iteration.advance(steps - 1)
        x = iteration.x
    return x
