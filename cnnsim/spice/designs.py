"""A design: a transistor circuit that is sized once, and then runs at any corner, temperature and supply."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.io.atomic import PathLike
from cnnsim.io.parsing import known
from cnnsim.model import values
from cnnsim.model.inputs import Input
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.spice import devices
from cnnsim.spice.block import Block
from cnnsim.spice.circuits import log_domain, ota, sizing, subthreshold, triode
from cnnsim.spice.circuits.custom import Subcircuit
from cnnsim.spice.circuits.forms import Form, form_of, refuse, refuse_negative
from cnnsim.spice.circuits.sizing import Task
from cnnsim.spice.devices import ROOM, Spread
from cnnsim.spice.library import contents
from cnnsim.spice.models import Device, LibraryDevice, Models
from cnnsim.spice.own_mismatch import Copier
from cnnsim.spice.pdks import deterministic_models
from cnnsim.spice.periphery import Adc, Photodiode, output_range
from cnnsim.spice.rails import DECOUPLING, Rails, chosen_supplies
from cnnsim.spice.scaling import Scaling
from cnnsim.spice.sources import sample
from cnnsim.spice.wiring import Wiring

#: The function that sizes each built-in circuit.
CIRCUITS: dict[str, Callable[[Task], tuple[Block, sizing.Resolution | None]]] = {
    "subthreshold": subthreshold.size,
    "triode": triode.size,
    "log-domain": log_domain.size,
    "ota": ota.size,
}
#: The range in °C in which device models are usable. Room temperature in kelvin lies outside it.
_COLDEST, _HOTTEST = -200, 250


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Design:
    """A sized circuit under one set of conditions, as `design` returns it.

    Pass it to `netlist`, `simulate` or an analysis in place of a network with `circuit` and `models`.

    Attributes
    ----------
    net
        The network that it was sized for.
    chip
        `net`, or a fabricated network whose errors are added to the circuit after sizing.
    input_range, full_scale
        The inputs, and the largest state counted from rest, that it was sized for.
    temperature
        In °C.
    seed
        The seed of the devices' random mismatch, or ``None`` for no mismatch.
    rails
        The ``ohms``, ``farads`` and ``supplies`` that `with_rails` set, or ``None`` for ideal supplies.
    """

    net: Network
    chip: Network
    circuit: str | Subcircuit
    models: Models
    input_range: tuple[float, float]
    full_scale: float | None
    #: A built-in circuit's devices and wiring. A user's subcircuit has nothing to size.
    sizes: Block | None
    temperature: float = ROOM
    #: The present supply divided by the one that it was sized for.
    supply_ratio: float = 1.0
    seed: tuple[int, ...] | None = None
    rails: Rails | None = None
    photodiode: Photodiode | None = None
    adc: Adc | None = None
    #: A cache of device curves and mismatch from ngspice, shared by all conditions of one design.
    measured: dict[Any, Any] = field(default_factory=dict)

    def at(
        self,
        corner: str | None = None,
        temperature: float | None = None,
        supply: float | None = None,
        seed: int | Sequence[int] | None = None,
    ) -> "Design":
        """The same devices and sizes under other conditions. Those left out stay as they are.

        Parameters
        ----------
        corner
            ``"tt"``, ``"ss"``, ``"ff"``, ``"fs"``, ``"sf"``, or a section of the library.
        temperature
            In °C.
        supply
            The volts between the rails. All supplies change in proportion.
        seed
            Selects one fabricated chip, with the random mismatch that the library gives its devices.
        """
        changes: dict[str, Any] = {} if corner is None else {"models": self.models.at(corner)}
        if temperature is not None:
            changes["temperature"] = degrees = values.number(temperature, "temperature")
            if not _COLDEST <= degrees <= _HOTTEST:
                raise ValueError(
                    f"temperature: is in °C and must lie from {_COLDEST} to {_HOTTEST}, got {degrees:g}"
                )
        if supply is not None:
            if not self._nominal_supply:
                raise ValueError("supply: the subcircuit has no constant supply to change")
            changes["supply_ratio"] = values.positive(supply, "supply") / self._nominal_supply
        if seed is not None:
            self.models.with_mismatch()
            if not (words := list(seed) if np.iterable(seed) and not isinstance(seed, str) else [seed]):
                raise ValueError(f"seed: expected a whole number or a tuple of them, got {seed!r}")
            changes["seed"] = tuple(values.count(word, "seed") for word in words)
        return dataclasses.replace(self, **changes)

    def with_errors(self, chip: Network) -> "Design":
        """The same sizes, with the errors by which `chip` differs from `net`; see `hardware.fabricate`."""
        if (
            not isinstance(chip, Network)
            or chip.shape != self.net.shape
            or chip.weights.keys() != self.net.weights.keys()
            or chip.delays
            or chip.varying
        ):
            raise ValueError(f"with_errors: expected a fabricated {self.net!r}, got {chip!r:.100}")
        return dataclasses.replace(self, chip=chip)

    def with_rails(
        self, ohms: float, *, farads: float = DECOUPLING, supplies: str | Sequence[str] | None = None
    ) -> "Design":
        """The same sizes, with each supply on a resistive mesh that is fed from all edges of the array.

        A cell, its weights and a built-in circuit's photocurrent draw from the mesh at that cell. The
        supplies of virtual cells stay ideal. So does ground, unless a `Subcircuit` has it as a supply of 0 V.
        A run starts with no droop. `characterise` adds the droop in volts as a state, such as ``droop_vdd``.

        Parameters
        ----------
        ohms
            The resistance between neighbouring cells, and from each side of the array to the cells along it.
        farads
            Each cell's decoupling capacitance, from each of these supplies to ground.
        supplies
            The names of the supplies that have rails; by default all that are constant. Others stay ideal.

        Raises
        ------
        ValueError
            If the network is a graph, which has no geometry, or if one of the supplies is a ``.global`` node.
        """
        if not isinstance(self.net.topology, Lattice):
            raise ValueError("with_rails: needs a Lattice, because a graph does not say where its cells lie")
        wired, lines = self.block().supplies, list[str]()
        given = getattr(self.circuit, "supplies", wired)
        if isinstance(self.circuit, Subcircuit):
            lines = [*contents(self.circuit.path), *self.models.contents()]
        # A netlist spells the name of a user's supply more plainly.
        nodes = dict(zip(given, wired, strict=True))
        chosen = tuple(nodes[name] for name in chosen_supplies(given, supplies, lines))
        rails = Rails(values.positive(ohms, "ohms"), values.positive(farads, "farads"), chosen)
        return dataclasses.replace(self, rails=rails)

    def with_photodiode(self, dark_current: float, *, doubling: float = 8.0) -> "Design":
        """The same sizes, with a photodiode's dark current added to each cell's input current.

        `dark_current` is in amperes at 27 °C, and doubles with every `doubling` °C of the design's
        temperature. It has shot noise, as the photocurrent has; see ``shot_seed`` in `netlist`. Raises
        ``ValueError`` for a voltage input.
        """
        design = dataclasses.replace(self, photodiode=Photodiode(dark_current, doubling))
        design.block()
        return design

    def with_adc(self, bits: int, range: tuple[float, float] | None = None) -> "Design":
        """The same sizes, with an ideal converter that rounds each cell's output to the nearest level.

        The ``2**bits`` levels include both ends of `range`, which is in the units of the output; by default
        it spans the full scale. The states do not change. In the netlist, the node ``adc_i_j`` has the code.
        """
        ends = output_range(self.net, self.full_scale) if range is None else range
        return dataclasses.replace(self, adc=Adc.checked(bits, ends))

    @property
    def corner(self) -> str:
        """The process corner."""
        return self.models.corner

    @property
    def supply(self) -> float:
        """The volts between the highest and the lowest rail, ground included."""
        return self._nominal_supply * self.supply_ratio

    @property
    def conditions(self) -> str:
        """The corner, temperature, supply and any seed, in words."""
        seed = "" if self.seed is None else f", seed {self.seed[0] if len(self.seed) == 1 else self.seed}"
        return f"{self.corner}, {self.temperature:g} °C, {self.supply:g} V{seed}"

    @property
    def _nominal_supply(self) -> float:
        supplies = self.sizes.supplies if self.sizes else getattr(self.circuit, "supplies", {})
        return float(np.ptp([0, *(v for v in supplies.values() if isinstance(v, int | float | np.number))]))

    @property
    def seconds(self) -> float:
        """The seconds for one unit of the network's time, at the conditions that it was sized for."""
        return self.block().seconds

    @property
    def gate_area(self) -> float:
        """The area of all MOSFETs' gates in a built-in circuit, weights included, in µm²."""
        if not self.sizes:
            raise ValueError("gate_area: the transistors in a subcircuit of your own are not counted")
        return Wiring(self.net, self.sizes, self.net.clamped, models=self.models).gate_area

    def block(self) -> Block:
        """The cell and its wiring, before any errors of a `chip`."""
        own = isinstance(self.circuit, Subcircuit) and self.circuit
        block = own.block(self.chip, self.models) if own else self.sizes
        assert block
        return self.photodiode.attached(block, self.temperature) if self.photodiode else block

    def form(self, net: Network) -> Form:
        """The coefficients of `net`, as the built-in circuit reads them."""
        return form_of(str(self.circuit), net)

    def spreads(self) -> dict[Device, Spread]:
        """The mismatch of each unit transistor, as the library's own Monte Carlo gives it.

        A user's subcircuit has no unit transistors. The mismatch of its own is measured, and kept for later.
        """
        if not self.sizes:
            Wiring(self.chip, self.block(), self.chip.clamped, copier=self.copier())
        return {device: self._spread(device) for device in (self.sizes.devices if self.sizes else [])}

    def copier(self) -> Copier:
        """What adds mismatch to the transistors in a user's subcircuit."""
        assert isinstance(self.circuit, Subcircuit)
        return Copier(self.circuit.library(self.models), self.models, self._spread)

    def _spread(self, device: Device | LibraryDevice) -> Spread:
        if device not in self.measured:
            supply = self._nominal_supply if self.sizes else self.models.supply or self._nominal_supply or 3.3
            self.measured[device] = devices.spread(self.models, supply, device)
        return Spread(*self.measured[device])

    def curves(self, *tests: devices.Test) -> list[devices.Curve]:
        """Device curves at the present corner and temperature."""
        if (key := (self.corner, self.temperature, tests)) not in self.measured:
            self.measured[key] = devices.curves(self.models, self._nominal_supply, tests, self.temperature)
        return list(self.measured[key])

    def save(self, path: PathLike) -> None:
        """Write a versioned ``.npz`` file with every size, which `spice.load` reads. It holds no pickle."""
        from cnnsim.spice.design_file import save

        save(self, path)

    def __repr__(self) -> str:
        name = getattr(self.circuit, "name", self.circuit)
        cells, (low, high) = "×".join(map(str, self.net.shape)), self.input_range
        cells += f" cells on rails of {self.rails.ohms:g} Ω" if self.rails else " cells"
        return f"Design({name}, {cells}, input {low:g} to {high:g}; {self.conditions})"


def design(
    net: Network,
    input_range: tuple[float, float],
    *,
    circuit: str | Subcircuit,
    models: Models | PathLike | None = None,
    full_scale: float | None = None,
    t_end: float | None = None,
) -> Design:
    """Size a circuit for `net` and any input in `input_range`, at the typical corner and without mismatch.

    For a fabricated network, the circuit is sized for its nominal network and then given its errors.

    Parameters
    ----------
    input_range
        The smallest and the largest input, in the network's units.
    circuit
        ``"subthreshold"``, ``"triode"``, ``"log-domain"``, ``"ota"`` or a `Subcircuit`.
    models
        The transistors, such as `spice.pdk` gives, or the path of a file of models; by default generic.
    full_scale
        The largest state, counted from rest; by default the largest that such inputs can cause.
    t_end
        The longest run. It limits the state of cells that have no decay.

    Raises
    ------
    ValueError
        If the circuit cannot compute the network's equation, or cannot be built from the devices.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> net = Network(Shunting(decay=0.5), Lattice(8), inhibition=[0.5, 0, 0.5])
    >>> design(net, (0, 2), circuit="triode").at(temperature=85)
    Design(triode, 8 cells, input 0 to 2; tt, 85 °C, 5 V)
    """
    if not isinstance(net, Network):
        raise ValueError(f"design: expected a Network first, got {net!r:.60}")
    require_fixed(net)
    longest = math.inf if t_end is None else values.positive(t_end, "t_end")
    return _size(net, input_range, circuit, models, full_scale, longest)


def design_for_run(
    net: Network,
    input: Input,
    t_end: float,
    *,
    circuit: str | Subcircuit,
    x0: ArrayLike | None = None,
    breakpoints: ArrayLike = (),
    models: Models | PathLike | None = None,
    full_scale: float | None = None,
    check_range: bool = True,
) -> Design:
    """The design that ``circuit=`` stands for, which is sized for this one run of the nominal network."""
    require_fixed(net)
    t_end, nominal = values.positive(t_end, "t_end"), net.nominal
    waveform, start = sample(nominal, input, t_end, breakpoints), nominal.pack(x0)
    run = sizing.IdealRun(nominal, start, waveform, Scaling.of(nominal, start, waveform).fastest)
    return _size(net, run, circuit, models, full_scale, t_end, check_range)


def require_fixed(
    net: Network,
    caller: str = "a transistor circuit",
    remedy: str = "leave circuit out, for the behavioural cell",
) -> None:
    """Raise a ``ValueError`` that names `caller` and the `remedy` if `net` has a delay or varies in time."""
    net.require_undelayed(caller, remedy)
    if net.varying:
        raise ValueError(
            f"{caller}: needs constant parameters and weights, and {net!r:.100} varies; {remedy}"
        )


def _size(
    chip: Network,
    target: tuple[float, float] | sizing.IdealRun,
    circuit: str | Subcircuit,
    models: Models | PathLike | None,
    full_scale: float | None,
    t_end: float,
    check_range: bool = False,
) -> Design:
    """Size the circuit for the `target`, which is a range of inputs or one run."""
    if isinstance(target, sizing.IdealRun):
        run, samples = target, target.waveform.values
        inputs = np.array([samples.min(axis=0), samples.max(axis=0)])
    else:
        bounds = values.finite(target, "input_range")
        if bounds.shape != (2,) or bounds[0] > bounds[1]:
            raise ValueError(f"input_range: expected the least and the largest input, got {target!r:.60}")
        run, inputs = None, bounds[:, None]
    net, library = chip.nominal, deterministic_models(models)
    shared: dict[str, Any] = {"net": net, "chip": chip, "models": library}
    shared["input_range"] = float(inputs.min()), float(inputs.max())
    if isinstance(circuit, Subcircuit):
        if full_scale is not None:
            raise ValueError(f"full_scale: only sizes the circuits {', '.join(CIRCUITS)}; leave it out")
        circuit.block(chip, library)
        return Design(circuit=circuit, full_scale=None, sizes=None, **shared)

    if full_scale is not None:
        full_scale = values.positive(full_scale, "full_scale")
    if isinstance(circuit, Design):
        raise ValueError("circuit: a Design goes first, in place of the network; leave out circuit=")
    name = known(str(circuit), CIRCUITS, "circuit")
    form, is_shunting = form_of(name, net), name != "ota"
    drives = form.drive(inputs)
    if is_shunting:
        refuse_negative(name, input=drives, start=run.x0 if run else np.zeros(0))
    reached = run.peak if run else _largest_state(name, net, form, drives, t_end)
    if full_scale and run and reached > 1.01 * full_scale:
        refuse(name, f"its state reaches {reached:g}, above full_scale = {full_scale:g}", "raise full_scale")
    peak = full_scale or reached or 1.0
    if peak == math.inf:
        refuse(name, "a bright cell with no decay grows without limit", "pass full_scale or t_end")
    if is_shunting:
        peak = max(peak, float(net.clamped.max(initial=0) / form.couplings[0].send[-1]))
    drive = float(np.abs(drives).max())
    if t_end == math.inf:
        # Long enough for the slowest decay or, with none, for the brightest input to reach full scale.
        t_end = 1 / least if (least := float(form.decay.min())) else peak / (drive or peak)
    task = Task(name, net, form, drive, peak, t_end, library.typical())
    block, resolution = CIRCUITS[name](task)
    if run and resolution and check_range:
        run.check_resolution(task, resolution)
    return Design(circuit=name, full_scale=peak, sizes=block, **shared)


def _largest_state(circuit: str, net: Network, form: Form, drives: Array, t_end: float) -> float:
    if circuit == "ota":
        return float(f"{sizing.chua_yang_bound(form, net, drives):.3g}")
    return float(f"{sizing.shunting_bound(form, drives, t_end):.3g}")


def resized(old: Design, net: Network) -> Design:
    """The circuit of `old`, sized for `net`, with the same conditions, rails, photodiode and converter.

    It keeps the full scale, unless that was the default for the old network.
    """
    full_scale = old.full_scale
    if isinstance(old.circuit, str):
        form = old.form(old.net)
        drives = form.drive(np.array(old.input_range)[:, None])
        if full_scale == _largest_state(old.circuit, old.net, form, drives, math.inf):
            full_scale = None
    new = design(net, old.input_range, circuit=old.circuit, models=old.models, full_scale=full_scale)
    return dataclasses.replace(old, net=new.net, chip=new.chip, full_scale=new.full_scale, sizes=new.sizes)


def network_of(subject: Network | Design) -> Network:
    """The network itself, or the network that a design simulates, with any fabrication errors."""
    if not isinstance(subject, Network | Design):
        raise ValueError(f"expected a Network or a spice.Design first, got {subject!r:.60}")
    return subject.chip if isinstance(subject, Design) else subject
