"""Delays as linear filters: their exact transfer functions, and state equations that approximate them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from cnnsim.model.distributions import Distribution, GammaDelay, UniformDelay
from cnnsim.model.values import Array


class Delay(NamedTuple):
    """The mean delay of each row of a matrix, and its distribution for a mean of 1, or None for no spread."""

    means: Array
    form: Distribution | None

    @np.errstate(all="ignore")
    def transfer(self, s: Any) -> Array:
        """The factor by which each row's delay multiplies exp(s t)."""
        return np.exp(-s * self.means) if self.form is None else self.form.transform(s * self.means)

    def gain(self, real: Any) -> Array:
        """The largest size of `transfer` at or right of the real part `real`."""
        gain = np.fmin(np.abs(self.transfer(real)), 1e100)
        past_pole = isinstance(self.form, GammaDelay) and real * self.means <= -self.form.shape
        return np.where(past_pole, 1e100, gain)

    def near_pole(self, s: complex) -> bool:
        """Whether `s` may be a pole of `transfer`. Rounding scatters a repeated one widely."""
        if not isinstance(self.form, GammaDelay):
            return False
        return bool((np.abs(1 + s * self.means / self.form.shape) < 1e-12 ** (1 / self.form.shape)).any())

    def order(self, radius: float) -> float:
        """How many states a filter needs to match `transfer` to about 1e-8 for all ``|s| ≤ radius``."""
        if isinstance(self.form, GammaDelay):
            return self.form.shape
        if self.form is not None and not isinstance(self.form, UniformDelay):
            return np.inf
        phase = radius * self.means.max() * (float(self.form.longest) if self.form else 1)
        # A Padé approximant of order n follows the delay up to a phase of almost 2n.
        return float(np.ceil(0.55 * phase + 2.5 * np.cbrt(phase) + 4))

    def filter(self, radius: float) -> tuple[Array, Array, Array]:
        """A, B and C of ``mean dz/dt = A z + B input`` and ``output = C z``, with `order` states.

        A gamma delay is a chain of low-pass filters. For the others, z holds the input's recent past in
        Legendre polynomials (the tau method), which for a single delay gives a Padé approximant.
        """
        n = int(self.order(radius))
        if isinstance(self.form, GammaDelay):
            return n * (np.eye(n, k=-1) - np.eye(n)), n * np.eye(n)[0], np.eye(n)[-1]
        i, j = np.indices((n, n))
        norms, window, output = np.sqrt(2 * np.arange(n) + 1), 1.0, np.ones(n)
        if isinstance(self.form, UniformDelay):
            window = float(self.form.longest)
            start = 2 * float(self.form.shortest) / window - 1
            output = legendre.legval(1, legendre.legint(np.eye(n), lbnd=start)) / (1 - start)
        inner = -np.outer(norms, norms) * np.where(i < j, 1, (-1.0) ** (i - j))
        return inner / window, norms * (-1.0) ** np.arange(n) / window, norms * output
