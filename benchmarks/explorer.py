"""The time from a move of the explorer's controls to the encoded pictures, and to the finished verdict."""

import statistics
import time

import numpy as np

import cnnsim
from benchmarks.timing import RING8, header, row, show


def cases():
    image, grid = cnnsim.sample_image()[120:184, 220:284], cnnsim.Lattice((64, 64))
    shunting = cnnsim.Network(cnnsim.Shunting(decay=0.1), grid, inhibition=RING8)
    yield "Shunting, 64²", shunting, image, None
    yield "Shunting with f = x², 64²", shunting.replace(activation="x**2"), 10 * image, None
    yield "Membrane, 64²", *cnnsim.to_membrane(shunting, image), None
    feedback = [[0, 1, 0], [1, 2, 1], [0, 1, 0]]
    yield "Chua-Yang, 64²", cnnsim.Network(cnnsim.ChuaYang(), grid, feedback=feedback), 0, 1 - 2 * image
    ring = cnnsim.Network.from_matrices(cnnsim.Shunting(1, "x**4"), inhibition=np.roll(np.eye(3), 1, axis=0))
    yield "Oscillating ring of 3", ring, 10, [1, 2, 3]


def moves(explorer, control, values):
    """For each move, the time until the run's three pictures are drawn, and until all work is done."""
    start, times, drawn = control.value, [], []
    picture = explorer.display.pictures["lyapunov"]
    picture.observe(stamp := lambda _: drawn.append(time.perf_counter()), "_dom_classes")
    for value in values:
        if value != control.value:
            begin = time.perf_counter()
            control.value = value
            end = time.perf_counter()
            times.append((drawn[-1] - begin if drawn and drawn[-1] > begin else end - begin, end - begin))
    picture.unobserve(stamp, "_dom_classes")
    control.value = start
    return np.array(times)


def summary(times):
    return f"{show(statistics.median(times))}, {show(max(times))}"


def main():
    medians = ["Pictures: median, worst", "Verdict: median, worst"]
    header("Network", "Opening", *medians, "Activation, worst", "Time slider, median")
    for name, net, input, x0 in cases():
        begin = time.perf_counter()
        controls = dict((explorer := cnnsim.explore(net, input, x0)).controls)
        opening, clock, choice = (
            time.perf_counter() - begin,
            controls.pop("time"),
            controls.pop("activation", None),
        )
        slides = np.vstack([moves(explorer, s, np.linspace(s.min, s.max, 11)) for s in controls.values()])
        row(
            name,
            show(opening),
            *map(summary, slides.T),
            show(moves(explorer, choice, choice.options)[:, 0].max()) if choice else "",
            show(statistics.median(moves(explorer, clock, np.linspace(0, clock.max, 11))[:, 1])),
        )


if __name__ == "__main__":
    main()
