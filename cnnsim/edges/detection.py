"""One entry point for every method of edge detection."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from cnnsim.edges.detectors import Detector
from cnnsim.edges.methods import configured
from cnnsim.model.values import Array
from cnnsim.parallel.chunks import is_lazy

if TYPE_CHECKING:
    from cnnsim.model.network import Network

Method: TypeAlias = "str | Detector | Callable[[Array], ArrayLike] | Network | Sequence[Network]"

#: For each method: its module in this package, its class, and the options that the name fixes.
METHODS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "shunting": ("default.adaptive", "Adaptive", {}),
    "pontecorvo": ("pontecorvo.shunting", "Pontecorvo", {}),
    "scale-tracking": ("pontecorvo.tracking", "ScaleTracking", {}),
    "weight-tracking": ("pontecorvo.tracking", "WeightTracking", {}),
    "combination": ("pontecorvo.tracking", "Combination", {}),
    "complementary": ("pontecorvo.complementary", "Complementary", {}),
    "neighbour-counting": ("pontecorvo.neighbours", "NeighbourCounting", {}),
    "differentiator": ("comparators.linear", "Differentiator", {}),
    "deriche": ("comparators.linear", "Deriche", {}),
    "log": ("comparators.gaussian", "LaplacianOfGaussian", {}),
    "canny": ("comparators.gaussian", "Canny", {}),
    "adaline": ("comparators.adaline", "Adaline", {}),
    "hopfield": ("comparators.hopfield", "Hopfield", {}),
    "roberts": ("abdou.operators", "NamedOperator", {"family": "roberts"}),
    "sobel": ("abdou.operators", "NamedOperator", {"family": "sobel"}),
    "prewitt": ("abdou.operators", "NamedOperator", {"family": "prewitt"}),
    "compass": ("abdou.operators", "NamedOperator", {"family": "compass"}),
    "kirsch": ("abdou.operators", "NamedOperator", {"family": "kirsch"}),
    "3-level": ("abdou.operators", "NamedOperator", {"family": "3-level"}),
    "5-level": ("abdou.operators", "NamedOperator", {"family": "5-level"}),
    "argyle": ("abdou.operators", "NamedOperator", {"family": "argyle"}),
    "macleod": ("abdou.operators", "NamedOperator", {"family": "macleod"}),
    "polynomial": ("abdou.operators", "NamedOperator", {"family": "polynomial"}),
    "pyramid": ("abdou.operators", "NamedOperator", {"family": "pyramid"}),
    "edge-fit": ("abdou.fitting", "EdgeFit", {}),
    "hueckel": ("abdou.hueckel", "Hueckel", {}),
    "fourier": ("abdou.fourier", "Fourier", {}),
    "herskovits": ("abdou.herskovits", "Herskovits", {}),
}


def detector(method: Method = "shunting", **options: Any) -> Detector:
    """The detector that `method` names, with `options` in place of its defaults.

    `method` may also be a function from an image to a Boolean map or a map of strength, a `Network`, or a
    list of networks that act as one.
    """
    if not isinstance(method, str | Detector):
        from cnnsim.edges.adapters import adapted

        method = adapted(method)
    if isinstance(method, Detector) and not options:
        return method
    return configured(Detector, METHODS, method, options)


def detect(image: ArrayLike, method: Method = "shunting", **options: Any) -> Array:
    """The Boolean map of the edges in a grey image or a 1-D signal.

    NaN, masked pixels and fills such as -9999 are no data: they and their neighbours are never edges, and
    they enter no statistics.

    A Dask array gives a Dask array. The call reads it for its statistics; the map itself is lazy.
    """
    find = detector(method, **options)
    if is_lazy(image) and not find.chunked:
        name = method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)
        raise ValueError(
            f"method: {name!r} cannot work in chunks, so it takes no Dask or Zarr array; "
            "load the image into memory, or use a method such as 'shunting', 'pontecorvo' or 'sobel'"
        )
    return find(image)
