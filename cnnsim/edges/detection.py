"""The entry points of edge detection, the detectors' base class, and adapters for functions and networks."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.masks import FAMILIES
from cnnsim.edges.nodata import Valid, fill_gaps, interior, masked
from cnnsim.edges.options import check_options
from cnnsim.edges.pixels import pixels
from cnnsim.io.parsing import known
from cnnsim.model.network import Network
from cnnsim.model.values import Array, Shape, finite, number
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
    #: The default threshold, if it does not depend on the image.
    _usual: ClassVar[float | None] = None

    def __post_init__(self) -> None:
        check_options(self)
        if self.threshold is not None:
            object.__setattr__(self, "threshold", number(self.threshold, "threshold"))

    def strength(self, image: ArrayLike) -> Array:
        """The edge strength of each pixel. It exceeds ``t`` exactly where ``threshold=t`` finds an edge.

        If some pixels have no data, it is a masked array that hides them and their neighbours.
        """
        filled, valid = fill_gaps(image, self._fill_depth)
        strength = self._strength(filled, valid)
        if valid is None:
            return strength
        return masked(np.where(inner := interior(valid), strength, -np.inf), inner)

    def choose_threshold(self, strength: Array) -> float:
        """The threshold for this map of `strength`, used when the option `threshold` is not given."""
        if self._usual is None:
            raise NotImplementedError
        return self._usual

    def threshold_for(self, strength: Array) -> float:
        """The option `threshold` if it was given, and otherwise ``choose_threshold(strength)``."""
        return self.choose_threshold(strength) if self.threshold is None else self.threshold

    def __call__(self, image: ArrayLike) -> Array:
        filled, valid = fill_gaps(image, self._fill_depth)
        marks = self._edge_map(filled, valid)
        return marks if valid is None else marks & interior(valid)

    @property
    def _fill_depth(self) -> int | None:
        """How many pixels into a gap the filled values can affect the result; ``None`` for no limit."""
        return 2 * (getattr(self, "reach", 16) + 1) if self.chunked else None

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        """The `strength` of an image whose gaps are filled, with statistics from its `valid` pixels."""
        raise NotImplementedError

    def _overridden_strength(self, image: ArrayLike, valid: Valid) -> Array:
        """`_strength`, or `strength` if a user's subclass overrides that."""
        inherited = type(self).strength is Detector.strength
        return self._strength(image, valid) if inherited else self.strength(image)

    def _edge_map(self, image: ArrayLike, valid: Valid) -> Array:
        """The edge map of an image whose gaps are filled, with statistics from its `valid` pixels."""
        strength = self._overridden_strength(image, valid)
        return strength > self.threshold_for(masked(strength, valid))


Kind = TypeVar("Kind")


def build_method(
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


Method: TypeAlias = str | Detector | Callable[[Array], ArrayLike] | Network | Sequence[Network]

#: For each method: its module in this package, its class, and the options that its name implies.
METHODS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "shunting": ("default.adaptive", "Adaptive", {}),
    "pontecorvo": ("pontecorvo.shunting", "Pontecorvo", {}),
    "scale-tracking": ("pontecorvo.tracking", "ScaleTracking", {}),
    "weight-tracking": ("pontecorvo.tracking", "WeightTracking", {}),
    "combination": ("pontecorvo.tracking", "Combination", {}),
    "complementary": ("pontecorvo.post_processing", "Complementary", {}),
    "neighbour-counting": ("pontecorvo.post_processing", "NeighbourCounting", {}),
    "differentiator": ("comparators.classical", "Differentiator", {}),
    "deriche": ("comparators.classical", "Deriche", {}),
    "log": ("comparators.classical", "LaplacianOfGaussian", {}),
    "canny": ("comparators.classical", "Canny", {}),
    "adaline": ("comparators.neural", "Adaline", {}),
    "hopfield": ("comparators.neural", "Hopfield", {}),
    **{name: ("abdou.operators", "NamedOperator", {"family": name}) for name in FAMILIES},
    "edge-fit": ("abdou.fitting", "EdgeFit", {}),
    "hueckel": ("abdou.hueckel", "Hueckel", {}),
    "fourier": ("abdou.operators", "Fourier", {}),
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
    if isinstance(method, Network | list | tuple):
        method = Settled(arrays=[method] if isinstance(method, Network) else method)
    elif callable(method) and not isinstance(method, type | Detector):
        method = Function(function=method)
    elif not isinstance(method, str | Detector):
        raise ValueError(f"method: expected a name, a Detector, a function or a Network, got {method!r:.60}")
    if isinstance(method, Detector) and not options:
        return method
    return build_method(Detector, METHODS, method, options)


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


#: Strengths that differ by less than this fraction of the maximum differ only by rounding error.
_ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Function(Detector):
    """A `function` from an image to a Boolean map, or to strengths for Otsu's threshold."""

    function: Callable[[Array], ArrayLike]

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        shape = pixels(image).shape
        # The function gets a copy, so that it cannot change the image for the next detector.
        values = finite(self.function(np.array(image)), "the function's map")
        if values.shape != shape:
            raise ValueError(f"method: the function must return a map of shape {shape}, got {values.shape}")
        return values

    def choose_threshold(self, strength: Array) -> float:
        return 0.5 if ((strength == 0) | (strength == 1)).all() else _otsu(strength)


@dataclass(frozen=True, kw_only=True)
class Settled(Detector):
    """Arrays of cells, ideal or fabricated, that settle with the image as their input.

    Parameters
    ----------
    arrays
        The networks. Each gives a strength as in `analysis.edge_map`, and each pixel takes the maximum.
    like
        The `Pontecorvo` detector whose ``networks(image)`` the arrays were made from. They then get its
        inputs, and their states are thresholded by its rule.
    """

    arrays: Sequence[Network]
    like: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "arrays", tuple(self.arrays))
        if not self.arrays or not all(isinstance(net, Network) for net in self.arrays):
            raise ValueError(
                f"method: expected one or more networks, without their inputs, got {self.arrays!r:.60}"
            )
        if len(shapes := {net.shape for net in self.arrays}) > 1:
            raise ValueError(f"method: the networks must have one shape, got {sorted(shapes)}")
        if len({net.cell.binary for net in self.arrays}) > 1:
            raise ValueError("method: binary and graded cells have no common threshold; use one kind")
        if self.like is not None:
            if not isinstance(self.like, Detector) or getattr(self.like, "iterations", 0) not in (1, None):
                raise ValueError(
                    f"like: expected detector('pontecorvo') with iterations 1 or None, got {self.like!r:.60}"
                )
            if len(self.arrays) != (needed := 2 * len(self.shape)):
                raise ValueError(f"like: this detector needs {needed} networks, got {len(self.arrays)}")
            if self.threshold is None:
                object.__setattr__(self, "threshold", self.like.threshold)

    @property
    def shape(self) -> Shape:
        """The shape that an image must have."""
        return self.arrays[0].shape

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        from cnnsim.analysis.edge_strength import strength
        from cnnsim.solvers.settle import settle

        if (u := pixels(image)).shape != self.shape:
            raise ValueError(
                f"image: the network has shape {self.shape}, got {u.shape}; build it on Lattice({u.shape})"
            )
        if self.like is not None:
            _, seen = self.like.networks(u)[0]
            states = np.stack([settle(net, seen).state for net in self.arrays])
            return np.asarray(self.like.standardise(states, self.like.moments(states, u)))
        maps = []
        for net in self.arrays:
            found = strength(net, net.pack(settle(net, u).state, "state"))
            flat = not net.cell.binary and found.values.max() <= found.threshold
            maps.append(np.zeros(net.size) if flat else found.values)
        return np.asarray(np.max(maps, axis=0)).reshape(self.shape)

    def choose_threshold(self, strength: Array) -> float:
        if self.like is not None:
            return float(self.like.choose_threshold(strength))
        return 0.0 if self.arrays[0].cell.binary else _otsu(strength)


def _otsu(strength: Array) -> float:
    from skimage.filters import threshold_otsu

    strength = np.ma.compressed(strength)
    flat = np.ptp(strength) <= _ROUNDING * np.abs(strength).max()
    return float(strength.max() if flat else threshold_otsu(strength))
