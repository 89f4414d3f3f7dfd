"""Each template of the library against a digital operation that knows nothing of its weights."""

from functools import partial

import numpy as np
import pytest
from scipy import fft, ndimage

import cnnsim
from cnnsim import templates
from cnnsim.templates.library import aliases

CROSS, SQUARE = ndimage.generate_binary_structure(2, 1), np.ones((3, 3), int)
ROWS, COLUMNS = {"up": -1, "top": -1, "down": 1, "bottom": 1}, {"left": -1, "right": 1}
AXES = {"horizontal": "right", "vertical": "down", "diagonal": "down-right"}


def at(p, i, j, mode="constant"):
    """Each pixel's neighbour, `i` rows down and `j` columns right."""
    return np.pad(p, 1, mode)[1 + i :, 1 + j :][: p.shape[0], : p.shape[1]]


def neighbours(p, mode="constant"):
    return ndimage.correlate(p.astype(int), SQUARE, mode=mode) - p


def hits(p, *patterns, turns=0, mode="constant"):
    """Hit-or-miss for any of the patterns, turned clockwise."""
    found = np.zeros_like(p)
    for pattern in patterns:
        grid = np.rot90([list(row) for row in pattern.split("/")], -turns)
        found |= ndimage.binary_hit_or_miss(np.pad(p, 1, mode), grid == "1", grid == "0")[1:-1, 1:-1]
    return found


def repeated(step, p):
    while not np.array_equal(p, p := step(p)):
        pass
    return p


def dots(p, i, j):
    found = np.zeros_like(p)
    for end in np.argwhere(~at(np.ones_like(p), i, j)):
        line = end - np.outer(range(max(p.shape)), (i, j))
        line = line[((line >= 0) & (line < p.shape)).all(1)]
        runs = ndimage.label(p[tuple(line.T)])[1]
        found[tuple(line[: 2 * runs : 2].T)] = True
    return found


PLAIN = {
    "edge": lambda p, q: p & (neighbours(p, "nearest") < 8),
    "corner": lambda p, q: p & (neighbours(p) <= 3),
    "corner-light": lambda p, q: p & (neighbours(p) <= 3),
    "junction": lambda p, q: p & (neighbours(p) >= 3),
    "isolated-pixels": lambda p, q: p & (neighbours(p) == 0),
    "remove-isolated-pixels": lambda p, q: p & (neighbours(p) > 0),
    "eight-of-nine": lambda p, q: neighbours(p) + p >= 8,
    "hole-filling": lambda p, q: ndimage.binary_fill_holes(p),
    "concavity-filling": lambda p, q: repeated(lambda x: x | (neighbours(x) >= 4), p),
    "recall": lambda p, q: ndimage.binary_propagation(q, SQUARE, p),
    "recall-marginal": lambda p, q: ndimage.binary_propagation(q, SQUARE, p),
    "erase-marked": lambda p, q: p & ~ndimage.binary_propagation(p & ~q, CROSS, p),
    "flood": lambda p, q: p | p.any(),
    "trigger-wave": lambda p, q: p | p.any(),
    "fill-columns": lambda p, q: p | p.any(0),
    "fill-rows": lambda p, q: p | p.any(1, keepdims=True),
    "not": lambda p, q: ~p,
    "and": lambda p, q: p & q,
    "or": lambda p, q: p | q,
    "and-not": lambda p, q: q & ~p,
    "or-not": lambda p, q: q | ~p,
    "black": lambda p, q: p | True,
    "white": lambda p, q: p & False,
    "dilation": lambda p, q: ndimage.binary_dilation(p),
    "erosion": lambda p, q: ndimage.binary_erosion(p),
    "remove-vertical-lines": lambda p, q: hits(p, ".0./.1./.0."),
    "remove-horizontal-lines": lambda p, q: hits(p, ".../010/..."),
    "remove-diagonal-lines": lambda p, q: hits(p, "0.0/.1./0.0"),
    "rising-diagonals": lambda p, q: hits(p, "0.1/.1./1.0"),
    "falling-diagonals": lambda p, q: hits(p, "1.0/.1./0.1"),
    "match-x": lambda p, q: hits(p, "101/.1./101"),
}


def quarters(i, j):
    """The clockwise quarter turns from the top, or from the top-left corner."""
    return [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)].index((i, j)) // 2


def thinned(i, j, p, q):
    patterns = ["00./011/.1."] if i and j else ["000/.1./11.", "000/.1./.11"]
    return p & ~hits(p, *patterns, turns=quarters(i, j), mode="edge")


#: The direction (i, j) comes from the template's name alone.
DIRECTED = {
    "connected-components": lambda i, j, p, q: dots(p, i, j),
    "shadow": lambda i, j, p, q: repeated(lambda x: x | at(x, -i, -j), p),
    "masked-shadow": lambda i, j, p, q: repeated(lambda x: x | at(x, -i, -j) & ~p, q),
    "masked-erase": lambda i, j, p, q: repeated(lambda x: x & (p | at(x, -i, -j)), q),
    "dilation-l": lambda i, j, p, q: p | at(p, -i, 0) | at(p, 0, -j),
    "erosion-l": lambda i, j, p, q: p & at(p, i, 0) & at(p, 0, j),
    "dilation-block": lambda i, j, p, q: p | at(p, -i, 0) | at(p, 0, -j) | at(p, -i, -j),
    "erosion-block": lambda i, j, p, q: p & at(p, i, 0) & at(p, 0, j) & at(p, i, j),
    "peel": lambda i, j, p, q: p & at(p, i, j, "edge"),
    "run-end": lambda i, j, p, q: p & at(p, -i, -j) & ~at(p, i, j),
    "extremity": lambda i, j, p, q: hits(p, "000/.1./...", turns=quarters(i, j)),
    "concavity": lambda i, j, p, q: hits(p, "10./111/...", ".01/111/...", turns=quarters(i, j)),
    "thin": thinned,
    "centre-step": lambda i, j, p, q: p & ~hits(p, "000/.1./.1.", turns=quarters(i, j)),
    "shift": lambda i, j, p, q: at(p, -i, -j, "edge"),
}

GREY = {
    "edge-grey": lambda u: u - (ndimage.correlate(u, SQUARE, mode="nearest") - u) / 8 > 1 / 16,
    "threshold": lambda u: u > 0,
    "threshold-dark": lambda u: u > 0.4,
}


def oracle(name):
    if name in PLAIN:
        return PLAIN[name]
    words = "-".join(AXES.get(word, word) for word in name.split("-")).split("-")
    i, j = (sum(steps.get(word, 0) for word in words) for steps in (ROWS, COLUMNS))
    return partial(DIRECTED["-".join(word for word in words if word not in ROWS | COLUMNS)], i, j)


def second_picture(name, p, rng):
    if templates.load(name).initial != "given":
        return None
    marks = rng.random(p.shape) < 0.08
    if name.startswith("recall"):
        return p & marks
    if name.startswith("masked-shadow"):
        return ~p & marks
    return p & ~marks if name == "erase-marked" else rng.random(p.shape) < 0.7


@pytest.mark.parametrize("name", sorted({*templates.names()} - {*GREY, "diffusion", "halftoning"}))
def test_a_binary_template_does_what_its_name_says(name, rng):
    for density in [0, 0.01, *np.linspace(0.1, 0.9, 9), 1]:
        p = rng.random((13, 18)) < density
        if name == "match-x":
            p[4:7, 4:7] = [[1, 0, 1], [0, 1, 0], [1, 0, 1]]
        q = second_picture(name, p, rng)
        assert templates.apply(name, p, q) == pytest.approx(2.0 * oracle(name)(p, q) - 1, abs=1e-6)


@pytest.mark.parametrize("name", GREY)
def test_a_grey_picture_is_cut_at_the_stated_level(name, rng):
    u = rng.uniform(-1, 1, (40, 50))
    assert np.array_equal(templates.apply(name, u), 2.0 * GREY[name](u) - 1)


def test_diffusion_solves_the_screened_poisson_equation(rng):
    u = rng.uniform(-1, 1, (20, 31))
    laplacian = np.add.outer(*(2 - 2 * np.cos(np.pi * np.arange(n) / n) for n in u.shape))
    expected = fft.idctn(fft.dctn(u) / (1 + 1.5**2 * laplacian))
    assert templates.apply("diffusion", u) == pytest.approx(expected, abs=1e-7)


def test_a_halftone_is_binary_and_looks_like_the_picture_from_afar():
    u = 1 - 2 * cnnsim.sample_image()[::8, ::8]
    found = templates.apply("halftoning", u)
    error, thresholded = (
        np.sqrt(np.mean(ndimage.gaussian_filter(y - u, 3) ** 2)) for y in (found, np.sign(u))
    )
    assert abs(found) == pytest.approx(1, abs=1e-6)
    assert error < 0.05 < thresholded / 6


def test_darker_greys_get_more_dots():
    greys = np.linspace(-1, 1, 7)
    tones = np.array([templates.apply("halftoning", np.full((24, 24), grey)).mean() for grey in greys])
    assert (np.diff(tones) > 0).all()
    assert tones == pytest.approx(greys, abs=0.07)


def test_hole_filling_follows_a_spiral_to_its_centre():
    wall, cell, step = np.zeros((128, 128), bool), 0j, 1j
    for length in [127, *np.repeat(np.arange(127, 0, -2), 2)]:
        for _ in range(length):
            wall[int(cell.real), int(cell.imag)], cell = True, cell + step
        step *= -1j
    assert np.array_equal(templates.apply("hole-filling", wall) > 0, wall)
    wall[1, 0] = True
    assert np.array_equal(templates.apply("hole-filling", wall) > 0, ndimage.binary_fill_holes(wall))
    assert ndimage.binary_fill_holes(wall).mean() > 0.99 > 0.55 > wall.mean()


def test_every_template_is_distinct_named_and_described():
    library = [templates.load(name) for name in templates.names()]
    assert [template.name for template in library] == list(templates.names())
    assert {*PLAIN, *GREY} <= {*templates.names()}
    assert len({(str(t.feedback), str(t.control), t.bias) for t in library}) == len(library) > 100
    assert len({template.description for template in library}) == len(library)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("FIGREC", "recall-marginal"),
        ("hole", "hole-filling"),
        ("Hole_Filling", "hole-filling"),
        ("CCD_HOR", "connected-components-horizontal"),
        ("connected-components-right", "connected-components-horizontal"),
        ("ShiftNE", "shift-up-right"),
        ("DILATION", "dilation-l-up-right"),
        ("Dilation", "dilation"),
    ],
)
def test_other_spellings_give_the_same_object(typed, name):
    assert templates.load(typed) is templates.load(name)


@pytest.mark.parametrize(
    ("typed", "advice"), [("hole-filing", "hole-filling"), ("zzz", r"names\(\)"), ("", "names")]
)
def test_an_unknown_name_gets_advice(typed, advice):
    with pytest.raises(ValueError, match=advice):
        templates.load(typed)


def test_a_file_is_read_afresh_and_never_hides_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for bias in (1, 2):
        templates.save(templates.Template(bias=bias), "edge.toml")
        assert templates.load("edge.toml").bias == templates.load(tmp_path / "edge.toml").bias == bias
    (tmp_path / "edge").write_text("not a template")
    assert templates.load("edge").bias == -1


def test_a_missing_file_is_not_taken_for_a_name():
    with pytest.raises(ValueError, match="no such file"):
        templates.load("missing/edge.toml")


def test_what_is_neither_name_nor_path_is_refused():
    with pytest.raises(ValueError, match="ndarray"):
        templates.load(np.ones((3, 3)))


def test_every_alias_names_a_template():
    assert {*aliases().values()} <= {*templates.names()}
