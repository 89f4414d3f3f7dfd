import numpy as np
import pytest

from cnnsim.solvers.steady.waveforms import measure_orbit

T = np.cumsum(np.random.default_rng(0).uniform(0.005, 0.015, 6000))


def test_period_and_amplitude_from_uneven_samples():
    waves = np.stack([3 + 2 * np.sin(T), 1e-6 * np.cos(T), 0 * T + 5], axis=1)
    found = measure_orbit(T, waves)
    assert found.period == pytest.approx(2 * np.pi, rel=1e-8)
    assert found.amplitude == pytest.approx([2, 1e-6, 0], rel=1e-4)
    assert found.mean == pytest.approx([3, 0, 5], abs=2e-3)


@pytest.mark.parametrize(
    "wave", [np.sin(3 * T) + 0.4 * np.sin(T), np.clip(5 * np.sin(T), -1, 1), np.sin(T) + np.exp(-T)]
)
def test_one_waveform_is_enough(wave):
    assert measure_orbit(T, wave).period == pytest.approx(2 * np.pi, rel=1e-4)


@pytest.mark.parametrize(
    "wave", [np.exp(-0.02 * T) * np.sin(T), np.sin(T) + np.sin(np.sqrt(2) * T), T, 0 * T, 1 - np.exp(-T)]
)
def test_what_does_not_repeat_has_no_period(wave):
    assert measure_orbit(T, wave) is None
