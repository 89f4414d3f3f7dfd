import numpy as np
import pytest
from scipy import sparse

from cnnsim.interactive.scene import eigenvalues


def chain(size, left, right):
    return sparse.diags_array([left, -3.0, right], offsets=[-1, 0, 1], shape=(size, size)).tocsr()


def test_a_small_chain_far_from_normal_has_its_true_eigenvalues():
    values, exact = eigenvalues(chain(150, 2.0, 0.02))
    assert exact
    assert np.sort(values) == pytest.approx(-3 + 0.4 * np.cos(np.arange(150, 0, -1) * np.pi / 151))


@pytest.mark.parametrize("right", [0.5, 0.0])
def test_ritz_values_span_the_spectrum_of_a_long_chain(right):
    values, exact = eigenvalues(chain(3000, 2.0, right))
    reach = 2 * np.sqrt(2 * right)
    assert not exact
    assert [values.real.min(), values.real.max()] == pytest.approx([-3 - reach, -3 + reach], abs=0.01)
    assert np.abs(values.imag).max() < 1e-9


def test_a_chain_of_opposite_signs_has_its_eigenvalues_on_one_vertical():
    values, exact = eigenvalues(chain(150, 2.0, -0.02))
    assert exact
    assert values.real == pytest.approx(-3)


def test_eigenvalues_that_rounding_scatters_are_not_shown_as_exact(rng):
    rotation = np.linalg.qr(rng.normal(size=(60, 60)))[0]
    assert not eigenvalues(rotation @ chain(60, 1.0, 0.0) @ rotation.T)[1]
