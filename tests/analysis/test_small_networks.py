import itertools
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pytest
from examples import CYCLE, ONE_WAY_RING, PAIR, Adapting, array, chua_yang, shunting

import cnnsim
from cnnsim import analysis

approx = pytest.approx
BISTABLE = shunting(PAIR, activation="x**2")
RING = shunting(ONE_WAY_RING, activation="x**4")
# x (1 + y²) = y (1 + x²) = 10 has x = y = 2, or x y = 1 and x + y = 10.
LOW, HIGH = 5 - np.sqrt(24), 5 + np.sqrt(24)
THREE = np.array([[LOW, HIGH], [2, 2], [HIGH, LOW]])


@dataclass(frozen=True)
class Hopf(cnnsim.Cell):
    """Its radius obeys dr/dt = growth r - cubic r³."""

    growth: float = 1.0
    cubic: float = 1.0

    states = ("v", "w")

    def rate(self, v, w):
        gain = self.growth - self.cubic * (v**2 + w**2)
        return gain * v - w, gain * w + v


def single(cell):
    return cnnsim.Network(cell, cnnsim.Lattice(1))


def kinds(found):
    return [point.stability for point in found]


def test_two_square_law_cells_have_two_stable_states_and_a_saddle():
    found = analysis.equilibria(BISTABLE, 10)
    assert found.states == approx(THREE, rel=1e-10)
    assert kinds(found) == ["stable", "unstable", "stable"]
    assert found[1].eigenvalues == approx([3, -13])
    assert found.well_sampled
    assert not len(found.continuum)


def test_picofarads_and_nanoamperes_give_the_same_picture():
    net, current = cnnsim.to_membrane(
        BISTABLE, 10, capacitance=1e-12, time_unit=1e-6, v_scale=1e-3, v_rest=0.9
    )
    found = analysis.basins(net, current, resolution=12)
    assert (found.equilibria.states - 0.9) / 1e-3 == approx(THREE, rel=1e-9)
    assert found.equilibria[1].eigenvalues == approx([3e6, -13e6])
    assert np.array_equal(found.labels, 1 + np.sign(found.x - found.y[:, None]))


@pytest.mark.parametrize("size", [2, 3, 4])
def test_every_linear_region_of_a_chua_yang_network_is_found(size, rng):
    weights, bias = 2.5 * np.eye(size) + rng.uniform(-0.5, 0.5, (size, size)), 0.2
    expected = []
    for region in map(np.array, itertools.product([-1, 0, 1], repeat=size)):
        x = np.linalg.solve(np.eye(size) - weights * (region == 0), weights @ region + bias)
        if np.array_equal(np.sign(x) * (abs(x) > 1), region):
            expected.append((x.tolist(), "stable" if region.all() else "unstable"))
    states, stabilities = zip(*sorted(expected), strict=True)
    found = analysis.equilibria(chua_yang(weights, bias), 0)
    assert len(found) >= 9
    assert found.states == approx(np.array(states))
    assert kinds(found) == list(stabilities)


def test_an_incomplete_search_says_so_and_still_finds_stable_points():
    found = analysis.equilibria(chua_yang(2 * np.eye(20)), 0, starts=60)
    assert "may find more" in repr(found)
    assert len(found.stable) >= 15


@pytest.mark.parametrize(
    ("net", "input", "holds"),
    [
        (shunting(PAIR, decay=0), 5, lambda x: x.prod(axis=1) == approx(5)),
        (chua_yang([[1]]), 0, lambda x: (x.min(), x.max()) == approx((-1, 1))),
        (chua_yang(np.eye(2)), 0, lambda x: abs(x).max() == approx(1)),
        (chua_yang(PAIR), 0, lambda x: x[:, 0] == approx(x[:, 1])),
    ],
    ids=["hyperbola", "segment", "square", "diagonal"],
)
def test_a_continuum_is_not_many_isolated_points(net, input, holds):
    found = analysis.equilibria(net, input)
    assert len(found) == 0
    assert len(found.continuum) > 20
    assert holds(found.continuum)


@pytest.mark.parametrize(
    ("net", "input", "states", "stabilities"),
    [
        (BISTABLE, 2, [1, 1], ["undecided"]),
        (chua_yang([[2]], bias=1), 0, [-1, 3], ["undecided", "stable"]),
        (shunting(PAIR), -5, [], []),
        (shunting(PAIR, decay=0), [5, 6], [], []),
        (shunting(PAIR, decay=1e-3), 0, [0, 0], ["stable"]),
        (single(Hopf(0.0)), 0, [0, 0], ["undecided"]),
    ],
    ids=["triple root", "corner", "blow-up", "escape", "no input", "centre"],
)
def test_degenerate_cases(net, input, states, stabilities):
    found = analysis.equilibria(net, input)
    assert found.states.ravel() == approx(states, abs=1e-4)
    assert kinds(found) == stabilities
    assert not len(found.continuum)


def test_span_reaches_the_root_with_negative_conductance():
    roots = (-1 + np.array([-1, 1]) * np.sqrt(21)) / 2
    assert analysis.equilibria(shunting(PAIR), 5).states[:, 0] == approx(roots[1:])
    assert analysis.equilibria(shunting(PAIR), 5, span=(-9, 9)).states[:, 0] == approx(roots)


def test_basins_agree_with_settle_on_a_slice():
    net, x0 = chua_yang([[2, -0.6, 0.5], [0.3, 1.5, 0], [0.4, 0, 2]], bias=0.13), [0, -0.4, 0]
    found = analysis.basins(net, 0, states=(2, 0), limits=[(-2, 2), (-1, 1.5)], x0=x0, resolution=5)
    assert len(found.shares) >= 4
    for (i, j), label in np.ndenumerate(found.labels):
        end = cnnsim.settle(net, 0, x0=[found.y[i], -0.4, found.x[j]]).state
        assert found.equilibria[label].state == approx(end)


def test_a_slow_second_state_still_arrives():
    assert analysis.basins(single(Adapting(1e-3)), 1, resolution=3).shares == {0: 1}


def test_starts_outside_an_unstable_cycle_diverge():
    found = analysis.basins(single(Hopf(-1.0, -1.0)), 0, limits=(-2, 2), resolution=20)
    assert np.array_equal(found.labels, np.where(np.hypot(found.x, found.y[:, None]) < 1, 0, found.DIVERGES))


def test_starts_that_reach_no_isolated_equilibrium():
    assert analysis.basins(chua_yang(CYCLE), 0, resolution=4).shares == {analysis.Basins.UNSETTLED: 1}
    assert analysis.basins(shunting(PAIR, decay=0), 5, resolution=4).shares == {analysis.Basins.ELSEWHERE: 1}


# The pair splits where u² w = 4 a³.
@pytest.mark.parametrize(
    ("input", "parameter", "values", "change"),
    [(7, "input", (1, 3), 2), (4, "inhibition", (0.1, 0.5), 0.25), (4, "decay", (1, 2), 4 ** (1 / 3))],
)
def test_the_pitchfork_of_two_square_law_cells(input, parameter, values, change):
    found = analysis.bifurcation(BISTABLE, input, parameter, np.linspace(*values, 5))
    assert found.changes == approx([change], abs=np.ptp(values) / 400)
    assert len(found.branches) == 3
    assert all(len(set(np.sign(np.diff(b.states).round(3)).ravel()) - {0}) <= 1 for b in found.branches)
    assert np.isnan(found.swing).all()


def test_an_input_that_changes_sign_shows_only_the_fold():
    # x (1 + x) = u has roots from u = -1/4 on.
    found = analysis.bifurcation(shunting(PAIR), 1, "input", np.linspace(-1, 1, 4))
    assert found.changes == approx([-0.25], abs=0.007)


def test_the_hopf_point_of_the_ring():
    # The complex pair has the real part x⁴ - 1, which vanishes at u = x + x⁵ = 2.
    found = analysis.bifurcation(RING, 1, "input", [1, 1.8, 2.5, 10])
    assert found.changes == approx([2], abs=0.007)
    assert np.isnan(found.swing[:2]).all()
    assert found.swing[-1, :, 0] == approx([0.241, 2.602], abs=1e-3)
    assert found.equilibria[-1].states == approx(np.full((1, 3), 1.533), abs=1e-3)


def test_the_swing_is_the_radius_of_the_cycle():
    growth = np.array([0.003, 0.1, 4])
    assert analysis.bifurcation(single(Hopf()), 0, "growth", growth).swing[:, 1, 0] == approx(
        growth**0.5, rel=0.01
    )
    assert np.isnan(analysis.bifurcation(single(Hopf(cubic=0.0)), 0, "growth", growth).swing).all()


def test_figures_show_what_was_found():
    def legend(figure):
        (box,) = figure.legends or [figure.axes[0].get_legend()]
        return {text.get_text() for text in box.get_texts()}

    wells = analysis.phase_portrait(BISTABLE, 10, resolution=15)
    assert {"stable", "unstable", "to equilibrium 0", "to equilibrium 2"} <= legend(wells)
    cycle = analysis.phase_portrait(chua_yang(CYCLE), 0, resolution=6)
    assert legend(cycle) == {"unstable", "oscillation", "flow", "does not settle"}
    assert (len(wells.axes), len(cycle.axes)) == (2, 1)
    diagram = analysis.bifurcation(RING, 1, "input", [1, 4]).plot()
    assert legend(diagram) == {"stable", "not stable", "oscillation", "bifurcation"}
    plt.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.equilibria(array((512, 512)), 1), "262,144 states.*at most 32"),
        (lambda: analysis.equilibria(BISTABLE, 1, span=(2, 1)), "low < high"),
        (lambda: analysis.basins(BISTABLE, 1, states=(0, 2)), "0 to 1, got 2"),
        (lambda: analysis.basins(BISTABLE, 1, states=(1, 1)), "two different"),
        (lambda: analysis.bifurcation(BISTABLE, 1, "leak", [1, 2]), "none of input, inhibition, decay"),
        (lambda: analysis.bifurcation(BISTABLE, 1, "decay", [2, 1]), "increase"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
