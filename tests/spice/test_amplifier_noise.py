"""The noise of a characterised array whose weights are amplifiers."""

import numpy as np
import pytest

import cnnsim
from cnnsim import hardware, spice


@pytest.mark.extras
def test_the_ota_array_has_the_noise_that_ngspice_gives(ngspice):
    # The rows are not coupled. In each, some amplifiers are saturated and others are linear.
    u, weights = [-1, -0.2, 0.1, 1, 0.5], {"feedback": [[0.5, 0, -0.4]], "control": 1.5}
    many, one = (
        spice.design(
            cnnsim.Network(cnnsim.ChuaYang(0.1), cnnsim.Lattice((rows, 5)), **weights), (-1, 1), circuit="ota"
        )
        for rows in (300, 1)
    )
    run = hardware.simulate_noise(spice.characterise(many), [u], 60, seed=0, t_eval=np.arange(20, 61))
    # The generic transistors have no flicker noise.
    expected = [spice.noise(one, [u], (0, k)).variance for k in range(5)]
    assert run.state.var(axis=(0, 1)) / expected == pytest.approx(1, rel=0.1)
