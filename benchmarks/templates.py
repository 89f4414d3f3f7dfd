"""Library templates against celnn."""

from functools import partial

import celnn
import numpy as np
from scipy import ndimage

from benchmarks.timing import header, row, seconds, show
from cnnsim import templates

SQUARE = np.ones((3, 3))


def cases(size):
    """Each template's name, input, second picture and right answer, on blobs of which some are marked."""
    rng = np.random.default_rng(0)
    black = ndimage.gaussian_filter(rng.standard_normal((size, size)), 4) > 0.01
    marks = black & (rng.random(black.shape) < 0.005)
    u = 2.0 * black - 1
    yield "edge", u, None, black & ~ndimage.binary_erosion(black, SQUARE, border_value=1)
    yield "hole-filling", u, None, ndimage.binary_fill_holes(black)
    yield "recall", u, 2.0 * marks - 1, ndimage.binary_propagation(marks, SQUARE, black)


def peer(template, u, x0):
    kernels = (
        np.pad(k, [((3 - n) // 2,) * 2 for n in k.shape]) for k in (template.feedback, template.control)
    )
    fixed = not isinstance(template.boundary, str)
    boundary = {"boundary_value": float(template.boundary)} if fixed else {"boundary": template.boundary}
    start = np.full(u.shape, template.start(u, x0))
    return partial(celnn.CellularNetwork, u, start, *kernels, template.bias, **boundary)


def main():
    header("Template", "Cells", "celnn's steps", "celnn", "cnnsim", "Ratio")
    for size in (64, 512):
        for name, u, x0, right in cases(size):
            template = templates.load(name)
            build, ours = peer(template, u, x0), partial(templates.apply, template, u, x0)
            # Euler steps of 1, the longest that celnn takes without a warning, and no more than it needs.
            net, steps = build(), 1
            while ((net.run(celnn.SimulationConfig(t_end=1, dt=1)).output > 0) != right).any():
                steps += 1

            def theirs(build=build, steps=steps):
                return build().run(celnn.SimulationConfig(t_end=steps, dt=1)).output

            assert np.array_equal(theirs() > 0, right)
            assert np.array_equal(ours() > 0, right)
            slow, fast = seconds(theirs, ours)
            row(f"`{name}`", f"{size}²", steps, show(slow), show(fast), f"{slow / fast:.0f}×")
