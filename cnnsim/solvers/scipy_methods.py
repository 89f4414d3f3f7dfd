"""SciPy's solvers as methods of cnnsim, and cnnsim's networks and method for `scipy.integrate.solve_ivp`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate

from cnnsim import memory
from cnnsim.backends import backend
from cnnsim.backends.step_control import StepControl
from cnnsim.errors import BlowUp, SimulationError
from cnnsim.model.inputs import Input, Piece, checked_input, held, pieces
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array, positive, tolerance
from cnnsim.solvers.integrator import Integrator, default_tableau
from cnnsim.solvers.methods import Method
from cnnsim.solvers.scale import corner_margin, corner_step, signal_scale
from cnnsim.solvers.tableaus import TABLEAUS


class System:
    """The function ``fun(t, y)`` of a network and its input. ``y`` is the flattened state, less its rest.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting, Tsit5
    >>> from scipy.integrate import solve_ivp
    >>> system = System(Network(Shunting(), Lattice(3), inhibition=[1, 0, 1]), 5.0)
    >>> solution = solve_ivp(system, (0, 10), system.y(), method=Tsit5)
    >>> system.state(solution.y[:, -1]).round(2)
    array([1.35, 1.35, 1.35])
    """

    def __init__(self, net: Network, input: Input | Piece) -> None:
        self._check(net)
        #: The network's time when the solver's is 0.
        self.net, self.origin, self.input = net, 0.0, input
        if isinstance(input, Piece):
            self.piece = input
        elif callable(input):
            self.piece = Piece(0, np.inf, lambda t: checked_input(net, input(t)).copy(), False)
        else:
            self.piece = held(net, input, 0, np.inf)

    def _check(self, net: Network) -> None:
        net.require_undelayed("System", "use simulate, whose method may be one of SciPy's")

    # A cell's states lie side by side in y, which keeps the Jacobian's band narrow.
    def packed(self, y: Array) -> Array:
        """`y` as a packed state."""
        return y.reshape(self.net.size, -1).T

    def y(self, state: ArrayLike | None = None) -> Array:
        """The vector for a state; by default the cell at rest."""
        return self.net.pack(state).T.ravel()

    def state(self, y: Array) -> Array:
        """The state that a vector stands for."""
        return self.net.unpack(self.packed(y).copy())

    def _at(self, t: float) -> Network:
        return self.net.at(self.piece.inside(self.origin + t)) if self.net.varies else self.net

    def __call__(self, t: float, y: Array) -> Array:
        return self._rate(t, self._at(t), self.packed(y), self.piece.u(t)).T.ravel()

    def _rate(self, t: float, net: Network, x: Array, u: Array) -> Array:
        return backend().rate(net, x, u)

    def _jacobian(self, t: float, net: Network, x: Array, u: Array) -> Any:
        return backend().jacobian(net, x, u)

    def jacobian(self, t: float, y: Array) -> Any:
        """The sparse ∂fun/∂y."""
        matrix = self._jacobian(t, self._at(t), self.packed(y), self.piece.u(t))
        if y.size > self.net.size:
            order = np.arange(y.size).reshape(-1, self.net.size).T.ravel()
            matrix = matrix[order][:, order]
        return matrix.tocsc()


METHODS = {name: getattr(integrate, name) for name in ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")}
METHOD_NAMES = (*(tableau.name for tableau in TABLEAUS.values()), *METHODS)
# SciPy refuses a relative tolerance below 100 roundings.
_LEAST_RTOL = 101 * float(np.finfo(float).eps)


def solver_class(method: Any) -> Any:
    """The SciPy solver that `method` names, in any letter case, or `method` if it is one."""
    if isinstance(method, type) and issubclass(method, integrate.OdeSolver):
        return method
    for name, solver in METHODS.items():
        if str(method).lower() == name.lower():
            return solver
    raise ValueError(f"method: expected 'auto' or one of {', '.join(METHOD_NAMES)}, got {method!r}")


class ScipyMethod(Method):
    """One of SciPy's solvers, which chooses its own steps. `atol` has one tolerance for each state."""

    def __init__(self, net: Network, x: Array, control: StepControl, solver: Any, atol: Array) -> None:
        super().__init__(net, control)
        self._class, self.name, self._x, control.h = solver, solver.__name__, np.array(x), math.inf
        # The states of filters follow the cell's own.
        self._atol = np.pad(atol, (0, len(x) - len(atol)), constant_values=atol.min())

    @property
    def x(self) -> Array:
        return self._x

    @np.errstate(all="ignore")
    def restart(self, piece: Piece) -> None:
        # The solver counts time from the piece's start, where a cell that leaves zero needs very short steps.
        net, control, self.piece = self.net, self.control, piece
        self._system = self._new_system(piece._replace(u=lambda t: piece.u(piece.start + t)))
        self._system.origin = piece.start
        # SciPy bounds the root mean square over the cells; √N times tighter bounds the worst cell too.
        # LSODA uses the maximum norm itself.
        tighten = 10 if issubclass(self._class, integrate.LSODA) else max(10, math.sqrt(self.x.size))
        tighten *= corner_margin(net)
        options, self._earlier_evaluations = self._jacobian_options(self._system.jacobian), self.evaluations
        rtol, atol = control.rtol, self._atol.copy()
        if angles := list(net.cell.equation.angles):
            # SciPy has one rtol for all states, so it is divided by the radians that an angle may reach.
            speeds = self._system.packed(self._system(0.0, self.x.T.ravel()))[angles]
            reach = np.abs(self.x[angles]).max() + np.abs(speeds).max() * (piece.end - piece.start)
            rtol, atol[angles] = rtol / max(reach, 1.0), rtol
        self._solver = self._class(
            self._system,
            0.0,
            self.x.T.flatten(),
            piece.end - piece.start,
            rtol=max(rtol / tighten, _LEAST_RTOL),
            atol=np.tile(atol / tighten, net.size),
            max_step=self._max_step(implicit=bool(options)),
            **options,
        )

    def _new_system(self, piece: Piece) -> System:
        return System(self.net, piece)

    def _max_step(self, implicit: bool) -> float:
        corner = math.inf if implicit else corner_step(self.net.at(self.piece.start))
        return min(self.control.max_step, corner)

    def take_steps(self, times: Array, frames: Array, attempts: int) -> None:
        if (end := self._step()) is not None:
            self._move_to(end, times, frames)

    @np.errstate(all="ignore")
    def _step(self) -> float | None:
        """Take a step, and return the time at its end, or None if the solver cannot go on."""
        control, solver, before = self.control, self._solver, self._solver.t
        try:
            solver.step()
        except (RuntimeError, np.linalg.LinAlgError) as error:
            raise BlowUp(f"{self.name} failed at t = {control.t:.6g}: {error}") from error
        self._x, self.evaluations = self._system.packed(solver.y), self._earlier_evaluations + solver.nfev
        if solver.status == "failed" or solver.t == before or not np.isfinite(solver.y).all():
            control.h = 0.0
            return None
        running = solver.status == "running"
        return (
            float(min(self.piece.start + solver.t, math.nextafter(control.end, 0)))
            if running
            else control.end
        )

    def _move_to(self, end: float, times: Array, frames: Array) -> None:
        control, start = self.control, self.piece.start
        control.t, control.steps = end, control.steps + 1
        if (reached := int(times.searchsorted(end, side="right"))) > control.frame:
            dense = self._solver.dense_output()
            for k in range(control.frame, reached):
                frames[k] = self._system.packed(dense(times[k] - start))
            control.frame = reached

    def _jacobian_options(self, jacobian: Callable[[float, Array], Any]) -> dict[str, Any]:
        size, name = self.x.size, self._class.__name__
        what, remedy = f"{name} on {self.net.size:,} cells", "use method='auto'"
        memory.require(8 * 40 * size, what, remedy)
        if issubclass(self._class, integrate.BDF | integrate.Radau):
            memory.require(self._fill() * size, what, remedy)
            return {"jac": jacobian}
        if not issubclass(self._class, integrate.LSODA):
            return {}
        band = min(self._band(), size - 1)
        if 3 * band >= size:
            memory.require(8 * 3 * size**2, what, remedy)
            return {"jac": lambda t, y: jacobian(t, y).toarray()}
        memory.require(8 * 3 * size * (3 * band + 1), what, remedy)

        def banded(t: float, y: Array) -> Array:
            entries = jacobian(t, y).tocoo()
            rows = np.zeros((2 * band + 1, size))
            rows[band + entries.row - entries.col, entries.col] = entries.data
            return rows

        return {"jac": banded, "lband": band, "uband": band}

    def _band(self) -> int:
        """How far from the diagonal the Jacobian reaches."""
        cells = 0
        for name, recurrent in zip(self.net.weights, self.net.cell.equation.recurrent, strict=True):
            if recurrent:
                entries = self.net.fixed_matrix(name).tocoo()
                cells = max(cells, int(np.abs(entries.row - entries.col).max(initial=0)))
        return (cells + 1) * len(self.x) - 1

    def _fill(self) -> float:
        """Bytes of LU factors for each state: about 12 log₂N entries on a plane, and 3 √N in a box."""
        entries = 3 * math.sqrt(self.x.size) if len(self.net.shape) == 3 else 12 * math.log2(self.x.size + 1)
        return entries * (40 if issubclass(self._class, integrate.Radau) else 16)


# Five points fix the quartic interpolant of a step.
_FRACTIONS = np.linspace(0, 1, 5)


class Tsit5(integrate.OdeSolver):  # type: ignore[misc]
    """The compiled explicit method as a ``method`` of ``solve_ivp``, whose ``fun`` must be a `System`.

    As in `simulate`, an equation with corners gets the pair BS3 unless `rtol` is tight. Of the options of
    ``solve_ivp``, it takes `rtol`, `atol` and `max_step`.
    """

    t: float
    y: Array

    def __init__(
        self,
        fun: System,
        t0: float,
        y0: Array,
        t_bound: float,
        vectorized: bool = False,
        rtol: float = 1e-6,
        atol: ArrayLike | None = None,
        max_step: float = np.inf,
    ) -> None:
        if not isinstance(fun, System) or t_bound < t0:
            raise ValueError("Tsit5: integrates a cnnsim.System, forwards in time, with no extra args")
        super().__init__(fun, t0, y0, t_bound, vectorized)
        x, piece, rtol = fun.packed(self.y), fun.piece._replace(start=t0, end=t_bound), tolerance(rtol)
        # A run that ends at an event may have no time limit, and then the first step can only be a guess.
        span = t_bound - t0 if t0 < t_bound < np.inf else 1.0
        schedule = [piece]
        if (fun.net.varies or isinstance(fun.input, Signal)) and t0 < t_bound:
            if not (t0 >= 0 and t_bound < np.inf) or isinstance(fun.input, Piece):
                raise ValueError(
                    f"Tsit5: signals need a finite span from time 0 or later, got {t0:g} to {t_bound:g}"
                )
            schedule = list(pieces(fun.net, fun.input, t_bound, start=t0))
        moves = fun.net.varies or not piece.constant
        self._run = Integrator(
            fun.net,
            schedule,
            x,
            rtol=rtol,
            atol=None if atol is None else positive(np.min(np.asarray(atol)), "atol"),
            method=default_tableau(fun.net, rtol),
            scale=signal_scale(fun.net, x, [piece._replace(end=t0 + span)], span) if moves else 0.0,
            max_step=max_step,
        )
        self._run.control.h = span / 100
        self._run.restart(t_bound)

    def _step_impl(self) -> tuple[bool, str | None]:
        run, control = self._run, self._run.control
        frames = np.empty((len(_FRACTIONS), *run.x.shape))
        if self.t >= run.method.piece.end:
            run.restart(self.t_bound)
        while run.t == self.t:
            control.end = end = min(self.t + min(control.h, control.max_step), run.method.piece.end)
            control.frame, control.frame_count = 0, len(frames)
            try:
                run.take_steps(np.minimum(self.t + _FRACTIONS * (end - self.t), end), frames, 1)
            except SimulationError as error:
                return False, str(error)
        self._frames = frames.swapaxes(1, 2).reshape(len(frames), -1)
        self.t, self.y, self.nfev = run.t, run.x.T.flatten(), run.stats.evaluations
        return True, None

    def _dense_output_impl(self) -> Any:
        return _Quartic(self.t_old, self.t, self._frames)


class _Quartic(integrate.DenseOutput):  # type: ignore[misc]
    def __init__(self, t_old: float, t: float, frames: Array) -> None:
        super().__init__(t_old, t)
        self._coefficients = np.linalg.solve(np.vander(_FRACTIONS, increasing=True), frames)

    def _call_impl(self, t: Array) -> Array:
        fraction = (t - self.t_old) / (self.t - self.t_old)
        return np.asarray(np.polynomial.polynomial.polyval(fraction, self._coefficients))
