"""`settle` on a Dask array: chunks settle separately, and the joined state's residual bounds its error."""

import dataclasses
import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from cnnsim import memory
from cnnsim.errors import NotSettled
from cnnsim.io.atomic import PathLike
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array, tolerance
from cnnsim.parallel.chunks import Lazy
from cnnsim.solvers.chunked.blocks import Blocks, da, joined
from cnnsim.solvers.dispatch import ideal_of
from cnnsim.solvers.iterate import discrete_map
from cnnsim.solvers.results import Axes, Stats, SteadyState
from cnnsim.solvers.settle import settle as settle_in_memory
from cnnsim.solvers.steady import contraction, roundoff
from cnnsim.solvers.steady.bilinear import Bilinear
from cnnsim.solvers.steady.relaxation import relax

#: In units of the kernel's reach.
_FIRST_OVERLAP, _FIRST_CIRCUIT_OVERLAP = 64, 32
#: A circuit's error is taken to be this many times the most that a cell is out of balance at the seams.
_GAIN = 10
#: No block grows past this many cells, unless the chunks are nearly as large already.
_MOST_CELLS = 2**24
_PLOTTED = 1000
# The proof allows 1% for its own rounding, so its terms need few digits.
_ROUGH_TERMS = ("change", "rounding", "gain", "unpacking")
_EVIDENCE = np.dtype([*((name, "f4") for name in _ROUGH_TERMS), ("speed", "f8"), ("drive", "f8")])
_IMBALANCE = np.dtype([(name, "f8") for name in ("change", "speed", "drive")])


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LazySteadyState(SteadyState):
    """An equilibrium whose `state` and `output` are Dask arrays."""

    @cached_property
    def output(self) -> Array:
        """The cells' output."""
        return self._unchecked_output()

    def save(self, path: PathLike) -> None:
        """Compute the state and write it as `SteadyState.save` does, if it fits in memory."""
        memory.require(3 * self.state.nbytes, "the state", "write it in chunks with state.to_zarr(path)")
        state, output = da.compute(self.state, self.output)
        fields = {field.name: vars(self)[field.name] for field in dataclasses.fields(self)}
        SteadyState(**fields | {"state": state, "source": output}).save(path)

    def plot(self) -> Any:
        """A Matplotlib figure of the state, or of evenly spaced cells if there are many."""
        from cnnsim.plot.runs import state_figure

        ndim = len(self.axes.shape)
        stride = math.ceil((math.prod(self.axes.shape) / _PLOTTED**2) ** (1 / ndim))
        # Copies, because a view would keep its whole chunk in memory.
        state = np.asarray(self.state[(slice(None, None, stride),) * ndim].map_blocks(np.copy))  # type: ignore[attr-defined]
        axes = dataclasses.replace(self.axes, shape=state.shape[:ndim], layout=state.shape[:ndim])
        figure = state_figure(state, **dataclasses.asdict(axes))
        if stride > 1:
            figure.suptitle(f"One cell in {stride} along each axis")
        return figure


def settle(net: Network, input: Any, *, x0: Any, rtol: float, **_: Any) -> LazySteadyState:
    """The other options concern trajectories and unstable equilibria, which the theorem makes irrelevant."""
    return equilibrium(Blocks(net, input, x0, "settle"), tolerance(rtol), "settle")


def equilibrium(blocks: Blocks, rtol: float, caller: str, or_else: float = 0) -> LazySteadyState:
    """Widen the overlap until the bound meets `rtol`, or `or_else` if rounding forbids that."""
    if ideal := ideal_of(blocks.net):
        return _near_ideal(blocks, ideal, rtol, caller, or_else)
    # One cell shows the premises that do not depend on the data; each block then checks its own.
    _form(caller, blocks.corner(), np.ones(()), ignore="input")
    overlap, target, passes = _FIRST_OVERLAP, rtol / 1e5, 0
    while True:
        x = blocks.map(partial(_solve, caller, target), *blocks.x0, steps=overlap, dtype=float)
        evidence = blocks.map(_evidence, x, steps=1, dtype=_EVIDENCE)
        maxima = da.compute(*(evidence[name].max() for name in _EVIDENCE.names or ()))
        change, rounding, gain, unpacking, speed, drive = map(float, maxima)
        bound, passes = contraction.error_bound(change, rounding, gain), passes + 1
        bound += (1 + bound) * 1.01 * unpacking if unpacking else 0
        if bound <= rtol or (change <= 2 * rounding and bound <= or_else):
            break
        needed = max(rtol / gain / 4, rounding / 4)
        if (
            rounding * gain > max(rtol, or_else)
            or change <= rounding
            or (_uncut(blocks, x) and target <= needed)
        ):
            raise ValueError(
                f"{caller}: rounding keeps the chunks from being proven to rtol = {rtol:g}, as inhibition "
                f"is up to {gain:.1g} times the decay; raise rtol or the decay, or compute() the array"
            )
        if change > 4 * target:
            overlap = _wider(blocks, overlap, change, needed, caller)
        target = min(target if change > 4 * target else target / 4, needed)
    state = blocks.unpack([x])
    return LazySteadyState(
        state=state,
        source=blocks.map(_output, state, steps=0, dtype=float),
        residual=speed / drive if speed else 0.0,
        error_bound=bound,
        stats=Stats("contraction in chunks", passes),
        axes=Axes.of(blocks.net),
    )


def _near_ideal(blocks: Blocks, ideal: Network, rtol: float, caller: str, or_else: float) -> LazySteadyState:
    """The equilibrium of a circuit whose `ideal` network has only one. Its error is estimated, not proven."""
    premises = Blocks(ideal, blocks.u, None, caller)
    premises.map(partial(_premises, caller), *blocks.x0[:1], steps=0, dtype=bool).all().compute()
    overlap, passes, before = _FIRST_CIRCUIT_OVERLAP, 0, math.inf
    while True:
        x = blocks.map_states(partial(_settled, max(rtol / _GAIN**2, 1e-13)), *blocks.x0, steps=overlap)
        evidence = blocks.map(_imbalance, *x, steps=1, dtype=_IMBALANCE)
        change, speed, drive = map(float, da.compute(*(evidence[n].max() for n in _IMBALANCE.names or ())))
        passes, rounded = passes + 1, before / 2 < change < 1e-11
        if _GAIN * change <= rtol or _uncut(blocks, x[0]) or (rounded and _GAIN * change <= or_else):
            break
        if rounded:
            raise ValueError(f"{caller}: rounding keeps the chunks from reaching rtol = {rtol:g}; raise it")
        overlap, before = _wider(blocks, overlap, change, rtol / _GAIN, caller), change
    state = blocks.unpack(x)
    states = [state] if len(x) == 1 else [state[..., k] for k in range(len(x))]
    return LazySteadyState(
        state=state,
        source=blocks.map(_output, *states, steps=0, dtype=float),
        residual=speed / drive if speed else 0.0,
        error_bound=None,
        stats=Stats("relaxation in chunks", passes),
        axes=Axes.of(blocks.net),
    )


def _uncut(blocks: Blocks, x: Lazy) -> bool:
    return all(len(sizes) == 1 or not far for sizes, far in zip(x.chunks, blocks.reach, strict=True))


def _wider(blocks: Blocks, overlap: int, change: float, needed: float, caller: str) -> int:
    """The overlap that should bring the `change` at the seams down to what is `needed`."""
    # The error from a chunk's border falls exponentially with the distance from it.
    factor = 1.3 * math.log(needed) / math.log(min(0.5, change))
    overlap = math.ceil(overlap * min(max(factor, 1.5), 4))
    chunk, far = np.array(blocks.u.chunksize), overlap * blocks.reach
    block = np.minimum(np.maximum(chunk, 2 * far) + 2 * far, blocks.net.shape)
    if block.prod() > max(_MOST_CELLS, 2 * chunk.prod()):
        raise NotSettled(
            f"{caller}: cells affect each other so far apart that a chunk with its overlap would be "
            f"of shape {tuple(block.tolist())}; raise the decay or rtol, or use chunks of half that size",
            "slow",
        )
    return overlap


def _form(caller: str, net: Network, u: Array, *starts: Array, ignore: str | None = None) -> Bilinear:
    if form := Bilinear.of(net, u):
        premises = contraction.conditions(form, net.start(joined(starts)))
        if not (failed := [str(p) for p in premises if not p.holds and p.claim.split()[0] != ignore]):
            return form
    else:
        failed = ["the cell has one state, with dx/dt = u - (a + s) x"]
    raise ValueError(
        f"{caller}: a Dask array needs the contraction theorem, and this premise fails: {'; '.join(failed)}. "
        "Use iterate with a number of steps, or compute() the array"
    )


def _solve(caller: str, target: float, net: Network, u: Array, *starts: Array) -> Array:
    """A packed state that one more step changes by `target` at most, if rounding allows."""
    form = _form(caller, net, u, *starts)
    found = contraction.Contraction(form).solve(math.inf, most_change=target)
    x = np.abs(found.x)
    if not found.change <= max(target, contraction.rounding(form)):
        end = relax(net, x, u, max(target, 1e-14), math.inf, stable=True)
        x = np.abs(contraction.Contraction(form).certify(end.x).x)
    return np.where(form.drive > 0, x, 0).reshape(net.shape)


def _evidence(net: Network, u: Array, block: Array) -> Array:
    """Each cell's terms of the error bound (docs/theory/stability.md). Undriven cells are exactly at rest."""
    form, x = Bilinear.of(net, u), block.reshape(1, -1)
    assert form
    image, lit = discrete_map(net, x, u).x[0], np.broadcast_to(form.drive > 0, net.size)
    found, tiny = np.zeros(net.size, _EVIDENCE), np.finfo(float).tiny
    with np.errstate(all="ignore"):
        found["change"] = np.abs(image - x[0]) / np.maximum(x[0], tiny)
        # 1 / (1 - q), which is (a + s) / a.
        found["gain"] = np.where(lit, form.drive / form.decay / image, 1)
        found["speed"] = np.where(lit, np.abs(form.drive * (1 - x[0] / image)), 0)
        if net.rest[0].any():
            error = roundoff.unpacking(form, x)[0]
            found["unpacking"] = np.where(error == 0, 0, error / x[0])
    found["rounding"], found["drive"] = contraction.rounding(form), form.drive
    return found.reshape(net.shape)


def _premises(caller: str, net: Network, u: Array, *starts: Array) -> Array:
    _form(caller, net, u, *starts)
    return np.ones(net.shape, bool)


def _settled(rtol: float, net: Network, u: Array, *starts: Array) -> Array:
    return net.pack(settle_in_memory(net, net.shaped(u), x0=joined(starts), rtol=rtol).state)


def _imbalance(net: Network, u: Array, *states: Array) -> Array:
    """Each cell's relative distance from balance with its neighbours held, its rate, and the largest term."""
    equation, x = net.cell.equation, np.reshape(states, (len(states), net.size))
    sums, found = dynamics.sums(net, x, u), np.zeros(net.size, _IMBALANCE)
    rates, slopes, terms = (
        dynamics.table(net, exprs, x, u, sums)
        for exprs in (equation.rates, equation.own_slopes, equation.terms[0])
    )
    step = np.linalg.solve(slopes.T.reshape(-1, len(x), len(x)), rates.T[..., None])[..., 0].T
    sizes = np.abs(x) + 1e-5 * np.abs(x).max(axis=1, keepdims=True) + 1e-290
    found["change"] = np.abs(step / sizes).max(axis=0)
    found["speed"], found["drive"] = np.abs(rates[0]), np.abs(terms).max(axis=0)
    return found.reshape(net.shape)


def _output(net: Network, _: Array, *states: Array) -> Array:
    return net.output(np.asarray(joined(states)))
