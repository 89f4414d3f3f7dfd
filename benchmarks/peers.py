"""The peers, as their expert users would write them. Each function returns a call to time."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate

jax.config.update("jax_enable_x64", True)

RTOL, ATOL = 1e-6, 1e-8


def correlate(x, kernel, weights=None):
    """Shifted slices, which XLA fuses; its convolution is slower on a CPU. `weights` vary by cell."""
    (rows, columns), padded = x.shape, jnp.pad(x, len(kernel) // 2, mode="symmetric")
    return sum(
        (kernel[i, j] if weights is None else weights[k]) * padded[i : i + rows, j : j + columns]
        for k, (i, j) in enumerate(np.argwhere(kernel))
    )


def diffrax_tsit5(rate, u, times, *data, prepare=lambda u: u, over=lambda solve: solve):
    """Jitted Tsit5 on ``rate(x, prepare(u), *data)``, from zero, with its arrays already on the device.

    `over` may map the solve over many problems.
    """
    save = diffrax.SaveAt(t1=True) if len(times) == 1 else diffrax.SaveAt(ts=jnp.asarray(times))

    def solve(u, *data):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, x, args: rate(x, *args)),
            diffrax.Tsit5(),
            0.0,
            times[-1],
            None,
            jnp.zeros_like(u),
            args=(prepare(u), *data),
            saveat=save,
            stepsize_controller=diffrax.PIDController(rtol=RTOL, atol=ATOL),
            max_steps=100_000,
        ).ys

    arrays, compiled = [jnp.asarray(array) for array in (u, *data)], jax.jit(over(solve))
    return lambda: compiled(*arrays).block_until_ready()


def solve_ivp(rate, u, times, **options):
    """`scipy.integrate.solve_ivp` on ``rate(x, u)``, from zero."""

    def solve():
        found = integrate.solve_ivp(
            lambda t, y: rate(y.reshape(u.shape), u).ravel(),
            (0, times[-1]),
            np.zeros(u.size),
            t_eval=times,
            rtol=RTOL,
            atol=ATOL,
            **options,
        )
        return found.y.T.reshape(-1, *u.shape)

    return solve
