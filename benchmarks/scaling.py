"""How the 3×3 shunting transient scales with cells, threads and precision, beside the machine's limit."""

import tracemalloc

import numba
import numpy as np

import cnnsim
from benchmarks.timing import RING8, header, row, seconds
from cnnsim import memory


@numba.njit(fastmath=True)
def bare_stencil(north, centre, south, u, out, repeat):
    """The cell's equation and nothing else, on rows that never leave the first-level cache."""
    for _ in range(repeat):
        for i in range(len(out)):
            total = north[i] + north[i + 1] + north[i + 2] + centre[i] + centre[i + 2]
            out[i] = u[i] - (0.1 + 0.125 * (total + south[i] + south[i + 1] + south[i + 2])) * centre[i + 1]


def main():
    rng = np.random.default_rng(0)
    header(
        "Cells",
        "ns per cell evaluation, 1 thread",
        "2 threads",
        "Gain",
        "float32, 2 threads",
        "Bytes per cell",
    )
    for side in (256, 512, 1024, 2048, 4096):
        u = rng.random((side, side))
        net = cnnsim.Network(cnnsim.Shunting(0.1), cnnsim.Lattice(u.shape), inhibition=RING8)

        def run(threads, dtype=np.float64, net=net, u=u):
            with cnnsim.threads(threads):
                return cnnsim.simulate(net, u, 5, t_eval=[5], dtype=dtype)

        counts = [run(2, dtype).stats.evaluations * u.size for dtype in (np.float64, np.float64, np.float32)]
        times = seconds(lambda: run(1), lambda: run(2), lambda: run(2, np.float32))
        one, two, single = (1e9 * time / count for time, count in zip(times, counts, strict=True))
        memory.release()
        tracemalloc.start()
        run(2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(
            f"{side}²",
            f"{one:.2f}",
            f"{two:.2f}",
            f"{one / two:.2f}×",
            f"{single:.2f}",
            f"{peak / u.size:.0f}",
        )

    rows, out = rng.random((4, 514)), np.empty(512)
    bare_stencil(*rows, out, 1)
    (limit,) = seconds(lambda: bare_stencil(*rows, out, 10_000))
    source = rng.random(2**25)
    target = source.copy()
    (copying,) = seconds(lambda: np.copyto(target, source))
    print(f"\nThe bare equation, in cache, takes one core {limit * 1e5 / 512:.2f} ns per cell.")
    print(f"It copies memory at {2 * source.nbytes / copying / 1e9:.0f} GB/s, read plus written.")
