"""The small-signal response of a uniform lattice (Pontecorvo 1998, sections 4.3 and 4.4).

Once the lattice is linearised about its uniform state, each plane wave evolves independently.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from cnnsim import memory
from cnnsim.analysis.delayed_waves import transform, unstable_wave
from cnnsim.errors import NotSettled
from cnnsim.model import dynamics
from cnnsim.model.equation import derivative
from cnnsim.model.inputs import constant_input
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array, finite, number
from cnnsim.solvers.settle import settle
from cnnsim.solvers.steady import nonsmooth

# The grid grows until the impulse response falls to _TAIL of its peak. On the largest grid, _LONG_TAIL is
# enough.
_TAIL, _LONG_TAIL, _MOST_POINTS = 1e-9, 1e-3, 2**21
# With delays, about this many waves are tested for stability.
_DELAYED_WAVES = 2**14
_FREQUENCIES = np.linspace(0, np.pi, 2**13 + 1)


@dataclass(frozen=True, eq=False)
class Linearisation:
    """A small change v = (states, input) of the cells gives ``dx_n/dt = Σ_k slopes[k] v[n + offsets[k]]``."""

    #: The uniform state, counted from rest.
    x: Array
    offsets: Array
    slopes: Array
    #: The delays, of which the first is zero, and for each of the `slopes` the index of its delay.
    delays: tuple[Any, ...]
    delay_index: Array

    @property
    def reach(self) -> Array:
        """The radius of the neighbourhood along each axis."""
        return np.asarray(np.abs(self.offsets).max(axis=0))

    def response(self, k: Sequence[Array], omega: Array) -> Array:
        """The complex gain of each state, on the last axis, for the input ``exp(j (k·n + omega t))``."""
        phases = np.stack(np.broadcast_arrays(*k), axis=-1)
        total = np.zeros((), complex)
        for index, delay in enumerate(self.delays):
            system, own = (
                np.zeros((*phases.shape[:-1], *self.slopes.shape[1:]), complex),
                self.delay_index == index,
            )
            for offset, slopes in zip(self.offsets[own], self.slopes[own], strict=True):
                system += np.exp(1j * (phases @ offset))[..., None, None] * slopes
            total = total + system * (transform(delay, 1j * omega)[..., None, None] if index else 1)
        return _gain(total, omega)

    def impulse(self, state: int) -> Array:
        """The steady response of one state to a unit input at the centre of the array that is returned."""
        # An even length includes the frequencies 0 and π, where an array most often loses stability.
        shape = np.where(self.reach, 2 ** np.ceil(np.log2(4 * self.reach + 20)), 1).astype(int)
        if delayed := self.slopes[self.delay_index > 0, :, :-1].any():
            self._require_stable_with_delays(shape)
        while True:
            system = self._system(shape) if delayed else self._stable_system(shape)
            spectrum = _gain(system, np.zeros(()))[..., state]
            response = fft.fftshift(fft.irfftn(spectrum, shape))
            size = np.abs(response) / (np.abs(response).max() or 1)
            # For each axis: each slice's distance from the centre, and its largest value.
            profiles = [
                (np.abs(np.arange(n) - n // 2), np.moveaxis(size, axis, 0).reshape(n, -1).max(axis=1))
                for axis, n in enumerate(shape)
            ]
            radii = np.array([far[peak > _TAIL].max(initial=0) for far, peak in profiles])
            too_short = radii > shape // 2 - self.reach
            if not too_short.any() or (shape << too_short).prod() > _MOST_POINTS:
                break
            shape = shape << too_short
        for (far, peak), reach in zip(profiles, self.reach, strict=True):
            if (tail := peak[far > far[0] - reach].max(initial=0)) > _LONG_TAIL:
                raise ValueError(
                    f"small_signal: {far[0]} cells away the response is still {tail:.2g} of its peak; "
                    "the uniform state is nearly unstable, so raise the decay or weaken the coupling"
                )
        radii = np.minimum(radii, (shape - 1) // 2)
        box = tuple(slice(n // 2 - r, n // 2 + r + 1) for n, r in zip(shape, radii, strict=True))
        return np.array(response[box])

    def _system(self, shape: Array, which: Any = slice(None)) -> Array:
        """The matrix [A | b] of each wave on a periodic grid of this shape, from some or all `slopes`."""
        memory.require(40.0 * shape.prod() * self.slopes[0].size, "the response", "use a smaller kernel")
        taps = np.zeros((*shape, *self.slopes.shape[1:]))
        # Negate the offsets, because kernels are applied by correlation and the FFT assumes convolution.
        np.add.at(taps, tuple((-self.offsets[which] % shape).T), self.slopes[which])
        return np.asarray(fft.rfftn(taps, axes=range(len(shape))))

    def _require_stable_with_delays(self, shape: Array) -> None:
        while (shape > 1).any() and (finer := shape << (shape > 1)).prod() <= _DELAYED_WAVES:
            shape = finer
        parts = np.array(
            [self._system(shape, self.delay_index == k)[..., :-1] for k in range(len(self.delays))]
        )
        if (wave := unstable_wave(parts.reshape(len(parts), -1, *parts.shape[-2:]), self.delays)) is not None:
            place = np.unravel_index(wave, parts.shape[1:-2])
            raise _unstable(place / shape, "does not decay with these delays; shorten them")

    def _stable_system(self, shape: Array) -> Array:
        """`_system`, which raises unless all waves decay."""
        system = self._system(shape)
        own = system[..., :-1]
        growth = (own[..., 0] if len(self.x) == 1 else np.linalg.eigvals(own)).real.max(axis=-1)
        # The uniform state is accurate to 1e-12, so a growth rate this close to 0 has no reliable sign.
        if growth.max() >= -1e-10 * np.abs(self.slopes[..., :-1]).sum(axis=(0, 2)).min():
            turns = np.unravel_index(growth.argmax(), growth.shape) / shape
            raise _unstable(turns, f"has the growth rate {growth.max():+.3g}; weaken the coupling")
        return system


def _unstable(turns: Array, problem: str) -> ValueError:
    """The error for a wave that makes so many `turns` from one cell to the next, along each axis."""
    wave = ", ".join(f"{2 * np.pi * (turn - (turn > 0.5)):.3g}" for turn in turns)
    return ValueError(
        f"small_signal: the uniform state is unstable: a wave of ({wave}) rad/cell {problem}, or pass an x0 "
        "that leads to a stable state"
    )


def _gain(system: Array, omega: Array) -> Array:
    """Solve ``(j omega - A) x = b`` for each ``system = [A | b]``."""
    count = system.shape[-2]
    left, right = 1j * omega[..., None, None] * np.eye(count) - system[..., :-1], system[..., -1:]
    return np.asarray(right / left if count == 1 else np.linalg.solve(left, right))[..., 0]


def linearise(net: Network, level: float, x0: ArrayLike | None) -> Linearisation:
    """Linearise about the uniform state that is reached from the uniform initial state `x0`."""
    constant_input(net, level)
    for name, delay in net.delays.items():
        if isinstance(delay, Signal):
            raise ValueError(
                f"small_signal: the delay of {name} varies in time, so there is no frequency response; "
                "give it one value, or use simulate"
            )
    stencils = _uniform_stencils(net)
    # All cells have the same state, so one cell whose self-weight is the kernel's sum stands for all.
    fields = {name: values.flat[0] for name, values in net.cell.parameters.items()}
    totals = {name: stencil.values.sum() for name, stencil in stencils.items()}
    single = Network(net.cell.with_parameters(fields), Lattice(1), **totals)
    try:
        x = single.pack(settle(single, level, x0=x0, rtol=1e-12, allow_unstable=True).state)
    except NotSettled as error:
        raise ValueError(f"small_signal: no stable uniform state at the level {level:g}: {error}") from error
    u = constant_input(single, level)
    offset = 1e-9 * np.append(np.full(len(x), np.abs(x).max() or 1e-9), abs(u) or 1e-9)
    near = nonsmooth.sides(net.cell.equation, np.append(x, u), offset)
    # Derivatives by state and by input have different units, so the transpose compares them separately.
    if nonsmooth.slopes_differ([_slopes(single, stencils, v[:-1, None], v[-1]).T for v in near]):
        raise ValueError(
            f"small_signal: at the level {level:g} the cells sit on a corner of their equation, where "
            "they have no single slope; move the level to one side"
        )
    centre = np.zeros((1, len(net.shape)), int)
    offsets = np.concatenate([centre, *(stencil.offsets for stencil in stencils.values())])
    slopes = _slopes(single, stencils, x, u)
    if not np.isfinite(slopes).all():
        raise ValueError(
            f"small_signal: the equation's slope is infinite at the level {level:g}; use another level"
        )
    # The cell's own slopes come first, and have no delay.
    index = [0, *(1 + list(net.delays).index(name) if name in net.delays else 0 for name in stencils)]
    taps = [1, *(len(stencil.offsets) for stencil in stencils.values())]
    return Linearisation(x[:, 0], offsets, slopes, (0.0, *net.delays.values()), np.repeat(index, taps))


def _slopes(single: Network, stencils: dict[str, Stencil], x: Array, u: Array) -> Array:
    """∂rate/∂(states, input): for the cell itself, then for each tap of each coupling."""
    equation, count, totals = single.cell.equation, len(x), dynamics.sums(single, x, u)
    by_input = tuple(derivative(expr, equation.input) for expr in equation.rates + equation.sends)
    exprs = (equation.own_slopes + equation.send_slopes, by_input, equation.sum_slopes)
    state, input, by_sum = (dynamics.table(single, e, x, u, totals) for e in exprs)
    own, send_slopes = np.split(np.hstack([state.reshape(-1, count), input]), [count])
    with np.errstate(invalid="ignore"):
        paths = by_sum.reshape(count, -1).T[:, :, None] * send_slopes[:, None, :]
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


class Passband(NamedTuple):
    """Where the passband begins or ends, in rad/cell, and by how much the gain varies within it."""

    cutoff: float | None
    ripple: float


@dataclass(frozen=True, eq=False, repr=False)
class SmallSignal:
    """The result of `small_signal`: the linear response of one state, far from the array's edges.

    Attributes
    ----------
    operating_point
        The value of that state under the uniform input `level`.
    impulse_response
        Its steady change per unit of input at the centre cell. The array has odd lengths, and ends where the
        response has fallen to 1e-9 of its peak. `scipy.ndimage.convolve` applies it to a signal.
    """

    level: float
    operating_point: float
    impulse_response: Array
    _linear: Linearisation
    _state: int
    _physical: bool

    def frequency_response(self, *k: ArrayLike, omega: ArrayLike = 0.0) -> Array:
        """The complex gain for the input ``exp(j (k·n + omega t))``; the arguments broadcast.

        Parameters
        ----------
        *k
            The spatial frequency along each axis of the lattice, in radians per cell.
        omega
            The temporal frequency in rad/s, or in radians per unit of normalised time.
        """
        if len(k) != (ndim := self.impulse_response.ndim):
            raise ValueError(
                f"frequency_response: expected one frequency for each of {ndim} axes, got {len(k)}"
            )
        gains = self._linear.response([finite(part, "k") for part in k], finite(omega, "omega"))
        return np.asarray(gains[..., self._state])

    @property
    def dc_gain(self) -> float:
        """The slope of `operating_point` against `level`, with its sign."""
        return float(self.frequency_response(*np.zeros(self.impulse_response.ndim)).real)

    def passband(self, axis: int | None = None) -> Passband:
        """The passband for waves along `axis`; by default the last axis on which the kernel is widest.

        If the gain rises from DC and then ripples without falling back to it, the ripple is the highest
        maximum minus the lowest minimum, and the cutoff is where the gain first reaches that minimum
        (Pontecorvo 1998, 4.3.2.3). Otherwise the passband is the half-power band about the peak. The cutoff
        is then its lower edge, or its upper edge if it includes DC, or None if it has no edge.
        """
        gain = self._gain_along(self._main_axis if axis is None else axis)
        # The gain is even about 0 and π, so either end can be a minimum. Round off noise that looks like one.
        mirrored = np.pad(np.round(gain / (gain.max() or 1), 12), 1, mode="reflect")
        dips = np.flatnonzero((mirrored[1:-1] < mirrored[:-2]) & (mirrored[1:-1] <= mirrored[2:]))
        if len(dips) > 1 and mirrored[1] < mirrored[dips[1:] + 1].min() and dips[0] == 0:
            floor = gain[dips[1:]].min()
            return Passband(
                _crossing(gain, floor, int((gain >= floor).argmax()) - 1), float(gain.max() - floor)
            )
        floor, peak = gain.max() / np.sqrt(2), mirrored[1:-1].argmax()
        stopped = np.flatnonzero(gain < floor)
        low = int(stopped[stopped < peak].max(initial=-1))
        high = int(stopped[stopped > peak].min(initial=len(gain)))
        inside = dips[(dips > max(low, 0)) & (dips < min(high, len(gain) - 1))]
        ripple = float(gain.max() - gain[inside].min(initial=gain.max()))
        return Passband(
            _crossing(gain, floor, low if low >= 0 else high - 1) if len(stopped) else None, ripple
        )

    @property
    def cutoff(self) -> float | None:
        """The edge of `passband`, in radians per cell."""
        return self.passband().cutoff

    @property
    def ripple(self) -> float:
        """The ripple of `passband`, as a difference of gains; zero if the gain has no dip there."""
        return self.passband().ripple

    @property
    def variance_ratio(self) -> float:
        """Output over input variance, for noise that is fixed in time and white in space (eq. 4.16)."""
        return float(np.square(self.impulse_response).sum())

    def noise_variance(self, input_variance: float) -> float:
        """The variance of the steady state, for input noise that is fixed in time and white in space."""
        if (variance := number(input_variance, "input_variance")) < 0:
            raise ValueError(f"input_variance: cannot be negative, got {variance:g}")
        return variance * self.variance_ratio

    @property
    def noise_figure(self) -> float:
        """The signal-to-noise ratio of the input over that of the state, counted from rest (eq. 4.20)."""
        if not (signal := float(self._linear.x[self._state])) or not self.level:
            raise ValueError(
                f"noise_figure: it needs a signal, but the level {self.level:g} holds the state {signal:g} "
                "from rest; use variance_ratio"
            )
        return self.variance_ratio * (self.level / signal) ** 2

    @property
    def _main_axis(self) -> int:
        return -1 - int(self._linear.reach[::-1].argmax())

    def _gain_along(self, axis: int) -> Array:
        ndim = self.impulse_response.ndim
        if axis not in range(-ndim, ndim):
            raise ValueError(f"axis: the lattice has {ndim} axes, got {axis!r}")
        return np.asarray(np.abs(self.frequency_response(*np.outer(np.eye(ndim)[axis], _FREQUENCIES))))

    def plot(self) -> Any:
        """A Matplotlib figure of the impulse response, and of the gain along each axis."""
        from cnnsim.plot.frequency import response_figure

        gains = np.array([self._gain_along(axis) for axis in range(self.impulse_response.ndim)])
        return response_figure(
            self.impulse_response, _FREQUENCIES, gains, self._main_axis, *self.passband(), self._physical
        )

    def __repr__(self) -> str:
        cutoff, ripple = self.passband()
        return (
            f"SmallSignal(level={self.level:g}, operating_point={self.operating_point:.4g}, "
            f"dc_gain={self.dc_gain:.4g}, cutoff={'None' if cutoff is None else f'{cutoff:.4g} rad/cell'}, "
            f"ripple={ripple:.4g}, variance_ratio={self.variance_ratio:.4g})"
        )


def _crossing(gain: Array, floor: float, k: int) -> float:
    """Interpolate the frequency, between samples `k` and ``k + 1``, at which `gain` crosses `floor`."""
    return float(_FREQUENCIES[1] * (k + (floor - gain[k]) / (gain[k + 1] - gain[k])))


def small_signal(
    net: Network, level: float, *, x0: ArrayLike | None = None, state: str | None = None
) -> SmallSignal:
    """Linearise a uniform lattice about a uniform input. The lattice's size and boundary are ignored.

    Parameters
    ----------
    level
        The input of every cell.
    x0
        One cell's initial state, which chooses among several uniform states; by default rest.
    state
        The name of the state to observe; by default the first.

    Raises
    ------
    ValueError
        If the network is not a uniform lattice, or its uniform state is unstable or lies on a corner.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> net = Network(Shunting(decay=1.0, feedforward=True), Lattice(9), inhibition=[1, 0, 0])
    >>> small_signal(net, 1.0).impulse_response.round(3) + 0
    array([ 0.  ,  0.5 , -0.25])
    """
    level, names = number(level, "level"), net.cell.states
    if state not in (None, *names):
        raise ValueError(f"state: {state!r} is none of {', '.join(names)}")
    index = names.index(state or names[0])
    linear = linearise(net, level, x0)
    operating_point = float(linear.x[index] + net.rest[index].flat[0])
    return SmallSignal(level, operating_point, linear.impulse(index), linear, index, net.cell.physical)
