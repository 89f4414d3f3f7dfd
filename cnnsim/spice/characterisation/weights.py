"""The tables of a weight: its current, and its capacitances.

Each is split into products of a function of the receiver and a function of the sender, so that each product
is an ordinary coupling.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cnnsim.model.lookup import Spline
from cnnsim.model.values import Array
from cnnsim.spice.characterisation.bench import Probe, Source
from cnnsim.spice.characterisation.sweeps import (
    CONSTANT,
    Measurement,
)
from cnnsim.spice.characterisation.tables import (
    Coefficient,
    Column,
    Coupling,
    Tables,
    axis_of,
    fewest_modes,
    low_rank,
)

_LINE_POINTS, _APART_POINTS = 65, 17
#: A mutual capacitance counts if a neighbour's swing moves the state by this fraction through it.
_MUTUAL = 3e-3
#: The same, over the tolerance, for its change when the two cells are in different states.
_APART = 80
_WAYS = ("forward", "reverse")
#: As a fraction of the longest. A shorter lag would make the equation stiff for little gain.
_SHORTEST_LAG = 0.02


class Driven(NamedTuple):
    """A sum's pin that has no capacitance. It is `tied` to a `state`, or else its voltage must not matter."""

    state: Source
    tied: bool


def add_weights(
    tables: Tables,
    link: int,
    name: str,
    measurement: Measurement,
    pins: tuple[str, str],
    slope: float,
    fan_in: float,
    driven: Driven | None = None,
) -> None:
    """Measure the weights from ``pins[1]`` to ``pins[0]``, of which each cell has `fan_in`.

    `slope` is how far a cell's sending pin moves for one volt on its receiving pin.
    """
    group, ports = 1 + 2 * link, measurement.sources
    axes = [axis_of(source._replace(node=pin)) for source, pin in zip(ports, pins, strict=True)]
    coefficients, received, sent, swing = _products(group, measurement)
    names = [f"{name}_{k}" for k in range(len(sent))]
    # Each pin's columns, on the grid of that pin's products.
    own: list[list[Column]] = [
        [(("current", pins[0]), n, a) for n, a in zip(names, received, strict=True)],
        [],
    ]
    if driven:
        own[0] = []
        _add_drive(
            tables, pins[0], driven, dict(zip(names, received, strict=True)), sent, measurement.tolerance
        )
    counts = len(received[0]), len(received[0] if pins[0] == pins[1] else sent[0])

    # The capacitances are measured with both cells in the same state. An input stays at a typical value.
    line = np.linspace([port.low for port in ports], [port.high for port in ports], _LINE_POINTS)
    apart = line if slope else np.column_stack([np.full(len(line), measurement.points[0, 0]), line[:, 1]])
    line[:, 1] = line[:, 1] if slope else measurement.points[0, 1]
    farads, across = np.split(
        measurement.capacitances(["to", "from"], np.vstack([line, apart]))[:, None], 2, axis=2
    )
    mutual: list[tuple[Coupling, Array]] = []
    for k, (side, way) in enumerate(zip(("receiver", "sender"), _WAYS, strict=True)):
        if pins[k] not in tables.charges:
            continue
        # A neighbour is first taken to move with the cell. A coupling then carries the difference.
        total = farads[..., k, k] + farads[..., k, 1 - k] * (slope and slope ** (1 - 2 * k))
        for coefficient, mode in fewest_modes(group, CONSTANT, total, 0.02 * np.abs(total).max() + 1e-18):
            own[k].append(
                (
                    ("capacitance", pins[k], pins[k]),
                    coefficient._replace(side=side),
                    _resampled(mode, counts[k]),
                )
            )
        part = across[..., k, 1 - k]
        if fan_in * np.abs(part).mean() * np.ptp(ports[1 - k].usual) > _MUTUAL * tables.charges[pins[k]]:
            lag = tables.lagged.get(pins[1 - k], tables.longest_lag)
            if pins[1 - k] not in tables.charges and not slope:
                # After a jump of the input, a weight's current follows with about its own delay.
                charge = np.abs(part).mean(axis=-1).max() * (ports[1].high - ports[1].low)
                lag = min(lag, max(charge / swing, _SHORTEST_LAG * tables.longest_lag))
            tables.lagged[pins[1 - k]] = lag
            for coefficient, mode in fewest_modes(group, CONSTANT, -part, 0.1 * np.abs(part).max()):
                mutual.append(
                    (
                        Coupling(link, pins[1 - k], pins[k], coefficient, None, way, bool(slope), True),
                        mode,
                    )
                )

    spline = Spline(axes[1:], np.column_stack(sent))
    for k, coefficient in enumerate(coefficients):
        tables.couplings[names[k]] = Coupling(link, pins[1], pins[0], coefficient, (spline, k))
    for k, (coupling, mode) in enumerate(mutual):
        spline = Spline([axes[coupling.mutual == "forward"]], mode[:, None])
        tables.couplings[f"{name}_mutual_{k}"] = coupling._replace(send=(spline, 0))
    for k, coefficient, factor, mode in (
        _apart(tables, group, measurement, pins, fan_in) if mutual and slope else ()
    ):
        label, spline = f"{name}_apart_{len(tables.couplings)}", Spline([axes[1 - k]], mode[:, None])
        tables.couplings[label] = Coupling(link, pins[1 - k], pins[k], coefficient, (spline, 0), _WAYS[k])
        own[k].append((("current", pins[k]), label, _resampled(factor, counts[k])))
    if axes[0] == axes[1]:
        own = [own[0] + own[1], []]
    for axis, pin, columns in zip(axes, pins, own, strict=True):
        tables.add_spline([axis], (Probe(pin),), columns)


def loading_error(virtual: Measurement, weights: Measurement, levels: Array) -> float:
    """How far one weight's load on a `virtual` cell can change the weights' current, over the largest.

    The load is the current that it draws, and that which its output's swing sends through its capacitance.
    `levels` are the voltages of the virtual cells.
    """
    cells, cases = ([m.family.at(case, {}) for case in m.family.cases] for m in (virtual, weights))
    hertz, bench, ports = (1e-6 * weights.hertz, weights.hertz), weights.bench, weights.sources
    ohms = bench.small_signal(cells, virtual.sources, virtual.points, [Probe("out")], ["out"], hertz)
    static, fast = np.abs(ohms).max(axis=(0, 2, 3, 4))
    points = np.column_stack([np.full(len(levels), weights.points[0, 0]), levels])
    probes = [Probe("to", True), Probe("from", True)]
    amperes = np.abs(bench.points(cases, ports, np.vstack([points, weights.points]), probes))
    siemens = np.abs(bench.small_signal(cases, ports, points, probes, ["to", "from"], hertz[1:]))
    swing = np.ptp(weights.points[:, 0])
    volts = static * amperes[: len(levels), 1::2].max() + fast * siemens[..., 0, 1].max() * swing
    return float(volts * siemens[..., 1, 0].max() / (amperes[:, ::2].max() + 1e-300))


def _apart(
    tables: Tables, group: int, measurement: Measurement, pins: tuple[str, str], fan_in: float
) -> Iterator[tuple[int, Coefficient, Array, Array]]:
    """What a weight's mutual capacitances gain when its two cells differ, as when it leaves saturation.

    A product has the pin that takes the charge, an amount, and a function of that pin and of the other.
    """
    ports, (low, high) = measurement.sources, np.percentile(measurement.points, [0, 100], axis=0)
    ends = np.clip([low - (high - low) / 10, high], *np.transpose([port[1:3] for port in ports]))
    lines, shares = np.linspace(ends[0], ends[1], _APART_POINTS).T, np.linspace(0, 1, _LINE_POINTS)
    whole = [port.low + shares * (port.high - port.low) for port in ports]
    grid = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, 2)
    level = [np.interp(lines[k], whole[k], whole[1 - k]) for k in (0, 1)]
    same = np.vstack([np.column_stack([level[1], lines[1]]), np.column_stack([lines[0], level[0]])])
    farads, alike = np.split(
        measurement.capacitances(["to", "from"], np.vstack([grid, same])), [len(grid)], axis=1
    )
    for k in (k for k in (0, 1) if pins[k] in tables.charges):
        apart = farads[..., k, 1 - k].reshape(-1, _APART_POINTS, _APART_POINTS)
        gain = np.split(alike[..., k, 1 - k], 2, axis=1)[k][:, None] - (apart.swapaxes(1, 2) if k else apart)
        gain *= ((lines[k] >= ports[k].usual[0]) & (lines[k] <= ports[k].usual[1]))[:, None]
        allowed = _APART * measurement.tolerance * tables.charges[pins[k]] / fan_in / np.ptp(lines[1 - k])
        if np.abs(gain).mean(axis=-1).max() <= allowed:
            continue
        allowed = 0.1 * np.abs(gain).max()
        for coefficient, mode in fewest_modes(group, CONSTANT, gain[:, None], allowed):
            left, right = low_rank(mode, allowed)
            for own, other in zip(left.T, right, strict=True):
                yield (
                    k,
                    coefficient,
                    np.interp(whole[k], lines[k], own),
                    np.interp(whole[1 - k], lines[1 - k], other),
                )


def _add_drive(
    tables: Tables, pin: str, driven: Driven, received: dict[str, Array], sent: list[Array], tolerance: float
) -> None:
    """Add each coupling's function of the voltage on `pin`, as a function of the state that sets it."""
    if not driven.tied:
        sizes = np.abs(sent).max(axis=1)[:, None] * list(received.values())
        if np.ptp(sizes, axis=1).max() > 20 * tolerance * np.abs(sizes).max():
            raise ValueError(
                f"characterise: the weights' current depends on the voltage of {pin}, where the cell "
                "has no capacitance; add that pin's capacitance to the subcircuit, so that it is a state"
            )
        received = {name: np.full_like(values, values.mean()) for name, values in received.items()}
    columns: list[Column] = [(("drive", pin), name, values) for name, values in received.items()]
    tables.add_spline([axis_of(driven.state)], (Probe(driven.state.node),), columns)


def _resampled(values: Array, count: int) -> Array:
    return np.asarray(np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(values)), values))


def _products(
    group: int, measurement: Measurement
) -> tuple[list[Coefficient], list[Array], list[Array], float]:
    """A weight's current as products of a coefficient, a function of its output and one of its input.

    The last result is how far the input moves the largest weight's current.
    """
    (sweep,) = measurement.sweeps([Probe("to", True)])
    values, allowed = sweep.values[..., 0], measurement.allowed(sweep)[..., 0]
    if len(sweep.axes) == 1:
        values, allowed = (np.repeat(array[..., None], 9, axis=-1) for array in (values, allowed))
    by_sender = np.median(allowed, axis=0)
    by_receiver = np.median(allowed / by_sender, axis=1)
    scale, coefficients, received, sent = np.outer(by_receiver, by_sender), [], [], []
    for coefficient, mode in fewest_modes(group, sweep.polynomial, values, allowed):
        left, right = low_rank(mode / scale, allowed / scale)
        coefficients += [coefficient] * len(right)
        received += list(left.T * by_receiver)
        sent += list(right * by_sender)
    swing = np.median(np.ptp(values[:, 0], axis=-1), axis=-1).max()
    return coefficients, received, sent, float(swing) or 1e-30
