import numpy as np
import pytest
from scipy import ndimage

import cnnsim
from cnnsim import NotSettled, templates
from cnnsim.templates import Template

CROSS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
FILL = Template(CROSS + np.pad([[3]], 1), 4, -1, initial=1, boundary=-1)


@pytest.mark.parametrize("boundary", ["reflect", "nearest", "wrap", -1, 0.3])
@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (5, 3), (13, 40), (3, 75)])
@pytest.mark.parametrize("box", [(1, 1), (3, 3), (5, 3), (1, 7)])
def test_the_control_is_a_correlation_at_every_border(rng, boundary, shape, box):
    kernel, u = rng.uniform(-1, 1, box) / np.prod(box), rng.uniform(-1, 1, shape)
    mode = {"mode": boundary} if isinstance(boundary, str) else {"mode": "constant", "cval": boundary}
    found = templates.apply(Template(control=kernel, boundary=boundary), u)
    assert found == pytest.approx(ndimage.correlate(u, kernel, **mode), abs=1e-14)


@pytest.mark.parametrize("seed", range(40))
def test_the_end_is_where_the_trajectory_ends(seed):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(-0.3 * (seed % 2), 0.6, (3, 5)) * (rng.random((3, 5)) < 0.4)
    feedback = weights + weights[::-1, ::-1] if seed % 2 else weights
    feedback[1, 2] = rng.uniform(0.5, 3)
    boundary = ["reflect", "nearest", "wrap", -1, 0.3][seed % 5]
    template = Template(feedback, rng.uniform(-1, 1, (5, 5)), rng.uniform(-1, 1), boundary=boundary)
    u, x0 = rng.choice([-1.0, 1], (2, 11, 14))
    options = {"bias": rng.uniform(-1, 1, u.shape), "frozen": rng.random(u.shape) < 0.2} if seed % 3 else {}
    run = cnnsim.simulate(template.network(u.shape, x0=x0, **options), u, 3000, x0=x0, t_eval=[3000])
    assert templates.apply(template, u, x0, **options) == pytest.approx(run.output[0], abs=1e-4)


def test_a_spiral_is_filled_only_once_it_is_closed():
    wall, (row, column), step = np.zeros((128, 128), bool), (0, 0), 1j
    for length in [127, *np.repeat(np.arange(127, 0, -2), 2)]:
        for _ in range(length):
            wall[row, column], row, column = True, row + int(step.real), column + int(step.imag)
        step *= -1j
    assert np.array_equal(templates.apply(FILL, wall) > 0, wall)
    wall[1, 0] = True
    assert (templates.apply(FILL, wall) > 0).mean() > 0.99


def test_frozen_cells_keep_their_start_and_stop_a_wave():
    frozen = np.arange(9) == 4
    found = templates.apply(FILL, np.zeros((1, 9), bool), [[1, 1, 1, 1, 0.25, 1, 1, 1, 1]], frozen=[frozen])
    assert found.tolist() == [[-1] * 4 + [0.25] + [-1] * 4]


def test_a_lone_cell_on_its_tipping_point_falls_to_white():
    assert templates.apply(Template(2, initial="input"), [[-0.1, 0, 0.1]]).tolist() == [[-1, -1, 1]]


def test_an_array_on_a_saddle_is_tipped_off_it():
    found = templates.apply(Template(np.pad([[1.2]], 1) - 0.3 * CROSS, 1), np.zeros((6, 6)))
    assert (abs(found) == 1).all()


def test_an_oscillation_is_reported():
    with pytest.raises(NotSettled, match="oscillates"):
        templates.apply(Template([[2, 2, -2]], initial=0.1, boundary=0), np.zeros((1, 2)))


@pytest.mark.parametrize("template", [FILL, Template(control=1)])
@pytest.mark.parametrize(
    ("u", "options", "message"),
    [
        (np.full((2, 2), 255, np.uint8), {}, r"-1\.\.1"),
        (np.full((2, 2), np.nan), {}, "u: must be finite"),
        (np.zeros((2, 2, 3)), {}, "2-D"),
        (np.zeros((2, 2)), {"x0": np.zeros((2, 3))}, "x0"),
        (np.zeros((2, 2)), {"x0": np.full((2, 2), np.inf)}, "x0: must be finite"),
        (np.zeros((2, 2)), {"frozen": True}, "frozen"),
    ],
)
def test_bad_pictures_are_refused(template, u, options, message):
    with pytest.raises(ValueError, match=message):
        templates.apply(template, u, **options)


def test_a_state_that_only_nears_its_corner_is_not_pushed_over():
    # Fine Euler steps end at the states -1, -1, -5, 3 and 1, -5, -4.
    assert templates.apply(
        Template([[1, 2, -2]], boundary=-1, initial="input"), [[-1, -1, 1, -1]]
    ).tolist() == [[-1, -1, -1, 1]]
    found = templates.apply(Template([[0, 3, 1]], 0, -1, boundary=0), [[0, 0, 0]], [[0.7, 0.6, -0.8]])
    assert found[0] == pytest.approx([1, -1, -1])


RING = np.pad(~np.pad(np.ones((3, 3), bool), 1), 2)
RUNNERS = [templates.apply, templates.clock]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, int])
@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize("mask", [RING, RING & False], ids=["ring", "empty"])
def test_integers_0_and_1_are_white_and_black(run, mask, dtype):
    assert np.array_equal(run(FILL, mask.astype(dtype)) > 0, ndimage.binary_fill_holes(mask))


@pytest.mark.parametrize("run", RUNNERS)
def test_a_mask_serves_as_start_bias_and_frozen_cells(run):
    mask, blank, wanted = RING.astype(np.uint8), np.zeros(RING.shape), np.where(RING, 1, -1)
    assert np.array_equal(run(Template(2, bias=0.5), blank, mask), wanted)
    assert np.array_equal(run(Template(bias=0), blank, bias=mask), wanted)
    assert np.array_equal(run(Template(needs="bias"), blank, bias=mask.astype(int)), wanted)
    assert np.array_equal(run(Template(bias=-2), blank, 1, frozen=255 * mask), wanted)


def test_zero_stays_a_number_where_that_is_meant():
    levels = RING.astype(float)
    assert np.array_equal(templates.apply(Template(control=1), levels, grey=True), levels)
    assert np.array_equal(templates.apply(Template(control=1), RING.astype(int), grey=True), levels)
    assert np.array_equal(templates.apply(Template(), 0 * levels, bias=levels), levels)
    assert np.array_equal(templates.skeleton(levels), templates.skeleton(RING))


@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize(
    ("name", "picture", "message"),
    [
        ("u", 1.0 * RING, "only 0 and 1.*grey=True"),
        ("u", (~RING).astype(np.float32), "only 0 and 1"),
        ("x0", 1.0 * RING, "only 0 and 1"),
        ("x0", 255 * RING, "only 0 and 255"),
        ("x0", 200 * RING.astype(np.uint8), "unsigned integers up to 200"),
        ("bias", 255 * RING.astype(np.uint8), "unsigned integers up to 255"),
        ("x0", 0 * RING, "white mask or a start at 0"),
        ("frozen", np.where(RING, np.nan, 1), "finite"),
        *(
            (name, np.ma.array(RING.astype(dtype), mask=np.eye(9)), "masked entries")
            for name in ("u", "x0", "bias", "frozen")
            for dtype in (bool, np.uint8, float)
        ),
    ],
)
def test_a_doubtful_or_masked_picture_is_refused(run, name, picture, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        run(FILL, **{"u": RING, name: picture})


def test_a_network_freezes_only_the_black_cells_of_a_picture():
    net = Template(bias=0.5).network((1, 2), frozen=[[1, -1]], x0=-0.25)
    assert cnnsim.settle(net, 0).state[0] == pytest.approx([-0.25, 0.5])
