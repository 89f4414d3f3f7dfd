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
