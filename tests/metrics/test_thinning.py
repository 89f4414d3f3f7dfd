"""Thinning, against scikit-image."""

import numpy as np
import pytest
from skimage.morphology import thin

from cnnsim.metrics.boundary_match import thinned


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.8, 0.97, 1])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 2), (70, 90)])
def test_thinning_leaves_the_pixels_that_scikit_image_leaves(shape, share):
    marks = np.random.default_rng(0).random(shape) < share
    for layout in (marks, marks.T):
        np.testing.assert_array_equal(thinned(layout), np.argwhere(thin(layout)))
