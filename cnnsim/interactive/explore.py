"""`explore`, which can be imported without Jupyter."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from cnnsim.errors import require_extra
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network

if TYPE_CHECKING:
    from cnnsim.interactive.widget import Explorer

ACTIVATIONS = ("linear", "rectified", "saturating", "tanh", "exponential", "x**2")


def require(*packages: str) -> None:
    """Raise ``ImportError``, with the remedy, unless these `packages` are installed."""
    require_extra("the explorer", "notebooks", *packages)


def explore(
    net: Network,
    input: Input,
    x0: ArrayLike | None = None,
    *,
    t_end: float | None = None,
    activations: Sequence[str] = ACTIVATIONS,
) -> "Explorer":
    """A Jupyter workbench that redraws the run, energy, spectrum and verdict of `net` as its setting changes.

    It edits parameters, weights, the start and the input, finds critical values, maps verdicts, and writes
    the setting as a study, a netlist, a figure or Python.

    Parameters
    ----------
    input, x0
        As for `simulate`. By default every cell starts at rest.
    t_end
        The length of the run; by default about when `net` comes to rest, unless that takes seconds to reach.
    activations
        The names or formulas to offer beside the cell's own. All are compiled before the widget shows.

    Raises
    ------
    ImportError
        If the ``notebooks`` extra is not installed.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> explorer = explore(Network(Shunting(), Lattice(8), inhibition=[1, 0, 1]), 5.0, activations=())
    >>> explorer.controls["decay"].value = 0.5
    >>> explorer.network.cell.decay, explorer.verdict
    (0.5, 'globally stable')
    """
    require("ipywidgets", "ipyevents")
    from cnnsim.interactive.widget import Explorer

    return Explorer(net, input, x0, t_end, activations)
