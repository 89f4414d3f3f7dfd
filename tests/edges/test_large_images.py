import dask
import dask.array as da
import numpy as np
import pytest

from cnnsim import Lattice, Network, Shunting, edges
from cnnsim.edges import enhancement, pixels, tiles


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def picture(*shape, noise=4.0):
    """Fields that brighten and roughen to the right, so that no chunk has the whole's statistics."""
    y, x = np.indices((1, *shape)[-2:])
    level = (60 + 50 * (np.sin((x + 0.3 * y) / 7) * np.cos(y / 9) > 0)) * (1 + x / shape[-1])
    return (level * (1 + noise / 100 * np.random.default_rng(0).normal(size=x.shape))).reshape(shape)


@pytest.mark.parametrize(
    ("shape", "chunks", "dtype"),
    [((900, 880), 440, "f4"), ((900, 60), (50, 60), "u1"), ((3000,), 130, "f8"), ((20, 30), 7, "i4")],
)
def test_default_edges_have_no_seams(shape, chunks, dtype):
    image = picture(*shape).astype(dtype)
    found, expected = edges.detect(da.from_array(image, chunks)), edges.detect(image)
    assert isinstance(found, da.Array)
    assert found.dtype == bool
    assert expected.any()
    np.testing.assert_array_equal(found.compute(), expected)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((name, {}) for name in ("pontecorvo", "complementary", "neighbour-counting", "differentiator")),
        *((name, {}) for name in ("roberts", "kirsch", "edge-fit", "hueckel", "herskovits")),
        ("pontecorvo", {"smoothing": True, "iterations": 2, "decision": "zero-crossing"}),
        *((name, {}) for name in ("scale-tracking", "weight-tracking", "combination", "log", "adaline")),
        ("deriche", {"smoothing": True}),
        ("sobel", {"adaptive": "mean"}),
        ("fourier", {"feature": "bright-lines"}),
    ],
)
@pytest.mark.parametrize(("shape", "chunks"), [((64, 70), ((1, 31, 32), 35)), ((300,), 150)])
def test_local_detectors_use_the_whole_images_statistics(method, options, shape, chunks):
    image = picture(*shape)
    found = edges.detect(da.from_array(image, chunks), method, **options)
    np.testing.assert_array_equal(found.compute(), edges.detect(image, method, **options))


@pytest.mark.parametrize("method", enhancement.METHODS)
@pytest.mark.parametrize(("shape", "chunks"), [((30, 40), (15, 4)), ((100,), 30)])
def test_enhancers_have_no_seams(method, shape, chunks):
    image = picture(*shape).astype("u2")
    found = edges.enhance(da.from_array(image, chunks), method)
    np.testing.assert_allclose(found.compute(), edges.enhance(image, method), rtol=1e-9)


def test_large_chunks_are_worked_in_pieces_and_come_back_whole(monkeypatch):
    image = picture(70, 90)
    expected = edges.detect(image, "deriche")
    for name, value in {"_AREA": 400, "_WIDEST": 20, "_PIECE": 45}.items():
        monkeypatch.setattr(tiles, name, value)
    found = edges.detect(lazy := da.from_array(image, (70, 85)), "deriche")
    assert found.chunks == lazy.chunks
    np.testing.assert_array_equal(found.compute(), expected)


def test_a_clean_image_keeps_its_faint_steps():
    image = np.zeros((90, 80))
    image[10:30, 10:50], image[50:70, 30:60] = 100, 4
    found = edges.detect(da.from_array(image, 45), "sobel").compute()
    assert found[50, 40]
    np.testing.assert_array_equal(found, edges.detect(image, "sobel"))


def test_marked_pixels_are_sampled_in_reading_order(rng):
    mask = rng.random((30, 40)) < 0.3
    found = sorted(zip(*pixels.sample_positions(da.from_array(mask, (11, 17)), 50), strict=True))
    np.testing.assert_array_equal(found, np.argwhere(mask)[:: mask.sum() // 50 | 1])


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("canny", "canny"),
        ("hopfield", "hopfield"),
        (np.sign, "sign"),
        (Network(Shunting(1.0), Lattice((8, 8))), "Network"),
    ],
)
def test_a_method_without_a_bounded_reach_is_refused_by_name(method, name):
    with pytest.raises(ValueError, match=f"'{name}' cannot work in chunks"):
        edges.detect(da.ones((8, 8)), method)
    with pytest.raises(ValueError, match="in chunks"):
        edges.detector(method)(da.ones((8, 8)))


@pytest.mark.parametrize(
    "run", [edges.detect, edges.enhance, edges.detector("pontecorvo"), edges.detector("sobel")]
)
def test_infinity_is_reported_at_its_place_in_the_whole_image(run):
    image = picture(40, 40)
    image[33, 27] = np.inf
    with pytest.raises(ValueError, match=r"must be finite, got inf at \(33, 27\)"):
        run(da.from_array(image, 20)).compute()


@pytest.mark.parametrize("run", [edges.enhance, edges.detector("pontecorvo")])
def test_negative_intensities_are_refused(run):
    with pytest.raises(ValueError, match="cannot be negative"):
        run(da.from_array(-picture(40, 40), 20))
