"""Finds the most robust uncoupled template for a Boolean rule, by linear programming."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.optimize import linprog

from cnnsim import memory
from cnnsim.model.lattice import Lattice
from cnnsim.model.values import Array, count, finite
from cnnsim.templates.template import Template

#: The largest footprint for a rule, whose 2**n cases are all listed, and for examples.
MAX_RULE_CELLS, MAX_EXAMPLE_CELLS = 17, 49
_BATCH = 200


def design(
    rule: Callable[[Array], Any] | ArrayLike | None = None,
    *,
    examples: Iterable[tuple[ArrayLike, ArrayLike]] | None = None,
    footprint: int | ArrayLike = 3,
    boundary: Any = "reflect",
    name: str = "",
) -> Template:
    """The uncoupled template for a `rule` or `examples` that tolerates the largest relative weight error.

    Parameters
    ----------
    rule
        A function of a Boolean neighbourhood (row 0 north, ``True`` black) that says whether its centre
        becomes black. Or a truth table, indexed by the footprint's cells in reading order as binary digits.
    examples
        Pairs of an input picture and the wanted output, Boolean or ±1.
    footprint
        The side of the neighbourhood, or a Boolean picture of the cells that count.
    boundary
        As for `Template`; a fixed one is -1 or 1.
    name
        The name of the template.

    Raises
    ------
    ValueError
        If the rule is not linearly separable, or the examples contradict each other. `learn.train` takes
        noisy examples.

    Examples
    --------
    >>> erode = design(np.all, footprint=[[1, 1, 1]])
    >>> erode.control, erode.bias
    (array([[1., 1., 1.]]), -2.0)
    """
    if (rule is None) == (examples is None):
        raise ValueError("design: give either a rule or examples=[(input, output), ...]")
    if any(abs(clamp.input) != 1 for clamp in Lattice((1, 1), boundary).clamps):
        raise ValueError(f"boundary: a fixed one must be white (-1) or black (1), got {boundary!r}")
    mask = _footprint(footprint, MAX_RULE_CELLS if examples is None else MAX_EXAMPLE_CELLS)
    codes, black = (
        _cases_of_rule(rule, mask) if examples is None else _cases_of_examples(examples, mask, boundary)
    )
    weights = _as_whole_numbers(_separating_weights(_digits(codes, mask.sum()), black))
    control = np.zeros(mask.shape)
    control[mask] = weights[:-1]
    return Template(feedback=1, control=control, bias=weights[-1], boundary=boundary, name=name)


def _binary(values: Any, name: str) -> Array:
    array = finite(values, name)
    white = -1 if (array < 0).any() else 0
    if (stray := array[(array != 1) & (array != white)]).size:
        raise ValueError(f"{name}: expected Booleans, 0 and 1, or -1 and 1, got {stray[0]:g}; threshold it")
    return array > 0


def _footprint(footprint: Any, most: int) -> Array:
    if np.ndim(footprint):
        mask = np.atleast_2d(_binary(footprint, "footprint"))
    else:
        mask = np.broadcast_to(True, (count(footprint, "footprint", 1),) * 2)
    if mask.ndim != 2 or not all(n % 2 for n in mask.shape):
        raise ValueError(f"footprint: expected two odd lengths, so that it has a centre; got {mask.shape}")
    if not 1 <= (cells := mask.sum() if np.ndim(footprint) else mask.size) <= most:
        raise ValueError(
            f"footprint: has {cells} cells, but a rule takes 1 to {MAX_RULE_CELLS} and examples up to "
            f"{MAX_EXAMPLE_CELLS}; give a Boolean picture of the cells that count"
        )
    return mask


def _digits(codes: Array, cells: int) -> Array:
    return np.stack([(codes >> shift) & 1 == 1 for shift in reversed(range(cells))], axis=1)


def _cases_of_rule(rule: Any, mask: Array) -> tuple[Array, Array]:
    """Every neighbourhood as a binary number, and whether it gives black."""
    cells = int(mask.sum())
    codes = np.arange(2**cells)
    if callable(rule):
        windows = np.zeros((len(codes), *mask.shape), bool)
        windows[:, mask] = _digits(codes, cells)
        rule = [rule(window) for window in windows]
    if (black := _binary(rule, "rule")).shape not in (codes.shape, (2,) * cells):
        raise ValueError(
            f"rule: expected one truth value for each of the {len(codes)} neighbourhoods of {cells} cells, "
            f"got shape {black.shape}; pairs of pictures go in examples="
        )
    return codes, black.ravel()


def _cases_of_examples(examples: Iterable[Any], mask: Array, boundary: Any) -> tuple[Array, Array]:
    """The neighbourhoods that occur as binary numbers, and whether they give black."""
    found: list[Array] = []
    wanted, shapes = [], []
    for k, pair in enumerate(examples):
        pictures = [_binary(picture, f"examples[{k}]") for picture in pair] if np.iterable(pair) else []
        given = [picture.shape for picture in pictures]
        if len(given) != 2 or given[0] != given[1] or len(given[0]) != 2 or 0 in given[0]:
            raise ValueError(
                f"examples[{k}]: expected two 2-D pictures of one shape, got shapes {given!r:.60}"
            )
        u, y = pictures
        shapes.append(u.shape)
        memory.require(64 * (u.size + sum(map(len, found))), "designing from these examples", "crop them")
        lattice = Lattice(u.shape, boundary)
        padded = lattice.pad(u, tuple(n // 2 for n in mask.shape), any(c.input > 0 for c in lattice.clamps))
        windows, code = sliding_window_view(padded, u.shape), np.zeros(u.shape, np.int64)
        for i, j in np.argwhere(mask):
            code <<= 1
            code |= windows[i, j]
        found.append(code.ravel())
        wanted.append(y.ravel())
    if not found:
        raise ValueError("examples: expected at least one pair of an input and an output, got none")
    cases, first = np.unique(2 * np.concatenate(found) + np.concatenate(wanted), return_index=True)
    if (clash := np.flatnonzero(np.diff(cases >> 1) == 0)).size:
        starts = np.cumsum([0, *map(len, found)])
        white, black = (
            f"pixel {divmod(int(at - starts[k]), shapes[k][1])} of pair {k}"
            for at in first[clash[0] : clash[0] + 2]
            for k in [np.searchsorted(starts, at, side="right") - 1]
        )
        raise ValueError(
            f"examples: contradict each other, since {white} goes white and {black} black from the same "
            "neighbourhood; check them and the boundary, or widen the footprint. If some pixels are noisy, "
            "or the task needs feedback, use learn.train"
        )
    return cases >> 1, cases & 1 == 1


def _separating_weights(inputs: Array, black: Array) -> Array:
    """The B and z of least total size that drive every case at least 1 towards its output."""
    agree = np.column_stack([inputs == black[:, None], black])
    sides = agree.astype(np.int8) * 2 - 1
    # Few constraints are active at the optimum, so start with a sample and add the most violated ones.
    active = np.arange(0, len(sides), len(sides) // _BATCH + 1)
    while True:
        rows = np.hstack([-sides[active], sides[active]])
        found = linprog(np.ones(rows.shape[1]), rows, -np.ones(len(rows)), method="highs-ds")
        if found.status == 2:
            raise ValueError(
                "design: this is not linearly separable, as XOR is not, so no uncoupled template does it; "
                "split it into rules that are, and join their results with 'and' or 'or'. For noisy "
                "examples, use learn.train"
            )
        if not found.success:
            raise ValueError(f"design: the linear program failed: {found.message}")
        weights: Array = np.subtract(*np.split(found.x, 2))
        drives = np.einsum("ij,j->i", sides, weights)
        drives[active] = 1
        if not (short := np.flatnonzero(drives < 1 - 1e-9)).size:
            return weights
        active = np.append(active, short[np.argsort(drives[short], kind="stable")[:_BATCH]])


def _as_whole_numbers(weights: Array) -> Array:
    """`weights` as whole numbers, if a small factor makes them so; scaling keeps the relative margin."""
    for factor in range(1, 17):
        if np.allclose(whole := np.rint(factor * weights), factor * weights, rtol=0, atol=1e-7):
            return np.asarray(whole + 0.0)
    return weights
