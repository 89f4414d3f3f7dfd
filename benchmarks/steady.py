"""Steady states. Each timed call builds its network, as the peers' do."""

import numpy as np
from scipy import ndimage

import cnnsim
from benchmarks.timing import RING8, error, race_header, row, seconds, show

TOLERANCE = 1e-8


def report(work, peer, theirs, ours, errors):
    slow, fast = seconds(theirs, ours)
    row(work, peer, show(slow), show(fast), f"{slow / fast:,.0f}×", errors)


def shunting(decay):
    u = np.random.default_rng(0).uniform(1, 256, (1024, 1024))

    def ours(rtol=TOLERANCE):
        net = cnnsim.Network(cnnsim.Shunting(decay), cnnsim.Lattice(u.shape), inhibition=RING8)
        return cnnsim.settle(net, u, rtol=rtol).state

    def iterates(damping):
        """The damped one starts from the solution for a uniform field."""
        x = u if damping == 1 else (np.sqrt(decay**2 + 4 * u) - decay) / 2
        while True:
            image = u / (decay + ndimage.correlate(x, RING8))
            x = image if damping == 1 else x + damping * (image - x)
            yield x

    reference = ours(1e-11)
    for name, damping in (("eq. 4.3 in NumPy", 1), ("the same, damped", 0.8)):
        # The peer is told how many sweeps it needs, and spends nothing on testing for convergence.
        sweeps = next(k for k, x in enumerate(iterates(damping), 1) if error(x, reference) <= TOLERANCE)

        def theirs(damping=damping, sweeps=sweeps):
            return next(x for k, x in enumerate(iterates(damping), 1) if k == sweeps)

        reached = error(theirs(), reference)
        rtol = next(r for r in np.geomspace(1e-4, 1e-8, 33) if error(ours(r), reference) <= reached)
        errors = f"{reached:.1e}, {error(ours(rtol), reference):.1e} at rtol {rtol:.1g}"
        report(
            f"Steady state, 1024², a = {decay}",
            f"{name}, {sweeps} sweeps",
            theirs,
            lambda r=rtol: ours(r),
            errors,
        )


def main():
    race_header()
    shunting(1)
    shunting(0.1)
