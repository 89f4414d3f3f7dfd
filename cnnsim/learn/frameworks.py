"""Hands a network to PyTorch or JAX. Neither is imported before one of these functions is called."""

from collections.abc import Iterable
from typing import Any

from cnnsim.errors import require_extra
from cnnsim.learn.jax_rates import JaxRate
from cnnsim.model.network import Network


def torch_module(
    net: Network,
    free: str | Iterable[str] | None = None,
    t_end: float | None = None,
    *,
    t_eval: Any = None,
    rtol: float = 1e-6,
) -> Any:
    """The network as a ``torch.nn.Module``, which runs and takes its slopes on cnnsim's own engine.

    ``module(input, x0=None)`` takes a tensor whose last axes are the network's, and any axes before them are
    the batch. It returns the output, with the input's type and on its device. Gradients reach the input, the
    start and the module's parameters. ``module.network()`` is the `Network` with their present values.

    Parameters
    ----------
    free
        The couplings and parameters that become entries of ``module.values``, in float64; by default the
        couplings. A kernel includes its zeros. On a graph a coupling has one weight for each edge. If the
        cell refuses a negative value, as for a conductance, the network uses the entry's magnitude.
    t_end, t_eval, rtol
        As for `gradient`. By default the output is read at rest.

    Raises
    ------
    ImportError
        Without the ``torch`` extra.
    """
    require_extra("torch_module", "torch", "torch")
    from cnnsim.learn.torch_layer import NetworkLayer

    return NetworkLayer(net, free, t_end, t_eval, rtol)


def jax_rate(net: Network, free: str | Iterable[str] | None = None) -> JaxRate:
    """The rate of the network's state as a pure JAX function, printed from the cell's equation.

    It runs under ``jit``, ``grad`` and ``vmap`` on any device, and is a vector field for diffrax.

    Parameters
    ----------
    free
        The couplings and parameters that become arguments; by default all that can.

    Raises
    ------
    ImportError
        Without the ``jax`` extra.
    ValueError
        If the network has a delay, or a value that is a Python function of time.
    """
    require_extra("jax_rate", "jax", "jax")
    return JaxRate(net, free)
