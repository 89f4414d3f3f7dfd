"""Training of black and white templates from zero weights. The targets come from SciPy and NumPy."""

import importlib
import re

import numpy as np
import pytest
from scipy import ndimage

from cnnsim import ChuaYang, Lattice, Network, SimulationError, hardware, learn, templates

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:train. the template needs x0")
TASKS = "edge", "shadow", "hole filling"
SWINGING = {"feedback": [[-2, 1.1, 2]], "control": [[0.1]]}


@pytest.fixture
def bench(request, monkeypatch):
    monkeypatch.syspath_prepend(request.config.rootpath)
    return importlib.import_module("benchmarks.learning")


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("side", "seed"),
    [(18, 11), *(pytest.param(*case, marks=pytest.mark.extras) for case in [(24, 12), (33, 13), (64, 14)])],
)
def test_a_dozen_noisy_pairs_give_a_template_that_is_right_on_unseen_pixels(bench, task, side, seed):
    *given, unseen = bench.problem(bench.TASKS[task], side, seed)
    fit = learn.train(*given)
    assert fit.learnt
    assert fit.wrong > 0
    assert bench.share_wrong(fit.output, unseen) <= 1e-3


def test_a_start_that_training_chooses_is_reported_and_kept_in_the_template(bench):
    with pytest.warns(UserWarning, match="needs x0=1.0"):
        fit = learn.train(*bench.problem(ndimage.binary_fill_holes, 16, 5)[:3])
    black = bench.pictures(np.random.default_rng(6), 2, 50)[1]
    assert np.array_equal(templates.apply(fit.template, black) > 0, ndimage.binary_fill_holes(black))


def test_a_given_start_is_kept_and_a_better_one_is_named(bench):
    with pytest.warns(UserWarning, match="does better from x0=1.0"):
        fit = learn.train(*bench.problem(ndimage.binary_fill_holes, 16, 5)[:3], x0=-1, max_evaluations=30)
    assert fit.x0 == -1


def test_a_wave_from_marks_in_the_start_is_learnt(bench):
    rng = np.random.default_rng(0)
    black = bench.pictures(rng, 18, 16)
    marks = black & (rng.random(black.shape) < 0.02)
    found = np.array([ndimage.binary_propagation(m, mask=b) for m, b in zip(marks, black, strict=True)])
    fit = learn.train(Network(ChuaYang(), Lattice((16, 16), -1)), black, found, x0=marks, held_out=1 / 3)
    assert fit.held_out_wrong == 0


def errors_without_and_with_training_for_mismatch(bench, task, side, chips):
    *given, unseen = bench.problem(bench.TASKS[task], side, 21, unseen=chips)
    return [bench.errors_of_chips(learn.train(*given, mismatch=m), unseen) for m in (None, bench.MISMATCH)]


def test_training_under_mismatch_halves_the_share_of_chips_that_fail_at_shadows(bench):
    plain, trained = errors_without_and_with_training_for_mismatch(bench, "shadow", 24, 100)
    assert np.count_nonzero(plain) >= max(2 * np.count_nonzero(trained), 8)


def test_training_under_mismatch_halves_the_wrong_pixels_of_an_edge_detector(bench):
    plain, trained = errors_without_and_with_training_for_mismatch(bench, "edge", 16, 30)
    assert plain.mean() > 2 * trained.mean()


@pytest.mark.extras
def test_training_under_mismatch_lowers_the_share_of_chips_that_fail_at_holes(bench):
    plain, trained = errors_without_and_with_training_for_mismatch(bench, "hole filling", 16, 600)
    assert np.count_nonzero(trained) < 0.8 * np.count_nonzero(plain)


def test_a_template_keeps_its_signs_bounds_and_bits(bench):
    *given, unseen = bench.problem(bench.TASKS["shadow"], 16, 3)
    fit = learn.train(*given, signs={"control": 1}, bounds={"feedback": (-1.5, 1.5)}, bits=4)
    assert fit.values["control"].min() >= 0
    assert np.abs(fit.values["feedback"]).max() <= 1.5
    kept = hardware.fabricate(fit.network, bits=4).weights["feedback"].kernel
    assert kept == pytest.approx(np.broadcast_to(fit.values["feedback"], kept.shape))
    assert bench.share_wrong(fit.output, unseen) == 0


@pytest.mark.extras
def test_a_task_that_no_template_does_is_given_up_early(bench):
    given = bench.problem(lambda black: black ^ np.roll(black, 3, axis=1), 8, 0)[:3]
    with pytest.warns(UserWarning, match=r"not learnt, since [\d.]+% of the cells are wrong.*wider kernel"):
        fit = learn.train(*given)
    assert not fit.learnt
    assert len(fit.losses) < 120


def test_a_few_errors_that_are_not_noise_give_a_warning(bench):
    net, black, *_ = bench.problem(bench.TASKS["edge"], 20, 0)
    targets = black.copy()
    targets[0, 8:12, 8:12] ^= True
    with pytest.warns(UserWarning, match="0.333% of the cells are wrong, in a pattern"):
        learn.train(net, black, targets)


def test_much_noise_is_named_as_such_and_leaves_the_template_right(bench):
    net, black, targets, unseen = bench.problem(bench.TASKS["edge"], 20, 0)
    with pytest.warns(UserWarning, match="look like noise"):
        fit = learn.train(net, black, targets ^ (np.random.default_rng(1).random(black.shape) < 0.02))
    assert bench.share_wrong(fit.output, unseen) == 0


def test_a_start_that_never_settles_is_left_behind(bench):
    net, black, targets, unseen = bench.problem(bench.TASKS["edge"], 12, 0)
    fit = learn.train(
        net.replace(feedback=np.pad(SWINGING["feedback"], [(1, 1), (0, 0)]), bias=0.1), black, targets
    )
    assert fit.losses[0] == np.inf
    assert bench.share_wrong(fit.output, unseen) <= 1e-3


def test_a_candidate_that_never_settles_is_followed_only_for_a_short_time():
    net = Network(ChuaYang(), Lattice((16, 32), -1), **SWINGING)
    u = np.random.default_rng(0).uniform(-1, 1, net.shape)
    with pytest.raises(SimulationError, match=r"no candidate could be used.*slow to settle") as error:
        learn.train(net, u, u, max_evaluations=1)
    assert float(re.search(r"at t = ([\d.e+]+)", str(error.value))[1]) < 1000


def dilation():
    black = np.random.default_rng(0).random((6, 12, 12)) < 0.25
    return Network(ChuaYang(), Lattice((12, 12), -1)), black, ndimage.binary_dilation(black, axes=(1, 2))


@pytest.mark.parametrize("bits", [None, 2])
def test_slight_mismatch_keeps_the_weights_moderate_and_works_with_bits(bits):
    net, black, wider = dilation()
    fit = learn.train(net, black, wider, ["control", "bias"], bits=bits, mismatch={"control": 0.05})
    assert fit.wrong == 0
    assert 1 < fit.values["control"].max() < 10


def test_a_mask_means_the_same_in_training_and_in_gradients():
    net, black, wider = dilation()
    fit = learn.train(net, black, wider)
    assert learn.gradient(fit.network, black, wider)[0] == 0
    np.testing.assert_array_equal(learn.response(fit.network, black[0]).output, 2 * wider[0] - 1)
    with pytest.raises(ValueError, match="white was -1 in training"):
        fit.output(1.0 * black[0])


def test_mismatch_that_no_chip_survives_still_gives_the_template(bench):
    *given, unseen = bench.problem(bench.TASKS["edge"], 16, 1)
    fit = learn.train(*given, mismatch=dict.fromkeys(bench.MISMATCH, 1.0))
    assert bench.share_wrong(fit.output, unseen) <= 1e-3
