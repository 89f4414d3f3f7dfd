import numpy as np
import pytest
from examples import CHAOS, CYCLE, ONE_WAY_RING, PAIR, RING4, RING8, array, chua_yang, gap, shunting
from scipy import ndimage

import cnnsim
from cnnsim import ChuaYang, Frames, Lattice, Membrane, Network, NotSettled, Shunting, settle, simulate


@pytest.mark.parametrize("decay", [1, 0.1, 1e-9, 0])
def test_a_uniform_field_rests_at_the_root_of_its_quadratic(decay):
    rest = settle(array((6, 7), decay=decay), 5.0)
    assert rest.state == pytest.approx((np.sqrt(decay**2 + 20) - decay) / 2, rel=1e-8)
    assert rest.residual < 1e-7


@pytest.mark.parametrize("kernel", [RING8, RING4, [[0, 0, 0], [1, 0, 0], [0, 0, 0]]])
def test_every_cell_is_within_the_error_bound_and_black_ones_are_zero(kernel, rng):
    u = rng.uniform(0, 256, (40, 50)) * (rng.random((40, 50)) < 0.9) * 10 ** rng.uniform(-6, 0, (40, 50))
    exact = u.copy()
    for _ in range(4000):
        exact = 0.3 * exact + 0.7 * u / (0.1 + ndimage.correlate(exact, kernel))
    rest = settle(array(u.shape, kernel), u)
    assert rest.error_bound <= 1e-8
    assert rest.state[u > 0] == pytest.approx(exact[u > 0], rel=rest.error_bound, abs=0)
    assert not rest.state[u == 0].any()


def test_an_all_black_image_rests_at_zero():
    rest = settle(array((3, 3)), 0)
    assert not rest.state.any()
    assert rest.residual == 0


def test_a_feedforward_array_rests_at_equation_4_5(rng):
    u = rng.random((120, 130))
    net = Network(Shunting(0.2, feedforward=True), Lattice(u.shape), inhibition=RING8)
    assert gap(settle(net, u).state, u / (0.2 + ndimage.correlate(u, RING8))) < 1e-14


def test_a_conductance_driven_membrane_has_a_proven_bound():
    cell = Membrane(leak=1e-8, v_rest=-0.07, v_excite=0.0, v_scale=0.035)
    rest = settle(Network(cell, Lattice(3), inhibition=[1e-8, 0, 1e-8]), 3e-8)
    # With x = (V + 0.07) / 0.035: 3 (2 - x) = x + 2 x², so x = 1.
    assert rest.state == pytest.approx(-0.035, rel=1e-8)
    assert rest.error_bound <= 1e-8


@pytest.mark.parametrize(("x0", "winner"), [([3, 0.1], 0), ([0.1, 3], 1), ([1e-7, 0], 0), ([2, 2 + 1e-9], 1)])
def test_a_bistable_pair_ends_where_its_start_leads(x0, winner):
    rest = settle(shunting(PAIR, activation="x**2"), 10, x0=x0)
    assert rest.state[[winner, 1 - winner]] == pytest.approx([5 + np.sqrt(24), 5 - np.sqrt(24)], rel=1e-8)
    assert rest.error_bound is None


def test_a_symmetric_start_on_a_saddle_is_refused_unless_allowed():
    net = shunting(PAIR, activation="x**2")
    with pytest.raises(NotSettled, match="unstable") as caught:
        settle(net, 10)
    assert caught.value.reason == "unstable"
    assert settle(net, 10, allow_unstable=True).state == pytest.approx([2, 2], rel=1e-8)


def test_a_large_asymmetric_array_is_not_left_on_its_saddle():
    kernel = [[0.1, 0.3, 0], [-0.2, 2, 0.1], [0.1, 0, 0.2]]
    with pytest.raises(NotSettled, match="unstable"):
        settle(Network(ChuaYang(), Lattice((45, 45)), feedback=kernel), 0)


def test_on_a_curve_of_equilibria_the_conserved_quantity_picks_the_point():
    # x1 - x2 is conserved, and x1 x2 = 5 at rest.
    assert settle(shunting(PAIR, decay=0), 5, x0=[4.5, 0.5]).state == pytest.approx([5, 1], rel=1e-6)


def test_a_slow_cell_beside_a_fast_one_is_waited_for():
    net = Network(Shunting([1, 1e-8], "x**2"), Lattice(2))
    assert settle(net, [1, 1e-8]).state == pytest.approx([1, 1], rel=1e-8)


def test_a_multistable_array_ends_where_its_trajectory_does(rng):
    net = Network(ChuaYang(0.1), Lattice((20, 23)), feedback=[[0, -0.4, 0], [0.5, 2, 0.5], [0, -0.4, 0]])
    x0 = rng.uniform(-0.5, 0.5, net.shape)
    assert gap(settle(net, 0, x0=x0).state, simulate(net, 0, 300, x0=x0, rtol=1e-9).state[-1]) < 1e-7


@pytest.mark.parametrize(
    ("net", "u", "x0", "reason"),
    [
        (shunting(ONE_WAY_RING, activation="x**4"), 10, [1, 2, 3], "oscillates"),
        (chua_yang(CYCLE), 0, 0.1, "oscillates"),
        (chua_yang(CHAOS), 0, 0.1, "oscillates"),
        (shunting(PAIR), -5, None, "diverges"),
        (shunting(PAIR, decay=0), [5, 6], None, "diverges"),
        (shunting([[0]], decay=0), 1, None, "diverges"),
    ],
)
def test_a_network_that_never_settles_says_why(net, u, x0, reason):
    with pytest.raises(NotSettled, match=reason) as caught:
        settle(net, u, x0=x0)
    assert caught.value.reason == reason


def test_a_weakly_damped_oscillation_is_not_called_oscillating():
    assert np.abs(settle(chua_yang([[0.998, -1], [1, 0.998]]), 0, x0=0.1).state).max() < 1e-9


def test_a_time_limit_reports_slow():
    with pytest.raises(NotSettled, match="slow") as caught:
        settle(shunting(PAIR, activation="x**2"), 10, x0=[3, 0.1], t_max=1)
    assert caught.value.reason == "slow"


def test_a_varying_input_has_no_steady_state():
    with pytest.raises(ValueError, match="constant input"):
        settle(array((2, 2)), Frames([0, 1], [0, 1]))


def test_a_fast_cell_does_not_hide_a_saddle():
    net = shunting(np.pad(PAIR, (0, 1)), [1, 1, 1e8], "x**2")
    assert settle(net, [10, 10, 1], x0=[1e-4, 0, 0]).state[0] == pytest.approx(5 + np.sqrt(24))
    with pytest.raises(NotSettled, match="unstable"):
        settle(net, [10, 10, 1])


def test_a_bright_cell_does_not_hide_an_oscillation():
    with pytest.raises(NotSettled, match="oscillates"):
        settle(shunting(np.pad(ONE_WAY_RING, (0, 1)), activation="x**4"), [10, 10, 10, 1e5], x0=[1, 2, 3, 0])


def test_a_time_limit_is_waited_out_before_a_verdict():
    assert np.abs(settle(chua_yang([[1 - 2e-4, -1], [1, 1 - 2e-4]]), 0, x0=0.5, t_max=1e8).state).max() < 1e-9
    with pytest.raises(NotSettled, match="oscillates"):
        settle(chua_yang(CYCLE), 0, x0=0.1, t_max=3000)


def test_without_patience_a_swinging_array_is_given_up_sooner(rng):
    net = Network(ChuaYang(), Lattice((24, 24), "wrap"), feedback=[[-2, 1.1, 2]], control=[[0.1]])
    with pytest.raises(NotSettled, match="oscillates: its swing has not shrunk") as stop:
        settle(net, rng.uniform(-1, 1, net.shape), t_max=1e6, patient=False)
    assert float(str(stop.value).split(" and ")[1].partition(";")[0]) < 1000


def test_without_patience_a_train_of_waves_still_reaches_the_border(rng):
    # The connected-component detector leaves one black pixel for each black stretch of a row.
    black = rng.random((4, 200)) < 0.5
    net = Network(ChuaYang(), Lattice(black.shape, boundary=-1), feedback=[[1, 2, -1]])
    end = settle(net, 0, x0=2.0 * black - 1, patient=False, path_rtol=3e-4).output
    assert ((end > 0).sum(axis=1) == [ndimage.label(row)[1] for row in black]).all()


def test_a_start_that_is_at_rest_needs_no_time():
    assert not settle(array(5, [1, 0, 1], decay=0), 0, t_max=80).state.any()


def test_weak_feedback_settles_on_the_solution_of_its_linear_system(rng):
    net = cnnsim.Network(
        cnnsim.ChuaYang(), Lattice((9, 8)), feedback=rng.uniform(-0.1, 0.1, (3, 3)), control=1
    )
    u = rng.uniform(-0.1, 0.1, net.shape)
    exact = np.linalg.solve(np.eye(net.size) - net.matrix("feedback"), u.ravel())
    assert settle(net, u, x0=5).state.ravel() == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize(("t_max", "advice"), [(0.5, "later t_max"), (1, "jump in its equation; smooth it")])
def test_more_time_is_advised_only_until_a_jump_traps_the_cell(t_max, advice):
    # x = 2 (1 - exp(-t)) reaches the jump at t = ln 2, and is thrown back from the other side.
    with pytest.raises(NotSettled, match=advice):
        settle(Network(Shunting(1.0, "sign(x - 1) + 1"), Lattice(1), inhibition=1), 2.0, t_max=t_max)
