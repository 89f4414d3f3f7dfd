"""A template, with the initial state and the boundary that it needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.io.parsing import known
from cnnsim.model.cells import ChuaYang
from cnnsim.model.lattice import Lattice
from cnnsim.model.layers import Term, bias_field, layered, picture_kernel
from cnnsim.model.network import Network
from cnnsim.model.values import Shape, finite, number

#: The initial states that are pictures: the input itself, or a second one that the user must give.
PICTURES = ("input", "given")
MAPS = {"bias": "a bias map", "frozen": "a mask of frozen cells"}


@dataclass(frozen=True, eq=False)
class Template:
    """The weights of a Chua-Yang array, ``dx/dt = -x + Σ A y + Σ B u + z``, where black is +1.

    Parameters
    ----------
    feedback, control, bias
        A, B and z. A kernel is a picture of the neighbourhood, row 0 north, of any odd size.
    initial
        The state at the start: a number, ``"input"``, or ``"given"`` if it is a second picture.
    boundary
        As for `Lattice`: a number is both the output and the input of the virtual cells.
    terms
        A `Term` for each part of the equation that is nonlinear or delayed, or involves a further layer.
    layers
        The bias of each layer after the first. A, B and z are the first layer's; the output is the last's.
    name, description
        Text for display.
    needs
        Which of the maps ``"bias"`` and ``"frozen"`` the user must give to run it.
    """

    feedback: Any = 0.0
    control: Any = 0.0
    bias: float = 0.0
    initial: float | str = 0.0
    boundary: Any = "reflect"
    terms: tuple[Term, ...] = ()
    layers: tuple[float, ...] = ()
    name: str = ""
    description: str = ""
    needs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        Lattice((1, 1), self.boundary)
        initial = self.initial
        vars(self).update(
            feedback=picture_kernel(self.feedback, "feedback"),
            control=picture_kernel(self.control, "control"),
            bias=number(self.bias, "bias"),
            initial=known(initial, PICTURES, "initial")
            if isinstance(initial, str)
            else number(initial, "initial"),
            terms=tuple(self.terms) if isinstance(self.terms, list | tuple) else (self.terms,),
            layers=tuple(number(bias, "layers") for bias in np.atleast_1d(finite(self.layers, "layers"))),
            needs=tuple(known(str(name), MAPS, "map in needs") for name in np.ravel(self.needs)),
        )
        if not self.plain:
            layered((self.bias, *self.layers), self.terms)

    @property
    def plain(self) -> bool:
        """Whether it is one linear layer with no delay."""
        return not self.terms and not self.layers

    def require(self, **maps: Any) -> None:
        """Raise ``ValueError`` if a map that the template `needs` is None in `maps`."""
        for name in self.needs:
            if maps[name] is None:
                raise ValueError(f"{name}: {self.name or 'this template'} needs {MAPS[name]}; give it")

    def start(self, u: ArrayLike, x0: ArrayLike | None = None) -> Any:
        """The state at the start for the input `u`, unless `x0` is given.

        With several layers the state has a last axis for them, and one picture or number applies to all.
        """
        if x0 is None and self.initial == "given":
            raise ValueError(f"x0: {self.name or 'this template'} starts from a second picture; give it")
        return self._for_each_layer(x0 if x0 is not None else u if self.initial == "input" else self.initial)

    def _for_each_layer(self, x0: Any) -> Any:
        if self.layers and np.ndim(x0) == 2:
            return np.stack([finite(x0, "x0")] * (1 + len(self.layers)), axis=-1)
        return x0

    def network(
        self, shape: Shape, *, bias: ArrayLike = 0.0, frozen: ArrayLike | None = None, x0: ArrayLike = 0.0
    ) -> Network:
        """The array for pictures of `shape`, to simulate, analyse, fabricate or export.

        The map `bias` adds to z, in the first layer. The cells where `frozen` is true or above 0 stay at
        `x0`, in all layers.
        """
        cell, kernels = (ChuaYang(), {}) if self.plain else layered((self.bias, *self.layers), self.terms)
        lattice = Lattice(shape, self.boundary)
        net = Network(cell, lattice, feedback=self.feedback, control=self.control, **kernels)
        biases = [self.bias + net.per_cell(bias, "bias"), *map(np.asarray, self.layers)]
        if frozen is not None:
            # A frozen cell ignores its neighbours, and has its start as its bias.
            free = np.broadcast_to(net.per_cell(frozen, "frozen") <= 0, net.size)
            starts = net.pack(self._for_each_layer(x0))
            biases = [np.where(free, z, x) for z, x in zip(biases, starts, strict=True)]
            if self.plain:
                net = net.replace(**{name: weights.scaled(free) for name, weights in net.weights.items()})
            else:
                net = net.replace(free=net.shaped(free.astype(float)))
        return net.replace(**{bias_field(m): net.shaped(np.asarray(z)) for m, z in enumerate(biases)})
