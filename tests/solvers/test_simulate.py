import numpy as np
import pytest
from examples import PAIR, RING8, Adapting, array, chua_yang, gap, shunting
from scipy import integrate, linalg, ndimage

import cnnsim
from cnnsim import ChuaYang, Frames, Lattice, Membrane, Network, Shunting, SimulationError, simulate


def test_a_passive_membrane_charges_like_an_rc_circuit():
    run = simulate(Network(Membrane(2e-12, 1e-6, v_rest=-0.07), Lattice(1)), 1e-8, 1e-5)
    assert gap(run.state[:, 0] + 0.07, 0.01 * -np.expm1(-run.t / 2e-6)) < 1e-6


def test_a_conductance_input_pulls_towards_its_reversal_potential():
    run = simulate(Network(Membrane(1e-12, 1e-8, v_rest=-0.07, v_excite=0.01), Lattice(1)), 3e-8, 2e-4)
    assert gap(run.state[:, 0], -0.01 - 0.06 * np.exp(-run.t * 4e4)) < 1e-6


def test_a_uniform_field_follows_the_riccati_solution():
    run = simulate(array((5, 9), decay=1), 6.0, 3)
    # dx/dt = 6 - x - x² = (2 - x)(3 + x)
    assert gap(run.state[:, 2, 4], 6 * -np.expm1(-5 * run.t) / (3 + 2 * np.exp(-5 * run.t))) < 1e-6


def test_a_chua_yang_array_in_its_linear_region_follows_the_matrix_exponential(rng):
    weights, x0 = rng.uniform(-0.3, 0.3, (5, 5)), rng.uniform(-0.5, 0.5, 5)
    run = simulate(chua_yang(weights), 0, 4, x0=x0)
    assert gap(run.state, np.array([linalg.expm((weights - np.eye(5)) * t) @ x0 for t in run.t])) < 1e-6


def test_a_bistable_cell_passes_its_corner_on_time():
    run = simulate(chua_yang([[2]]), 0, 6, x0=0.1)
    exact = np.where(run.t < np.log(10), 0.1 * np.exp(run.t), 2 - 10 * np.exp(-run.t))
    assert gap(run.state[:, 0], exact) < 1e-6
    assert gap(run.output[:, 0], np.minimum(exact, 1)) < 2e-6


@pytest.mark.parametrize("boundary", ["reflect", "nearest", "wrap", 0.3])
@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ((5000,), (7,)),
        ((9, 2300), (3, 5)),
        ((150, 161), (5, 3)),
        ((3, 2), (5, 5)),
        ((900, 3), (3, 5)),
        ((30, 9, 35), (3, 5, 3)),
    ],
)
def test_kernels_are_laid_as_ndimage_correlates(shape, box, boundary, rng):
    u, kernel = rng.random(shape), rng.random(box) / np.prod(box)
    mode = {"mode": boundary} if isinstance(boundary, str) else {"mode": "constant", "cval": boundary}

    def rate(t, y):
        x = y.reshape(shape)
        return (u - (0.1 + ndimage.correlate(x, kernel, **mode)) * x).ravel()

    exact = integrate.solve_ivp(rate, (0, 1), np.zeros(u.size), rtol=1e-9, atol=1e-10, t_eval=[0.4, 1]).y.T
    run = simulate(array(shape, kernel, boundary=boundary), u, 1, t_eval=[0.4, 1])
    assert gap(run.state.reshape(2, -1), exact) < 2e-6


def test_linear_frames_give_the_ramp_response():
    run = simulate(Network(Shunting(), Lattice(1)), Frames([0, 4], [0, 4], "linear"), 4)
    assert gap(run.state[:, 0], run.t + np.expm1(-run.t)) < 1e-6


def test_a_function_input_reaches_the_feedforward_neighbours(rng):
    picture = rng.random((4, 5))
    net = Network(Shunting(feedforward=True), Lattice(picture.shape), inhibition=RING8)
    runs = [simulate(net, lambda t: picture * np.sin(t) ** 2, 6, method=m) for m in ("auto", "DOP853")]
    assert gap(runs[0].state, runs[1].state) < 1e-6


def test_a_stiff_array_turns_implicit_and_stays_accurate(rng):
    decay, u = 10 ** rng.uniform(0, 8, (24, 25)), rng.random((24, 25))
    net, times = array(u.shape, decay=decay), [1e-8, 1e-3, 1, 5]
    run = simulate(net, u * decay, 5, t_eval=times)
    assert run.stats.method.endswith("ESDIRK4")
    assert run.stats.steps < 5000
    assert gap(run.state, simulate(net, u * decay, 5, t_eval=times, method="LSODA", rtol=1e-9).state) < 1e-5


def test_a_very_long_run_ends_at_the_equilibrium():
    assert simulate(shunting(PAIR), 6, 1e12).state[-1] == pytest.approx([2, 2], rel=1e-6)


def test_the_stepper_is_a_method_of_solve_ivp():
    system = cnnsim.System(array((2, 3), decay=1), 6.0)

    def half_way(t, y):
        return y[0] - 1

    found = integrate.solve_ivp(system, (0, 3), system.y(), method=cnnsim.Tsit5, events=half_way, rtol=1e-9)
    assert found.t_events[0] == pytest.approx([np.log(8 / 3) / 5], rel=1e-7)
    assert simulate(system.net, 6.0, 9, method=cnnsim.Tsit5).state[-1] == pytest.approx(2, rel=1e-6)


def test_the_jacobian_matches_finite_differences(rng):
    system = cnnsim.System(Network(Adapting(), Lattice((2, 3), 0.5), inhibition=rng.random((3, 3))), 1.0)
    y = rng.random(12)
    columns = [(system(0, y + step) - system(0, y - step)) / 2e-6 for step in 1e-6 * np.eye(12)]
    assert gap(system.jacobian(0, y).toarray(), np.transpose(columns)) < 1e-8


def test_frames_are_time_first_and_states_last():
    run = simulate(Network(Adapting(), Lattice((2, 3))), 1, 2, x0=[0.5, 0.25])
    assert (run.state.shape, run.output.shape) == ((101, 2, 3, 2), (101, 2, 3))
    assert run.state[0, 1, 2].tolist() == [0.5, 0.25]
    assert run.t[[0, -1]].tolist() == [0, 2]


def test_default_frames_stay_within_256_megabytes():
    run = simulate(Network(Shunting(), Lattice((1500, 1500))), 1.0, 0.01)
    assert 200e6 < run.state.nbytes <= 256e6
    assert run.t[[0, -1]].tolist() == [0, 0.01]


def test_thousands_of_frames_within_one_step_are_all_written():
    run = simulate(Network(Shunting(), Lattice(1)), 1.0, 0.01, t_eval=np.linspace(0, 0.01, 30_000))
    assert gap(run.state[:, 0], -np.expm1(-run.t)) < 1e-9


@pytest.mark.parametrize("method", ["auto", "BDF"])
def test_an_all_black_image_stays_black(method):
    assert not simulate(array((4, 4), decay=0), np.zeros((4, 4)), 5, method=method).state.any()


@pytest.mark.parametrize("method", ["auto", "RK45", "BDF", "LSODA"])
def test_a_blow_up_is_reported_with_its_time(method):
    with pytest.raises(SimulationError, match=r"blows up.*t = 0\.824"):
        simulate(shunting(PAIR), -5, 2, method=method)


def test_leaving_the_activations_domain_is_an_error_not_a_nan():
    with pytest.raises(SimulationError, match="domain"):
        simulate(shunting(PAIR, activation="sqrt(x)"), -1, 5, x0=1)


def test_chatter_about_a_jump_does_not_hang():
    with pytest.raises(SimulationError, match=r"chatters|blows up"):
        simulate(shunting([[5]], activation="sign(x - 1)"), 2, 1000, x0=0.9)


def test_lsoda_on_a_large_array_is_refused_for_its_memory():
    with pytest.raises(ValueError, match=r"LSODA.*GB"):
        simulate(array((256, 256 * 8), boundary="wrap"), 1.0, 1, method="LSODA", t_eval=[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": [[1, 2, np.nan]] * 2}, r"input.*NaN at \(0, 2\)"),
        ({"input": np.inf}, "input.*inf"),
        ({"input": np.ones((3, 2))}, r"\(3, 2\) does not fit.*\(2, 3\)"),
        ({"input": 1j}, "real numbers"),
        ({"input": lambda t: np.nan if t > 0.5 else 1}, "input at t = .*NaN"),
        ({"x0": np.ones(3)}, "x0"),
        ({"t_end": 0}, "t_end.*positive"),
        ({"t_eval": [0, 2]}, "t_eval.*between"),
        ({"t_eval": [1, 0]}, "t_eval.*increase"),
        ({"rtol": 0}, "rtol"),
        ({"max_step": 1e-15}, "max_step"),
        ({"method": "euler"}, "method.*RK45"),
        ({"dtype": int}, "dtype"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        simulate(Network(ChuaYang(), Lattice((2, 3))), **{"input": 1, "t_end": 1} | options)


def test_too_many_frames_are_refused_before_the_run():
    with pytest.raises(ValueError, match=r"frames.*GB"):
        simulate(array((1000, 1000)), 1.0, 1, t_eval=np.linspace(0, 1, 10**6))


@pytest.mark.parametrize("input", [1.0, lambda t: 1.0])
def test_tsit5_runs_to_an_event_without_a_time_limit(input):
    def half_way(t, y):
        return y[0] - 0.5

    half_way.terminal = True
    system = cnnsim.System(Network(Shunting(), Lattice(2)), input)
    found = integrate.solve_ivp(system, (0, np.inf), system.y(), method=cnnsim.Tsit5, events=half_way)
    assert found.t_events[0] == pytest.approx([np.log(2)], rel=1e-5)
