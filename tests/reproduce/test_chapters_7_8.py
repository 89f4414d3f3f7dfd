"""Chapters 7 and 8 of Pontecorvo (1998), against figures recomputed independently in plain NumPy."""

import numpy as np
import pytest
from scipy.optimize import brentq

from cnnsim.edges import Complementary, ScaleTracking, detector
from cnnsim.metrics import localisation
from cnnsim.reproduce.pontecorvo import chapter7, chapter8
from cnnsim.reproduce.pontecorvo.experiments import EDGE, sigma, signals

TRIALS = 20000
# HR, HR within a sample, ESD and EB of the differentiator, Deriche, the SICNN and the smoothed SICNN.
CHAPTER_8 = {
    ("multiplicative", 0): [
        (0.03, 0.064, 31.0, 42.8),
        (0.226, 0.524, 30.2, 20.3),
        (0.279, 0.348, 43.7, -0.2),
        (0.387, 0.667, 26.9, 0.2),
    ],
    ("multiplicative", 5): [
        (0.106, 0.213, 32.3, 35.6),
        (0.457, 0.96, 8.7, 0.8),
        (0.717, 0.829, 20.6, 0.2),
        (0.612, 0.969, 2.8, 0.4),
    ],
    ("multiplicative", 10): [
        (0.37, 0.738, 24.5, 11.1),
        (0.495, 1.0, 0.5, -0.5),
        (0.955, 0.996, 1.0, 0.1),
        (0.702, 1.0, 0.5, 0.3),
    ],
    ("gaussian", 0): [
        (0.045, 0.094, 52.2, -0.6),
        (0.279, 0.595, 32.1, -0.6),
        (0.185, 0.237, 47.4, -0.1),
        (0.267, 0.606, 29.6, -1.0),
    ],
    ("gaussian", 5): [
        (0.148, 0.299, 45.2, -0.6),
        (0.479, 0.973, 5.5, -0.5),
        (0.612, 0.714, 27.7, -1.2),
        (0.455, 0.961, 4.4, 0.4),
    ],
    ("gaussian", 10): [
        (0.423, 0.847, 19.7, -0.4),
        (0.497, 1.0, 0.5, -0.5),
        (0.955, 0.995, 2.1, 0.0),
        (0.549, 1.0, 0.5, 0.5),
    ],
}
# Plain and complementary hit rates at 0, 5 and 10 dB.
COMPLEMENTARY = {
    0.1: [(0.188, 0.262), (0.53, 0.788), (0.789, 0.993)],
    0.25: [(0.188, 0.209), (0.539, 0.713), (0.821, 0.992)],
    0.5: [(0.189, 0.162), (0.551, 0.598), (0.861, 0.985)],
}
# The statements that do not reproduce. docs/theory/theses.md gives the reasons.
EXCEPTIONS = {
    # CHAPTER_8 and COMPLEMENTARY refute these too.
    **{f"Figure 8.{k}": ["Best exact HR at 5 dB"] for k in (1, 2, 3)},
    "Eq. 7.2, Figure 7.15": ["Best HR at c = 0.25, 5 dB, as the limit implies"],
    # The thesis does not give the valid regions.
    "Figures 7.10, 7.11": [
        "Least ESD of the schemes, mean over ENR",
        "Least ESD against each output, mean over ENR",
    ],
    # These rank detectors on an image that stands in for the thesis's.
    "Figures 7.3 to 7.5": ["7.4: least NSR"],
    "Figures 7.7 to 7.9": ["Greatest area at p = 0.5"],
    "Figures 7.12, 7.13, 7.16, 7.17": ["7.17: least NSR"],
    "Figures 7.18, 7.19": ["Best count at 5 dB", "Best count at 10 dB"],
    "Figures 8.4, 8.5": ["Greatest MOP at 5 dB"],
    "Figures 8.6, 8.7": ["Greatest area at 0 dB"],
    "Figures 8.8, 8.9": ["Greatest area at 0 dB"],
}


def rectangular(enr, contrast=0.25):
    return detector("pontecorvo", weights="rectangular", decay=2.8 * sigma(enr, contrast=contrast))


def test_figure_7_1_without_tracking():
    rows = signals(0, trials=TRIALS)
    stages = ScaleTracking(base=rectangular(0), radius=15).stages()
    scores = [localisation(stage.detector.locate(rows), EDGE) for stage in stages]
    expected = [157, 160, 164, 168, 171, 175, 179, 182, 183, 184, 183, 180, 170, 151, 104]
    assert [score.hit_rate for score in scores] == pytest.approx(np.divide(expected, 1000), abs=0.02)
    assert scores[0].deviation == pytest.approx(28.2, abs=1.5)


@pytest.mark.parametrize(
    ("half_width", "rate"), [(None, 0.335), (1, 0.221), (2, 0.257), (3, 0.274), (5, 0.277)]
)
def test_figure_7_1_with_tracking(half_width, rate):
    method = ScaleTracking(base=rectangular(0), radius=15, half_width=half_width)
    score = localisation(method.locate(signals(0, trials=TRIALS)), EDGE)
    assert score.hit_rate == pytest.approx(rate, abs=0.02)
    assert score.deviation == pytest.approx(28.3, abs=1.5)


def test_equation_7_2_needs_the_decay_of_the_dark_side():
    gain = chapter7.complementary_gain
    assert gain(0.3, 0.7) == pytest.approx((3 - 0.3) ** 2 / 8)
    assert brentq(lambda c: gain(c, 1 - c) - 1, 0.01, 0.9) == pytest.approx(0.171572875, abs=1e-6)
    assert brentq(lambda c: gain(c, 0) - 1, 0.01, 0.9) == pytest.approx(0.414213562, abs=1e-6)


@pytest.mark.parametrize("contrast", COMPLEMENTARY)
def test_complementary_hit_rates(contrast):
    for enr, expected in zip((0, 5, 10), COMPLEMENTARY[contrast], strict=True):
        base, rows = rectangular(enr, contrast), signals(enr, trials=TRIALS, contrast=contrast)
        rates = [localisation(each.locate(rows), EDGE).hit_rate for each in (base, Complementary(base=base))]
        assert rates == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("noise", "enr"), CHAPTER_8)
def test_four_detectors_on_a_step(noise, enr):
    rows = signals(enr, noise, trials=TRIALS)
    for method, expected in zip(
        chapter8.four_detectors(noise, 1).values(), CHAPTER_8[noise, enr], strict=True
    ):
        found = method.locate(rows)
        exact, near = localisation(found, EDGE), localisation(found, EDGE, tolerance=1)
        assert (exact.hit_rate, near.hit_rate) == pytest.approx(expected[:2], abs=0.02), method
        assert (exact.deviation, exact.bias) == pytest.approx(expected[2:], abs=1.5), method


@pytest.fixture(scope="module")
def exhibits():
    return {exhibit.source: exhibit for chapter in (chapter7, chapter8) for exhibit in chapter.exhibits()}


def test_every_statement_of_the_thesis_holds_but_for_those_listed(exhibits):
    claims = [(source, claim) for source, exhibit in exhibits.items() for claim in exhibit.claims]
    failed = {(source, c.label) for source, c in claims if not c.agrees and ": NSR, " not in c.label}
    assert len(claims) == 97
    assert failed == {(source, label) for source, labels in EXCEPTIONS.items() for label in labels}
    for exhibit in exhibits.values():
        assert all(np.isfinite([x, y]).all() for panel in exhibit.panels for x, y in panel.curves.values())


def test_each_nsr_is_near_the_printed_one(exhibits):
    # The thesis's image is not available, and an NSR depends on its share of edge pixels.
    claims = [claim for exhibit in exhibits.values() for claim in exhibit.claims if ": NSR, " in claim.label]
    assert len(claims) == 32
    for claim in claims:
        # Figure 7.8 prints a tenth of what the thesis's other figures have for the same noise.
        printed = claim.printed * (10 if claim.label.startswith("7.8") else 1)
        assert 0.5 < claim.recomputed / printed < 2.4, claim.label
        assert claim.agrees == (0.75 <= claim.recomputed / claim.printed <= 1.25)


@pytest.mark.parametrize(("figure", "noise"), [("Figure 8.1", "multiplicative"), ("Figure 8.2", "gaussian")])
def test_chapter_8_plots_and_judges_the_independent_figures(exhibits, figure, noise):
    hit_rates, deviations, biases = (
        np.array([*panel.curves.values()])[:, 1] for panel in exhibits[figure].panels[:3]
    )
    for enr in 0, 5, 10:
        column, expected = chapter8.ENRS.index(enr), np.transpose(CHAPTER_8[noise, enr])
        # The exhibit has 2,000 trials, and at 10 dB a few far misses make up the deviation.
        assert hit_rates[:, column] == pytest.approx(expected[0], abs=0.03)
        assert deviations[:, column] == pytest.approx(expected[2], abs=3)
        assert biases[:, column] == pytest.approx(expected[3], abs=3)
    for claim, rates in zip(exhibits[figure].claims, np.transpose(CHAPTER_8[noise, 5])[:2], strict=False):
        assert claim.agrees == (claim.printed == ", ".join(np.take(chapter8.NAMES, np.argsort(-rates))))


def test_chapter_7_judges_the_independent_figures(exhibits):
    tracked, plain = exhibits["Figure 7.1"].claims[:2]
    assert (tracked.recomputed, plain.recomputed) == pytest.approx((0.335, 0.184), abs=0.02)
    complementary = exhibits["Eq. 7.2, Figure 7.15"]
    assert complementary.claims[0].recomputed == pytest.approx(3 - np.sqrt(8))
    rates = np.transpose([y for _, y in complementary.panels[0].curves.values()])
    rows = [chapter7.ENRS.index(enr) for enr in (0, 5, 10)]
    assert rates[rows] == pytest.approx(np.array(COMPLEMENTARY[0.1]), abs=0.03)
