"""The boundary F-measure, which gives no credit for thick edges (Martin, Fowlkes and Malik 2004)."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow
from scipy.spatial import KDTree

from cnnsim.metrics.pixel_scores import edge_map
from cnnsim.model.values import Array, number

MAX_TOLERANCE = 20


class Match(NamedTuple):
    """The numbers of pixels in the thinned `found` and `true` maps, and how many of them were `paired`."""

    paired: int
    found: int
    true: int

    @property
    def precision(self) -> float:
        """The share of the pixels found that are paired."""
        return self.paired / self.found if self.found else 1.0

    @property
    def recall(self) -> float:
        """The share of the true pixels that are paired."""
        return self.paired / self.true if self.true else 1.0

    @property
    def f_measure(self) -> float:
        """The harmonic mean of `precision` and `recall`."""
        return 2 * self.paired / (self.found + self.true) if self.found + self.true else 1.0


def match_boundaries(found: ArrayLike, truth: ArrayLike, *, tolerance: float = 2.0) -> Match:
    """Thin both Boolean maps, then pair as many pixels as possible, one to one within `tolerance` pixels."""
    found, truth = edge_map(found, "found"), edge_map(truth, "truth")
    if found.shape != truth.shape or found.ndim > 2:
        raise ValueError(
            f"found and truth must be 1-D or 2-D maps of one shape, got {found.shape} and {truth.shape}"
        )
    if not 0 <= (tolerance := number(tolerance, "tolerance")) <= MAX_TOLERANCE:
        raise ValueError(f"tolerance: expected 0 to {MAX_TOLERANCE} pixels, got {tolerance:g}")
    found_pixels, true_pixels = (thinned(m) if m.ndim == 2 else np.argwhere(m) for m in (found, truth))
    pairs = KDTree(found_pixels).sparse_distance_matrix(KDTree(true_pixels), tolerance, output_type="ndarray")
    # Use a maximum flow, because maximum_bipartite_matching can take hours on long chains of edge pixels.
    n, m = len(found_pixels), len(true_pixels)
    source, sink = n + m, n + m + 1
    tails = np.concatenate([np.full(n, source), pairs["i"], n + np.arange(m)], dtype=np.int32)
    heads = np.concatenate([np.arange(n), n + pairs["j"], np.full(m, sink)], dtype=np.int32)
    graph = csr_array((np.ones_like(tails), (tails, heads)), (sink + 1, sink + 1))
    return Match(int(maximum_flow(graph, source, sink).flow_value), n, m)


def f_measure(found: ArrayLike, truth: ArrayLike, *, tolerance: float = 2.0) -> float:
    """The harmonic mean of the precision and recall of `match_boundaries`, from 0 to 1."""
    return match_boundaries(found, truth, tolerance=tolerance).f_measure


#: The eight neighbours, anticlockwise from the east.
_NEIGHBOURS = np.array([(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)])
_BITS = 1 << np.arange(8, dtype=np.uint8)


def _removable(turn: int) -> Array:
    """For each 8-bit pattern of neighbours, whether the pass from direction `turn` removes the pixel."""
    around = np.roll(np.arange(256) >> np.arange(8)[:, None] & 1, -turn, axis=0)
    sides, corners, next_sides = around[::2], around[1::2], np.roll(around[::2], -1, axis=0)
    branches = ((corners | next_sides) > sides).sum(axis=0)
    thickness = np.minimum((sides | corners).sum(axis=0), (corners | next_sides).sum(axis=0))
    protected = around[0] & (around[1] | around[2] | 1 - around[7])
    return np.asarray((branches == 1) & np.isin(thickness, (2, 3)) & (protected == 0))


_PASSES = _removable(0), _removable(4)


def thinned(marks: Array) -> Array:
    """The rows and columns of the pixels that are left after thinning (Guo and Hall 1989, algorithm A1).

    The result equals that of scikit-image's ``thin``. That filters the whole image in each pass, which
    quadruples the time of `compare`; this visits only the marked pixels.
    """
    width, flat = marks.shape[1] + 2, np.pad(marks, 1).astype(np.uint8).ravel()
    cells, offsets, idle = np.flatnonzero(flat), _NEIGHBOURS @ [[width], [1]], 0
    passes = itertools.cycle(_PASSES)
    while idle < len(_PASSES):
        removed = next(passes).take(np.einsum("ij,i->j", flat.take(cells + offsets), _BITS))
        flat[cells[removed]] = 0
        cells, idle = cells[~removed], 0 if removed.any() else idle + 1
    return np.column_stack([cells // width - 1, cells % width - 1])
