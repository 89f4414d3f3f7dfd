import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import cnnsim
from cnnsim.model.layers import Term
from cnnsim.templates import Template, apply, robustness

RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
CENTRE = 1 - RING
EDGE = Template(1, 8 * CENTRE - RING, -1)
HOLE = Template([[0, 1, 0], [1, 3, 1], [0, 1, 0]], 4, -1, initial=1, boundary=-1)
RECALL = Template(4 * CENTRE + RING / 2, 4, 2.5, initial="given")
FIGREC = replace(RECALL, bias=3, boundary=-1)
COMPONENTS = Template([[1, 2, -1]], initial="input", boundary=-1)


@pytest.mark.parametrize(
    ("template", "relative", "absolute", "scope"),
    [
        (EDGE, 1 / 17, 1 / 10, "exact"),
        (Template(2, 1, -1, initial="given"), 1 / 4, 1 / 3, "exact"),
        (Template(2, initial="given"), 1 / 2, 1 / 2, "exact"),
        (HOLE, 1 / 12, 1 / 7, "sufficient"),
        (RECALL, 0.5 / 14.5, 0.5 / 11, "local"),
        (COMPONENTS, 1 / 4, 1 / 4, "local"),
        (Template(1, np.ones((7, 7))), 1 / 49, 1 / 50, "exact"),
    ],
)
def test_margins_match_closed_forms(template, relative, absolute, scope):
    found = robustness(template)
    assert (found.relative, found.absolute) == pytest.approx((relative, absolute))
    assert found.robust
    assert found.scope == scope


def test_figrec_leaves_an_unmarked_object_or_a_pinhole_on_the_tipping_point():
    found = robustness(FIGREC)
    assert (found.verdict, found.relative, found.absolute) == ("not robust", 0, 0)
    u, y = found.limit.input[1, 1], found.limit.output
    assert y[1, 1] == -1
    assert (y[RING == 1] == -u).all()
    assert "tipping point\ninput" in repr(found)


def test_a_grey_boundary_tips_hole_filling_at_the_border():
    found = robustness(replace(HOLE, boundary=0))
    assert found.relative == 0
    assert found.limit.outside.any()


def test_configurations_that_the_start_rules_out_do_not_count():
    # Only a white cell with a black input is balanced, and a black start never leads to one.
    shadow = Template([[0, 2, 1]], 1.5, 0.5, initial=1, boundary=-1)
    assert robustness(shadow).robust
    assert not robustness(replace(shadow, initial="given")).robust


def lone_ends(own, drive, x0):
    """Where dx/dt = -x + own y + drive goes, from the sign of the rate along the way."""
    y0 = np.clip(x0, -1, 1)
    return np.sign(drive + (own - 1) * y0 if own > 1 else drive)


@pytest.mark.parametrize("seed", range(30))
def test_uncoupled_margin_is_where_the_worst_error_first_changes_a_picture(seed):
    rng = np.random.default_rng(seed)
    own, control, bias = rng.choice([1, 1.02, 2.3]), rng.normal(size=3), rng.normal()
    initial, outside = [0, 0.4, -1, "input"][seed % 4], [-1, 0, 0.3][seed % 3]
    margin = robustness(Template(own, control, bias, initial, outside)).relative
    pictures = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))

    def ends(errors):
        drive = ndimage.correlate1d(pictures, control * errors[:3], mode="constant", cval=outside)
        return lone_ends(own * errors[3], drive + bias * errors[4], pictures if seed % 4 == 3 else initial)

    corners = np.array(list(itertools.product((-1, 1), repeat=5)))
    for share, safe in ((0.999, True), (1.001, False)):
        assert all((ends(1 + share * margin * c) == ends(np.ones(5))).all() for c in corners) == safe


@pytest.mark.parametrize("template", [EDGE, HOLE, RECALL])
@pytest.mark.parametrize(("share", "changes"), [(0.95, False), (1.05, True)])
def test_the_worst_error_changes_a_run_only_outside_the_margin(template, share, changes):
    found = robustness(template)
    limit, error = found.limit, -share * found.relative * np.sign(found.limit.drive)
    feedback, control = (k if k.size > 1 else k * CENTRE for k in (template.feedback, template.control))
    worst = replace(
        template,
        feedback=feedback + error * abs(feedback) * limit.output,
        control=control + error * abs(control) * limit.input,
        bias=template.bias + error * abs(template.bias),
    )
    rng = np.random.default_rng(0)
    u = np.hstack([rng.random((24, 12)) < density for density in (0.1, 0.5, 0.9)])
    x0 = u & (rng.random(u.shape) < 0.02) if template is RECALL else None
    assert ((apply(worst, u, x0) > 0) != (apply(template, u, x0) > 0)).any() == changes


@pytest.mark.parametrize("template", [EDGE, HOLE, RECALL, COMPONENTS, FIGREC])
def test_fabricated_chips_fail_only_without_a_margin(template):
    rng, wrong = np.random.default_rng(1), 0
    for seed in range(3):
        black = rng.random((8, 9)) < 0.5
        u, marks = np.where(black, 1.0, -1.0), np.where(black & (rng.random(black.shape) < 0.05), 1.0, -1.0)
        x0 = template.start(u, marks if template.initial == "given" else None)
        sigma = (robustness(template).relative or 0.01) / 5
        names = ["feedback", "bias"] + ["control"] * bool(template.control.any())
        chip = cnnsim.hardware.fabricate(template.network(u.shape), dict.fromkeys(names, sigma), seed=seed)
        right = apply(RECALL if template is FIGREC else template, u, x0)
        wrong += ((cnnsim.settle(chip, u, x0=x0).output > 0) != (right > 0)).any()
    assert (wrong > 0) == (template is FIGREC)


def test_large_kernels_of_arbitrary_weights_are_not_enumerated():
    weights = np.random.default_rng(0).uniform(1, 2, (7, 7))
    erode = robustness(Template(1, weights, 1 - weights.sum()))
    assert erode.relative == pytest.approx(1 / (2 * weights.sum() - 1))
    assert robustness(Template(1, weights)).verdict == "not robust"


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (Template(0, np.ones((3, 3)) / 9), "grey-level"),
        (Template(RING / 8, initial="input"), "rest at grey"),
        (Template(2 * CENTRE + RING, 1), "start at grey"),
        (Template(2, terms=(Term(RING, function="tanh"),)), "linear layer"),
        (Template(1, np.random.default_rng(0).normal(1, 1e-3, (7, 7))), "too many sums"),
        (Template(1, np.ones((17, 17))), "289 cells"),
    ],
)
def test_what_is_not_covered_is_undecided(template, reason):
    found = robustness(template)
    assert (found.verdict, found.relative, found.robust) == ("undecided", None, False)
    assert reason in found.reason


def test_a_threshold_is_called_robust_only_on_binary_pictures():
    assert "on binary pictures" in str(robustness("threshold")).splitlines()[0]
