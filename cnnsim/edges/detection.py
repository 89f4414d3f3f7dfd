"""What all detectors share.

Builds a detector or an enhancer from its name and options, and checks those that are switches.

One entry point for every method of edge detection.
"""

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.nodata import Valid, interior, masked, split
from cnnsim.io.names import known
from cnnsim.model.values import Array, number
from cnnsim.parallel.chunks import is_lazy


@dataclass(frozen=True, kw_only=True)
class Detector:
    """A method of edge detection with its options. Call it on an image for the Boolean edge map.

    A subclass gives `strength` and `choose_threshold`. Pixels without data are filled before the first
    sees the image, and are masked in what the second receives.
    """

    #: ``None`` leaves the choice to the detector.
    threshold: float | None = None

    #: Whether `strength` and a call take a Dask array, and give one.
    chunked: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_switches(self)
        if self.threshold is not None:
            object.__setattr__(self, "threshold", number(self.threshold, "threshold"))

    def strength(self, image: ArrayLike) -> Array:
        """A map whose values exceed ``t`` just where the detector finds edges with ``threshold=t``.

        For an image with gaps in its data it is a masked array, which hides the gaps and their border.
        """
        filled, valid = split(image, self._depth)
        strength = self._strength(filled, valid)
        if valid is None:
            return strength
        return masked(np.where(inner := interior(valid), strength, -np.inf), inner)

    def choose_threshold(self, strength: Array) -> float:
        """The threshold to use when none is given."""
        raise NotImplementedError

    def threshold_for(self, strength: Array) -> float:
        """The `threshold`, or else the one chosen for `strength`."""
        return self.choose_threshold(strength) if self.threshold is None else self.threshold

    def __call__(self, image: ArrayLike) -> Array:
        filled, valid = split(image, self._depth)
        marks = self._marks(filled, valid)
        return marks if valid is None else marks & interior(valid)

    @property
    def _depth(self) -> int | None:
        """How far into a gap the fill matters to the pixels outside; ``None`` if there is no limit."""
        return 2 * (getattr(self, "reach", 16) + 1) if self.chunked else None

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        """The `strength` of a filled image, by the statistics of its `valid` pixels."""
        raise NotImplementedError

    def _own_strength(self, image: ArrayLike, valid: Valid) -> Array:
        """`_strength`, or the `strength` of a user's subclass that has one."""
        inherited = type(self).strength is Detector.strength
        return self._strength(image, valid) if inherited else self.strength(image)

    def _marks(self, image: ArrayLike, valid: Valid) -> Array:
        """The edge map of a filled image, by the statistics of its `valid` pixels."""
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
    """The `method`, a name in `methods` or an instance of `base`, with `options` in place of its own."""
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
    """Refuse a Boolean option of `method` that is something else: "no" would count as true."""
    for field in dataclasses.fields(method):
        allowed = _SWITCHES.get(field.type)
        if allowed and (value := getattr(method, field.name)) not in allowed:
            raise ValueError(f"{field.name}: expected True or False, got {value!r:.60}")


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
