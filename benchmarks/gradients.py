"""The loss and the gradient of a 3×3 shunting transient, against diffrax's adjoints.

The gradient is by the kernel, the decay, the input and the start. The error is the worst of the four, each
divided by its own peak.
"""

import functools

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import cnnsim
from benchmarks.peers import RTOL
from benchmarks.timing import race, race_header
from cnnsim import learn

END, DECAY = 5.0, 0.1
NAMES = "inhibition", "decay", "input", "x0"
# BacksolveAdjoint is left out, since running a decaying state backwards loses all accuracy.
ADJOINTS = {
    "diffrax, 16 checkpoints": (diffrax.RecursiveCheckpointAdjoint(16), 4096),
    "diffrax, 64 checkpoints": (diffrax.RecursiveCheckpointAdjoint(64), 4096),
    "diffrax, direct": (diffrax.DirectAdjoint(), 64),
}


def handwritten_rate(t, x, args):
    (kernel, decay, u), padded, (rows, columns) = args, jnp.pad(x, 1, mode="symmetric"), x.shape
    total = sum(kernel[i, j] * padded[i : i + rows, j : j + columns] for i, j in np.ndindex(3, 3))
    return u - (decay + total) * x


def diffrax_gradient(values, target, adjoint, max_steps, rate=handwritten_rate):
    def loss(rtol, values):
        solution = diffrax.diffeqsolve(
            *(diffrax.ODETerm(rate), diffrax.Tsit5(), 0.0, END, None, values[3], values[:3]),
            stepsize_controller=diffrax.PIDController(rtol=rtol, atol=rtol / 100),
            adjoint=adjoint,
            max_steps=max_steps,
        )
        return jnp.mean((solution.ys[0] - target) ** 2)

    arrays = tuple(map(jnp.asarray, values))
    compiled = functools.cache(lambda rtol: jax.jit(jax.value_and_grad(functools.partial(loss, rtol))))
    return lambda rtol=RTOL: jax.block_until_ready(compiled(rtol)(arrays))[1]


def compare(side):
    rng = np.random.default_rng(0)
    kernel, target = rng.random((3, 3)) / 4, rng.random((side, side))
    u = cnnsim.sample_image()[100 : 100 + side, 200 : 200 + side].copy()
    net = cnnsim.Network(cnnsim.Shunting(DECAY), cnnsim.Lattice(u.shape), inhibition=kernel)
    values = kernel, DECAY, u, np.zeros(u.shape)
    solvers = {name: diffrax_gradient(values, target, *adjoint) for name, adjoint in ADJOINTS.items()}
    exact = next(iter(solvers.values()))(1e-11)

    def flat(slopes):
        return np.concatenate([np.ravel(a / np.abs(b).max()) for a, b in zip(slopes, exact, strict=True)])

    def ours(rtol):
        return learn.gradient(net, u, target, END, free=NAMES, rtol=rtol)[1].values()

    race(f"{side}²", ours, solvers, flat(exact), flat)


def main():
    race_header()
    for side in (64, 256, 300):
        compare(side)
