"""Yields, corner tables and verification on characterised devices, against ngspice's transistors."""

import numpy as np
import pytest

import cnnsim
from cnnsim import hardware, spice

pytestmark = [pytest.mark.extras, pytest.mark.usefixtures("ngspice")]
U = cnnsim.sample_image()[457:475:3, 369:387:3]


def test_the_tables_and_ngspice_run_the_same_chips(subthreshold_design):
    def study(**options):
        states = []

        def keep(state, ideal):
            states.append(state)
            return bool(np.abs(state - ideal).max() < 0.1 * ideal.max())

        with cnnsim.threads(1):
            found = hardware.monte_carlo(subthreshold_design, U, runs=2, t_end=5, criterion=keep, **options)
        return found, np.array(states)

    (ours, chips), (theirs, reference) = study(), study(simulator="ngspice")
    limit = 3e-3 * reference.max()
    assert np.abs(chips - reference).max() < limit < np.abs(reference[0] - reference[1]).max() / 5
    assert np.abs(ours.ideal - theirs.ideal).max() < limit
    assert (ours.failed_seeds, ours.worst_seed) == (theirs.failed_seeds, theirs.worst_seed)
    worst = cnnsim.simulate(spice.characterise(ours.worst_chip()), U, 5, t_eval=[5], rtol=1e-4).state[0]
    assert np.array_equal(worst[..., 0], chips[ours.worst_seed[1]])


def test_a_yield_on_tables_resumes_and_does_not_depend_on_the_executor(subthreshold_design, client, tmp_path):
    study = {"t_end": 5, "checkpoint": tmp_path / "study.checkpoint"}
    hardware.monte_carlo(subthreshold_design, U, runs=3, executor=client, **study)
    resumed = hardware.monte_carlo(subthreshold_design, U, runs=6, **study)
    assert np.array_equal(resumed.std, hardware.monte_carlo(subthreshold_design, U, runs=6, t_end=5).std)
    with pytest.raises(ValueError, match="another options, simulator"):
        hardware.monte_carlo(subthreshold_design, U, runs=6, simulator="ngspice", **study)


def test_a_corner_on_the_tables_is_that_of_ngspice(subthreshold_design):
    point = {"corners": "tt", "temperatures": 27, "supplies": 3.3}
    ours, theirs = (hardware.corners(subthreshold_design, U, simulator=s, **point) for s in ("cnnsim", None))
    (a,), (b,) = ours.rows, theirs.rows
    assert a.rest_error == pytest.approx(b.rest_error, abs=3e-3)
    assert a.transient_error == pytest.approx(b.transient_error, abs=1e-2)
    assert (a.settling_time, a.power_per_cell) == pytest.approx(
        (b.settling_time, b.power_per_cell), rel=0.05, abs=0
    )
    assert "power is estimated" in repr(ours)
    assert "estimated" not in repr(theirs)
    (short,) = hardware.corners(subthreshold_design, U, 0.5, simulator="cnnsim", **point).rows
    assert (short.status, short.rest_error) == ("did not settle", None)


def test_an_array_too_large_for_ngspice_runs_on_the_tables(subthreshold_design):
    small, u = subthreshold_design, cnnsim.sample_image()[200:272, 200:272]
    net = cnnsim.Network(
        small.net.cell, cnnsim.Lattice(u.shape), inhibition=small.net.weights["inhibition"].kernel
    )
    design = spice.design(net, (0, 1), circuit="subthreshold", models=small.models)
    found = cnnsim.verify(design, u, window=3)
    assert {check.status for check in found.checks} == {"passed"}
    (row,) = hardware.corners(design, u, corners="tt", temperatures=27, supplies=3.3).rows
    assert row.rest_error == pytest.approx(found.summary()["chip"]["rest_error"])
    assert len(found.plot().axes) == 9
    with pytest.raises(ValueError, match="too large for ngspice"):
        hardware.corners(design, u, simulator="ngspice")
