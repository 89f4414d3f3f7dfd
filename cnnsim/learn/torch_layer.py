"""A PyTorch module whose forward and backward passes are a `response` and its slopes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from cnnsim.hardware.chips import must_not_be_negative
from cnnsim.learn.arguments import Arguments
from cnnsim.learn.examples import numbers
from cnnsim.learn.responses import response
from cnnsim.model.network import Network
from cnnsim.model.values import Array


def _array(tensor: Any) -> Array:
    return np.array(tensor.detach().to("cpu").double().numpy())


class _Run(torch.autograd.Function):  # type: ignore[misc]
    """The outputs for a batch of inputs and starts along the first axis, and the layer's values."""

    @staticmethod
    def forward(ctx: Any, layer: "NetworkLayer", inputs: Any, starts: Any, *values: Any) -> Any:
        net = layer.arguments.network(dict(zip(layer.values, map(_array, values), strict=True)))
        pairs = zip(_array(inputs), [None] * len(inputs) if starts is None else _array(starts), strict=True)
        ctx.responses = [response(net, u, x0=x0, **layer.options) for u, x0 in pairs]
        ctx.arguments, ctx.names = layer.arguments, ["input", "x0", *layer.values]
        ctx.likes = [t if t is None else (t.shape, t.dtype, t.device) for t in (inputs, starts, *values)]
        return torch.from_numpy(np.array([found.output for found in ctx.responses])).to(inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, by_outputs: Any) -> tuple[Any, ...]:
        wanted = [name for name, needed in zip(ctx.names, ctx.needs_input_grad[1:], strict=True) if needed]
        parts = {name: list[Array]() for name in wanted}
        for found, by_output in zip(ctx.responses, _array(by_outputs), strict=True):
            for name, slope in found.slopes(by_output, free=wanted).items():
                parts[name].append(ctx.arguments.picked(name, slope))

        def gradient(name: str, shape: Any, dtype: Any, device: Any) -> Any:
            total = np.array(parts[name]) if name in ("input", "x0") else np.sum(parts[name], axis=0)
            if name == "x0":
                # A start leaves out the cell's internal states.
                total = total.reshape(len(total), ctx.arguments.net.size, -1)
                total = total[..., : math.prod(shape) // math.prod(total.shape[:2])]
            return torch.as_tensor(total).reshape(shape).to(dtype).to(device)

        pairs = zip(ctx.names, ctx.likes, strict=True)
        return None, *(gradient(name, *like) if name in parts else None for name, like in pairs)


class NetworkLayer(torch.nn.Module):  # type: ignore[misc]
    """The result of `torch_module`."""

    def __init__(
        self, net: Network, free: str | Iterable[str] | None, t_end: float | None, t_eval: Any, rtol: float
    ) -> None:
        super().__init__()
        if not isinstance(net, Network):
            raise ValueError(f"torch_module: expected a Network first, got {net!r:.80}")
        self.arguments = Arguments(net, net.weights if free is None else free)
        self.options = {"t_end": t_end, "t_eval": t_eval, "rtol": rtol}
        given = self.arguments.values
        if empty := [name for name, value in given.items() if not value.size]:
            raise ValueError(f"free: {empty[0]} has no edges; give its edges, with weights that may be zero")
        # This refuses a name that is no field of the cell.
        self.arguments.network(given)
        self._magnitudes = {name for name in given if must_not_be_negative(net, name)}
        self.values = torch.nn.ParameterDict([(name, torch.tensor(value)) for name, value in given.items()])

    def _used(self) -> list[Any]:
        # Unlike abs, this has a slope at zero, so a weight can grow from there.
        return [torch.where(v < 0, -v, v) if n in self._magnitudes else v for n, v in self.values.items()]

    def network(self) -> Network:
        """The network with the present values of the parameters."""
        return self.arguments.network(dict(zip(self.values, map(_array, self._used()), strict=True)))

    def forward(self, input: Any, x0: Any = None) -> Any:
        net, input = self.arguments.net, torch.as_tensor(input)
        if not input.is_floating_point():
            input = torch.tensor(numbers(net, input.cpu(), "input")).to(
                input.device, torch.get_default_dtype()
            )
        cells = next((s for s in (net.topology.layout, net.shape) if input.shape[-len(s) :] == s), None)
        if cells is None or not input.numel():
            raise ValueError(
                f"input: expected one example or more, with the network's shape {net.shape} as the last "
                f"axes; got the shape {tuple(input.shape)}"
            )
        batch = input.shape[: -len(cells)]
        if x0 is not None:
            count = len(net.cell.states) - net.cell.internal_states
            states, x0 = (count,) * (count > 1), x0 if torch.is_tensor(x0) else torch.tensor(np.asarray(x0))
            x0 = x0 if x0.is_floating_point() else torch.tensor(numbers(net, x0.cpu(), "x0"))
            try:
                x0 = x0.expand(*input.shape, *states).reshape(-1, *net.shape, *states)
            except RuntimeError:
                raise ValueError(
                    f"x0: the shape {tuple(x0.shape)} does not fit {(*input.shape, *states)}"
                ) from None
        output = _Run.apply(self, input.reshape(-1, *net.shape), x0, *self._used())
        return output.reshape(*batch, *output.shape[1 : -len(net.shape)], *cells)

    def extra_repr(self) -> str:
        given = (f"{name}={value}" for name, value in self.options.items() if value is not None)
        return ", ".join([repr(self.arguments.net), *given])
