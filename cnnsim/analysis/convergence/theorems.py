"""The convergence theorems, with their conditions tested on one network. Proofs: docs/theory/stability.md."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csgraph

from cnnsim.model.inputs import Input, constant_input
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.values import Array, count
from cnnsim.solvers.iterate import discrete_map
from cnnsim.solvers.steady import contraction, roundoff
from cnnsim.solvers.steady.bilinear import Bilinear, Condition, at_least_zero

# Without this margin, rounding would make ten times 0.1 count as less than 1.
_MARGIN = 1e-12
_ENERGY_CONCLUSION = (
    "trajectories are bounded and the energy never rises, so each approaches the set of equilibria, "
    "and a single one if they are isolated"
)


class Theorem(NamedTuple):
    """A theorem, what it concludes if all its `conditions` hold, and those conditions as measured."""

    name: str
    verdict: Literal["globally stable", "convergent"]
    conclusion: str
    conditions: list[Condition]
    #: Whether it is the contraction theorem, which covers the iteration too.
    contracts: bool = False

    @property
    def holds(self) -> bool:
        """Whether every condition is met."""
        return all(condition.holds for condition in self.conditions)

    def __str__(self) -> str:
        if self.holds:
            return "\n  - ".join([f"{self.name}: {self.conclusion}. It needs:", *map(str, self.conditions)])
        return f"{self.name} needs: {unmet(self.conditions)[0]}"


def unmet(*groups: list[Condition]) -> list[str]:
    """One line for each list, naming its failed conditions. A measured value is shown only once."""
    reported: set[Condition] = set()
    lines = []
    for conditions in groups:
        lines.append("; ".join(c.claim if c in reported else str(c) for c in conditions if not c.holds))
        reported.update(conditions)
    return lines


def describe_failures(tried: list[Theorem]) -> list[str]:
    """One line for each theorem that does not hold."""
    failures = unmet(*(theorem.conditions for theorem in tried))
    return [
        f"Not met. {t.name} needs: {failure}." for t, failure in zip(tried, failures, strict=True) if failure
    ]


def try_theorems(form: Bilinear, x0: Array) -> list[Theorem]:
    """Test the theorems that apply to `form`, strongest first, and stop at the first that holds."""
    additive = form.coupling is not None and not form.shunt.any()
    tried = []
    for theorem in (
        (row_sums, _acyclic, symmetric_feedback) if additive else (_contraction, _acyclic, _energy)
    ):
        tried.append(theorem(form, x0))
        if tried[-1].holds:
            break
    return tried


def _contraction(form: Bilinear, x0: Array) -> Theorem:
    conditions, conclusion = contraction.conditions(form, x0), "one equilibrium attracts every start x ≥ 0"
    if all(condition.holds for condition in conditions):
        ratio = contraction.inhibition_ratio(form, float((form.drive / form.decay).max()))
        conclusion += f", since the map contracts by q ≤ 1 - {1 / (1 + ratio):.3g}"
    return Theorem("Contraction theorem", "globally stable", conclusion, conditions, contracts=True)


def _acyclic(form: Bilinear, x0: Array) -> Theorem:
    conditions, starts = [at_least_zero("decay", form.decay, strictly=True)], "every start"
    if form.weights:
        matrix = form.weights.matrix[:, : form.net.size]
        labels = csgraph.connected_components(matrix, connection="strong")[1]
        looped = np.bincount(labels)[labels] > 1
        if form.chua_yang:
            looped |= form.gain * matrix.diagonal() >= form.decay * (1 - _MARGIN)
            claim = "no cell acts on itself, except directly and more weakly than it decays"
        else:
            looped |= matrix.diagonal() != 0
            claim = "no cell acts on itself, directly or through others"
        conditions.append(Condition(claim, not looped.any(), f"{looped.sum():,} do"))
        if form.shunt.any():
            conditions += [*contraction.positivity(form, x0), form.grows("f ≥ 0 is continuous")]
            starts += " x ≥ 0"
        else:
            conditions.append(Condition("f is continuous everywhere", form.regular))
    name = "Acyclic weights (Pontecorvo 4.2.1.2)"
    return Theorem(name, "globally stable", f"the cells settle one after another, from {starts}", conditions)


def shunting_energy_conditions(form: Bilinear, x0: Array) -> list[Condition]:
    """The conditions under which Pontecorvo's energy (eq. 3.9) never rises."""
    return [
        # An even f has x f'(x) ≥ 0 on the whole axis, so neither the input nor the state needs a sign.
        *contraction.positivity(form, x0, any_sign=form.even),
        at_least_zero("the gain of inhibition", form.shunt, strictly=True),
        symmetry(form.weights),
    ]


def _energy(form: Bilinear, x0: Array) -> Theorem:
    conditions = [
        at_least_zero("decay", form.decay, strictly=True),
        *shunting_energy_conditions(form, x0),
        form.grows("f ≥ 0 is continuous and never falls", low=0),
    ]
    return Theorem("Energy theorem (Pontecorvo 3.4.2)", "convergent", _ENERGY_CONCLUSION, conditions)


def row_sums(form: Bilinear, x0: Array) -> Theorem:
    """The theorem by which Chua-Yang trajectories approach each other in the maximum norm."""
    worst = 0.0
    if weights := form.weights:
        own = form.gain * weights.diagonal
        magnitudes = weights.with_values(np.abs(weights.values))
        total = np.abs(form.gain) * magnitudes.apply(np.ones(form.net.size), 0 * form.clamped)
        with np.errstate(all="ignore"):
            worst = float(((total - np.maximum(-own, 0)) / form.decay).max())
    conditions = [
        Condition("f is the clip", form.chua_yang),
        at_least_zero("decay", form.decay, strictly=True),
        Condition(
            "each cell's absolute feedback sums to less than 1", worst < 1 - _MARGIN, f"most {worst:.4g}"
        ),
    ]
    conclusion = "one equilibrium attracts every start"
    return Theorem("Row-sum contraction", "globally stable", conclusion, conditions)


def symmetric_feedback(form: Bilinear, x0: Array) -> Theorem:
    """The theorem by which the Chua-Yang energy never rises."""
    conditions = [
        Condition("f is the clip", form.chua_yang),
        at_least_zero("decay", form.decay, strictly=True),
        at_least_zero("the gain of feedback", form.gain, strictly=True),
        symmetry(form.weights),
    ]
    return Theorem("Symmetric feedback (Chua and Yang 1988)", "convergent", _ENERGY_CONCLUSION, conditions)


def symmetry(weights: Weights | None) -> Condition:
    """The condition that the weight matrix, boundary included, is symmetric to within rounding."""
    gap = 0.0
    if isinstance(weights, Stencil) and weights.uniform:
        # With a uniform kernel, a small lattice shows every boundary effect that a large one has.
        shape = tuple(min(n, 4 * r + 3) for n, r in zip(weights.lattice.shape, weights.reach, strict=True))
        weights = Stencil(Lattice(shape, weights.lattice.boundary), weights.offsets, weights.values)
    if weights:
        matrix = weights.matrix[:, : weights.matrix.shape[0]]
        if (difference := abs(matrix - matrix.T).tocoo()).nnz:
            sizes = abs(matrix).maximum(abs(matrix.T))[difference.row, difference.col]
            gap = float((difference.data / sizes).max())
    return Condition("the weight matrix is symmetric", gap <= 1e-14, f"asymmetry {gap:.2g}")


def state_bound(form: Bilinear, x0: Array) -> float | None:
    """A proven bound on |x|, counted from rest, at all times; None if there is no proof."""
    if form.decay.min() <= 0:
        return None
    forcing = np.abs(form.drive)
    if form.weights and form.chua_yang:
        forcing = forcing + np.abs(form.gain) * form.row_sum
    elif form.weights:
        any_sign = bool(form.send.is_nonnegative and form.regular)
        signs = contraction.positivity(form, x0, any_sign)
        if not (any_sign or form.growth) or not all(condition.holds for condition in signs):
            return None
    return float(max(np.abs(x0).max(), (forcing / form.decay).max()))


def binary_outputs(form: Bilinear) -> Condition:
    """The condition under which every stable equilibrium of a Chua-Yang network has outputs of ±1."""
    claim = "every self-feedback exceeds 1"
    if not form.weights or not form.chua_yang or form.decay.min() <= 0:
        return Condition(claim, False)
    least = float((form.gain * form.weights.diagonal / form.decay).min())
    return Condition(claim, least > 1 + _MARGIN, f"least {least:.4g}")


def brackets(net: Network, input: Input, steps: int = 100) -> tuple[Array, Array]:
    """Compute proven lower and upper bounds on every cell's equilibrium, under a constant input.

    The contraction theorem must hold. The iterates from rest then lie alternately below and above the
    equilibrium, and the last two are rounded outwards.

    Parameters
    ----------
    steps
        The number of iterations, at least 2. More give tighter bounds.

    Returns
    -------
    low, high
        Arrays with the shape of the state.

    Raises
    ------
    ValueError
        If the theorem does not hold. The message lists the failed conditions.
    """
    form = Bilinear.of(net, u := constant_input(net, input))
    conditions = contraction.conditions(form, np.zeros(1)) if form else [Condition("a shunting cell", False)]
    if not form or not all(condition.holds for condition in conditions):
        failed = ", ".join(str(condition) for condition in conditions if not condition.holds)
        raise ValueError(f"brackets: the contraction theorem does not hold; it needs: {failed}")
    iteration = discrete_map(net, np.zeros((1, net.size)), u)
    if count(steps, "steps", 2) > 2:
        iteration.advance(steps - 2)
    before = iteration.x.copy()
    iteration.advance(1)
    if (rounding := contraction.rounding(form)) > 0.01:
        raise ValueError(
            "brackets: the input or the decay is a sum that cancels to within its rounding error; use settle"
        )
    widen = np.exp(2 * steps * rounding)
    low, high = np.minimum(before, iteration.x) / widen, np.maximum(before, iteration.x) * widen
    low, high = low - 2 * roundoff.unpacking(form, low), high + 2 * roundoff.unpacking(form, high)
    return net.unpack(low), net.unpack(high)
