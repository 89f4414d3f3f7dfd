import numpy as np
import pytest
from examples import Kuramoto
from scipy import optimize

import cnnsim
from cnnsim import Lattice, Network, NotSettled, analysis, hardware, settle, simulate
from cnnsim.analysis import stability


def pair(strength, **options):
    weights = strength * (1 - np.eye(2))
    return Network.from_matrices(Kuramoto(), sines=weights, cosines=weights, **options)


def test_two_oscillators_lock_at_their_mean_frequency():
    # The difference obeys dφ/dt = 0.6 - sin φ.
    report = stability(pair(0.5), [1.0, 1.6])
    assert (report.verdict, report.oscillation) == ("phase-locked", None)
    assert report.frequency == pytest.approx(1.3, rel=1e-9)
    assert report.phases == pytest.approx([0, np.arcsin(0.6)], abs=1e-8)
    assert "abscissa is -0.8" in report.reason
    with pytest.raises(NotSettled, match=r"phase-locked.* 1\.3;"):
        settle(pair(0.5), [1.0, 1.6])


@pytest.mark.parametrize("turns", [0, 1000])
def test_opposite_frequencies_rest_about_their_mean_phase(turns):
    x0 = [0.2 + 2 * np.pi * turns, 0.4 - 2 * np.pi * turns]
    report = stability(pair(0.5), [-0.3, 0.3], x0=x0)
    assert (report.verdict, report.frequency) == ("locally stable", 0)
    assert report.equilibrium == pytest.approx(0.3 + np.arcsin(0.6) * np.array([-0.5, 0.5]), abs=1e-8)


@pytest.mark.parametrize("detuning", [1.001, 1.25, 30])
def test_unlocked_oscillators_beat(detuning):
    report = stability(pair(0.5), [5, 5 + detuning])
    assert (report.verdict, report.frequency) == ("oscillating", None)
    assert report.oscillation.period == pytest.approx(2 * np.pi / np.sqrt(detuning**2 - 1), rel=1e-6)
    assert report.oscillation.equilibrium is None


@pytest.mark.parametrize("frequency", [0, 1])
def test_oscillators_that_repel_are_unstable_in_phase(frequency):
    assert stability(pair(-0.5), frequency).verdict == "unstable"
    assert stability(pair(0), frequency).verdict == "undecided"
    assert abs(stability(pair(-0.5), frequency, x0=[0, 0.1]).phases[1]) == pytest.approx(np.pi)


def test_a_pulled_angle_rests_or_slips():
    # dθ/dt = u - cos θ
    net = Network(Kuramoto(pull=1), Lattice(1))
    report = stability(net, 0.5, x0=1.5)
    assert (report.verdict, report.frequency) == ("locally stable", None)
    assert report.equilibrium == pytest.approx(-np.pi / 3)
    assert analysis.settling_time(net, 0.5, x0=1.5).time < 20
    found = stability(net, 1.25).oscillation
    assert (found.period, found.amplitude) == pytest.approx((2 * np.pi / 0.75, np.pi))


@pytest.mark.parametrize("method", ["auto", "ESDIRK4", "DOP853"])
def test_the_error_of_an_angle_does_not_grow_with_its_turns(method):
    net, turns = Network(Kuramoto(pull=1), Lattice(1)), 2e5 * np.pi
    run = simulate(net, 1.25, 2 * np.pi / 0.75, x0=turns, method=method)
    assert run.state[-1] - turns == pytest.approx(2 * np.pi, abs=2e-5)


@pytest.mark.extras
@pytest.mark.parametrize("side", [6, 40])
def test_a_lattice_locks(side, rng):
    kernel, u = [[0, 1, 0], [1, 0, 1], [0, 1, 0]], rng.uniform(1, 1.3, (side, side))
    report = stability(Network(Kuramoto(), Lattice(u.shape, "wrap"), sines=kernel, cosines=kernel), u)
    assert (report.verdict, report.frequency) == ("phase-locked", pytest.approx(u.mean(), rel=1e-8))


@pytest.mark.extras
def test_a_weakly_coupled_line_oscillates():
    net = Network(Kuramoto(), Lattice(5), sines=[0.1, 0, 0.1], cosines=[0.1, 0, 0.1])
    assert stability(net, np.sqrt([1, 3, 7, 13, 22])).verdict == "oscillating"


@pytest.mark.extras
def test_a_delay_lowers_the_locked_frequency():
    delays = {"sines": 0.7, "cosines": 0.7}
    report = stability(pair(0.5, delays=delays), 1, x0=[0, 0.3])
    exact = optimize.brentq(lambda w: 1 - 0.5 * np.sin(0.7 * w) - w, 0, 2)
    assert (report.verdict, report.frequency) == ("phase-locked", pytest.approx(exact, rel=1e-7))
    assert stability(pair(-0.5, delays=delays), 1).verdict == "unstable"
    assert stability(pair(0.5, delays=delays), [-0.3, 0.3]).verdict == "locally stable"


@pytest.mark.extras
def test_wrappers_keep_the_angles():
    chip = hardware.fabricate(pair(0.5), {"input": 0.05}, seed=0)
    assert stability(chip, 1).verdict == "phase-locked"
    mixed = Network(cnnsim.mix_cells(Kuramoto(1), Kuramoto(2), [False, True]), Lattice(2))
    assert settle(mixed, 0.5, x0=20).state == pytest.approx(-np.arccos([0.5, 0.25]))
    with pytest.raises(ValueError, match="only one is an angle"):
        cnnsim.mix_cells(Kuramoto(), cnnsim.Shunting(), [False, True])


def test_equilibria_and_basins_count_one_turn():
    # dθ/dt = u - cos θ
    found = analysis.equilibria(Network(Kuramoto(pull=1), Lattice(1)), 0.5)
    assert found.well_sampled
    assert found.states[:, 0] == pytest.approx([-np.pi / 3, np.pi / 3])
    apart = Network(Kuramoto(pull=1), Lattice(2))
    assert analysis.basins(apart, 0.5, limits=(-20, 20), resolution=5).shares == {0: 1}
    assert len(analysis.equilibria(pair(0.5), [-0.3, 0.3]).continuum)
