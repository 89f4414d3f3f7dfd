"""Integration by SciPy's solvers, with sparse Jacobians and error control in the maximum norm."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from cnnsim import memory
from cnnsim.errors import BlowUp
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.results import Stats
from cnnsim.solvers.scale import corner_margin, corner_step
from cnnsim.solvers.system import System
from cnnsim.solvers.watch import Watch, blow_up

METHODS = {name: getattr(integrate, name) for name in ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")}
# SciPy refuses a relative tolerance below 100 roundings.
_LEAST_RTOL = 101 * float(np.finfo(float).eps)


def solver_class(method: Any) -> Any:
    """The SciPy solver that `method` names, in any letter case, or `method` if it is one."""
    if isinstance(method, type) and issubclass(method, integrate.OdeSolver):
        return method
    for name, solver in METHODS.items():
        if str(method).lower() == name.lower():
            return solver
    raise ValueError(f"method: expected 'auto' or one of {', '.join(METHODS)}, got {method!r}")


@dataclasses.dataclass
class ScipyStepper:
    """Carries the packed state `x` through pieces of input."""

    net: Network
    x: Array
    solver: Any
    rtol: float
    atol: Array
    max_step: float
    steps: int = 0
    evaluations: int = 0

    @property
    def stats(self) -> Stats:
        """The work so far. SciPy does not count rejected steps."""
        return Stats(self.solver.__name__, self.steps, 0, self.evaluations)

    def advance(self, piece: Piece, times: Array, frames: Array, watch: Watch) -> None:
        """Integrate over `piece`, writing the state at `times` into `frames`."""
        # The solver counts time from the piece's start, where a cell that leaves zero needs very short steps.
        net, start = self.net, piece.start
        system, times = System(net, piece._replace(u=lambda t: piece.u(start + t))), times - start
        # SciPy bounds the root mean square over the cells; √N times tighter bounds the worst cell too.
        # LSODA uses the maximum norm itself.
        tighten = 10 if issubclass(self.solver, integrate.LSODA) else max(10, math.sqrt(self.x.size))
        tighten *= corner_margin(net)
        options = self._jacobian_options(system.jacobian)
        done, explicit = 0, not options
        with np.errstate(all="ignore"):
            solver = self.solver(
                system,
                0.0,
                self.x.T.flatten(),
                piece.end - start,
                rtol=max(self.rtol / tighten, _LEAST_RTOL),
                atol=np.tile(self.atol / tighten, net.size),
                max_step=min(self.max_step, corner_step(net)) if explicit else self.max_step,
                **options,
            )
            while solver.status == "running":
                before = solver.t
                try:
                    solver.step()
                except (RuntimeError, np.linalg.LinAlgError) as error:
                    raise BlowUp(
                        f"{self.solver.__name__} failed at t = {start + before:.6g}: {error}"
                    ) from error
                if solver.status == "failed" or solver.t == before or not np.isfinite(solver.y).all():
                    raise blow_up(start + before, solver.y, net.cell.equation.jumps)
                self.steps += 1
                if (reached := int(np.searchsorted(times, solver.t, side="right"))) > done:
                    dense = solver.dense_output()
                    for k in range(done, reached):
                        frames[k] = system.packed(dense(times[k]))
                    done = reached
                watch(start + solver.t, self.steps, 300, net.cell.equation.jumps)
        self.x = np.ascontiguousarray(system.packed(solver.y))
        self.evaluations += solver.nfev

    def _jacobian_options(self, jacobian: Callable[[float, Array], Any]) -> dict[str, Any]:
        size, name = self.x.size, self.solver.__name__
        what, remedy = f"{name} on {self.net.size:,} cells", "use method='auto'"
        memory.require(8 * 40 * size, what, remedy)
        if issubclass(self.solver, integrate.BDF | integrate.Radau):
            memory.require(self._fill() * size, what, remedy)
            return {"jac": jacobian}
        if not issubclass(self.solver, integrate.LSODA):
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
                entries = self.net.matrix(name).tocoo()
                cells = max(cells, int(np.abs(entries.row - entries.col).max(initial=0)))
        return (cells + 1) * len(self.x) - 1

    def _fill(self) -> float:
        """Bytes of LU factors for each state: about 12 log₂N entries on a plane, and 3 √N in a box."""
        entries = 3 * math.sqrt(self.x.size) if len(self.net.shape) == 3 else 12 * math.log2(self.x.size + 1)
        return entries * (40 if issubclass(self.solver, integrate.Radau) else 16)
