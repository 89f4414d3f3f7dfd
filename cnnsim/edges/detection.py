"""The entry points of edge detection, the table of methods, and the base class of the detectors."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.nodata import Valid, interior, masked, split
from cnnsim.io.parsing import known
from cnnsim.model.values import Array, number
from cnnsim.parallel.chunks import is_lazy


@dataclass(frozen=True, kw_only=True)
class Detector:
    """A method of edge detection with its options. Call it on an image to get the Boolean edge map.

    A subclass implements `strength` and `choose_threshold`. Pixels without data are filled before
    `strength` gets the image, and are masked in the array that `choose_threshold` gets.

    Parameters
    ----------
    threshold
        The `strength` that an edge must exceed. By default `choose_threshold` picks it for each image.
    """

    threshold: float | None = None

    #: Whether the detector accepts a Dask array, and returns one.
    chunked: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_switches(self)
        if self.threshold is not None:
            object.__setattr__(self, "threshold", number(self.threshold, "threshold"))

    def strength(self, image: ArrayLike) -> Array:
        """The edge strength of each pixel. It exceeds ``t`` exactly where ``threshold=t`` finds an edge.

        If some pixels have no data, it is a masked array that hides them and their neighbours.
        """
        filled, valid = split(image, self._depth)
        strength = self._strength(filled, valid)
        if valid is None:
            return strength
        return masked(np.where(inner := interior(valid), strength, -np.inf), inner)

    def choose_threshold(self, strength: Array) -> float:
        """The threshold for this map of `strength`, used when the option `threshold` is not given."""
        raise NotImplementedError

    def threshold_for(self, strength: Array) -> float:
        """The option `threshold` if it was given, and otherwise ``choose_threshold(strength)``."""
        return self.choose_threshold(strength) if self.threshold is None else self.threshold

    def __call__(self, image: ArrayLike) -> Array:
        filled, valid = split(image, self._depth)
        marks = self._marks(filled, valid)
        return marks if valid is None else marks & interior(valid)

    @property
    def _depth(self) -> int | None:
        """How many pixels into a gap the filled values can affect the result; ``None`` for no limit."""
        return 2 * (getattr(self, "reach", 16) + 1) if self.chunked else None

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        """The `strength` of an image whose gaps are filled, with statistics from its `valid` pixels."""
        raise NotImplementedError

    def _own_strength(self, image: ArrayLike, valid: Valid) -> Array:
        """`_strength`, or `strength` if a user's subclass overrides that."""
        inherited = type(self).strength is Detector.strength
        return self._strength(image, valid) if inherited else self.strength(image)

    def _marks(self, image: ArrayLike, valid: Valid) -> Array:
        """The edge map of an image whose gaps are filled, with statistics from its `valid` pixels."""
        strength = self._own_strength(image, valid)
        return strength > self.threshold_for(masked(strength, valid))


Kind = TypeVar("Kind")
_SWITCHES: dict[Any, tuple[Any, ...]] = {bool: (True, False), bool | None: (True, False, None)}


def configured(
    base: type[Kind],
    methods: Mapping[str, tuple[str, str, dict[str, Any]]],
    method: Any,
    options: dict[str, Any],
) -> Kind:
    """Build a detector or an enhancer from a name in `methods`, or copy one, with these `options`."""
    preset: dict[str, Any] = {}
    if isinstance(method, str):
        module, name, preset = methods[known(method, methods, "method")]
        kind = getattr(importlib.import_module(f"cnnsim.edges.{module}"), name)
    elif isinstance(method, base):
        kind = type(method)
    else:
        raise ValueError(f"method: expected a name or an instance of {base.__name__}, got {method!r:.60}")
    fields = [field.name for field in dataclasses.fields(kind) if field.init]
    chosen = preset | {known(name, fields, f"option of {kind.__name__}"): v for name, v in options.items()}
    return cast(Kind, kind(**chosen) if isinstance(method, str) else dataclasses.replace(method, **chosen))


def check_switches(method: Any) -> None:
    """Check that each Boolean option of `method` is a Boolean, since "no" would count as true."""
    for field in dataclasses.fields(method):
        allowed = _SWITCHES.get(field.type)
        if allowed and (value := getattr(method, field.name)) not in allowed:
            raise ValueError(f"{field.name}: expected True or False, got {value!r:.60}")


if TYPE_CHECKING:
    from cnnsim.model.network import Network

Method: TypeAlias = "str | Detector | Callable[[Array], ArrayLike] | Network | Sequence[Network]"

#: For each method: its module in this package, its class, and the options that its name implies.
METHODS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "shunting": ("default.adaptive", "Adaptive", {}),
    "pontecorvo": ("pontecorvo.shunting", "Pontecorvo", {}),
    "scale-tracking": ("pontecorvo.tracking", "ScaleTracking", {}),
    "weight-tracking": ("pontecorvo.tracking", "WeightTracking", {}),
    "combination": ("pontecorvo.tracking", "Combination", {}),
    "complementary": ("pontecorvo.post_processing", "Complementary", {}),
    "neighbour-counting": ("pontecorvo.post_processing", "NeighbourCounting", {}),
    "differentiator": ("comparators.linear", "Differentiator", {}),
    "deriche": ("comparators.linear", "Deriche", {}),
    "log": ("comparators.gaussian", "LaplacianOfGaussian", {}),
    "canny": ("comparators.gaussian", "Canny", {}),
    "adaline": ("comparators.neural", "Adaline", {}),
    "hopfield": ("comparators.neural", "Hopfield", {}),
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
    """Build a `Detector`, which can then be called on images.

    Parameters
    ----------
    method
        A name such as ``"shunting"``, ``"pontecorvo"``, ``"canny"`` or ``"sobel"`` (``cnnsim edges --list``
        shows all); a `Detector`; a function from an image to a Boolean map or a map of strength; a
        `Network`; or a list of networks that act as one detector.
    **options
        Parameters of the method's class, such as ``threshold``. An unknown one raises `ValueError`.
    """
    if not isinstance(method, str | Detector):
        from cnnsim.edges.adapters import adapted

        method = adapted(method)
    if isinstance(method, Detector) and not options:
        return method
    return configured(Detector, METHODS, method, options)


def detect(image: ArrayLike, method: Method = "shunting", **options: Any) -> Array:
    """Find the edges in a grey image or a 1-D signal, and return a Boolean map of the same shape.

    Parameters
    ----------
    image
        NaN, masked pixels and fill values such as -9999 mean no data. They and their neighbours are never
        edges, and are left out of all statistics. A Dask array is read now for its statistics, and the map
        is then a lazy Dask array.
    method, **options
        As for `detector`.

    Raises
    ------
    ValueError
        If a pixel is infinite, or if the image is a Dask array and the method cannot work in chunks.
    """
    find = detector(method, **options)
    if is_lazy(image) and not find.chunked:
        name = method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)
        raise ValueError(
            f"method: {name!r} cannot work in chunks, so it takes no Dask or Zarr array; "
            "load the image into memory, or use a method such as 'shunting', 'pontecorvo' or 'sobel'"
        )
    return find(image)
