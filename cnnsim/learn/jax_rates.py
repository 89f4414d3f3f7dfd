"""The rate of a whole network in JAX: the cell's formulas, the neighbour sums, recorded frames and tables."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.learn.arguments import Arguments
from cnnsim.model.activations import Expr, T
from cnnsim.model.equation import array_function, hoist
from cnnsim.model.lattice import Lattice
from cnnsim.model.lookup import Spline
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array
from cnnsim.solvers.adjoint.quantities import dependents

#: A kernel with more weights than this is summed in a loop, which keeps the time to compile it short.
_UNROLLED = 49
#: Each column is a uniform cubic B-spline within one interval, as the coefficients of 1, s, s² and s³.
_BASIS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class JaxRate:
    """The result of `jax_rate`. ``rate(t, x, values)`` is the time derivative of the state `x`.

    `x` has the shape of a state in `cnnsim.simulate`. `values` is a dict with the ``"input"``, and with any
    of the `parameters` that should differ from the network's or have a gradient.

    Attributes
    ----------
    parameters
        A dict of arrays with the network's values. A kernel includes its zeros. On a graph a coupling has
        one weight for each edge, sorted by receiver and then by sender.
    """

    def __init__(self, net: Network, free: str | Iterable[str] | None = None) -> None:
        import jax

        if not isinstance(net, Network):
            raise ValueError(f"jax_rate: expected a Network first, got {net!r:.80}")
        net.require_runnable()
        net.require_undelayed("jax_rate")
        for name, function in net.cell.functions.items():
            if name != T.name and not isinstance(function, Frames):
                raise ValueError(
                    f"jax_rate: {name.partition('_operand')[0]} is a Python function of time, which JAX "
                    "cannot trace; write it as a Signal's formula or as Frames"
                )
        # This refuses a virtual cell whose signal would vary in time.
        _ = net.clamped
        self._net, self._arguments = net, Arguments(net, free)
        self.parameters: dict[str, Any] = {}
        for name, value in self._arguments.values.items():
            if name in net.weights or not (problem := _hidden_use(net, name)):
                self.parameters[name] = jax.numpy.asarray(value)
            elif free is not None:
                raise ValueError(f"free: {problem}")
        self._formulas = functools.cache(functools.partial(_formulas, net))
        self._compiled = jax.jit(self._rate)

    def __call__(self, t: Any, x: Any, values: Mapping[str, Any]) -> Any:
        return self._compiled(t, x, self._checked(values, "input"))

    def start(self, x0: ArrayLike | None = None, input: ArrayLike | None = None) -> Array:
        """The full state from which `cnnsim.simulate` would start. It is a constant, with no gradient.

        Only a cell with internal states, such as a characterised one, needs the `input`.
        """
        net = self._net
        return net.unpack(net.pack(x0, u=None if input is None else net.per_cell(input, "input")))

    def output(self, x: Any, values: Mapping[str, Any] | None = None, t: Any = None) -> Any:
        """The cells' output for the state `x`, which may have leading axes such as time.

        An output that varies in time needs the one time `t`.
        """
        import jax.numpy as jnp

        equation = self._net.cell.equation
        if t is None:
            self._net.require_held([equation.output])
        given = self._parameters_at(0.0 if t is None else t, self._checked(values or {}))
        clipped = {(state := equation.states[end.state]): end.clipped(state) for end in equation.limits}
        states = self._relative(jnp.asarray(x), given)
        (output,) = self._formulas((equation.output.xreplace(clipped),))(given, states)
        return jnp.broadcast_to(output, states[0].shape)

    def network(self, values: Mapping[str, Any]) -> Network:
        """The `Network` with these values of the `parameters`."""
        chosen = self._checked(values).keys() - {"input"}
        return self._arguments.network({name: np.asarray(values[name], float) for name in chosen})

    def _checked(self, values: Mapping[str, Any], *needed: str) -> dict[str, Any]:
        import jax.numpy as jnp

        if not isinstance(values, Mapping) or not values.keys() >= {*needed}:
            raise ValueError("values: expected a dict such as rate.parameters | {'input': u}")
        if unknown := values.keys() - {"input", *self.parameters}:
            raise ValueError(f"values: {unknown.pop()!r} is none of {', '.join([*self.parameters, 'input'])}")
        net, arrays = self._net, {name: jnp.asarray(value) for name, value in values.items()}
        for name, array in arrays.items():
            if name not in net.weights and array.shape in ((), net.shape, net.topology.layout):
                arrays[name] = net.shaped(array)
            elif name not in net.weights or array.shape != self.parameters[name].shape:
                shape = self.parameters[name].shape if name in net.weights else net.shape
                raise ValueError(f"values[{name!r}]: expected the shape {shape}, got {array.shape}")
        return arrays

    def _parameters_at(self, t: Any, values: Mapping[str, Any]) -> list[Any]:
        import jax.numpy as jnp

        net, found = self._net, []
        for name, value in zip(net.cell.parameters, net.parameters, strict=True):
            if isinstance(frames := net.cell.functions.get(name), Frames):
                each = [net.shaped(net.per_cell(frame, name)) for frame in frames.values]
                found.append(_frame(frames, jnp.asarray(np.array(each)), t))
            else:
                found.append(jnp.asarray(t if name == T.name else values.get(name, net.shaped(value))))
        return found

    def _relative(self, x: Any, parameters: Sequence[Any]) -> list[Any]:
        """Each state of `x`, counted from its resting value."""
        rests = self._formulas(self._net.cell.equation.rest)(parameters)
        return [(x[..., m] if len(rests) > 1 else x) - rest for m, rest in enumerate(rests)]

    def _rate(self, t: Any, x: Any, values: Mapping[str, Any]) -> Any:
        import jax.numpy as jnp

        net, equation, x = self._net, self._net.cell.equation, jnp.asarray(x)
        shape = net.shape + (len(equation.states),) * (len(equation.states) > 1)
        if x.shape != shape:
            raise ValueError(f"x: expected a state of the shape {shape}, got {x.shape}; see rate.start")
        given, u = self._parameters_at(t, values), values["input"]
        states, sends = self._relative(x, given), self._formulas(equation.sends)
        # The virtual cells have the mean parameters.
        means, rests = [p.mean() for p in given], self._formulas(equation.rest)(given)
        virtual = [
            sends(means, list(jnp.asarray(clamp.state) - jnp.array(list(map(jnp.mean, rests)))), clamp.input)
            for clamp in net.topology.clamps
        ]
        sums = [
            self._sum(name, values, jnp.broadcast_to(sent, net.shape), [signals[c] for signals in virtual])
            for c, (name, sent) in enumerate(zip(net.weights, sends(given, states, u), strict=True))
        ]
        rates = self._formulas(equation.rates)(given, states, u, sums)
        stacked = jnp.stack([jnp.broadcast_to(rate, net.shape) for rate in rates], axis=-1).reshape(shape)
        return stacked.astype(jnp.result_type(x, float))

    def _sum(self, name: str, values: Mapping[str, Any], sent: Any, virtual: list[Any]) -> Any:
        """The weighted neighbour sum of one coupling."""
        import jax

        jnp, net = jax.numpy, self._net
        weights = jnp.asarray(values[name] if name in values else self._arguments.weights(name))
        if isinstance(net.topology, Lattice):
            return _correlated(net.topology, weights, sent, virtual)
        receivers, senders = self._arguments.ends(name)
        terms = weights * jnp.concatenate([sent, jnp.array(virtual, sent.dtype)])[senders]
        return jax.ops.segment_sum(terms, receivers, net.size, indices_are_sorted=True)

    def __repr__(self) -> str:
        return f"JaxRate({self._net!r}, parameters {', '.join(self.parameters)})"


def _hidden_use(net: Network, name: str) -> str:
    """Why the equation alone would not follow a change of the parameter `name`; empty if it would."""
    try:
        derived = dependents(net, name).keys() - {name}
    except ValueError as error:
        return str(error)
    return (
        f"the cell computes {min(derived)} from {name} outside its rate; compute it there" if derived else ""
    )


def _formulas(net: Network, exprs: tuple[Expr, ...]) -> Callable[..., list[Any]]:
    """`exprs` as a JAX function of the parameters, the states, the input and the neighbour sums."""
    import jax.scipy

    equation, constants = net.cell.equation, dict[Expr, Expr]()
    hoisted = [hoist(expr, frozenset(equation.parameters), constants) for expr in exprs]
    libraries = jax.numpy, jax.scipy, _look_up
    first = array_function(equation.parameters, list(constants), *libraries)
    second = array_function([*equation.variables, *constants.values()], hoisted, *libraries)

    def formulas(parameters: Any, x: Any = None, u: Any = 0.0, sums: Any = None) -> list[Any]:
        x, sums = x or [0.0] * len(equation.states), sums or [0.0] * len(equation.sums)
        return [jax.numpy.asarray(value, float) for value in second(*x, u, *sums, *first(*parameters))]

    return formulas


def _correlated(lattice: Lattice, kernel: Any, sent: Any, virtual: list[Any]) -> Any:
    """`Stencil.apply` for a whole `kernel`, with its zeros."""
    import jax

    shape, box = lattice.shape, kernel.shape[-len(lattice.shape) :]
    padded = lattice.pad(sent, tuple(n // 2 for n in box), sum(virtual), jax.numpy)
    taps = jax.numpy.moveaxis(kernel.reshape(*kernel.shape[: -len(shape)], -1), -1, 0)
    corners = np.array(list(np.ndindex(box)))
    if len(corners) <= _UNROLLED:
        return sum(taps[k] * jax.lax.slice(padded, at, at + shape) for k, at in enumerate(corners))

    def add(total: Any, tap: tuple[Any, Any]) -> tuple[Any, None]:
        return total + tap[0] * jax.lax.dynamic_slice(padded, tap[1], shape), None

    return jax.lax.scan(add, jax.numpy.zeros(shape, jax.numpy.result_type(taps, padded)), (taps, corners))[0]


def _frame(frames: Frames, values: Any, t: Any) -> Any:
    """``frames(t)``, with `values` in place of its own."""
    import jax.numpy as jnp

    if frames.interpolation == "hold":
        return values[jnp.maximum(jnp.searchsorted(frames.t, t, side="right") - 1, 0)]
    place = jnp.interp(t, frames.t, np.arange(len(values), dtype=float))
    k = jnp.floor(place).astype(int)
    return values[k] + (place - k) * (values[jnp.minimum(k + 1, len(values) - 1)] - values[k])


def _look_up(spline: Spline, orders: Sequence[int], *arguments: Any) -> Any:
    """`Spline.__call__` in JAX."""
    import jax.numpy as jnp

    points = jnp.broadcast_arrays(*map(jnp.asarray, arguments))
    index, weight, inside = [], jnp.ones(()), jnp.array(True)
    for k, (point, order, (_, low, high)) in enumerate(zip(points, orders, spline.axes, strict=True)):
        intervals = spline.coefficients.shape[k] - 3
        place = (point - low) * (scale := intervals / (high - low))
        first = jnp.clip(jnp.floor(place), 0, intervals - 1)
        basis = jnp.zeros(())
        for row in np.polynomial.polynomial.polyder(_BASIS, order, scale)[::-1]:
            basis = basis * (place - first)[..., None] + row
        # Each axis of the table has its own axis of four knots, after those of the points.
        shape = (*point.shape, *(4 if m == k else 1 for m in range(len(points))))
        index.append((first.astype(int)[..., None] + np.arange(4)).reshape(shape))
        weight, inside = weight * basis.reshape(shape), inside & (low <= point) & (point <= high)
    terms = weight[..., None] * jnp.asarray(spline.coefficients)[tuple(index)]
    columns = jnp.moveaxis(terms.sum(tuple(range(-len(points) - 1, -1))), -1, 0)
    return jnp.where(inside, columns, jnp.nan)
