"""A cell's equation as SymPy expressions, its derivatives, and their evaluation with NumPy."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import scipy
import sympy
from sympy.printing.numpy import NumPyPrinter

from cnnsim.model.activations import Expr, T, clip
from cnnsim.model.domains import Limit
from cnnsim.model.lookup import SPLINES, Row, Spline, as_program
from cnnsim.model.values import Array


def hoist(expr: Expr, parameters: frozenset[Expr], constants: dict[Expr, Expr]) -> Expr:
    """Replace each part of `expr` that contains only parameters by a symbol, recorded in `constants`.

    Such parts are then computed once, and a difference such as ``v_shunt - v_rest`` cancels before a
    small state is added to it.
    """
    if not expr.free_symbols & parameters:
        return expr
    if isinstance(expr, sympy.Expr) and expr.free_symbols <= parameters:
        return constants.setdefault(expr, sympy.Symbol(f"_c{len(constants)}", real=True))
    args = expr.args
    if expr.is_Add or expr.is_Mul:
        fixed = [arg for arg in args if arg.free_symbols <= parameters]
        args = [expr.func(*fixed), *(arg for arg in args if arg not in fixed)]
    return expr.func(*(hoist(arg, parameters, constants) for arg in args))


def derivative(expr: Expr, symbol: Expr) -> Expr:
    """The derivative of `expr`. It is taken as zero at a jump and at the corner of a clip."""
    result = sympy.diff(expr, symbol).replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)
    result = result.replace(sympy.Derivative, lambda *_: sympy.S.Zero)
    return result.replace(sympy.Heaviside, lambda x, *_: sympy.Piecewise((1, x > 0), (0, True)))


class Finite(sympy.Function):  # type: ignore[misc]
    """Its argument, or zero where that is infinite or not a number."""

    is_real = True


class _Printer(NumPyPrinter):  # type: ignore[misc]
    def _print_Finite(self, expr: Expr) -> str:
        return f"numpy.nan_to_num({self._print(expr.args[0])}, posinf=0, neginf=0)"

    def _print_Float(self, expr: Expr) -> str:
        return repr(float(expr))

    def _print_Integer(self, expr: Expr) -> str:
        # JAX's integers have 32 bits.
        return str(expr.p if abs(expr.p) < 2**31 else float(expr))

    def _print_And(self, expr: Expr) -> str:
        # The inherited version stacks the conditions, so it cannot join an array with a single value.
        parts = ", ".join(map(self._print, expr.args))
        return f"functools.reduce(numpy.logical_{type(expr).__name__.lower()}, [{parts}])"

    _print_Or = _print_And

    def _special(self, expr: Expr) -> str:
        return f"scipy.special.{type(expr).__name__}({self._print(expr.args[0])})"

    # NumPy has none of these, and the inherited versions take single numbers only.
    _print_erf = _print_erfc = _print_gamma = _print_loggamma = _print_factorial = _special


def array_function(
    arguments: Sequence[Expr],
    exprs: Sequence[Expr],
    numpy: Any = np,
    scipy: Any = scipy,
    look_up: Callable[..., Any] = Spline.__call__,
) -> Callable[..., list[Any]]:
    """`exprs` as a Python function. Another array library may stand in for `numpy`, `scipy` and `look_up`."""
    steps, results = as_program(exprs)
    namespace: dict[str, Any] = {"numpy": numpy, "scipy": scipy, "functools": functools}
    for k, (name, value) in enumerate(steps):
        if isinstance(value, Row):
            namespace[f"look_up{name}"] = functools.partial(look_up, SPLINES[value.key], value.orders)
            steps[k] = name, sympy.Function(f"look_up{name}")(*value.arguments)
    printer = _Printer({"strict": True, "user_functions": {name: name for name in namespace}})
    try:
        function: Callable[..., list[Any]] = sympy.lambdify(
            arguments,
            results,
            [namespace],
            printer,
            use_imps=False,
            cse=lambda e: (steps, e),
            docstring_limit=0,
        )
    except NotImplementedError as error:
        raise unsupported(error) from None
    return function


def unsupported(error: NotImplementedError) -> ValueError:
    """The error for an equation with a function that a SymPy printer does not know."""
    name = str(error).splitlines()[0].rpartition(": ")[2]
    return ValueError(
        f"the cell's equation uses {name}, which cannot be computed; write it with simpler functions"
    )


class Formulas:
    """Expressions over `variables` and `parameters`, as a NumPy function. See `hoist` for the constants."""

    def __init__(self, exprs: Sequence[Expr], variables: Sequence[Expr], parameters: Sequence[Expr]) -> None:
        constants: dict[Expr, Expr] = {}
        self.exprs = tuple(hoist(expr, frozenset(parameters) - {*variables}, constants) for expr in exprs)
        self.variables = tuple(variables)
        self.constant_symbols = tuple(constants.values())
        self._constants = array_function(parameters, list(constants))
        self._parts: dict[tuple[int, int | None], Formulas] = {}

    def constants(self, parameters: Sequence[Array]) -> list[Array]:
        """Values of `constant_symbols`."""
        with np.errstate(all="ignore"):
            return self._constants(*parameters)

    @functools.cached_property
    def _function(self) -> Callable[..., list[Any]]:
        return array_function(self.variables + self.constant_symbols, self.exprs)

    def part(self, first: int, last: int | None) -> "Formulas":
        """The formulas of ``exprs[first:last]``, with the same constants."""
        if (first, last) not in self._parts:
            self._parts[first, last] = part = copy.copy(self)
            vars(part).pop("_function", None)
            part.exprs, part._parts = self.exprs[first:last], {}
        return self._parts[first, last]

    def __call__(self, parameters: Sequence[Array], *variables: Any) -> list[Array]:
        """Evaluate with NumPy. A result is a scalar if it depends only on scalars."""
        constants = self.constants(parameters)
        with np.errstate(all="ignore"):
            return [np.asarray(value, dtype=float) for value in self._function(*variables, *constants)]


@dataclass(frozen=True, eq=False)
class Equation:
    """The equation shared by all cells that differ in their parameters' values only.

    Each state is relative to its value in `rest`, here and in all solvers. `sums` has the weighted neighbour
    sum of each coupling, and `sends` has the signal that it sums.
    """

    states: tuple[Expr, ...]
    input: Expr
    sums: tuple[Expr, ...]
    parameters: tuple[Expr, ...]
    rates: tuple[Expr, ...]
    sends: tuple[Expr, ...]
    output: Expr
    rest: tuple[Expr, ...]
    #: The rates and sends as the cell wrote them, with absolute states and not states relative to rest.
    written: tuple[tuple[Expr, ...], tuple[Expr, ...]]
    #: The capacitance of each state, which may depend on the states. Empty unless the cell declares them.
    capacitances: tuple[Expr, ...]
    #: The total current into each capacitance. Empty unless the rates follow from declared currents.
    currents: tuple[Expr, ...]
    #: The delay of each coupling, or its mean, in the parameters.
    delays: tuple[Expr, ...]
    #: The parameters that vary in time: the time `T` itself, and the values of functions of it.
    varying: tuple[Expr, ...]
    #: The indices of the states that are angles.
    angles: tuple[int, ...] = ()
    #: The hard limits of those states that have any, relative to rest. The `rates` include their effect.
    limits: tuple[Limit, ...] = ()
    #: The equation without those limits, if there are any.
    unlimited: "Equation | None" = None
    _formulas: dict[tuple[Expr, ...], Formulas] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    @cache
    def of(
        states: tuple[Expr, ...],
        input: Expr,
        sums: tuple[Expr, ...],
        parameters: tuple[Expr, ...],
        rates: tuple[Expr, ...],
        sends: tuple[Expr, ...],
        output: Expr,
        rest: tuple[Expr, ...],
        capacitances: tuple[Expr, ...],
        currents: tuple[Expr, ...],
        delays: tuple[Expr, ...],
        varying: tuple[Expr, ...],
        angles: tuple[int, ...] = (),
    ) -> "Equation":
        """The equation with these expressions of absolute states. Equal arguments give the same object."""
        shift = {state: state + origin for state, origin in zip(states, rest, strict=True) if origin != 0}
        return Equation(
            states=states,
            input=input,
            sums=sums,
            parameters=parameters,
            rates=tuple(rate.xreplace(shift) for rate in rates),
            sends=tuple(send.xreplace(shift) for send in sends),
            output=output.xreplace(shift),
            rest=rest,
            written=(rates, sends),
            capacitances=tuple(capacitance.xreplace(shift) for capacitance in capacitances),
            currents=tuple(current.xreplace(shift) for current in currents),
            delays=delays,
            varying=varying,
            angles=angles,
        )

    @staticmethod
    @cache
    def limited(free: "Equation", limits: tuple[Limit, ...]) -> "Equation":
        """The equation `free`, with its states kept within these absolute `limits`."""

        def kept(exprs: Sequence[Expr], ends: Sequence[Limit], rates: bool = False) -> tuple[Expr, ...]:
            inside = {free.states[end.state]: end.clipped(free.states[end.state]) for end in ends}
            found = [expr.xreplace(inside) for expr in exprs]
            for end in ends if rates and found else ():
                found[end.state] = end.stopped(free.states[end.state], found[end.state])
            return tuple(found)

        relative = tuple(limit.less(free.rest[limit.state]) for limit in limits)
        return replace(
            free,
            rates=kept(free.rates, relative, rates=True),
            sends=kept(free.sends, relative),
            written=(kept(free.written[0], limits, rates=True), kept(free.written[1], limits)),
            capacitances=kept(free.capacitances, relative),
            currents=kept(free.currents, relative, rates=True),
            limits=relative,
            unlimited=free,
        )

    @property
    def variables(self) -> tuple[Expr, ...]:
        """The states, the input and the neighbour sums, in that order."""
        return (*self.states, self.input, *self.sums)

    def formulas(self, exprs: tuple[Expr, ...]) -> Formulas:
        """`exprs` as a NumPy function of the parameters and the `variables`."""
        if exprs not in self._formulas:
            self._formulas[exprs] = Formulas(exprs, self.variables, self.parameters)
        return self._formulas[exprs]

    def is_clip(self, expr: Expr) -> bool:
        """Whether `expr` is the Chua-Yang output function, the first state clipped to -1..1."""
        return bool(expr == clip(self.states[0]))

    @cached_property
    def recurrent(self) -> tuple[bool, ...]:
        """For each coupling, whether it carries the neighbours' state rather than their input alone."""
        return tuple(send.has(*self.states) for send in self.sends)

    @cached_property
    def smooth(self) -> bool:
        """Whether the rates have no corner or jump as functions of the states."""
        return not self.jumps and not self._states_pass_through(sympy.Max, sympy.Min, sympy.Abs)

    @cached_property
    def jumps(self) -> bool:
        """Whether the rates may jump as functions of the states."""
        return self._states_pass_through(
            sympy.sign, sympy.Piecewise, sympy.Heaviside, sympy.floor, sympy.ceiling, sympy.Mod
        )

    def _states_pass_through(self, *functions: type) -> bool:
        parts = (part for expr in self.rates + self.sends for part in expr.atoms(*functions))
        return any(part.has(*self.states, *self.sums) for part in parts)

    @cached_property
    def terms(self) -> tuple[tuple[Expr, ...], ...]:
        """The terms that add up to each rate, with all products expanded."""
        return tuple(sympy.Add.make_args(sympy.expand_mul(rate)) for rate in self.rates)

    @cached_property
    def own_slopes(self) -> tuple[Expr, ...]:
        """∂rate/∂state with the sums held fixed, row by row."""
        return tuple(derivative(rate, state) for rate in self.rates for state in self.states)

    @cached_property
    def sum_slopes(self) -> tuple[Expr, ...]:
        """∂rate/∂sum, row by row."""
        return tuple(derivative(rate, total) for rate in self.rates for total in self.sums)

    @cached_property
    def send_slopes(self) -> tuple[Expr, ...]:
        """∂send/∂state, row by row."""
        return tuple(derivative(send, state) for send in self.sends for state in self.states)

    @cached_property
    def discrete_map(self) -> tuple[Expr, ...] | None:
        """The states at which the rates are zero for fixed sums. None unless the rates are linear in them."""
        zero = dict.fromkeys(self.states, sympy.S.Zero)
        slopes = sympy.Matrix(self.rates).jacobian(self.states)
        if slopes.has(*self.states):
            return None
        determinant = (-slopes).det(method="berkowitz")
        if determinant == 0:
            return None
        numerators = (-slopes).adjugate() * sympy.Matrix(self.rates).xreplace(zero)
        if determinant.is_number:
            return tuple(numerators / determinant)
        # A black pixel with no leak and no inhibition is 0/0; its cell stays at rest.
        return tuple(
            sympy.Piecewise((0, sympy.Eq(top, 0, evaluate=False)), (top / determinant, True), evaluate=False)
            for top in numerators
        )

    def latex(self) -> str:
        """The equation as it was written, for display."""
        words = {
            s: rf"\mathrm{{{s}}}" for s in self.sums + self.parameters if s.name.isalpha() and s.name[1:]
        }
        names = {s: word for s, word in words.items() if sympy.latex(s) == s.name}
        show = partial(sympy.latex, symbol_names=names | {T: "t"})
        rates, sends = (self.unlimited or self).written
        rows = [rf"\frac{{d{show(x)}}}{{dt}} &= {show(e)}" for x, e in zip(self.states, rates, strict=True)]
        rows += [
            rf"{show(s)} &= \sum_j w_j \left[{show(e)}\right]_j"
            for s, e in zip(self.sums, sends, strict=True)
        ]
        for m, *ends in (limit.less(-self.rest[limit.state]) for limit in self.limits):
            low, high = (
                show(way * sympy.oo if e is None else e) for e, way in zip(ends, (-1, 1), strict=True)
            )
            rows.append(rf"{show(self.states[m])} &\in [{low}, {high}]")
        return r"\begin{aligned}" + r" \\ ".join(rows) + r"\end{aligned}"
