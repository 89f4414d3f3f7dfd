"""Runs a template on a picture until the array is at rest."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.errors import NotSettled
from cnnsim.io.atomic import PathLike
from cnnsim.jit.cache import compiled
from cnnsim.model.lattice import Lattice
from cnnsim.model.values import Array, Shape, finite
from cnnsim.solvers.settle import settle
from cnnsim.solvers.steady import output_bounds
from cnnsim.solvers.steady.saturation import Links, scratch
from cnnsim.templates.pictures import checked_input, run_pictures
from cnnsim.templates.template import Template

_NO_CELLS, _NO_NUMBERS = np.zeros(0, bool), np.zeros(0)


def apply(
    template: Template | PathLike,
    u: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    bias: ArrayLike | None = None,
    frozen: ArrayLike | None = None,
    grey: bool = False,
    t_max: float | None = None,
    path_rtol: float | None = None,
) -> Array:
    """The output, in -1..1, at which the array comes to rest. Black is +1 and white -1.

    A picture may also be a mask: Booleans, or integers that are all 0 or 1, with ``True`` or 1 for black.
    Of several layers, the last gives the output.

    Parameters
    ----------
    template
        A `Template`, or what `load` takes.
    u
        The input picture, in -1..1.
    x0
        The state at the start, in place of the template's own.
    bias
        A map that is added to the template's bias.
    frozen
        A Boolean map of the cells that keep their start.
    grey
        Take 0 as mid-grey even in a picture of 0 and 1 alone. Otherwise such a picture is a mask if it has
        integers, and is refused if it has floats.
    t_max, path_rtol
        As for `settle`, where the run must be integrated. The default `path_rtol` is 3e-4, finer than any
        chip matches its template, or 1e-6 if there are nonlinear terms.

    Raises
    ------
    NotSettled
        If the array oscillates.

    Examples
    --------
    >>> apply(Template(control=-2), [[True, False]])
    array([[-1.,  1.]])
    """
    if not isinstance(template, Template):
        from cnnsim.templates.library import load

        template = load(template)
    u, start, bias, frozen = run_pictures([template], u, x0, bias, frozen, grey)
    if frozen is not None and frozen.shape != u.shape:
        raise ValueError(f"frozen: expected the shape {u.shape}, got {frozen.shape}")
    if template.plain and (y := _proven_end(template, u, start, bias, frozen)) is not None:
        return y
    if path_rtol is None:
        # A one-sided function, such as finds the maximum, would ratchet up a coarse step's ripple.
        path_rtol = 1e-6 if any(term.function for term in template.terms) else 3e-4
    u, start = checked_input(u), finite(start, "x0")
    net = template.network(u.shape, bias=0.0 if bias is None else bias, frozen=frozen, x0=start)
    run = functools.partial(settle, net, u, t_max=t_max, path_rtol=path_rtol)
    try:
        return run(x0=start).output
    except NotSettled as error:
        if error.reason != "unstable":
            raise
    # The array is on an unstable equilibrium. A small disturbance moves it off, and turns a lone cell white.
    nudge = np.random.default_rng(0).uniform(0, 1e-6, net.pack(start).shape)
    return run(x0=net.unpack(net.pack(start) - nudge), allow_unstable=True).output


def _cells(values: Array, shape: Shape, name: str) -> Array:
    """`values` flat: one for each cell, or one for all."""
    if values.ndim and values.shape != shape:
        raise ValueError(f"{name}: expected one number or the shape {shape}, got {values.shape}")
    return values.ravel()


@functools.lru_cache(maxsize=256)
def _tables(template: Template, shape: Shape, masked: bool) -> tuple[Links | None, Links, float, Array]:
    """The feedback (None for uncoupled cells), the control, an uncoupled cell's own weight, and the bias."""
    lattice = Lattice(shape, template.boundary)
    feedback, control = (lattice.connect(k, "kernel") for k in (template.feedback, template.control))
    states, inputs = np.reshape([(clamp.state, clamp.input) for clamp in lattice.clamps], (-1, 2)).T
    coupled = Links(feedback, states.clip(-1, 1)) if masked or feedback.offsets.any() else None
    return coupled, Links(control, inputs), float(feedback.values.sum()), np.array([template.bias])


def _proven_end(template: Template, u: Array, start: Any, bias: Any, frozen: Any) -> Array | None:
    """The end, if it follows without integration; see `cnnsim.solvers.steady.saturation`."""
    feedback, control, own, z = _tables(template, u.shape, frozen is not None)
    x0 = _cells(np.asarray(start), u.shape, "x0")
    z = z if bias is None else z + _cells(bias, u.shape, "bias")
    y, work = np.empty(u.shape), scratch(u.size) if feedback else _NO_NUMBERS
    if not compiled(output_bounds.start_template)(control.address, own, u, z, x0, y, work):
        return None
    if feedback is None:
        return y
    mask = _NO_CELLS if frozen is None else frozen.ravel()
    return y if compiled(output_bounds.decide)(feedback.address, y.ravel(), mask, _NO_CELLS, work) else None
