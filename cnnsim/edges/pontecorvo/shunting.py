"""The shunting edge detector of Pontecorvo (1998), chapters 4 to 6 and section 8.3.1."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import correlate1d

from cnnsim.edges.loops import feedforward
from cnnsim.edges.nodata import Valid
from cnnsim.edges.options import one_of, whole
from cnnsim.edges.pixels import float_type, lazy_pixels, pixels, unconverted
from cnnsim.edges.pontecorvo import design_rules
from cnnsim.edges.pontecorvo.design_rules import check_intensities, decay_factor, optimal_attenuation, smooth
from cnnsim.edges.pontecorvo.directional import MULTIPLIER, Directional, Moments, oriented
from cnnsim.edges.tiles import Box, measure_tiles, tiled
from cnnsim.io.parsing import known
from cnnsim.model.activations import BETA, X, activate
from cnnsim.model.cells import Shunting
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite, not_negative
from cnnsim.parallel.chunks import is_lazy
from cnnsim.solvers.iterate import iterate
from cnnsim.solvers.settle import settle

#: A decay of zero is replaced by this fraction of the mean inhibition, so that a cell beside black settles.
_LEAK = 1e-12
#: Pixels in a tile that fits the processor's cache.
_TILE = 2**18


@dataclass(frozen=True, kw_only=True)
class Pontecorvo(Directional):
    """Four shunting networks, each inhibited from one side (Pontecorvo 1998, section 8.3.1).

    It also takes the `threshold`, `radius` and `decision` of `Directional`.

    Parameters
    ----------
    weights, shape, total, symmetric
        As for `weights`; or a kernel of odd length, which then sets the radius and is used as it is.
        For an image, the `shape` of the optimal weights comes from Tables 6.4 to 6.6 unless it is given.
    decay
        A number; "noise" for λσW with σ estimated (eq. 6.10); or "pnr" for the best peak-to-noise ratio
        on a step of the mean intensity and the given `contrast` (eq. 5.12).
    noise, contrast, enr
        These select λ from Tables 6.1 to 6.6: "gaussian", "uniform", "multiplicative" or "speckle" noise,
        the contrast of a signal's edge, and the edge-to-noise ratio of an image in decibels.
    factor
        A value of λ to use instead of the tables.
    activation, beta
        As for `Shunting`, except that "tanh" is tanh(x/β) (section 6.4.2).
    smoothing
        Blur the input first, with a Gaussian of 2r + 1 samples and σ = r / 3.5.
    iterations
        1 is the feedforward network. More are steps of the recurrent one (eq. 4.3); ``None`` settles it.

    Examples
    --------
    >>> Pontecorvo(weights=[1, 0, 0], decay=0.1).respond([5, 5, 10, 10]).round(2)
    array([0.98, 0.98, 1.96, 0.99])
    """

    weights: Any = "optimal"
    shape: float | None = None
    total: float = 1.0
    symmetric: bool = False
    decay: float | str = "noise"
    noise: Annotated[str, one_of(design_rules.NOISES)] = "gaussian"
    factor: Annotated[float | None, not_negative] = None
    contrast: float = 0.25
    enr: float = 5.0
    activation: str = "linear"
    beta: float = 1.0
    smoothing: bool = False
    iterations: Annotated[int | None, whole(1)] = 1

    def __post_init__(self) -> None:
        fields, rule = vars(self), self.decay
        if isinstance(self.weights, str):
            fields["weights"] = known(self.weights, design_rules.SHAPES, "weights")
        else:
            line = design_rules.checked_kernel(self.weights)
            if self.shape is not None or self.total != 1 or self.symmetric:
                raise ValueError("weights: an array is used as it is; leave out shape, total and symmetric")
            fields.update(weights=tuple(line.tolist()), radius=len(line) // 2)
        super().__post_init__()
        fields["decay"] = (
            known(rule, ("noise", "pnr"), "decay") if isinstance(rule, str) else not_negative(rule, "decay")
        )
        _ = self.kernel, self._cell(1.0)
        if self.beta != 1 and not (f := activate(self.activation, X, BETA)).has(BETA):
            if f != activate("tanh", X):
                raise ValueError(
                    f"beta: the activation {self.activation!r} has none, got {self.beta!r}; "
                    "leave it out, or use it in a formula such as 'x/(beta + x)'"
                )
            fields["activation"] = "tanh(x/beta)"

    @cached_property
    def kernel(self) -> Array:
        """The inhibition weights along a line, in the form that a `Network` takes."""
        return self._kernel(self.shape)

    @property
    def reach(self) -> int:
        if self.iterations is None:
            raise ValueError(
                "iterations: with None, every pixel can affect every other, so the image cannot be split "
                "into blocks; give a number of iterations"
            )
        return super().reach + self.radius * (self.iterations - 1 + self.smoothing)

    def respond(self, rows: ArrayLike) -> Array:
        rows = finite(rows, "rows")
        u = self._smooth(pixels(rows.reshape(-1, rows.shape[-1]) if rows.ndim > 1 else rows), -1)
        u = np.atleast_2d(u)
        decay: Any = self.decay
        if self._estimates_decay:
            sigma = design_rules.noise_of_rows(u, self.radius) if decay == "noise" else 0
            level = np.abs(u.mean(axis=1))
            decay = self._decay(self.kernel, sigma, level + (level == 0), 1)[:, None]
            decay = np.broadcast_to(decay, u.shape)
        return self._state(self._network(u.shape, self.kernel[None], decay), u).reshape(rows.shape)

    def calibrate(self, image: ArrayLike) -> "Pontecorvo":
        return self._calibrated(lazy_pixels(image), None)

    def _calibrated(self, image: Array, valid: Valid) -> "Pontecorvo":
        _, decay, u = self._fit(image, valid)
        if is_lazy(image) or valid is not None:
            check_intensities(image, self.radius, valid)
        return replace(self, shape=self._shape(u.ndim), decay=decay)

    def networks(self, image: ArrayLike) -> list[tuple[Network, Array]]:
        """For each of the `responses`, the network whose state it is, and the input that it receives."""
        check_intensities(image := pixels(image), self.radius)
        return self._networks(image)

    def _networks(self, image: Array) -> list[tuple[Network, Array]]:
        kernel, decay, u = self._fit(image)
        lines = [kernel, kernel[::-1]]
        if u.ndim == 2:
            lines = [line[None] for line in lines] + [line[:, None] for line in lines]
        return [(self._network(u.shape, line, decay), u) for line in lines]

    def responses(self, image: ArrayLike) -> Array:
        return np.stack([self._state(net, u) for net, u in self.networks(image)])

    def _block_responses(self, block: ArrayLike) -> Array:
        return np.stack([self._state(net, u) for net, u in self._networks(pixels(block))])

    def counted(self, image: ArrayLike) -> Array:
        """The cells whose input and inhibition are both nonzero. The rest would distort the statistics."""
        kernel, _, u = self._fit(pixels(image))
        lit = np.empty((2 * u.ndim, *u.shape), bool)
        for direction, cells in enumerate(lit):
            oriented(cells, direction)[...] = correlate1d(oriented(u, direction), kernel, mode="nearest") > 0
        return np.asarray(lit & (u != 0))

    def measure(self, block: ArrayLike, inside: tuple[slice, ...] = (), valid: Valid = None) -> Moments:
        if self._compiled and (valid is None or valid.all()):
            return self._measure(*self._fit(pixels(block)), inside)
        return super().measure(block, inside, valid)

    def apply(self, block: ArrayLike, moments: Moments) -> Array:
        if self._compiled:
            return self._apply(*self._fit(pixels(block)), moments)
        return super().apply(block, moments)

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        fused = self._compiled and not is_lazy(image) and valid is None
        return self._detect(image, None) if fused else super()._strength(image, valid)

    def _edge_map(self, image: ArrayLike, valid: Valid) -> Array:
        threshold = MULTIPLIER if self.threshold is None else self.threshold
        fused = self._compiled and not is_lazy(image) and valid is None
        marks = self._detect(image, threshold) if fused else super()._edge_map(image, valid)
        # In a shorter line, the response to a step raises the mean and the deviation enough to hide it.
        least = max(2 * self.radius + 1, self.radius + 6)
        for axis, size in enumerate(marks.shape):
            if size < least and threshold >= MULTIPLIER and np.ptp(lazy_pixels(image), axis).any():
                raise ValueError(
                    f"image: a step can be missed in fewer than {least} pixels at radius {self.radius}, "
                    f"got shape {marks.shape}; pad the image, or lower the radius or the threshold"
                )
        return marks

    @property
    def _fill_depth(self) -> int | None:
        return None if self.iterations is None else super()._fill_depth

    @property
    def _compiled(self) -> bool:
        """Whether the compiled loop applies. It does not for a subclass, which may respond differently."""
        return type(self) is Pontecorvo and self.iterations == 1 and self.decision == "maximum"

    @property
    def _estimates_decay(self) -> bool:
        return isinstance(self.decay, str) or not self.decay

    def _detect(self, image: ArrayLike, threshold: float | None) -> Array:
        """The strength by the compiled loop or, with a `threshold`, the edge map."""
        check_intensities(image := unconverted(image), self.radius)
        moments = self._measure(*(fit := self._fit(image)))
        if not np.isfinite(moments.squares).all():
            raise ValueError(f"activation {self.activation!r}: the responses to this image are not finite")
        return self._apply(*fit, moments, threshold)

    def _measure(self, kernel: Array, decay: float, u: Array, inside: Box = ()) -> Moments:
        """`measure` by the compiled loop, for the results of `_fit`."""
        run = partial(feedforward, self._cell(decay), kernel)
        rows = measure_tiles(run, u, self.radius, area=_TILE, box=inside)
        with np.errstate(invalid="ignore", over="ignore"):
            return Moments.pooled(*np.concatenate(rows, axis=1))

    def _apply(
        self, kernel: Array, decay: float, u: Array, moments: Moments, above: float | None = None
    ) -> Array:
        """`apply` by the compiled loop, for the results of `_fit`; or where its result is `above` a value."""
        mean, spread = moments.scales(real := float_type(u))
        with np.errstate(over="ignore"):
            cell, scales = self._cell(decay), np.array([mean, 1 / spread], real)

        def tile(block: Array) -> Array:
            strength = feedforward(cell, kernel, block, (slice(None),) * u.ndim, scales)
            return strength if above is None else strength > above

        return tiled(tile, u, self.radius, real if above is None else bool, area=_TILE)

    def _shape(self, ndim: int) -> float | None:
        if ndim == 2 and self.weights == "optimal" and self.shape is None:
            return optimal_attenuation(self.radius, noise=self.noise, smoothing=self.smoothing, enr=self.enr)
        return self.shape

    def _kernel(self, shape: float | None) -> Array:
        if not isinstance(self.weights, str):
            return np.array(self.weights)
        return design_rules.weights(
            self.weights, self.radius, shape=shape, total=self.total, symmetric=self.symmetric
        )

    def _fit(self, image: Array, valid: Valid = None) -> tuple[Array, float, Array]:
        """The kernel, the decay and the input of the networks for `image`."""
        kernel, u = self._kernel(self._shape(image.ndim)), self._smooth(image)
        if not self._estimates_decay:
            return kernel, float(self.decay), u
        sample = design_rules.windows(u, self.radius, valid)
        level = abs(sample.mean()) if sample.size else float(np.abs(u).max())
        return (
            kernel,
            float(self._decay(kernel, design_rules.noise_of_windows(sample), level or 1, u.ndim)),
            u,
        )

    def _smooth(self, array: Array, axis: int | None = None) -> Array:
        if self.smoothing and is_lazy(array):
            return tiled(self._smooth, array, self.radius, array.dtype)
        return smooth(pixels(array), self.radius, "nearest", axis) if self.smoothing else array

    def _decay(self, kernel: Array, sigma: Any, level: Any, ndim: int) -> Any:
        if self.decay == "pnr":
            return level * design_rules.pnr_decay(kernel, intensity=1, contrast=self.contrast)
        options = {name: getattr(self, name) for name in ("noise", "smoothing", "contrast", "enr")}
        factor = self.factor if self.decay else 0
        factor = decay_factor(kernel, ndim=ndim, **options) if factor is None else factor
        return np.maximum(factor * sigma, _LEAK * level) * kernel.sum()

    def _cell(self, decay: Any) -> Shunting:
        return Shunting(decay, self.activation, self.iterations == 1, self.beta)

    def _network(self, shape: tuple[int, ...], kernel: Array, decay: Any) -> Network:
        return Network(self._cell(decay), Lattice(shape, boundary="nearest"), inhibition=kernel)

    def _state(self, net: Network, u: Array) -> Array:
        return settle(net, u).state if self.iterations is None else iterate(net, u, self.iterations)
