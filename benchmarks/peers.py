"""The peers, as their expert users would write them. Each function returns a call to time.

The call takes another `rtol`, which gives the reference. `atol` is a hundredth of it.
"""

import functools

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate

jax.config.update("jax_enable_x64", True)

RTOL = 1e-6


def correlate(x, kernel, weights=None):
    """Shifted slices, which XLA fuses; its convolution is slower on a CPU. `weights` vary by cell."""
    (rows, columns), padded = x.shape, jnp.pad(x, len(kernel) // 2, mode="symmetric")
    return sum(
        (kernel[i, j] if weights is None else weights[k]) * padded[i : i + rows, j : j + columns]
        for k, (i, j) in enumerate(np.argwhere(kernel))
    )


def diffrax_solve(rate, u, times, *data, solver=diffrax.Tsit5, prepare=lambda u: u, over=lambda solve: solve):
    """A jitted solve of ``rate(x, prepare(u), *data)``, from zero, with its arrays already on the device.

    `over` may map the solve over many problems.
    """
    save = diffrax.SaveAt(t1=True) if len(times) == 1 else diffrax.SaveAt(ts=jnp.asarray(times))

    def solve(rtol, u, *data):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, x, args: rate(x, *args)),
            solver(),
            0.0,
            times[-1],
            None,
            jnp.zeros_like(u),
            args=(prepare(u), *data),
            saveat=save,
            stepsize_controller=diffrax.PIDController(rtol=rtol, atol=rtol / 100),
            max_steps=100_000,
        ).ys

    arrays = [jnp.asarray(array) for array in (u, *data)]
    compiled = functools.cache(lambda rtol: jax.jit(over(functools.partial(solve, rtol))))
    return lambda rtol=RTOL: compiled(rtol)(*arrays).block_until_ready()


def solve_ivp(rate, u, times, **options):
    """`scipy.integrate.solve_ivp` on ``rate(x, u)``, from zero."""

    def solve(rtol=RTOL):
        found = integrate.solve_ivp(
            lambda t, y: rate(y.reshape(u.shape), u).ravel(),
            (0, times[-1]),
            np.zeros(u.size),
            t_eval=times,
            rtol=rtol,
            atol=rtol / 100,
            **options,
        )
        return found.y.T.reshape(-1, *u.shape)

    return solve
