"""Detectors that run in stages, each searching near the edges of the last (Pontecorvo 1998, 7.2 to 7.4)."""

from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.detection import Detector
from cnnsim.edges.filters import running_maximum
from cnnsim.edges.nodata import Valid
from cnnsim.edges.options import whole
from cnnsim.edges.pixels import lazy_pixels
from cnnsim.edges.pontecorvo.design_rules import check_intensities
from cnnsim.edges.pontecorvo.directional import Directional, crossings, oriented
from cnnsim.edges.pontecorvo.shunting import Pontecorvo
from cnnsim.edges.tiles import tiled
from cnnsim.io.parsing import known
from cnnsim.model.values import Array, count, finite
from cnnsim.parallel.chunks import is_lazy
from cnnsim.parallel.threads import thread_map

#: The options that give each of the three outputs of section 7.4.
OUTPUTS = {
    "MAW": {"symmetric": False, "decision": "maximum"},
    "MSW": {"symmetric": True, "decision": "maximum"},
    "ZCSW": {"symmetric": True, "decision": "zero-crossing"},
}
SCHEMES = ("MAW-nZCSW", "ZCSW-nMAW", "MAW-nMSW", "MSW-nMAW")


class Stage(NamedTuple):
    """A `detector` that may find edges only within `half_width` samples of those of the stage before."""

    detector: Pontecorvo
    half_width: int


def check_base(base: object, name: str) -> None:
    """Check that `base` is a `Pontecorvo` detector."""
    if not isinstance(base, Pontecorvo):
        raise ValueError(f'{name}: expected a detector such as detector("pontecorvo"), got {base!r:.60}')


@dataclass(frozen=True, kw_only=True)
class Guided(Detector):
    """Runs variants of `base` in turn. Each direction is tracked separately, and all stages share one η."""

    base: Annotated[Pontecorvo, check_base] = field(default_factory=Pontecorvo)
    half_width: Annotated[int | None, count] = None

    chunked = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.stages()

    def stages(self) -> list[Stage]:
        """The detectors, in the order in which they run."""
        raise NotImplementedError

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        array, stages = lazy_pixels(image), []
        for detector, half_width in self.stages():
            check_intensities(array, detector.radius, valid)
            fixed = replace(detector, decision="maximum")._calibrated(array, valid)
            stages.append((fixed, fixed._whole_moments(array, valid), detector.decision, half_width))

        def follow(block: Array, direction: int) -> Array:
            """In one direction, the largest η at which a pixel is an edge that every stage has tracked."""
            before, axis = None, block.ndim - 1 - direction // 2
            for fixed, moments, decision, half_width in stages:
                # `apply` takes the maximum over all directions. A huge mean removes the others from it.
                means = np.where(np.arange(2 * block.ndim) == direction, moments.mean, 1e30)
                score = fixed.apply(block, replace(moments, mean=means)).astype(np.float32, copy=False)
                if decision == "zero-crossing":
                    oriented(score, direction)[...] = crossings(oriented(score, direction))
                if before is not None:
                    np.minimum(score, running_maximum(before, half_width, axis), out=score)
                before = score
            return score

        def strength(block: Array) -> Array:
            return reduce(np.maximum, thread_map(partial(follow, block), range(2 * block.ndim)))

        return tiled(strength, array, self._reach, np.float32) if is_lazy(array) else strength(array)

    @property
    def _reach(self) -> int:
        return sum(stage.detector.reach + stage.half_width for stage in self.stages())

    @property
    def _fill_depth(self) -> int | None:
        # The stages work along rows and columns only, so there is no need to allow for diagonals.
        return None if self.base.iterations is None else self._reach

    def choose_threshold(self, strength: Array) -> float:
        return self.base.threshold_for(strength)

    def track(self, rows: ArrayLike) -> Array:
        """The position of the one rising edge in each row, for each stage. The stages are the first axis."""
        rows = finite(rows, "rows")
        found: list[Array] = []
        for detector, half_width in self.stages():
            scores = _scores(detector, rows)
            found.append(_best_near(scores, found[-1][..., None], half_width) if found else scores.argmax(-1))
        return np.array(found)

    def locate(self, rows: ArrayLike) -> Array:
        """The index of the first sample after the one rising edge in each row."""
        return np.asarray(self.track(rows)[-1])

    def _stage(self, detector: Pontecorvo, half_width: int) -> Stage:
        return Stage(detector, half_width if self.half_width is None else self.half_width)


@dataclass(frozen=True, kw_only=True)
class ScaleTracking(Guided):
    """Tracks edges as the radius of `base` falls from `radius` to `finest` (Pontecorvo 1998, 7.2).

    `base` is a `Pontecorvo` detector. Each stage searches within `half_width` pixels of the edges of the
    stage before; by default, within its own radius.
    """

    radius: int = 10
    finest: int = 1

    def stages(self) -> list[Stage]:
        if not isinstance(self.base.weights, str):
            raise ValueError("base: scale tracking changes the radius, so it needs weights given by name")
        radii = range(count(self.radius, "radius", count(self.finest, "finest", 1)), self.finest - 1, -1)
        return [self._stage(replace(self.base, radius=radius), radius) for radius in radii]


@dataclass(frozen=True, kw_only=True)
class WeightTracking(Guided):
    """Tracks edges as the weights 1 / j**p narrow through the `attenuations` p (Pontecorvo 1998, 7.3).

    `base` is a `Pontecorvo` detector. Each stage searches within `half_width` pixels of the edges of the
    stage before; by default, within 2.
    """

    attenuations: tuple[float, ...] = (0, 0.5, 1, 1.5, 2, 3, 4)

    def stages(self) -> list[Stage]:
        shapes = finite(self.attenuations, "attenuations")
        if shapes.ndim != 1 or not shapes.size:
            raise ValueError(f"attenuations: expected a list of numbers, got {self.attenuations!r:.60}")
        return [self._stage(replace(self.base, weights="optimal", shape=p), 2) for p in shapes.tolist()]


@dataclass(frozen=True, kw_only=True)
class Combination(Guided):
    """Searches for the edges of one output near those of another (Pontecorvo 1998, section 7.4).

    Parameters
    ----------
    scheme
        "MAW-nZCSW", "ZCSW-nMAW", "MAW-nMSW" or "MSW-nMAW": the output that decides, then the one that
        guides. MAW is the maximum with asymmetric weights, MSW that with symmetric weights, and ZCSW the
        zero crossing with symmetric weights.
    candidates
        The n of the scheme: `locate` searches near this many of the guide's largest outputs.
    half_width
        How many pixels from the guide's edges to search; by default 1 in a map, and 0 in `locate`.
    base
        The `Pontecorvo` detector whose other options both stages use.
    """

    scheme: str = "MAW-nZCSW"
    candidates: Annotated[int, whole(1)] = 10

    def stages(self) -> list[Stage]:
        if not isinstance(self.base.weights, str):
            raise ValueError("base: a combination changes the symmetry, so it needs weights given by name")
        names = known(str(self.scheme), SCHEMES, "scheme").split("-n")[::-1]
        return [self._stage(replace(self.base, **OUTPUTS[name]), 1) for name in names]  # type: ignore[arg-type]

    def track(self, rows: ArrayLike) -> Array:
        (guide, _), (decider, _) = self.stages()
        rows = finite(rows, "rows")
        leads = _scores(guide, rows)
        n = min(self.candidates, rows.shape[-1] - 2 * guide.radius)
        centres = np.argpartition(leads, -n)[..., -n:]
        decided = _best_near(_scores(decider, rows), centres, self.half_width or 0)
        return np.array([leads.argmax(axis=-1), decided])


def _scores(detector: Directional, rows: Array) -> Array:
    """The `peaks` of `detector`, with minus infinity within its radius of either end."""
    inside, scores = detector.peaks(rows), np.full(rows.shape, -np.inf)
    scores[..., detector.radius : -detector.radius] = inside
    return scores


def _best_near(scores: Array, centres: Array, half_width: int) -> Array:
    """The index of the greatest score in each row within `half_width` of any of that row's `centres`."""
    last = scores.shape[-1] - 1
    offsets = np.arange(-min(half_width, last), min(half_width, last) + 1)
    valid = np.clip(centres[..., None] + offsets, 0, last).reshape(*scores.shape[:-1], -1)
    best = np.take_along_axis(scores, valid, -1).argmax(axis=-1, keepdims=True)
    return np.take_along_axis(valid, best, -1)[..., 0]
