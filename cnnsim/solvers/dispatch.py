"""The public `iterate` and `settle`, which keep a Dask array in chunks.

The rest of cnnsim calls the solvers in their own modules, which load it.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cnnsim.model.network import Network
from cnnsim.parallel.chunks import is_lazy
from cnnsim.solvers.iterate import iterate as _iterate
from cnnsim.solvers.settle import settle as _settle

Solver = TypeVar("Solver", bound=Callable[..., Any])
_NOTE = "If `input` or `x0` is a Dask array, so is the state; see docs/guides/clusters.md."


def with_ideal(net: Network, ideal: Network) -> Network:
    """Record that the new network `net` is a circuit which approximates `ideal`, and return it.

    It can then settle in chunks wherever `ideal` can.
    """
    vars(net)["_ideal"] = ideal
    return net


def ideal_of(net: Network) -> Network | None:
    """The network that `with_ideal` recorded, if any."""
    ideal: Network | None = vars(net).get("_ideal")
    return ideal


def _also_in_chunks(solver: Solver, module: str) -> Solver:
    @functools.wraps(solver)
    def solve(net: Network, input: Any, *args: Any, **options: Any) -> Any:
        if not ((is_lazy(input) or is_lazy(options.get("x0"))) and isinstance(net, Network)):
            return solver(net, input, *args, **options)
        call = inspect.signature(solver).bind(net, input, *args, **options)
        call.apply_defaults()
        return getattr(importlib.import_module(module), solver.__name__)(**call.arguments)

    # Pickle finds a function by its module.
    solve.__module__ = __name__
    solve.__doc__ = inspect.cleandoc(solver.__doc__ or "").replace("\n\n", f"\n\n{_NOTE}\n\n", 1)
    return cast(Solver, solve)


iterate = _also_in_chunks(_iterate, "cnnsim.solvers.chunked.iteration")
settle = _also_in_chunks(_settle, "cnnsim.solvers.chunked.equilibrium")
