"""The convergence theorems, with their conditions tested on one network. Proofs: docs/theory/stability.md."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csgraph

from cnnsim.analysis.convergence import diagonal
from cnnsim.analysis.convergence.comparison import MARGIN, Comparison, attracting_ranges, halanay_rate
from cnnsim.analysis.convergence.enclosures import Enclosure
from cnnsim.model import structure
from cnnsim.model.bounds import EVERYWHERE, NON_NEGATIVE, hull
from cnnsim.model.equation import Equation
from cnnsim.model.inputs import Input, constant_input
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array, count
from cnnsim.solvers.iterate import discrete_map
from cnnsim.solvers.settle import settle
from cnnsim.solvers.steady import contraction, roundoff
from cnnsim.solvers.steady.bilinear import Bilinear, Condition, at_least_zero, delay_conditions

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
    #: Whether it covers only the starts x ≥ 0.
    one_signed: bool = False
    #: The flat weights of its Lyapunov function, unless they are the equilibrium.
    certificate: Array | None = None
    #: The guaranteed exponential rate.
    rate: float | None = None
    #: The range of each state within which the `rate` holds.
    states: Array = EVERYWHERE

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


def activation_varies(equation: Equation) -> bool:
    """Whether what a cell sends of its state depends on the time too."""
    return any(send.has(*equation.states) and send.has(*equation.varying) for send in equation.sends)


class Subject:
    """A network whose rate has the `form`, under a checked constant `input` or a `Signal`, from `x0`."""

    def __init__(self, net: Network, input: Array | Signal, x0: Array, form: structure.CoupledForm) -> None:
        self.net, self.x0, self.bounds = net, x0, Enclosure(net, form, input)
        #: The coefficients of each coupling. There are none if the network or the input varies.
        self.parts = [] if isinstance(input, Signal) or net.varies else Bilinear.parts(net, input, form)
        #: For a full-range cell, the least sharpness of each cell's limiter.
        self.sharpness: Array | None = None

    @classmethod
    def of(cls, net: Network, input: Array | Signal, x0: Array) -> "Subject | None":
        """The subject of the theorems, or None if none of them covers this equation."""
        equation = net.cell.equation
        form, sharpness = structure.limited_form(equation) or (structure.coupled_form(equation), None)
        if not form or activation_varies(equation):
            return None
        subject = cls(net, input, x0, form)
        if sharpness is None:
            return subject
        subject.sharpness = subject.bounds.over_time(sharpness)[0]
        return subject if subject.additive else None

    @property
    def limiter(self) -> list[Condition]:
        """The premise on the limiter of a full-range cell; none for other cells."""
        return [] if self.sharpness is None else [at_least_zero("the sharpness", self.sharpness, True)]

    @cached_property
    def additive(self) -> bool:
        """Whether there are neighbour sums of states, and none multiplies the state."""
        if not self.parts:
            return self.bounds.additive
        return all(part.coupling is not None and not part.shunt.any() for part in self.parts)

    @property
    def prompt(self) -> bool:
        """Whether all is constant, with at most one coupling of states and no delay, as an energy needs."""
        return len(self.parts) == 1 and not self.net.state_delays

    @cached_property
    def equilibrium(self) -> Array:
        """The flat equilibrium, counted from rest, once a theorem has shown that there is just one."""
        # Delays do not move it, and without them it is found sooner.
        net = self.net.replace(delays=dict.fromkeys(self.net.delays, 0.0)) if self.net.delays else self.net
        return net.pack(settle(net, net.shaped(self.parts[0].u), rtol=1e-11).state).ravel()

    def candidates(self) -> Iterator[Callable[["Subject"], Theorem]]:
        """The theorems that may apply, strongest first."""
        if self.parts and not self.additive:
            yield contraction_theorem
        yield comparison_theorem
        if not self.limiter:
            if self.parts and self.additive and self.bounds.links and not self.net.state_delays:
                yield diagonal_stability
            if len(self.parts) == 1:
                yield acyclic_weights
        if self.prompt:
            yield symmetric_feedback if self.additive else shunting_energy


def try_theorems(subject: Subject) -> list[Theorem]:
    """Test the theorems that apply to `subject`, strongest first, and stop at the first that holds."""
    tried = []
    for theorem in subject.candidates():
        tried.append(theorem(subject))
        if tried[-1].holds:
            break
    return tried


def contraction_theorem(subject: Subject) -> Theorem:
    """The theorem by which shunting arrays contract the ratios of their states, whatever the delays."""
    parts = subject.parts
    conditions = [condition for part in parts for condition in contraction.conditions(part, subject.x0)]
    conditions = list(dict.fromkeys(conditions))
    conclusion, rate = "one equilibrium attracts every start x ≥ 0", None
    if all(condition.holds for condition in conditions):
        peak = float((parts[0].drive / parts[0].decay).max())
        ratio = sum(contraction.inhibition_ratio(part, peak) for part in parts)
        conclusion += f", since the map contracts by q ≤ 1 - {1 / (1 + ratio):.3g}"
        # A cell without input ends at zero. Until then it disturbs the others by more than any ratio.
        dark = parts[0].drive == 0
        if not (dark.any() and (dark & (subject.x0 != 0)).any()):
            rate = _contraction_rate(subject)
            conclusion += f", and the largest of x/x* - 1 and x*/x - 1 falls at a rate of at least {rate:.4g}"
            conclusion += " if the cells without input start at zero" * bool(dark.any())
    name, single = "Contraction theorem", len(parts) == 1
    return Theorem(name, "globally stable", conclusion, conditions, single, one_signed=True, rate=rate)


def _contraction_rate(subject: Subject) -> float:
    parts, delays = subject.parts, subject.bounds.delays
    pairs = zip(parts, _most_inhibition(parts), strict=True) if delays else ()
    late = [(most, delays[part.coupling]) for part, most in pairs if part.coupling in delays]
    return halanay_rate(parts[0].decay, late)


def _most_inhibition(parts: list[Bilinear]) -> list[Array]:
    """An upper bound on each coupling's shunt × s at the equilibrium: the odd iterates lie above it."""
    drive, decay, size = parts[0].drive, parts[0].decay, parts[0].net.size
    inhibition = [np.zeros(size)]
    for _ in range(1 + 2 * int(np.clip(2**19 / size, 2, 20))):
        x = drive / (decay + sum(inhibition))
        inhibition = [part.shunt * part.weigh(np.broadcast_to(part.f(x), size)) for part in parts]
    return [most * (1 + 1e-9) for most in inhibition]


def comparison_theorem(subject: Subject) -> Theorem:
    """The M-matrix test on the difference of two runs. Shunting cells first need bounds on their states."""
    bounds = subject.bounds
    if bounds.additive:
        return _compared(subject, EVERYWHERE, "every start")
    theorem = None
    # A cell at zero cannot turn negative if only its drive moves it there.
    signed = bounds.drive[0].min() >= 0 and not any(link.gain.any() for link in bounds.links)
    for starts in (EVERYWHERE, NON_NEGATIVE)[: 1 + bool(signed and subject.x0.min() >= 0)]:
        continuous = all(bounds.continuous(link.send, starts) for link in bounds.links)
        for states in attracting_ranges(bounds, starts) if continuous else ():
            theorem = _compared(subject, states, "every start" + " x ≥ 0" * (starts is NON_NEGATIVE))
            if theorem.holds:
                return theorem._replace(one_signed=starts is NON_NEGATIVE)
        if theorem:
            return theorem
    forcing, leak = bounds.balance(starts)
    conditions = [
        at_least_zero("at all times and states, the decay with its inhibition", leak[0], strictly=True),
        Condition("f is continuous", continuous),
        Condition("what drives a cell is bounded", bool(np.isfinite(forcing).all())),
    ]
    return Theorem("Exponential forgetting", "globally stable", "", conditions)


def _compared(subject: Subject, states: Array, starts: str) -> Theorem:
    bounds = subject.bounds
    comparison = Comparison(bounds, states)
    v, ratio = comparison.best
    always, lipschitz = "at all times, " * (not subject.parts), comparison.lipschitz
    conditions = [
        at_least_zero(
            f"{always}decay{' with its inhibition' * (not bounds.additive)}", comparison.leak, True
        ),
        Condition("the slope of f is bounded", lipschitz < np.inf, f"most {lipschitz:.4g}"),
        Condition(
            f"{always}each cell's absolute feedback, weighted by some v > 0, sums to less than its decay",
            ratio < 1 - MARGIN,
            f"most {ratio:.4g} of it",
        ),
        *delay_conditions(subject.net),
        *subject.limiter,
    ]
    name = "M-matrix test" if bounds.additive else "Exponential forgetting"
    if not all(condition.holds for condition in conditions):
        return Theorem(name, "globally stable", "", conditions)
    rate = min(comparison.rate(v), np.inf if subject.sharpness is None else float(subject.sharpness.min()))
    outcome = "one equilibrium attracts" if subject.parts else "any two runs approach each other, from"
    conclusion = f"{outcome} {starts}, and the largest distance |Δx|/v falls at a rate of at least {rate:.4g}"
    conclusion += f" (v lies between {v.min():.3g} and 1)" if v.min() < 1 else " (v = 1)"
    if not bounds.additive:
        ends = hull(states)[:, 0]
        low, high = np.where(np.abs(ends) > 1e-8 * np.abs(ends).max(), ends, 0.0)
        conclusion += (
            f" once the runs are within their proven bounds, between {low:.4g} and {high:.4g} from rest"
        )
    return Theorem(name, "globally stable", conclusion, conditions, certificate=v, rate=rate, states=states)


def _rising(slopes: Array) -> Condition:
    low, high = hull(slopes)[:, 0] + 0.0
    holds = bool(low >= 0 and high < np.inf)
    return Condition("f never falls, and its slope is bounded", holds, f"from {low:.4g} to {high:.4g}")


def diagonal_stability(subject: Subject) -> Theorem:
    """Forti and Tesi's theorem, for constant additive arrays with no delay."""
    parts = [part for part in subject.parts if part.weights]
    decay, slopes = parts[0].decay, subject.bounds.slopes(parts[0].send, EVERYWHERE)
    conditions = [at_least_zero("decay", decay, strictly=True), _rising(slopes)]
    if parts[1:]:
        conditions.append(Condition("all couplings send the same f", len({p.send for p in parts}) == 1))
    theorem = Theorem("Diagonal stability (Forti and Tesi 1995)", "globally stable", "", conditions)
    if not theorem.holds:
        return theorem
    couplings = [(part.gain, part.weights) for part in parts if part.weights]
    d, margin = diagonal.certificate(couplings, decay, slopes[1], subject.net.size)
    claim = "a positive diagonal D is found that makes D(a/L - A) + (a/L - A)ᵀD positive definite"
    conditions.append(Condition(claim, margin > 0, f"margin {margin:.4g}" * (margin > 0)))
    if margin <= 0:
        return theorem
    rate = min(margin, float(decay.min()) / 2)
    conclusion = f"one equilibrium attracts every start, at a rate of at least {rate:.4g}"
    conclusion += f" (the entries of D differ by a factor of {1 / d.min():.3g})" * bool(d.min() < 1)
    return theorem._replace(conclusion=conclusion, certificate=d, rate=rate)


def acyclic_weights(subject: Subject) -> Theorem:
    """The theorem by which cells settle one after another if there is no loop."""
    (form,), x0 = subject.parts, subject.x0
    conditions, starts = [at_least_zero("decay", form.decay, strictly=True)], "every start"
    if form.weights:
        matrix = form.weights.matrix[:, : form.net.size]
        labels = csgraph.connected_components(matrix, connection="strong")[1]
        looped = np.bincount(labels)[labels] > 1
        if form.chua_yang and subject.prompt:
            looped |= form.gain * matrix.diagonal() >= form.decay * (1 - MARGIN)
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
    conditions += delay_conditions(subject.net)
    name = "Acyclic weights (Pontecorvo 4.2.1.2)"
    conclusion = f"the cells settle one after another, from {starts}"
    return Theorem(name, "globally stable", conclusion, conditions, one_signed=starts != "every start")


def shunting_energy_conditions(form: Bilinear, x0: Array) -> list[Condition]:
    """The conditions under which Pontecorvo's energy (eq. 3.9) never rises."""
    return [
        # An even f has x f'(x) ≥ 0 on the whole axis, so neither the input nor the state needs a sign.
        *contraction.positivity(form, x0, any_sign=form.even),
        at_least_zero("the gain of inhibition", form.shunt, strictly=True),
        symmetry(form.weights),
    ]


def shunting_energy(subject: Subject) -> Theorem:
    """The theorem by which Pontecorvo's energy never rises."""
    (form,), x0 = subject.parts, subject.x0
    conditions = [
        at_least_zero("decay", form.decay, strictly=True),
        *shunting_energy_conditions(form, x0),
        form.grows("f ≥ 0 is continuous and never falls", low=0),
    ]
    return Theorem("Energy theorem (Pontecorvo 3.4.2)", "convergent", _ENERGY_CONCLUSION, conditions)


def symmetric_feedback(subject: Subject) -> Theorem:
    """The theorem by which the energy of Chua-Yang, full-range and Hopfield cells never rises."""
    (form,), bounds = subject.parts, subject.bounds
    if form.chua_yang or subject.limiter:
        name = "Chua and Yang 1988"
        conditions = [Condition("f is the clip", form.chua_yang), *subject.limiter]
    else:
        bounded = Condition("f is bounded", bool(np.isfinite(bounds.values(form.send, EVERYWHERE)).all()))
        name, conditions = "Hopfield 1984", [_rising(bounds.slopes(form.send, EVERYWHERE)), bounded]
    conditions += [
        at_least_zero("decay", form.decay, strictly=True),
        at_least_zero("the gain of feedback", form.gain, strictly=True),
        symmetry(form.weights),
    ]
    return Theorem(f"Symmetric feedback ({name})", "convergent", _ENERGY_CONCLUSION, conditions)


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
    return Condition(claim, least > 1 + MARGIN, f"least {least:.4g}")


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
