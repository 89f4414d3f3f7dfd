"""Trains the weights and parameters of a network on examples."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.errors import SimulationError
from cnnsim.hardware.chips import fabricate
from cnnsim.learn.binary import TemplateSearch, is_binary_task
from cnnsim.learn.circuits import circuit_of, train_circuit
from cnnsim.learn.examples import Example, examples_of, split
from cnnsim.learn.fits import Fit, assessed, goal_of
from cnnsim.learn.losses import Loss, as_loss
from cnnsim.learn.objectives import ExampleLoss, Reading
from cnnsim.learn.optimisers import Search
from cnnsim.learn.variables import Programmable, Variables
from cnnsim.model.network import Network
from cnnsim.model.values import count
from cnnsim.parallel.executors import serial_blas
from cnnsim.spice.designs import Design

#: A global search stops after simulating about this many cells.
_EXPLORED_CELLS = 6e6
#: A difference from the targets below this share of them is the solver's error.
_ROUNDING = 1e-9
#: A chip is calibrated once this share of its error is left. Its dim cells would improve for a long time yet.
_TRIMMED = 3e-3
_ADVICE = (
    "check that each target belongs to its input, or try a wider kernel, another boundary or x0, more free "
    "parameters, or fewer constraints"
)
_CHIP_ADVICE = "free more values, or let each cell set its own with each_cell"


def train(
    net: Network | Design | Programmable,
    inputs: Any,
    targets: Any = None,
    free: str | Iterable[str] | None = None,
    *,
    x0: Any = None,
    t_end: float | None = None,
    t_eval: ArrayLike | None = None,
    loss: str | Loss | None = None,
    signs: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    symmetry: str | Mapping[str, str] | None = None,
    bits: int | None = None,
    stable: bool = False,
    mismatch: Mapping[str, Any] | None = None,
    chips: int = 8,
    worst: bool = False,
    held_out: float = 0.0,
    max_evaluations: int = 3000,
    progress: Callable[[int, float], None] | None = None,
    seed: int = 0,
) -> Fit:
    """Find the weights and parameters with which a network turns each input into its target.

    The method is chosen from the task. Training starts from the values in `net`, and warns if it fails.

    Parameters
    ----------
    net
        A network, a `spice.Design`, or the array that `spice.characterise` made of one. A circuit is trained
        by the names of its ideal network, and `Fit.design` has the new sizes.
    inputs, targets
        One example, or several in a list or along a first axis. An input may vary in time.
    free
        The couplings and parameters to train; by default all couplings, and ``bias`` if there is one. A
        kernel keeps its size, and one that was left out has a radius of 1. A graph keeps its edges.
    x0
        The start: ``"input"``, a number, a state, or one state for each example. By default it is the
        resting state. If a binary template needs another, training chooses it, warns, and sets `Fit.x0`.
    t_end, t_eval, loss
        As for `gradient`. By default the loss is the mean square error at rest.
    signs
        By name, 1 or -1, or an array of 1, -1, 0 for no connection, and NaN for either sign.
    bounds
        By name, ``(lowest, highest)``: each a number, an array or None. The cell's own ranges always apply.
    symmetry
        For all kernels, or by name: ``"reciprocal"`` (equal weights both ways, on graphs too), ``"mirror"``
        (along each axis) or ``"isotropic"`` (quarter turns as well).
    bits
        Keep each free coupling on the levels that `hardware.fabricate` gives it with so many bits.
    stable
        Accept only networks that `analysis.stability` proves to settle under each input.
    mismatch, chips, worst
        Train for the mean loss of at least so many `chips`, drawn as by `hardware.fabricate`, or the `worst`.
    held_out
        The share of the examples, from the end, that is used only to test the result.
    max_evaluations
        About the most candidates to try.
    progress
        Called after each candidate with their count and the least loss so far.
    seed
        The same seed gives the same result.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting, settle
    >>> hidden = Network(Shunting(), Lattice(8), inhibition=[0.5, 0, 0.2])
    >>> u = np.arange(8.0) % 3 + 1
    >>> fit = train(hidden.replace(inhibition=[0, 0, 0]), u, settle(hidden, u).output)
    >>> fit.values["inhibition"].round(4)
    array([0.5, 0. , 0.2])
    """
    options, (net, errors) = dict(locals()), net if isinstance(net, Programmable) else (net, {})
    if origin := circuit_of(options.pop("net"), free):
        return train_circuit(origin, train, Reading.of(origin.design.net, t_end, t_eval), options)
    if not isinstance(net, Network):
        raise ValueError(f"train: expected a Network or a Design first, got {net!r:.80}")
    if targets is None and loss is None:
        raise ValueError("targets: the default loss needs the wanted outputs")
    if progress is not None and not callable(progress):
        raise ValueError(f"progress: expected a function of a count and a loss, got {progress!r:.60}")
    fabricate(net, mismatch, bits=bits, seed=count(seed, "seed"))
    reading = Reading.of(net, t_end, t_eval)
    examples, tests = split(examples_of(net, inputs, targets, x0, reading.t_eval), held_out)
    reading = reading.limited(net, examples[0])
    variables = Variables(
        net, free, signs, bounds, symmetry, functools.partial(reading.unit, net, examples[0]), errors
    )
    objective = ExampleLoss(
        variables, examples, as_loss(loss), reading, stable, mismatch, count(chips, "chips", 1), worst, seed
    )
    most = count(max_evaluations, "max_evaluations", 1)
    search = Search(objective, variables.low, variables.high, most, progress)
    if loss is None:
        search.negligible = _ROUNDING**2 * float(np.mean([np.square(e.target) for e in examples]))
    if search.restart(variables.start) == math.inf and isinstance(objective.failure, ValueError):
        raise objective.failure
    if loss is None and errors and search.least < math.inf:
        search.negligible = max(search.negligible, _TRIMMED**2 * search.least)
    advice = _CHIP_ADVICE if errors else _ADVICE
    if binary := is_binary_task(variables, examples):
        templates = TemplateSearch(search, objective)
        # On matrices as small as those of L-BFGS-B, BLAS threads make the search several times slower.
        with serial_blas:
            vector, start = templates.run(x0 is None, bits)
        if start is not None:
            x0, objective.examples = start, templates.examples(start)
            warnings.warn(
                f"train: the template needs x0={start!r}, so run it from there, or use fit.output; "
                "pass that x0 to train to confirm it",
                stacklevel=2,
            )
        # The grey output of zero weights does no task, even if it has a lower loss than poor chips.
        may_keep_given = start is None and not bits and variables.start.any()
        (search.value if may_keep_given else search.restart)(vector)
        advice = templates.advice or advice
        if loss is None:
            search.most = min(search.most, len(search.history) + templates.allowance())
    if not binary or (not bits and _needs_more(search, objective, loss is None)):
        with serial_blas:
            _minimise(search, objective, np.random.default_rng(seed), loss is None)
    if bits and not binary and search.least < math.inf:
        search.quantise(variables.levels(bits))
    if search.least == math.inf:
        raise SimulationError(
            f"train: no candidate could be used, the last because {objective.failure}; start from weights "
            "that settle, such as zeros, loosen the constraints, or give t_end"
        )
    fit = _result(search, objective, tests, x0, loss is None, advice)
    if not fit.learnt:
        warnings.warn(f"train: {fit.message}", stacklevel=2)
    elif binary and fit.wrong and not (templates.only_noise or errors):
        warnings.warn(
            f"train: {fit.message}, in a pattern that noise in the targets would not make. Either the inputs "
            f"are noisy, or the template does only part of the task; {advice}",
            stacklevel=2,
        )
    return fit


def _needs_more(search: Search, objective: ExampleLoss, squares: bool) -> bool:
    """Whether to go on from a binary template: if it is poor, or was not made for the user's loss."""
    return (
        search.least == math.inf
        or not squares
        or (search.least > goal_of(objective.examples) and not objective.mismatch)
    )


def _minimise(search: Search, objective: ExampleLoss, rng: np.random.Generator, squares: bool) -> None:
    """Go downhill, and search globally if the gradient was flat or has led to a poor minimum."""
    first, examples = search.least, objective.examples
    search.descend()
    goal = goal_of(examples) if squares else -math.inf
    if search.least > goal and (squares or search.least == first):
        # The overhead of a run is that of about a thousand cells.
        cells = len(examples) * (objective.variables.net.size + 1000)
        before = search.least
        search.explore(rng, int(np.clip(_EXPLORED_CELLS / cells, 100, 1500)), goal)
        if search.least < before:
            search.descend()


def _result(
    search: Search, objective: ExampleLoss, tests: list[Example], x0: Any, squares: bool, advice: str
) -> Fit:
    variables, examples, losses = objective.variables, objective.examples, np.array(search.history)
    net, first = variables.network(search.best), losses[0] if losses[0] < math.inf else 0
    scores = assessed(net, objective.reading, examples, tests, objective.loss, squares, first, advice)
    values = {n: variables.quantities[n].given(v) for n, v in variables.values(search.best).items()}
    reading = dataclasses.replace(objective.reading, t_max=None)
    return Fit(net, values, x0, losses, **scores, reading=reading, example=(tests or examples)[0])
