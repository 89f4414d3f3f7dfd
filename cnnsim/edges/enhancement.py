"""One entry point for every method of edge enhancement."""

from typing import Any

from numpy.typing import ArrayLike

from cnnsim.edges.enhancers.enhancer import Enhancer
from cnnsim.edges.methods import configured
from cnnsim.model.values import Array

#: For each method: its module in this package, its class, and the options that the name fixes.
METHODS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "shunting": ("enhancers.sharpening", "ShuntingEnhancer", {}),
    "gradient-like": ("enhancers.gradient_like", "GradientLikeEnhancer", {}),
    "tanh": ("enhancers.contrast", "ContrastEnhancer", {"transform": "tanh"}),
    "log": ("enhancers.contrast", "ContrastEnhancer", {"transform": "log"}),
    "power": ("enhancers.contrast", "ContrastEnhancer", {"transform": "power"}),
}


def enhancer(method: str | Enhancer = "shunting", **options: Any) -> Enhancer:
    """The enhancer that `method` names, with `options` in place of its defaults."""
    return configured(Enhancer, METHODS, method, options)


def enhance(image: ArrayLike, method: str | Enhancer = "shunting", **options: Any) -> Array:
    """A grey image or a 1-D signal with sharper edges, as float64 in the input's own units.

    Flat regions keep their level, and an image stays between 0 and its own greatest value.

    Parameters
    ----------
    image
        Intensities, none negative. A Dask array is read once for its white, and gives a lazy one.
        NaN, masked pixels and fills such as -9999 are no data, and stay as they are.
    method
        ``"shunting"``, ``"gradient-like"``, ``"tanh"``, ``"log"``, ``"power"``, or an `Enhancer`.
    **options
        Fields of the `Enhancer`, such as ``radius`` or ``iterations``.

    Examples
    --------
    >>> enhance([1, 1, 1, 4, 4, 4], radius=1).round(6)
    array([1., 1., 0., 6., 4., 4.])
    """
    return enhancer(method, **options)(image)
