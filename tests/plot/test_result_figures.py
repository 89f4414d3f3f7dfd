import io

import matplotlib.pyplot as plt
import numpy as np
import pytest

from cnnsim.plot.runs import run_figure, state_figure

T = np.linspace(0, 2e-6, 5)


@pytest.fixture(autouse=True)
def _headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("shape", "layout", "states"),
    [((1,), (1,), "v"), ((9000,), (9000,), "v"), ((12,), (3, 4), "v"), ((3, 4, 5), (3, 4, 5), "vw")],
)
def test_each_waveform_is_that_of_the_cell_it_names_in_engineering_units(shape, layout, states):
    state = np.random.default_rng(0).uniform(0.01, 0.05, (5, *shape, len(states)))
    given = state if states[1:] else state[..., 0]
    figure = run_figure(T, given, shape=shape, states=tuple(states), physical=True, layout=layout)
    figure.savefig(io.BytesIO(), dpi=30)
    axes = figure.axes[-1]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("time (µs)", f"{states[-1]} (mV)")
    assert axes.lines
    for line in axes.lines:
        cell = [int(n) for n in line.get_label().strip("()").split(",")]
        np.testing.assert_allclose(line.get_ydata(), 1e3 * state[..., -1].reshape(5, *layout)[:, *cell])


def test_a_huge_map_is_averaged_but_keeps_its_coordinates_and_range():
    state = np.zeros((2048, 3000))
    state[1, 1] = 1
    figure = state_figure(state, shape=state.shape, states=("x",), physical=False, layout=state.shape)
    (image,) = figure.axes[0].images
    assert image.get_array().shape == (1024, 1024)
    assert image.get_array()[0, 0] == 0.25
    assert (list(image.get_extent()), image.get_clim()) == ([-0.5, 2999.5, 2047.5, -0.5], (0, 1))


def test_a_figure_stays_open_until_a_notebook_has_shown_it(monkeypatch):
    figure = state_figure(np.zeros(3), shape=(3,), states=("v",), physical=True, layout=(3,))
    assert plt.get_fignums() == [figure.number]
    monkeypatch.setattr(plt, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure._repr_html_()
    assert not plt.get_fignums()
