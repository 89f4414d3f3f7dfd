"""The integral of f'(s)/s in the shunting energy, for any activation."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import integrate, interpolate

from cnnsim.model.formulas import Formulas
from cnnsim.model.values import Array
from cnnsim.solvers.bilinear import Bilinear

_TINY = 1e-300
_KNOTS_PER_STEP = 32


def log_integral(form: Bilinear, x: Array) -> Array:
    """∫ f'(s)/s ds from 1 to each `x` ≥ 0, whose last axis is the cells; -inf at 0 unless f starts flat."""
    net, equation = form.net, form.net.cell.equation
    assert form.coupling is not None
    slope = equation.send_slopes[form.coupling]
    logs = np.log(np.maximum(x, _TINY))
    if not slope.has(*equation.states):
        values = net.evaluate((slope,))[0] * logs
    else:
        # Cells that share the parameters of f share a table.
        used = (
            value if slope.has(s) else 0.0
            for s, value in zip(equation.parameters, net.parameters, strict=True)
        )
        kinds, kind = np.unique(
            np.column_stack(np.broadcast_arrays(np.zeros(1), *used)), axis=0, return_inverse=True
        )
        top, values = 5.0 * max(1, np.ceil(logs.max() / 5)), np.empty_like(logs)
        for k, parameters in enumerate(kinds):
            cells = kind.ravel() == k if len(kinds) > 1 else slice(None)
            values[..., cells] = _table(equation.formulas((slope,)), tuple(parameters[1:]), top)(
                logs[..., cells]
            )
    steep = form.f(_TINY) - form.f(0.0) > 1e-20 * _TINY
    return np.where((x == 0) & steep, -np.inf, values)


@functools.lru_cache(maxsize=64)
def _table(slope: Formulas, parameters: tuple[Array, ...], top: float) -> Callable[[Array], Array]:
    """With s = e^τ the integrand is f'(e^τ), which is mild; an ODE solver finds its corners."""
    others = [0.0] * (len(slope.variables) - 1)

    def integrand(tau: Array, _: object = None) -> Array:
        return np.broadcast_to(slope(parameters, np.exp(tau), *others)[0], np.shape(tau))

    knots, values = [], []
    for end in (np.log(_TINY), top):
        found = integrate.solve_ivp(
            integrand, (0, end), [0.0], "DOP853", dense_output=True, rtol=1e-13, atol=1e-13
        )
        knots.append(np.linspace(found.t[:-1], found.t[1:], _KNOTS_PER_STEP + 1).T.ravel())
        values.append(found.sol(knots[-1])[0])
    tau, first = np.unique(np.concatenate(knots), return_index=True)
    table: Callable[[Array], Array] = interpolate.CubicHermiteSpline(
        tau, np.concatenate(values)[first], integrand(tau)
    )
    return table
