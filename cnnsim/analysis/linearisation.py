"""A uniform lattice linearised about its uniform state, where each plane wave evolves on its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from cnnsim import memory
from cnnsim.analysis import corners
from cnnsim.errors import NotSettled
from cnnsim.model import dynamics
from cnnsim.model.formulas import derivative
from cnnsim.model.inputs import constant_input
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.settle import settle

# An impulse response is followed until it falls to _TAIL of its peak, or to _LONG_TAIL on the largest grid.
_TAIL, _LONG_TAIL, _MOST_POINTS = 1e-9, 1e-3, 2**21


@dataclass(frozen=True, eq=False)
class Linearisation:
    """A small change v = (states, input) of the cells gives ``dx_n/dt = Σ_k slopes[k] v[n + offsets[k]]``."""

    #: The uniform state, counted from rest.
    x: Array
    offsets: Array
    slopes: Array

    @property
    def reach(self) -> Array:
        """The radius of the neighbourhood along each axis."""
        return np.asarray(np.abs(self.offsets).max(axis=0))

    def response(self, k: Sequence[Array], omega: Array) -> Array:
        """The complex gain of each state, on the last axis, for the input ``exp(j (k·n + omega t))``."""
        phases = np.stack(np.broadcast_arrays(*k), axis=-1)
        system = np.zeros((*phases.shape[:-1], *self.slopes.shape[1:]), complex)
        for offset, slopes in zip(self.offsets, self.slopes, strict=True):
            system += np.exp(1j * (phases @ offset))[..., None, None] * slopes
        return _gain(system, omega)

    def impulse(self, state: int) -> Array:
        """The steady response of one state to a unit input at the centre of the array that is returned."""
        # Powers of two, which hold the frequencies 0 and π, where an array most often loses stability.
        shape = np.where(self.reach, 2 ** np.ceil(np.log2(4 * self.reach + 20)), 1).astype(int)
        while True:
            spectrum = _gain(self._stable_system(shape), np.zeros(()))[..., state]
            response = fft.fftshift(fft.irfftn(spectrum, shape))
            size = np.abs(response) / (np.abs(response).max() or 1)
            # How far from the centre each slice along each axis lies, and its largest value.
            profiles = [
                (np.abs(np.arange(n) - n // 2), np.moveaxis(size, axis, 0).reshape(n, -1).max(axis=1))
                for axis, n in enumerate(shape)
            ]
            radii = np.array([far[peak > _TAIL].max(initial=0) for far, peak in profiles])
            cramped = radii > shape // 2 - self.reach
            if not cramped.any() or (shape << cramped).prod() > _MOST_POINTS:
                break
            shape = shape << cramped
        for (far, peak), reach in zip(profiles, self.reach, strict=True):
            if (tail := peak[far > far[0] - reach].max(initial=0)) > _LONG_TAIL:
                raise ValueError(
                    f"small_signal: {far[0]} cells away the response is still {tail:.2g} of its peak; "
                    "the uniform state is all but unstable, so raise the decay or weaken the coupling"
                )
        radii = np.minimum(radii, (shape - 1) // 2)
        box = tuple(slice(n // 2 - r, n // 2 + r + 1) for n, r in zip(shape, radii, strict=True))
        return np.array(response[box])

    def _stable_system(self, shape: Array) -> Array:
        """The matrix of each wave that fits a periodic array of this shape; refused if any wave persists."""
        memory.require(40.0 * shape.prod() * self.slopes[0].size, "the response", "use a smaller kernel")
        taps = np.zeros((*shape, *self.slopes.shape[1:]))
        # A kernel is a correlation, and the transform is that of a convolution.
        np.add.at(taps, tuple((-self.offsets % shape).T), self.slopes)
        system: Array = fft.rfftn(taps, axes=range(len(shape)))
        own = system[..., :-1]
        growth = (own[..., 0] if len(self.x) == 1 else np.linalg.eigvals(own)).real.max(axis=-1)
        # The uniform state is known to 1e-12, so a smaller share of the slowest row cannot be told from 0.
        if growth.max() >= -1e-10 * np.abs(self.slopes[..., :-1]).sum(axis=(0, 2)).min():
            turns = np.unravel_index(growth.argmax(), growth.shape) / shape
            wave = ", ".join(f"{2 * np.pi * (turn - (turn > 0.5)):.3g}" for turn in turns)
            raise ValueError(
                f"small_signal: the uniform state is unstable: a wave of ({wave}) rad/cell has the growth "
                f"rate {growth.max():+.3g}; weaken the coupling, or pass an x0 that leads to a stable state"
            )
        return system


def _gain(system: Array, omega: Array) -> Array:
    """Solve ``(j omega - A) x = b`` for each ``system = [A | b]``."""
    count = system.shape[-2]
    left, right = 1j * omega[..., None, None] * np.eye(count) - system[..., :-1], system[..., -1:]
    return np.asarray(right / left if count == 1 else np.linalg.solve(left, right))[..., 0]


def linearise(net: Network, level: float, x0: ArrayLike | None) -> Linearisation:
    """Linearise about the uniform state to which the uniform start `x0` leads."""
    stencils = _uniform_stencils(net)
    # In a uniform field every neighbour is the cell itself.
    fields = {name: values.flat[0] for name, values in net.cell.parameters.items()}
    totals = {name: stencil.values.sum() for name, stencil in stencils.items()}
    single = Network(net.cell.with_parameters(fields), Lattice(1), **totals)
    try:
        x = single.pack(settle(single, level, x0=x0, rtol=1e-12, allow_unstable=True).state)
    except NotSettled as error:
        raise ValueError(f"small_signal: no stable uniform state at the level {level:g}: {error}") from error
    u = constant_input(single, level)
    nudge = 1e-9 * np.append(np.full(len(x), np.abs(x).max() or 1e-9), abs(u) or 1e-9)
    near = corners.sides(net.cell.equation, np.append(x, u), nudge)
    # Slopes by state and by input differ in their units, so each is compared with its own taps only.
    if corners.bends([_slopes(single, stencils, v[:-1, None], v[-1]).T for v in near]):
        raise ValueError(
            f"small_signal: at the level {level:g} the cells sit on a corner of their equation, where "
            "they have no single slope; move the level to one side"
        )
    centre = np.zeros((1, len(net.shape)), int)
    offsets = np.concatenate([centre, *(stencil.offsets for stencil in stencils.values())])
    slopes = _slopes(single, stencils, x, u)
    if not np.isfinite(slopes).all():
        raise ValueError(
            f"small_signal: the equation's slope is infinite at the level {level:g}; use another"
        )
    return Linearisation(x[:, 0], offsets, slopes)


def _slopes(single: Network, stencils: dict[str, Stencil], x: Array, u: Array) -> Array:
    """∂rate/∂(states, input): for the cell itself, then for each tap of each coupling."""
    equation, count, totals = single.cell.equation, len(x), dynamics.sums(single, x, u)
    by_input = tuple(derivative(expr, equation.input) for expr in equation.rates + equation.sends)
    exprs = (equation.own_slopes + equation.send_slopes, by_input, equation.sum_slopes)
    state, input, hears = (dynamics.table(single, e, x, u, totals) for e in exprs)
    own, says = np.split(np.hstack([state.reshape(-1, count), input]), [count])
    with np.errstate(invalid="ignore"):
        paths = hears.reshape(count, -1).T[:, :, None] * says[:, None, :]
        taps = (s.values[:, :1, None] * path for s, path in zip(stencils.values(), paths, strict=True))
        return np.concatenate([own[None], *taps])


def _uniform_stencils(net: Network) -> dict[str, Stencil]:
    if not isinstance(net.topology, Lattice):
        raise ValueError(f"small_signal: a graph has no spatial frequency; put {net} on a Lattice")
    stencils = {name: weights for name, weights in net.weights.items() if isinstance(weights, Stencil)}
    rows = {name: values.reshape(1, -1) for name, values in net.cell.parameters.items()}
    for name, values in (rows | {name: stencil.values for name, stencil in stencils.items()}).items():
        if (values != values[:, :1]).any():
            raise ValueError(
                f"small_signal: {name} differs from cell to cell, and the theory is for a uniform array; "
                f"pass net.replace({name}=...) with the same for all"
            )
    return stencils
