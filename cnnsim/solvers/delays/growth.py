"""Tells whether a circuit with delays would stay at an equilibrium; its Jacobian alone cannot."""

import numpy as np
from scipy import sparse

from cnnsim.errors import BlowUp
from cnnsim.model import dynamics
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.algebra.spectrum import gershgorin
from cnnsim.solvers.delays.stepper import DelayedStepper
from cnnsim.solvers.watch import Watch

# Shares of the signal: the disturbance, and the sizes at which it has died away or taken off.
_KICK, _GONE, _GROWN = 1e-7, 3e-9, 1e-4
_MOST_STEPS = 5000


def growth_rate(net: Network, x: Array, u: Array, scale: Array) -> float:
    """How fast the worst small disturbance of the equilibrium `x` grows; zero if none does."""
    prompt = dynamics.jacobian(net, x, u, [name for name in net.weights if name not in net.state_delays])
    own = prompt.diagonal()
    # If the cells' own decay outweighs all that they hear, whatever its sign, then no delay can matter.
    worst = abs(prompt) + sparse.diags_array(own - (1 + 1e-7) * np.abs(own))
    for name in net.state_delays:
        worst = worst + abs(dynamics.jacobian(net, x, u, [name]) - dynamics.jacobian(net, x, u, []))
    if gershgorin(worst) <= 0 or (bound := spectrum.abscissa(worst).value) <= 0:
        return 0.0
    return _observed(net, x, u, scale, bound)


def _observed(net: Network, x: Array, u: Array, scale: Array, bound: float) -> float:
    """Disturb the circuit and watch. No disturbance grows faster than `bound`."""
    rng, nothing = np.random.default_rng(0), np.empty(0)
    start = x + _KICK * scale * rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)
    piece = Piece.holding(u)
    stepper = DelayedStepper(net, start, [piece], rtol=1e-10, scale=scale.ravel())
    t = stepper.history.span + 1 / bound
    stepper.clock["h"] = 0.01 / bound
    seen: list[tuple[float, float]] = []
    while len(seen) < 4 or (stepper.stats.steps < _MOST_STEPS and len(seen) < 60):
        size = 0.0
        for end in np.linspace(stepper.clock["t"], t, 8)[1:].tolist():
            try:
                stepper.advance(piece._replace(end=end), nothing, nothing, Watch(end))
            except BlowUp:
                return bound
            size = max(size, float((stepper.history.distance(x) / scale).max()))
            if size > _GROWN:
                return min(float(np.log(size / _KICK) / end), bound)
        if size < _GONE:
            return 0.0
        seen.append((t, size))
        t *= 1.5
    (then, before), (now, size) = seen[-3], seen[-1]
    return float(np.log(size / before) / (now - then)) if size > 1.2 * before else 0.0
