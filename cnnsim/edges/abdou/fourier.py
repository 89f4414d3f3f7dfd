"""Edges and lines from the Fourier coefficients of a window (Abdou 1978, Appendix B)."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.abdou.correlation import correlate, in_strips, passes
from cnnsim.edges.abdou.fitting import window_size
from cnnsim.edges.abdou.operators import Operator
from cnnsim.edges.nodata import Valid
from cnnsim.edges.pixels import pixels, scene
from cnnsim.edges.tiles import tiled
from cnnsim.io.parsing import known
from cnnsim.model.values import Array
from cnnsim.parallel.chunks import is_lazy

#: The sign of a line's contrast, or 0 for edges.
FEATURES = {"edges": 0, "bright-lines": 1, "dark-lines": -1}
#: The (u, v) that tell the lines whose normals are 0, π/4, π/2 and 3π/4 (Fig. B.4).
_LINES = ((1, 0), (1, 1), (0, 1), (-1, 1))


@dataclass(frozen=True, kw_only=True)
class Fourier(Operator):
    """Detects edges by the imaginary parts of the lowest coefficients, and lines by their real parts.

    Parameters
    ----------
    size
        The side of the window.
    feature
        For "edges", the strength is the root sum of squares of Im F(1, 0) and Im F(0, 1), which is eq. B.31
        on a vertical edge. For "bright-lines" it is the largest Re F of four directions, and for
        "dark-lines" the largest -Re F.
    """

    masks: Array = field(init=False, repr=False, compare=False)
    rule: str = field(init=False, repr=False, default="root")
    adaptive: None = field(init=False, repr=False, default=None)
    size: int = 5
    feature: str = "edges"

    def __post_init__(self) -> None:
        window_size(self.size, 3)
        object.__setattr__(self, "feature", known(str(self.feature), FEATURES, "feature"))
        if sign := FEATURES[self.feature]:
            object.__setattr__(self, "masks", [sign * self.wave(u, v).real for u, v in _LINES])
            object.__setattr__(self, "rule", "maximum")
        else:
            object.__setattr__(self, "masks", [self.wave(1, 0).imag, self.wave(0, 1).imag])
        super().__post_init__()

    def wave(self, u: int, v: int) -> Array:
        """The complex mask that gives F(u, v) of eq. B.1, with j to the right and k upwards."""
        j = np.arange(self.size) - self.size // 2
        return np.asarray(np.exp(2j * np.pi * (u * j - v * j[:, None]) / self.size) / self.size**2)

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        if is_lazy(image):
            return tiled(self._strength, scene(image), self.reach)
        if self.feature == "edges":
            return super()._strength(image, valid)
        return self._lines(image, angles=False)

    def orientation(self, image: ArrayLike) -> Array:
        """The direction from dark to bright. Of a line, its normal: 0, π/4, π/2 or 3π/4."""
        if self.feature == "edges":
            return super().orientation(image)
        return self._lines(image, angles=True)

    def _lines(self, image: ArrayLike, *, angles: bool) -> Array:
        # The rule "maximum" drops the sign, and would mark the side lobes two pixels from a line.
        array = pixels(image)
        plans = [passes(mask, array.shape[-1] + self.size - 1) for mask in self.masks]

        def join(strip: Array) -> Array:
            responses = np.array([correlate(strip, steps) for steps in plans])
            return np.asarray(
                responses.argmax(axis=0) * np.pi / 4 if angles else responses.max(axis=0, initial=0)
            )

        return in_strips(np.atleast_2d(array), self.masks.shape[1:], join).reshape(array.shape)
