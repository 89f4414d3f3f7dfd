"""Fit a behavioural cell to a transistor cell, so that a large array of it can be simulated quickly."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy
from scipy.optimize import least_squares

from cnnsim.errors import SimulationError
from cnnsim.io.atomic import PathLike
from cnnsim.model.activations import Expr
from cnnsim.model.cells import ChuaYang, Parameter, Shunting
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array, count, finite, positive
from cnnsim.solvers.simulate import simulate
from cnnsim.spice import export
from cnnsim.spice.characterisation.window import check_inputs
from cnnsim.spice.circuits.custom import Subcircuit
from cnnsim.spice.designs import Design, design, network_of, require_fixed
from cnnsim.spice.models import Models
from cnnsim.spice.ngspice import check_size

_HELD_OUT = 3
#: The dimmest pattern, as a fraction of the range.
_DIM = 0.1
_FRAMES = 60
_CHANGES = 6
#: A weak penalty on changes from the ideal cell, which fixes the parameters that the runs do not determine.
_REGULARISATION = 1e-4


@dataclass(frozen=True)
class FittedShunting(Shunting):
    """``dx/dt = gain u + offset - (a + own x + Σ w g(x_j)) x``; ``g(x) = weight f(x) exp(curvature x)``."""

    gain: Parameter = 1.0
    offset: Parameter = 0.0
    own: Parameter = 0.0
    weight: Parameter = 1.0
    curvature: Parameter = 0.0

    def rate(self, x: Expr, u: Expr, inhibition: Expr) -> Expr:
        return super().rate(x, self.gain * u + self.offset, inhibition + self.own * x)

    def send(self, x: Expr, u: Expr) -> Expr:
        return self.weight * super().send(x, u) * sympy.exp(self.curvature * (u if self.feedforward else x))


@dataclass(frozen=True)
class FittedChuaYang(ChuaYang):
    """``dx/dt = -decay x + weight Σ A g(x_j) + gain Σ B u_j + z``.

    ``g`` is the clip at ``±limit``, over `limit`, with its corners rounded over a width of `knee`.
    """

    decay: Parameter = 1.0
    weight: Parameter = 1.0
    gain: Parameter = 1.0
    limit: Parameter = 1.0
    knee: Parameter = 0.05

    def rate(self, x: Expr, feedback: Expr, control: Expr) -> Expr:
        return super().rate(self.decay * x, self.weight * feedback, self.gain * control)

    def send(self, x: Expr, u: Expr) -> Expr:
        above, below = (sympy.sqrt((x / self.limit + sign) ** 2 + self.knee**2) for sign in (1, -1))
        return (above - below) / 2, u


@dataclass(frozen=True)
class Fit:
    """A behavioural cell that approximates a transistor circuit, as `fit` returns it.

    Attributes
    ----------
    cell
        The fitted equation and its parameters.
    error, ideal_error
        The largest deviation from ngspice of the fitted cell, and of the network's own cell, as a fraction
        of the run's peak. Both are the worst over inputs that were not used in the fit: bright and dim
        noise, checkerboards, a lone spot, a dim field and steps.
    full_scale
        The largest state of the ideal runs. A built-in circuit was sized for it, and the fit holds up to it.
    """

    cell: FittedShunting | FittedChuaYang
    error: float
    ideal_error: float
    full_scale: float
    net: Network = field(repr=False)

    def network(self, topology: Any = None, **couplings: Any) -> Network:
        """The fitted cells on another lattice with the same kernels, or on any topology with `couplings`."""
        if topology is None:
            return Network(self.cell, self.net.topology, **{**self.net.weights, **couplings})
        for name, weights in self.net.weights.items():
            if name not in couplings and weights.values.any():
                if not (isinstance(topology, Lattice) and isinstance(weights, Stencil) and weights.uniform):
                    raise ValueError(f"network: only one kernel carries over to a lattice; pass {name}=")
                couplings[name] = weights.kernel
        return Network(self.cell, topology, **couplings)


def fit(
    net: Network | Design,
    input_range: tuple[float, float],
    t_end: float,
    *,
    circuit: str | Subcircuit | None = None,
    models: Models | PathLike | None = None,
    runs: int = 4,
    seed: int = 0,
) -> Fit:
    """Fit a behavioural cell to the `circuit` of a small `Shunting` or `ChuaYang` network.

    The result is a short formula, which may be several percent off. For a model that is within 1% of the
    transistors, and has their mismatch, use `characterise`.

    ngspice runs `runs` random patterns that span from a tenth to all of `input_range`. Each starts at rest
    and changes once, halfway to `t_end`. Other patterns judge the fit. See `netlist` for the rest.
    """
    built, net = net if isinstance(net, Design) else None, network_of(net)
    require_fixed(net, "fit", "fit the constant, undelayed network")
    if (built is None) == (circuit is None) or (built and models):
        raise ValueError("fit: takes a network with circuit= and any models=, or a Design without them")
    if type(net.cell) not in (Shunting, ChuaYang) or any(np.ndim(value) for value in net.parameters):
        raise ValueError(
            f"fit: needs Shunting or ChuaYang cells that are all alike, got {net!r}; convert a Membrane with "
            "to_shunting, and add mismatch to the fitted network"
        )
    bounds, t_end = finite(input_range, "input_range"), positive(t_end, "t_end")
    if bounds.shape != (2,) or bounds[0] >= bounds[1]:
        raise ValueError(f"input_range: expected the least and the largest input, got {input_range!r:.60}")
    check_size(net)
    rng, runs = np.random.default_rng(seed), count(runs, "runs", 1)
    spot = np.full(net.shape, bounds[0])
    spot[tuple(n // 2 for n in net.shape)] = bounds[1]
    patterns = [[np.full(net.shape, bounds[1]), spot]]
    shares = [*np.geomspace(_DIM, 1, runs - 1), *np.geomspace(_DIM, 1, _HELD_OUT)]
    patterns += [_patterns(net, bounds, share, rng) for share in shares]
    inputs = [Frames([0, t_end / 2], pair) for pair in patterns]
    half = t_end / 2 * np.linspace(0, 1, _FRAMES // 2 + 1)[1:] ** 2
    times = np.append(half, t_end / 2 + half)

    def states(network: Network, chosen: list[Frames], t: Array = times) -> Array:
        return np.array([simulate(network, u, t_end, t_eval=t, rtol=1e-7).state for u in chosen])

    ideal = states(net, inputs)
    # Nothing inhibits a lone bright cell, so held for the whole run it marks the top of the range.
    peak = 1.05 * float(max(np.abs(ideal).max(), np.abs(states(net, [Frames([0], [spot])])).max()))
    if circuit is not None:
        full_scale = peak if isinstance(circuit, str) else None
        built = design(net, input_range, circuit=circuit, models=models, full_scale=full_scale, t_end=t_end)
    assert built

    def transistors(chosen: list[Frames], t: Array) -> tuple[Array, Array]:
        """The states in ngspice, and the peak of each run."""
        x = np.array([export.simulate(built, u, t_end, t_eval=t, check_range=False).state for u in chosen])
        return x, np.abs(x).max(axis=tuple(range(1, x.ndim)), keepdims=True).clip(1e-12 * peak)

    measured, sizes = transistors(inputs[:runs], times)
    cell = _family(net, peak, float(np.abs(bounds).max()))

    def network(changes: Array) -> Network:
        return Network(cell(changes), net.topology, **net.weights)

    def residual(changes: Array) -> Array:
        try:
            errors = ((states(network(changes), inputs[:runs]) - measured) / sizes).ravel()
        except SimulationError:
            # least_squares answers this with a shorter step.
            errors = np.full(measured.size, np.inf)
        return np.append(errors / np.sqrt(errors.size), _REGULARISATION * changes)

    def jacobian(changes: Array) -> Array:
        # SciPy's own step is relative to the changes, and would be smaller than the solver's error.
        base = residual(changes)
        return np.column_stack([(residual(changes + step) - base) / 1e-4 for step in 1e-4 * np.eye(_CHANGES)])

    best = least_squares(residual, np.zeros(_CHANGES), jacobian, ftol=1e-3, gtol=None, max_nfev=40).x
    unseen = inputs[runs:] + _hard_inputs(replace(built, input_range=(bounds[0], bounds[1])), t_end)
    dense = np.union1d(times, np.linspace(0, t_end, 401)[1:])
    true, peaks = transistors(unseen, dense)
    error, before = (
        float(np.abs((states(n, unseen, dense) - true) / peaks).max()) for n in (network(best), net)
    )
    return Fit(cell(best), error, before, peak, net)


def _hard_inputs(built: Design, t_end: float) -> list[Frames]:
    """The patterns on which `characterise` checks its tables, and a checkerboard of full contrast."""
    net = built.net
    board = np.take(built.input_range, 1 - np.indices(net.topology.layout).sum(axis=0) % 2)
    given = board, *check_inputs(built, t_end / 2).values()
    frames = (u if isinstance(u, Frames) else Frames([0], [u]) for u in given)
    return [Frames(u.t, [np.reshape(values, net.shape) for values in u.values]) for u in frames]


def _patterns(net: Network, bounds: Array, share: float, rng: np.random.Generator) -> list[Array]:
    """Noise of full contrast, then of a random one, within `share` of the range about its darkest input."""
    dark, spans = np.clip(0, *bounds), [(0, 1), (rng.uniform(0, 0.5), rng.uniform(0.5, 1))]
    ends = dark + share * (bounds - dark)
    return [np.asarray(np.interp(rng.uniform(*span, net.shape), [0, 1], ends)) for span in spans]


def _family(net: Network, peak: float, drive: float) -> Callable[[Array], FittedShunting | FittedChuaYang]:
    """The cell for each vector of changes, all of the order of 1 and 0 for the ideal."""
    ideal: Any = net.cell
    rate = drive / peak

    def shunting(changes: Array) -> FittedShunting:
        decay, gain, offset, own, weight, curvature = changes.tolist()
        return FittedShunting(
            decay=abs(ideal.decay + decay * rate),
            activation=ideal.activation,
            feedforward=ideal.feedforward,
            beta=ideal.beta,
            gain=1 + gain,
            offset=offset * drive,
            own=own * rate / peak,
            weight=1 + weight,
            curvature=curvature / (drive if ideal.feedforward else peak),
        )

    def chua_yang(changes: Array) -> FittedChuaYang:
        bias, decay, weight, gain, limit, knee = changes.tolist()
        return FittedChuaYang(ideal.bias + bias, 1 + decay, 1 + weight, 1 + gain, 1 + limit, 0.05 + knee)

    return shunting if isinstance(ideal, Shunting) else chua_yang
