import csv

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from skimage.filters import sobel

from cnnsim import Lattice, Network, Shunting, metrics
from cnnsim.hardware import fabricate
from cnnsim.metrics.comparison import best_threshold

STEP = metrics.step((12, 12))
NOISE = {"enr": 5}


def test_all_detectors_see_the_same_images_and_none_is_scored_on_its_tuning_images():
    seen = {"a": [], "b": []}
    spies = {name: lambda u, log=log: log.append(u.tobytes()) or u for name, log in seen.items()}
    ranking = metrics.compare(spies, STEP, [NOISE, {"enr": 9}], trials=3, tuning=2)
    assert seen["a"] == seen["b"]
    assert len(set(seen["a"])) == len(seen["a"]) == 2 * (3 + 3 * 2)
    assert ranking.difference("a", "b") == (0, 0, 0)
    assert {(row["rank"], row["clearly_behind"]) for row in ranking.rows} == {(1, False)}


def test_the_best_threshold_does_not_flatter_a_detector_of_noise():
    truth = np.arange(16) % 2 == 0
    scene = metrics.Scene(np.zeros(16), truth)
    ranking = metrics.compare({"noise": abs}, scene, {"sigma": 1}, measure=metrics.mop, trials=400, tuning=1)
    assert ranking.score("noise").low < 0.5 < ranking.score("noise").high


def test_equal_detectors_are_seldom_told_apart_by_the_luck_of_their_tuning():
    def twin(offset):
        return metrics.Lot(lambda s: lambda u: u + np.random.default_rng(s + offset).normal(0, 1, u.shape))

    twins, scene = {"a": twin(0), "b": twin(1)}, metrics.Scene(STEP.truth * 2.0, STEP.truth)
    options = {"measure": "figure-of-merit", "trials": 50, "tuning": 1}
    runs = [metrics.compare(twins, scene, {"sigma": 0}, seed=seed, **options) for seed in range(40)]
    assert sum(run.rows[1]["clearly_behind"] for run in runs) <= 5


def test_the_roc_area_of_a_shifted_gaussian_has_its_closed_form():
    truth = np.arange(400) % 2 == 0
    ranking = metrics.compare(
        {"u": np.array}, metrics.Scene(truth * 1.0, truth), {"sigma": 1}, measure="roc-area"
    )
    assert ranking.score("u").low < stats.norm.cdf(0.5**0.5) < ranking.score("u").high


def test_intervals_are_students_and_differences_are_paired():
    ranking = metrics.compare([sobel, "roberts"], STEP, NOISE, threshold="own", confidence=0.9)
    a, b = ranking.scores[:, 0]
    assert ranking.score("sobel")[1:] == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval(0.9))
    assert ranking.difference("sobel", "roberts")[1:] == pytest.approx(
        stats.ttest_rel(a, b).confidence_interval(0.9)
    )
    assert (metrics.compare(sobel, STEP, NOISE, threshold="own").scores[0, 0] == a).all()


@pytest.mark.parametrize("enr", [0, 10, 30])
def test_the_search_comes_close_to_the_exact_sweep(enr):
    scene = metrics.patchwork((48, 48), patch=16)
    maps = np.array([sobel(u) for u in metrics.noisy(scene.image, enr=enr, trials=3, seed=0)])
    t = best_threshold(maps, scene.truth, lambda *pair: metrics.figure_of_merit(*pair))
    assert (
        metrics.figure_of_merit(maps > t, scene.truth)
        > metrics.merit_sweep(maps, scene.truth).merit.max() - 0.005
    )


def test_mismatch_costs_a_shunting_array_more_the_larger_it_is():
    ring = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]]) / 8
    net, seeds = Network(Shunting(decay=1.0), Lattice((64, 64)), inhibition=ring), []

    def chips(sigma):
        mismatch = dict.fromkeys(["inhibition", "decay", "input"], sigma)
        return metrics.Lot(lambda seed: seeds.append(seed) or fabricate(net, mismatch, seed=seed))

    lots = {"10": chips(0.1), "5": chips(0.05), "1": chips(0.01), "0": net}
    scene = metrics.patchwork((64, 64), patch=16, contrast=0.15)
    noise = {"noise": "multiplicative", "sigma": 0.02}
    cost = metrics.compare(lots, scene, noise, measure="figure-of-merit", trials=30, seed=1)
    assert len(set(seeds)) == 30 + 5 * 4
    assert cost.order == ["0", "1", "5", "10"]
    assert cost.difference("0", "1").high < 0.02
    assert cost.difference("0", "5").mean == pytest.approx(0.13, abs=0.02)
    assert cost.difference("0", "10").mean == pytest.approx(0.26, abs=0.02)


def test_labels_stay_text(tmp_path):
    labels = ["=1+1", "<b>$\\nonsense$"]
    ranking = metrics.compare(dict.fromkeys(labels, sobel), {"_$\\bad$": STEP}, {"@n": NOISE}, trials=2)
    ranking.save(tmp_path / "ranking.csv")
    rows = list(csv.DictReader((tmp_path / "ranking.csv").read_text().splitlines()))
    assert [(row["detector"], row["noise"]) for row in rows] == [("'=1+1", "'@n"), (labels[1], "'@n")]
    assert "&lt;b&gt;" in ranking._repr_html_()
    assert labels[1] in str(ranking)
    figure = ranking.plot()
    figure.canvas.draw()
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == labels
    assert len(figure.legends[0].get_texts()) == 1
    plt.close(figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detectors": []}, "one or more"),
        ({"detectors": ["sobel", sobel]}, "different labels"),
        ({"scenes": STEP.image}, "expected a Scene"),
        ({"scenes": metrics.Scene(STEP.image, STEP.truth[1:])}, "image's shape"),
        ({"noises": "speckle"}, "options of noisy"),
        ({"noises": {"enr": 5, "seed": 1}}, "option of a noise"),
        ({"measure": metrics.nsr}, "higher must be better"),
        ({"measure": lambda *_: np.nan, "threshold": "own"}, "measure of 'sobel'"),
        ({"trials": 1}, "trials"),
        ({"confidence": 95}, "confidence"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        metrics.compare(**{"detectors": "sobel", "scenes": STEP, "noises": NOISE} | options)
