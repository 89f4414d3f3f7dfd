"""Abdou 1978, chapter 5, against figures of merit recomputed independently with `scipy.ndimage`."""

import numpy as np
import pytest

from cnnsim.reproduce.abdou import chapter5

# At SNR 1, 5, 10, 20 and 100: the mean of 200 images at the best threshold, with all eight template masks.
MERITS = {
    "vertical": {
        "roberts, root": [0.154, 0.217, 0.308, 0.503, 0.949],
        "roberts, magnitude": [0.154, 0.215, 0.313, 0.516, 0.949],
        "sobel, root": [0.198, 0.509, 0.788, 0.964, 0.999],
        "sobel, magnitude": [0.192, 0.439, 0.687, 0.917, 0.997],
        "prewitt, root": [0.205, 0.549, 0.825, 0.972, 0.999],
        "prewitt, magnitude": [0.2, 0.474, 0.73, 0.939, 0.998],
        "compass": [0.177, 0.391, 0.644, 0.905, 0.997],
        "kirsch": [0.193, 0.505, 0.795, 0.965, 0.996],
        "3-level": [0.203, 0.54, 0.824, 0.972, 0.999],
        "5-level": [0.201, 0.52, 0.797, 0.965, 0.999],
    },
    "diagonal": {
        "roberts, root": [0.088, 0.163, 0.294, 0.575, 0.99],
        "roberts, magnitude": [0.086, 0.144, 0.241, 0.462, 0.982],
        "sobel, root": [0.135, 0.502, 0.845, 0.967, 0.993],
        "sobel, magnitude": [0.137, 0.526, 0.87, 0.968, 0.994],
        "prewitt, root": [0.131, 0.495, 0.836, 0.956, 0.984],
        "prewitt, magnitude": [0.134, 0.517, 0.864, 0.958, 0.983],
        "compass": [0.111, 0.328, 0.624, 0.918, 0.987],
        "kirsch": [0.13, 0.474, 0.828, 0.954, 0.975],
        "3-level": [0.134, 0.504, 0.849, 0.967, 0.994],
        "5-level": [0.132, 0.496, 0.841, 0.957, 0.984],
    },
}


@pytest.fixture(scope="module")
def exhibits():
    return {exhibit.source: exhibit for exhibit in chapter5.exhibits()}


def test_every_curve_agrees_with_the_independent_one(exhibits):
    found = {edge: {} for edge in MERITS}
    for panel in (*exhibits["Figure 5.3"].panels, *exhibits["Figure 5.4"].panels):
        found[panel.title.removesuffix(" edge")] |= {name: y for name, (_, y) in panel.curves.items()}
    for edge, curves in MERITS.items():
        assert found[edge].keys() == curves.keys()
        for name, expected in curves.items():
            # The exhibit scores 50 images, at a threshold chosen on 50 others.
            assert found[edge][name] == pytest.approx(expected, abs=0.03), (edge, name)


def test_equation_5_3_has_the_corrected_value(exhibits):
    claim = exhibits["Equation 5.3"].claims[1]
    assert claim.printed == pytest.approx(0.453, abs=0.001)
    assert claim.recomputed == pytest.approx(0.454, abs=0.01)


def test_the_thesis_statements_hold_for_the_independent_curves_and_for_ours(exhibits):
    merits = {name: np.array([MERITS[edge][name] for edge in MERITS]) for name in MERITS["vertical"]}
    assert all((np.diff(merit) > 0).all() for merit in merits.values())
    assert (merits["sobel, root"] > merits["roberts, magnitude"]).all()
    assert (merits["3-level"] > merits["compass"]).all()
    assert sorted(merits, key=lambda name: -merits[name].mean())[:2] == ["3-level", "prewitt, root"]
    claims = [claim for exhibit in exhibits.values() for claim in exhibit.claims]
    assert (len(claims), [claim.label for claim in claims if not claim.agrees]) == (8, [])
