"""The time from a move of the explorer's controls to the encoded picture."""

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


def moves(control, values):
    """The time that each move takes; the control ends where it began."""
    start, times = control.value, []
    for value in values:
        if value != control.value:
            begin = time.perf_counter()
            control.value = value
            times.append(time.perf_counter() - begin)
    control.value = start
    return times


def main():
    header(
        "Network", "Opening", "Slider, median", "Slider, worst", "Activation, worst", "Time slider, median"
    )
    for name, net, input, x0 in cases():
        begin = time.perf_counter()
        controls = dict(cnnsim.explore(net, input, x0).controls)
        opening, clock, choice = (
            time.perf_counter() - begin,
            controls.pop("time"),
            controls.pop("activation", None),
        )
        slides = [
            t for slider in controls.values() for t in moves(slider, np.linspace(slider.min, slider.max, 11))
        ]
        row(
            name,
            show(opening),
            show(statistics.median(slides)),
            show(max(slides)),
            show(max(moves(choice, choice.options))) if choice else "",
            show(statistics.median(moves(clock, np.linspace(0, clock.max, 11)))),
        )


if __name__ == "__main__":
    main()
