import pickle

import numpy as np
import pytest
from examples import RING8, Adapting, array, gap, shunting

import cnnsim
from cnnsim import ChuaYang, Lattice, Membrane, Network, Shunting, settle, spice
from cnnsim.hardware import Pelgrom, fabricate

UNCOUPLED = Network(Shunting(decay=2), Lattice((100, 101)))


def test_every_cell_and_every_weight_has_its_own_draw():
    chip = fabricate(array((100, 100)), {"inhibition": 0.02, "decay": 0.05}, seed=1)
    errors = np.vstack([chip.weights["inhibition"].values * 8, chip.cell.decay.ravel() * 10]) - 1
    assert errors.mean(axis=1) == pytest.approx(0, abs=2e-3)
    assert errors.std(axis=1) == pytest.approx([0.02] * 8 + [0.05], rel=0.03)
    assert np.corrcoef(errors) == pytest.approx(np.eye(9), abs=0.04)
    assert type(chip.cell) is Shunting


def test_a_seed_fixes_the_draw_whatever_other_flaws_are_added():
    net = array((5, 5))
    first, more, other = (
        fabricate(net, {"decay": 0.05}, seed=1).cell.decay,
        fabricate(net, {"inhibition": 0.1, "decay": 0.05}, dead=0.1, seed=1).cell.decay,
        fabricate(net, {"decay": 0.05}, seed=2).cell.decay,
    )
    assert np.array_equal(first, more)
    assert not np.isin(first, other).any()


def test_pelgroms_law_makes_large_devices_match_better():
    net = array(20_000, [1, 0, 4])
    weights = (
        fabricate(net, {"inhibition": Pelgrom(0.04, area=4, unit=1)}, seed=0).weights["inhibition"].values
    )
    assert weights.std(axis=1) / [1, 4] == pytest.approx([0.02, 0.01], rel=0.03)
    assert fabricate(net, {"decay": Pelgrom(0.04, 16)}, seed=0).cell.decay.std() == pytest.approx(
        1e-3, rel=0.03
    )


def test_a_wide_spread_never_makes_a_conductance_negative():
    chip = fabricate(array((30, 30)), {"inhibition": 1, "decay": 1}, offsets={"inhibition": 0.2}, seed=0)
    assert cnnsim.analysis.stability(chip, 1).verdict == "globally stable"


def test_input_gain_and_offsets():
    state = settle(fabricate(UNCOUPLED, {"input": 0.03}, offsets={"input": 0.4}, seed=0), 10).state
    assert (state.mean(), state.std()) == pytest.approx((5, 0.25), rel=0.03)
    chip = fabricate(Network(ChuaYang(), Lattice(10_000)), offsets={"bias": 0.1}, seed=0)
    assert settle(chip, 0).state.std() == pytest.approx(0.1, rel=0.03)


def test_weights_are_rounded_to_bits_of_the_largest():
    assert fabricate(array(3, [0.1, 0.4, 0.9]), bits=2).weights["inhibition"].kernel[0] == pytest.approx(
        [0, 0.3, 0.9]
    )
    chip = fabricate(Network(ChuaYang(), Lattice(3), feedback=[-1.4, 3, 0.6]), bits=3)
    assert chip.weights["feedback"].kernel[1] == pytest.approx([-1, 3, 1])


def test_a_gradient_runs_from_edge_to_edge():
    decay = fabricate(UNCOUPLED, gradients={"decay": (0, 0.1)}).cell.decay
    assert decay[7] == pytest.approx(np.linspace(1.9, 2.1, 101))
    decay = fabricate(UNCOUPLED, gradients={"decay": 0.1}, seed=3).cell.decay
    assert np.hypot(decay[-1, 0] - decay[0, 0], decay[0, -1] - decay[0, 0]) == pytest.approx(0.2)


def test_a_gradient_scales_the_weights_into_each_cell_of_a_graph():
    chip = fabricate(shunting(1 - np.eye(3)), gradients={"inhibition": [0.2]})
    assert chip.matrix("inhibition").sum(axis=1) == pytest.approx([1.8, 2, 2.2])


def test_stuck_and_dead_cells_ignore_what_they_hear():
    net = Network(Membrane(v_rest=0.5), Lattice((100, 100)))
    state = settle(fabricate(net, stuck=0.1, stuck_at=(0, 3), dead=0.2, seed=0), 1e-6).state
    shares = [np.isclose(state, level, atol=1e-6).mean() for level in (0, 3, 0.5, 1.5)]
    assert shares == pytest.approx([0.05, 0.05, 0.2, 0.7], abs=0.012)
    assert sum(shares) == pytest.approx(1)


def test_a_limited_swing_clamps_the_state():
    chip = fabricate(Network(Shunting(), Lattice(3)), swing=(-1, 2))
    assert settle(chip, [-3, 1, 5]).state == pytest.approx([-1, 1, 2])
    assert cnnsim.iterate(chip, [-3, 1, 5], x0=0) == pytest.approx([-1, 1, 2])


@pytest.mark.parametrize("decay", [0, 0.1])
def test_limits_and_stuck_cells_hold_at_all_times_against_any_drive(decay, rng):
    net, u = array((5, 6), decay=decay), 256 * rng.random((5, 6))
    assert cnnsim.simulate(fabricate(net, swing=(0, 10)), u, 2).state.max() == pytest.approx(10, rel=1e-5)
    chip = fabricate(net, stuck=0.5, stuck_at=20, seed=0)
    for x0 in (None, 3):
        assert (cnnsim.simulate(chip, u, 2, x0=x0).state[:, chip.cell.stuck > 0] == 20).all()


def test_an_offset_never_makes_a_leak_negative():
    assert fabricate(UNCOUPLED, offsets={"decay": 2}, seed=0).cell.decay.min() == 2e-3


FLAWS = {"offsets": {"input": 0.02}, "stuck": 0.1, "dead": 0.1, "swing": (-0.5, 0.8), "bits": 5}


@pytest.mark.parametrize(
    ("cell", "mismatch", "flaws"),
    [
        (Shunting(0.3, "tanh"), {"decay": 0.05, "inhibition": 0.05}, {}),
        (Shunting(0.3), {"decay": 0.05, "inhibition": 0.05, "input": 0.02}, FLAWS),
        (ChuaYang(-0.2), {"feedback": 0.05, "control": 0.05, "bias": 0.1}, FLAWS | {"swing": (-1, 1)}),
        (Adapting(), {"slowness": 0.1, "input": 0.05}, {"dead": 0.1}),
    ],
)
def test_a_chip_exports_with_the_same_draw(cell, mismatch, flaws, rng, ngspice):
    u = rng.random((6, 6))
    net = Network(cell, Lattice(u.shape), **dict.fromkeys(cell.couplings, RING8 * rng.uniform(1, 2, (3, 3))))
    chip = pickle.loads(pickle.dumps(fabricate(net, mismatch, seed=4, **flaws)))
    ours = cnnsim.simulate(chip, u, 8).state
    assert gap(spice.simulate(chip, u, 8).state, ours) < 1e-4
    assert gap(cnnsim.simulate(net, u, 8).state, ours) > 1e-2


def test_a_chip_with_faults_keeps_its_theorem_and_can_be_fabricated_again():
    chip = fabricate(array((20, 20)), {"input": 0.05}, dead=0.2, seed=0)
    again = fabricate(chip, {"input": 0.05}, dead=0.2, seed=1)
    assert cnnsim.analysis.stability(again, 1).verdict == "globally stable"
    assert (again.cell.stuck >= chip.cell.stuck).all()
    assert again.cell.input_gain.std() == pytest.approx(0.05 * 2**0.5, rel=0.15)


@pytest.mark.parametrize(
    ("flaws", "message"),
    [
        ({"mismatch": {"decy": 0.1}}, "'decy' is none of inhibition, decay"),
        ({"mismatch": {"decay": 5}}, "0.02 does for 2%"),
        ({"mismatch": 0.02}, "expected a dict"),
        ({"offsets": {"decay": -1}}, "not be negative"),
        ({"gradients": {"decay": (1, 2, 3)}}, "one for each axis"),
        ({"bits": 0}, "bits"),
        ({"stuck": 0.1}, "give stuck_at"),
        ({"stuck_at": 1}, "stuck above 0"),
        ({"swing": (1, 0)}, "swing"),
        ({"seed": -1, "dead": 0.1}, "seed"),
    ],
)
def test_bad_flaws_are_refused_by_name(flaws, message):
    with pytest.raises(ValueError, match=message):
        fabricate(array((3, 3)), **flaws)
