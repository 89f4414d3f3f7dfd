import numpy as np
import pytest

import cnnsim
from cnnsim import spice


@pytest.fixture
def deviation(ngspice):
    """For each time, ngspice's largest deviation from SciPy, over the peak excursion from rest."""

    def measure(net, input, t_end, **options):
        # Crowded towards the start, so that a long run's transient is seen too.
        options.setdefault("t_eval", np.append(0, t_end * np.geomspace(1e-6, 1, 150)))
        run = spice.simulate(net, input, t_end, **options)
        exact = cnnsim.simulate(net, input, t_end, method="DOP853", rtol=1e-10, **options)
        assert run.state.shape == exact.state.shape
        peak = np.abs(exact.state - exact.state[0]).max()
        return np.abs(run.state - exact.state).reshape(len(run.t), -1).max(axis=1) / peak

    return measure
