"""The convergence theorems, each with its premises checked on one network. Proofs: docs/stability.md."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csgraph

from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Weights
from cnnsim.model.values import Array
from cnnsim.solvers import contraction
from cnnsim.solvers.bilinear import Bilinear, Condition, at_least_zero

# Keeps a sum such as ten times 0.1 from passing for less than 1.
_MARGIN = 1e-12


class Theorem(NamedTuple):
    """A theorem, what it concludes if all its `conditions` hold, and those conditions as measured."""

    name: str
    verdict: Literal["globally stable", "convergent"]
    conclusion: str
    conditions: list[Condition]

    @property
    def holds(self) -> bool:
        """Whether every premise is met."""
        return all(condition.holds for condition in self.conditions)

    def __str__(self) -> str:
        if self.holds:
            return f"{self.name}: {self.conclusion}. It needs:" + "".join(
                f"\n  - {c}" for c in self.conditions
            )
        return f"{self.name} needs: " + "; ".join(str(c) for c in self.conditions if not c.holds)


def examine(form: Bilinear, x0: Array) -> list[Theorem]:
    """The theorems that concern `form`, strongest first, up to the first that holds."""
    additive = form.coupling is not None and not form.shunt.any()
    tried = []
    for theorem in (
        (_row_sums, _acyclic, _symmetric_feedback) if additive else (_contraction, _acyclic, _energy)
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
    return Theorem("Contraction theorem", "globally stable", conclusion, conditions)


def _acyclic(form: Bilinear, x0: Array) -> Theorem:
    conditions, starts = [at_least_zero("decay", form.decay, strictly=True)], "every start"
    if form.weights:
        matrix = form.weights.matrix[:, : form.net.size]
        looped = (
            np.bincount(labels := csgraph.connected_components(matrix, connection="strong")[1])[labels] > 1
        )
        if form.clips and not form.shunt.any():
            looped |= form.gain * matrix.diagonal() >= form.decay * (1 - _MARGIN)
            claim = "no cell acts on itself, except directly and more weakly than it decays"
        else:
            looped |= matrix.diagonal() != 0
            claim = "no cell acts on itself, directly or through others"
        conditions.append(Condition(claim, not looped.any(), f"{looped.sum():,} do"))
        if form.shunt.any():
            conditions += [*contraction.positivity(form, x0), _established(form, "f ≥ 0 is continuous")]
            starts += " x ≥ 0"
        else:
            conditions.append(Condition("f is continuous everywhere", form.regular))
    name = "Acyclic weights (Pontecorvo 4.2.1.2)"
    return Theorem(name, "globally stable", f"the cells settle one after another, from {starts}", conditions)


def _established(form: Bilinear, claim: str, least: float = -np.inf) -> Condition:
    if form.growth is None:
        return Condition(claim, False, "not established for this formula")
    return Condition(claim, form.continuous and form.growth.low >= least, f"x f'/f ≥ {form.growth.low:g}")


def shunting_energy_conditions(form: Bilinear, x0: Array) -> list[Condition]:
    """The premises under which equation 3.9 never rises."""
    signs = contraction.positivity(form, x0)
    if form.even:
        # Then x f'(x) ≥ 0 on the whole axis, and neither the input nor the state needs a sign.
        signs = [condition for condition in signs if condition.claim not in ("input ≥ 0", "start ≥ 0")]
    return [
        *signs,
        at_least_zero("the gain of inhibition", form.shunt, strictly=True),
        symmetry(form.weights),
    ]


def _energy(form: Bilinear, x0: Array) -> Theorem:
    conditions = [
        at_least_zero("decay", form.decay, strictly=True),
        *shunting_energy_conditions(form, x0),
        _established(form, "f ≥ 0 is continuous and never falls", least=0),
    ]
    conclusion = "trajectories are bounded and the energy never rises, so each of them settles"
    return Theorem("Energy theorem (Pontecorvo 3.4.2)", "convergent", conclusion, conditions)


def row_sum_conditions(form: Bilinear) -> list[Condition]:
    """The premises under which Chua-Yang trajectories approach each other in the maximum norm."""
    worst = 0.0
    if weights := form.weights:
        own = form.gain * weights.diagonal
        magnitudes = weights.with_values(np.abs(weights.values))
        total = np.abs(form.gain) * magnitudes.apply(np.ones(form.net.size), 0 * form.clamped)
        with np.errstate(all="ignore"):
            worst = float(((total - np.maximum(-own, 0)) / form.decay).max())
    return [
        Condition("f is the clip", form.clips and not form.shunt.any()),
        at_least_zero("decay", form.decay, strictly=True),
        Condition(
            "each cell's absolute feedback sums to less than 1", worst < 1 - _MARGIN, f"most {worst:.4g}"
        ),
    ]


def _row_sums(form: Bilinear, x0: Array) -> Theorem:
    conclusion = "one equilibrium attracts every start"
    return Theorem("Row-sum contraction", "globally stable", conclusion, row_sum_conditions(form))


def feedback_energy_conditions(form: Bilinear) -> list[Condition]:
    """The premises under which the Chua-Yang energy never rises."""
    return [
        Condition("f is the clip", form.clips and not form.shunt.any()),
        at_least_zero("decay", form.decay, strictly=True),
        at_least_zero("the gain of feedback", form.gain, strictly=True),
        symmetry(form.weights),
    ]


def _symmetric_feedback(form: Bilinear, x0: Array) -> Theorem:
    name, conclusion = (
        "Symmetric feedback (Chua and Yang 1988)",
        "the energy never rises, so each trajectory settles",
    )
    return Theorem(name, "convergent", conclusion, feedback_energy_conditions(form))


def symmetry(weights: Weights | None) -> Condition:
    """The premise that the assembled matrix, boundary included, is symmetric up to rounding."""
    gap = 0.0
    if isinstance(weights, Stencil) and weights.uniform:
        # A shared kernel meets nothing in a large lattice that it does not meet in this small one.
        shape = tuple(min(n, 4 * r + 3) for n, r in zip(weights.lattice.shape, weights.reach, strict=True))
        weights = Stencil(
            type(weights.lattice)(shape, weights.lattice.boundary), weights.offsets, weights.values
        )
    if weights:
        matrix = weights.matrix[:, : weights.matrix.shape[0]]
        gap = float(abs(matrix - matrix.T).max() / np.abs(weights.values).max())
    return Condition("the weight matrix is symmetric", gap <= 1e-14, f"asymmetry {gap:.2g}")


def state_bound(form: Bilinear, x0: Array) -> float | None:
    """A proven bound on |x|, counted from rest, at all times; None if there is no proof."""
    if form.decay.min() <= 0:
        return None
    push = np.abs(form.drive)
    if form.weights and form.clips and not form.shunt.any():
        push = push + np.abs(form.gain) * form.row_sum
    elif form.weights:
        signs = {condition.claim: condition.holds for condition in contraction.positivity(form, x0)}
        if form.send.is_nonnegative and form.regular:
            del signs["input ≥ 0"], signs["start ≥ 0"]
        elif form.growth is None:
            return None
        if not all(signs.values()):
            return None
    return float(max(np.abs(x0).max(), (push / form.decay).max()))


def binary_outputs(form: Bilinear) -> Condition:
    """The premise under which every stable equilibrium of a Chua-Yang network has outputs of ±1."""
    claim = "every self-feedback exceeds 1"
    if not form.weights or not form.clips or form.shunt.any() or form.decay.min() <= 0:
        return Condition(claim, False)
    least = float((form.gain * form.weights.diagonal / form.decay).min())
    return Condition(claim, least > 1 + _MARGIN, f"least {least:.4g}")
