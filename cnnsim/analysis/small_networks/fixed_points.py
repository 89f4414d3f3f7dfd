"""Finds the equilibria of a small network by interval subdivision, helped by random starts if needed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cnnsim.analysis.convergence.linearisation import Linearisation, comparison_is_stable
from cnnsim.analysis.convergence.verdicts import Stability
from cnnsim.analysis.small_networks.batch import Batch, Problem, follow, newton
from cnnsim.analysis.small_networks.interval_system import IntervalSystem
from cnnsim.analysis.small_networks.subdivision import FARTHEST, Points, confirm, cover, screen
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, finite
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.steady import limiter, nonsmooth

Kind: TypeAlias = Literal["stable", "unstable", "undecided"]
_KINDS: dict[int, Kind] = {0: "undecided", 1: "unstable", -1: "stable"}

# Relative tolerances. Newton's method has converged when the rate is below _SOLVED, and two solutions within
# _SAME are one. A double root is only accurate to about the square root of _SOLVED, so a Jacobian counts as
# singular below _SINGULAR, and singular solutions within _SAME_SINGULAR are one. _PROBE is the length of the
# step that tests for a continuum.
_SOLVED, _SINGULAR, _SAME, _SAME_SINGULAR, _PROBE = 1e-12, 1e-6, 1e-7, 2e-3, 3e-2
_MOST_ENTRIES = 4e6


@dataclass(frozen=True, eq=False, repr=False)
class Equilibrium:
    """An isolated equilibrium, with the eigenvalues of its Jacobian, largest real part first.

    `stability` is ``"stable"`` or ``"unstable"``. It is ``"undecided"`` if the largest real part is zero, or
    if the equilibrium lies on a corner of the equation whose sides disagree. A state that presses against
    a limit has the eigenvalue -inf.

    With delays, `eigenvalues` holds the two rightmost characteristic roots. If a delay varies in time it is
    empty, and `stability` is ``"undecided"`` unless the equilibrium is stable for all bounded delays.
    """

    state: Array
    eigenvalues: Array
    stability: Kind

    def __repr__(self) -> str:
        state = ", ".join(f"{value + 0:.4g}" for value in self.state.ravel())
        abscissa = "".join(f", abscissa={value.real:+.4g}" for value in self.eigenvalues[:1])
        return f"Equilibrium({self.stability} at ({state}){abscissa})"


@dataclass(frozen=True, eq=False, repr=False)
class Equilibria(Sequence[Equilibrium]):
    """The result of `equilibria`: a sequence of the isolated equilibria, sorted by state.

    Attributes
    ----------
    continuum
        Sample states from curves or surfaces of equilibria; usually there are none.
    well_sampled
        Whether it is proven that the range searched holds no other equilibrium.
    """

    isolated: tuple[Equilibrium, ...]
    continuum: Array
    well_sampled: bool
    problem: Problem = field(repr=False)
    #: Whether the search is probably complete, because several starts reached each equilibrium.
    _plausible: bool = field(repr=False)

    def __getitem__(self, index: Any) -> Any:
        return self.isolated[index]

    def __len__(self) -> int:
        return len(self.isolated)

    @property
    def stable(self) -> tuple[Equilibrium, ...]:
        """The stable equilibria."""
        return tuple(point for point in self if point.stability == "stable")

    @property
    def states(self) -> Array:
        """One row for each isolated equilibrium, holding ``state.ravel()``."""
        return np.reshape([point.state for point in self], (len(self), len(self.problem.origin)))

    def __repr__(self) -> str:
        head = f"{len(self)} isolated, {len(self.stable)} stable"
        head += ", and a continuum" * bool(len(self.continuum))
        head += "; not proven complete, and more starts may find more" * (not self.well_sampled)
        return "\n  ".join([f"Equilibria({head})", *map(repr, self[:12]), *["..."] * (len(self) > 12)])


def equilibria(
    net: Network, input: ArrayLike, *, starts: int = 1000, span: ArrayLike | None = None, seed: int = 0
) -> Equilibria:
    """Find the stable and unstable equilibria of a network of at most 32 states under a constant input.

    Interval arithmetic divides the states into boxes that provably hold one equilibrium or none. Where that
    cannot finish, Newton's method also runs from random starts, and the result is not `well_sampled`.

    Parameters
    ----------
    starts, seed
        How many random starts to try, and their seed. The limit on boxes is proportional to `starts`.
    span
        The lowest and highest value of any state to look at. By default that is 1e100 either side of rest,
        but a shunting network with no negative input is not searched below rest. An angle is searched over
        one turn, whatever the span.

    Raises
    ------
    ValueError
        If the network has more than 32 states.

    Examples
    --------
    >>> from cnnsim import Shunting
    >>> equilibria(Network.from_matrices(Shunting(1.0, "x**2"), inhibition=[[0, 1], [1, 0]]), 10)
    Equilibria(3 isolated, 2 stable)
      Equilibrium(stable at (0.101, 9.899), abscissa=-0.9694)
      Equilibrium(unstable at (2, 2), abscissa=+3)
      Equilibrium(stable at (9.899, 0.101), abscissa=-0.9694)
    """
    return search([Problem.of(net, input)], starts, span, seed)[0]


def interval(value: ArrayLike, name: str, shape: tuple[int, ...] = (2,)) -> Array:
    """Check that `value` holds (low, high) pairs, and broadcast it to `shape`."""
    limits = finite(value, name)
    if limits.shape not in ((2,), shape) or (np.diff(limits) <= 0).any():
        raise ValueError(f"{name}: expected (low, high) with low < high, got {value!r}")
    return np.broadcast_to(limits, shape)


def search(problems: Sequence[Problem], starts: int, span: ArrayLike | None, seed: int) -> list[Equilibria]:
    """The equilibria of problems that have the same equation and size."""
    starts, size = count(starts, "starts", 1), len(problems[0].origin)
    limits = None if span is None else interval(span, "span")
    system, ranges = IntervalSystem(problems), np.stack([_range(p, limits) for p in problems], axis=1)
    # The cost of a box grows with the square of the number of states.
    roots, unresolved, unsearched = cover(system, ranges, max(100, int(starts * min(16, 1000 / size**2))))
    problems = _rescaled(problems, roots)
    points, proven = roots, np.ones(len(roots.y), bool)
    unfinished = np.union1d(unresolved.which, unsearched.which)
    if len(unfinished):
        approximate = _solve_from_guesses(problems, unfinished, unresolved, unsearched, starts, limits, seed)
        confirmed, more = confirm(system, approximate.y, approximate.which)
        problems = _rescaled(problems, _concatenate(roots, more))
        rest = approximate.take(~confirmed)
        points = _concatenate(roots, more, screen(system, rest, rest.error * 2 * _SAME_SINGULAR / _SAME))
        proven = np.arange(len(points.y)) < len(roots.y) + len(more.y)
    low, high = ranges[:, points.which]
    rows = np.flatnonzero(((low - points.error <= points.y) & (points.y <= high + points.error)).all(axis=1))
    kept, hits = _distinct(points.take(rows), np.ones(len(rows)))
    points, proven = points.take(rows[kept]), proven[rows[kept]]

    found: list[list[Equilibrium]] = [[] for _ in problems]
    on_continuum = np.zeros(len(proven), bool)
    if len(proven):
        batch = Batch(problems, points.which)
        eigenvalues, kinds, singular, on_continuum = _classify(batch, points.y, proven)
        radius = np.where(singular[:, None], _SAME_SINGULAR / 2 * batch.size(points.y), points.error)
        kept, hits = _distinct(points._replace(error=radius), hits)
        # Rounding must not decide the order of states that are equal.
        digits, exponents = np.frexp(np.where(abs(points.y) > points.error, points.y, 0)[kept])
        order = np.lexsort(np.ldexp(digits.round(6), exponents).T[::-1])
        kept, hits = kept[order], hits[order]
        for i in kept[~on_continuum[kept]]:
            problem = problems[points.which[i]]
            point = Equilibrium(problem.state(problem.folded(points.y[i])), eigenvalues[i], kinds[i])
            point = _with_delays(problem, point) if problem.net.state_delays else point
            values = limiter.true_roots(problem.soft, point.eigenvalues)
            found[points.which[i]].append(replace(point, eigenvalues=values))
        points, on_continuum = points.take(kept), on_continuum[kept]

    results = []
    for k, problem in enumerate(problems):
        mine = points.which == k
        continuum = problem.state(points.y[mine & on_continuum])
        complete = k not in unfinished or (len(found[k]) == mine.sum() == 1 and _unique(problem, limits))
        plausible = complete or k not in unsearched.which or bool((hits[mine & ~on_continuum] > 1).all())
        results.append(Equilibria(tuple(found[k]), continuum, bool(complete), problem, plausible))
    return results


def _with_delays(problem: Problem, point: Equilibrium) -> Equilibrium:
    """`point` with the roots and the stability that it has under the network's delays."""
    net, u, x = problem.soft, problem.u, problem.net.pack(point.state)
    linearised, around = Linearisation(net, x, u, k=2), nonsmooth.Surroundings(net, x, u, x)
    side = linearised.side
    # Near a multiple root the state is too inaccurate to give a sign, with or without delays.
    if around.on_jump() or (point.stability == "undecided" and side < 0):
        side = 0
    elif points := around.corner_points():
        side = -comparison_is_stable(net, points, u)
    roots = linearised.roots(2)
    return Equilibrium(point.state, np.empty(0, complex) if roots is None else roots, _KINDS[side])


def _range(problem: Problem, limits: Array | None) -> Array:
    """The box to search."""
    if limits is None:
        box = np.outer([-1.0 + problem.one_signed, 1], np.full(len(problem.origin), FARTHEST))
    else:
        box = np.clip(limits[:, None] - problem.origin, -FARTHEST, FARTHEST)
    # An equilibrium on a limit must lie inside the box to be proven.
    around = problem.domain + np.outer([-0.0137, 0.0137], problem.unit)
    return np.where(problem.turns, problem.domain, np.clip(around, *box))


def _unique(problem: Problem, limits: Array | None) -> bool:
    """Whether a theorem gives just one equilibrium in the range that is searched."""
    report = Stability(problem.net, problem.u, None)
    covered = problem.one_signed if limits is None else (limits[0] >= problem.origin).all()
    unique = report.proven and report.verdict == "globally stable"
    return bool(unique and (covered or not report.theorems[-1].one_signed))


def _rescaled(problems: Sequence[Problem], roots: Points) -> list[Problem]:
    return [problem.around(*roots.take(roots.which == k)[:2]) for k, problem in enumerate(problems)]


def _concatenate(*parts: Points) -> Points:
    return Points(*map(np.concatenate, zip(*parts, strict=True)))


def _solve_from_guesses(
    problems: Sequence[Problem],
    chosen: Array,
    unresolved: Points,
    unsearched: Points,
    starts: int,
    limits: Array | None,
    seed: int,
) -> Points:
    """Run Newton's method from random starts and undecided boxes. Return the solutions, best first."""
    guesses, reach = [], np.zeros((len(problems), len(problems[0].origin)))
    for k in chosen:
        small, large = (boxes.y[boxes.which == k] for boxes in (unresolved, unsearched))
        # Beyond this distance, a rate that only tends to zero could be mistaken for an equilibrium.
        reach[k] = 1e3 * np.maximum(problems[k].reach, np.abs(small).max(axis=0, initial=0))
        large = large[(np.abs(large) <= reach[k]).all(axis=1)]
        # If the subdivision finished, every equilibrium lies in a small box, so no random start is needed.
        random = _guesses(problems[k], starts, limits, seed) if k in unsearched.which else small[:0]
        guesses.append(np.vstack([random, small, large[:: 1 + 4 * len(large) // starts]]))
    batch, y = Batch(problems, np.repeat(chosen, [len(rows) for rows in guesses])), np.concatenate(guesses)
    if y.shape[1] > 4 and starts > 1 and len(unsearched.y):
        # With many states, saddles far outnumber stable points. Integrating some starts finds those.
        rows = np.flatnonzero(np.concatenate([np.isin(range(len(g)), range(1, starts, 3)) for g in guesses]))
        ends = follow(batch[rows], y[rows], 1e30, lambda rows: np.zeros(len(rows), bool), 48)
        y[rows] = np.where(np.isnan(ends), y[rows], ends)
    left = np.empty(len(y))
    for rows in np.array_split(np.arange(len(y)), 1 + int(y.size * y.shape[1] / _MOST_ENTRIES)):
        y[rows], left[rows] = newton(batch[rows], y[rows])
    for k in chosen:
        mine = y[batch.which == k]
        y[batch.which == k] = np.where(problems[k].turns, problems[k].folded(mine), mine)
    near = (np.abs(y) <= reach[batch.which]).all(axis=1) | (limits is not None)
    rows = np.flatnonzero((left <= _SOLVED) & near)
    return Points(y, _SAME / 2 * batch.size(y), batch.which).take(rows[np.argsort(left[rows], kind="stable")])


def _guesses(problem: Problem, starts: int, limits: Array | None, seed: int) -> Array:
    """Random starts, with some entries uniform and others log-uniform."""
    rng, shape = np.random.default_rng(seed), (starts, len(problem.origin))
    if limits is None:
        low, high = 1.2 * np.outer([-1.0 + problem.one_signed, 1], problem.reach)
    else:
        low, high = _range(problem, limits)
    reach = np.maximum(-low, high)
    even, least = rng.uniform(low, high, shape), np.minimum(problem.unit, reach) / 30
    graded = np.sign(even) * least * (reach / least) ** rng.random(shape)
    guesses = np.where((rng.random(shape) < 0.5) & (low < graded) & (graded < high), graded, even)
    # `reach` comes from the largest cell, so half of the starts are shrunk to each cell's own scale.
    guesses[::2] = np.clip(guesses[::2] * np.minimum(1, 30 * problem.unit / reach), low, high)
    guesses[0] = 0
    return guesses


def _distinct(points: Points, hits: Array) -> tuple[Array, Array]:
    """Merge rows that are equal within their errors. Return each group's first row and total `hits`."""
    y, error, which = points
    kept, totals, free = [], [], np.ones(len(y), bool)
    for k in np.unique(which):
        rows = np.flatnonzero(which == k)
        # Sort along a random direction, so that each row is compared with only a few others.
        extent = (np.abs(y[rows]) + error[rows]).max(axis=0)
        direction = np.random.default_rng(0).uniform(1, 2, y.shape[1]) / extent
        position, slack = y[rows] @ direction, 2 * (error[rows] @ direction).max() + 1e-12
        order = np.argsort(position)
        windows = np.searchsorted(position[order], [position - slack, position + slack])
        for row, first, last in zip(rows, *windows, strict=True):
            if free[row]:
                near = rows[order[first:last]]
                same = near[free[near] & (np.abs(y[near] - y[row]) <= error[near] + error[row]).all(axis=1)]
                free[same] = False
                kept.append(row)
                totals.append(hits[same].sum())
    return np.array(kept, int), np.array(totals)


def _classify(batch: Batch, y: Array, proven: Array) -> tuple[Array, list[Kind], Array, Array]:
    """Each equilibrium's eigenvalues and stability, and whether it is singular or on a continuum."""
    size, (jacobian, rate_scale) = batch.size(y), batch.slopes(y)
    # A proven equilibrium has an invertible Jacobian, so its slopes alone can set the scale.
    rate_scale[proven] = np.einsum("kij,kj->ki", np.abs(jacobian), size)[proven] + 1e-290
    near = nonsmooth.sides(batch.problems[0].soft.cell.equation, y, 1e-8 * size)
    jumps = nonsmooth.rates_remain([batch.rate(v) for v in near], rate_scale)
    jacobians = np.array([jacobian, *(batch.slopes(v)[0] for v in near)])
    scaled = jacobians * size[:, None] / rate_scale[..., None]
    _, singular_values, directions = np.linalg.svd(scaled[:, ~proven])
    weakest = singular_values[..., -1].argmin(axis=0), np.arange((~proven).sum())
    singular, on_continuum, null = np.zeros(len(y), bool), np.zeros(len(y), bool), np.zeros(y.shape)
    singular[~proven], null[~proven] = singular_values[*weakest, -1] < _SINGULAR, directions[*weakest, -1]
    # On a continuum, Newton's method does not come back from a step along the null direction.
    for step in (_PROBE, -_PROBE) if singular.any() else ():
        ends, left = newton(batch[singular], (y + step * size * null)[singular])
        moved = np.linalg.norm((ends - y[singular]) / size[singular], axis=1)
        on_continuum[singular] |= (left <= _SOLVED) & (moved > _PROBE / 3) & (moved < 3 * _PROBE)

    values, _, trusted = spectrum.dense(jacobians, 1)
    values = values.astype(complex)
    for k in zip(*np.nonzero(~trusted), strict=True):
        values[k], _, trusted[k] = spectrum.dense(spectrum.Blocks(jacobians[k]).scaled.toarray(), 1)
    eigenvalues, unsure = np.sort_complex(values)[..., ::-1], jumps | ~trusted.all(axis=0)
    row_scale = rate_scale / size
    growth = eigenvalues[..., 0].real / (_SINGULAR * row_scale.min(axis=1) + 1e-13 * row_scale.max(axis=1))
    signs = np.select([unsure, growth.min(axis=0) > 1, growth.max(axis=0) < -1], [0, 1, -1])
    # That margin hides a slow state beside a much faster one, so retest with a margin for each row.
    for row in np.flatnonzero(proven & ~jumps & (signs == 0)):
        found = {spectrum.side(m, spectrum.abscissa(m)) for m in map(sparse.csr_array, jacobians[:, row])}
        signs[row] = found.pop() if len(found) == 1 else 0
    return eigenvalues[0], [_KINDS[sign] for sign in signs], singular, on_continuum
