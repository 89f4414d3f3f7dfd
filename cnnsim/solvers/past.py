"""What a run keeps so that another can go on from it, and the same for a past that is a function of time."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cnnsim import memory
from cnnsim.model.distributions import Distribution
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite

#: The start of a past that has always been the same.
ALWAYS = -1e300
# A function is fitted by a quartic on each interval: through five points, and checked at two more.
_POINTS = np.array([0, 0.15, 0.5, 0.85, 1, 0.3093, 0.6793])
_COEFFICIENTS = np.linalg.inv(np.vander(_POINTS[:5], increasing=True))
_CHECK = np.vander(_POINTS[5:], 5, increasing=True) @ _COEFFICIENTS
_SLOPES = np.array([[0, 1, 0, 0, 0], [0, 1, 2, 3, 4]]) @ _COEFFICIENTS
_FIRST_INTERVALS, _MOST_INTERVALS, _MOST_UNREAD_INTERVALS = 16, 100_000, 2000
# What two networks send is compared at these shares of the longest delay before a run's end.
_AGES = np.linspace(1e-6, 0.99, 8)


class Nodes(NamedTuple):
    """Values over time, as `backends.history` describes them.

    ``values[slots[k]]`` holds the value, the slope and the middle of the node at ``times[k]``.
    """

    times: Array
    slots: Array
    values: Array

    @classmethod
    def holding(cls, value: Array, times: Sequence[float]) -> "Nodes":
        """Nodes at these `times` with the same `value`."""
        values = np.zeros((1, 3, *value.shape), value.dtype)
        values[0, ::2] = value
        return cls(np.array(times), np.zeros(len(times), int), values)

    @classmethod
    def joined(cls, parts: Sequence["Nodes"]) -> "Nodes":
        """The `parts` one after the other."""
        times, slots, values = zip(*parts, strict=True)
        firsts = np.cumsum([0, *map(len, values)])
        slots = tuple(own + first for own, first in zip(slots, firsts, strict=False))
        return cls(np.concatenate(times), np.concatenate(slots), np.concatenate(values))


class Sent(NamedTuple):
    """Samples of what each coupling sends, with a row for each of the `times`, latest first."""

    times: Array
    signals: dict[str, Array]


def packed_at(net: Network, history: Callable[[float], Any], t: float) -> Array:
    """The checked and packed state that a user's `history` gives at the time `t`."""
    return net.pack(finite(history(t), name := f"history at t = {t:g}"), name)


def fitted(
    function: Callable[[float], Array],
    start: float,
    end: float,
    rtol: float,
    name: str,
    most: int = _MOST_INTERVALS,
) -> tuple[Nodes, list[float]]:
    """Nodes that follow `function` within `rtol` of each entry's peak, and the times at which it jumps."""
    edges = np.linspace(start, end, _FIRST_INTERVALS + 1).tolist()
    ends = [function(t) for t in edges]
    peak = np.abs(ends).max(axis=0)
    waiting = [(edges[k], edges[k + 1], ends[k], ends[k + 1]) for k in reversed(range(_FIRST_INTERVALS))]
    times, values, jumps = list[float](), list[Any](), list[float]()
    while waiting:
        a, b, left, right = waiting.pop()
        inner = [function(a + (b - a) * share) for share in _POINTS[[1, 2, 3, 5, 6]].tolist()]
        samples = np.array([left, *inner[:3], right, *inner[3:]])
        peak, rises = np.maximum(peak, np.abs(samples).max(axis=0)), (samples - left).reshape(7, -1)
        allowed = max(rtol, 1e-14) * (peak.ravel() + 1e-10 * peak.max())
        if (np.abs(_CHECK @ rises[:5] - rises[5:]) <= allowed).all():
            first, last = (_SLOPES @ rises[:5]).reshape(2, *left.shape) / (b - a)
            times += [a, b]
            values += [(left, first, left), (right, last, inner[1])]
        elif b - a > 2e-15 * max(abs(start), abs(end)):
            middle = a + (b - a) * 0.5
            waiting += [(middle, b, inner[1], right), (a, middle, left, inner[1])]
        else:
            times += [a, b, b]
            values += [(value, 0 * value, value) for value in (left, left, right)]
            jumps.append(b)
        memory.require(6 * len(times) * left.nbytes, f"following {name}", "use a looser rtol")
        if len(times) > 2 * most:
            raise ValueError(
                f"{name}: changes too often between t = {start:g} and {end:g} to be followed within rtol; "
                "it must give the same value whenever it is called with the same time"
            )
    return Nodes(np.array(times), np.arange(len(times)), np.array(values)), jumps


@dataclass(frozen=True, eq=False)
class Past:
    """The end of a run: its packed `states`, and as much before them as its delays can read."""

    states: Nodes
    #: The names of the states, and the resting values from which they count, with a row for each.
    names: tuple[str, ...]
    rest: Array
    #: The breakpoints that may still arrive, with a row for each.
    breaks: Array
    #: The input, if a delayed coupling carries it.
    inputs: Nodes | None = None
    #: The network that made the run, or else what it sent. That is worked out only if it is needed.
    sender: Network | Sent | None = None

    @classmethod
    def of(cls, net: Network, states: Nodes, breaks: Any = (), inputs: Nodes | None = None) -> "Past":
        """The past of `net` with these parts."""
        return cls(states, tuple(net.cell.states), net.rest_table, np.array(breaks).reshape(-1, 3), inputs)

    @classmethod
    def at(cls, net: Network, t: float, x: Array) -> "Past":
        """The packed state `x` at the time `t`, with nothing before it."""
        values = np.broadcast_to(x.copy(), (1, 3, *x.shape))
        return cls.of(net, Nodes(np.array([t]), np.zeros(1, int), values))

    @classmethod
    def following(
        cls,
        net: Network,
        function: Callable[[float], Array],
        read: Sequence[tuple[float, float]],
        rtol: float,
    ) -> tuple["Past", float]:
        """The packed states that `function` gives, and the time from which they are complete up to 0.

        The run reads only the stretches in `read`. A later run may read between them, so that is followed
        too, unless it takes long.
        """
        parts, since = [], read[0][0]
        if len(read) > 1:
            with contextlib.suppress(ValueError):
                parts = [fitted(function, since, 0.0, rtol, "history", _MOST_UNREAD_INTERVALS)]
        if not parts:
            parts, since = [fitted(function, *stretch, rtol, "history") for stretch in read], read[-1][0]
        breaks = [(t, 0, math.inf) for _, jumps in parts for t in jumps]
        return cls.of(net, Nodes.joined([nodes for nodes, _ in parts]), breaks), since

    @property
    def t(self) -> float:
        """The time at which the run ended."""
        return float(self.states.times[-1])

    @property
    def x(self) -> Array:
        """The packed state at that time."""
        return np.asarray(self.states.values[self.states.slots[-1], 0], float)

    def state_of(self, net: Network) -> Array:
        """`x` without any states of filters, and counted from the resting state of `net`."""
        count = len(net.rest)
        return np.asarray(self.x[:count] + (self.rest[:count] - net.rest_table))

    def for_network(self, net: Network) -> "Past":
        """The past counted from the resting state of `net`, whose cells must have the same states."""
        if self.names != tuple(net.cell.states):
            raise ValueError(
                f"history: the earlier run has the states {self.names} and this one has {net.cell.states}; "
                "use the same kind of cell, and the same distributed delays"
            )
        if not (shift := self.rest - net.rest_table).any():
            return self
        values = self.states.values[self.states.slots].astype(float)
        values[:, ::2] += shift
        return replace(
            self, states=Nodes(self.states.times, np.arange(len(values)), values), rest=net.rest_table
        )

    def _signals(self, net: Network, times: Array) -> dict[str, Array]:
        """What each coupling of `net` would send at these `times`, for some of the kept states and inputs."""

        def pick(nodes: Nodes, k: int) -> Array:
            slot = nodes.slots[-1 - k * len(nodes.slots) // len(_AGES)]
            return np.asarray(nodes.values[slot, 0], float)

        count, found = len(net.rest), np.empty((len(net.weights), len(times), net.size))
        for k, t in enumerate(times.tolist()):
            x = pick(self.states, k)[:count] + (self.rest[:count] - net.rest_table)
            u = pick(self.inputs, k)[0] if self.inputs else np.zeros(())
            with np.errstate(all="ignore"):
                sent = net.at(t).evaluate(net.cell.equation.sends, x, u)
            found[:, k] = [np.broadcast_to(signal, net.size) for signal in sent]
        return dict(zip(net.weights, found, strict=True))

    def _sent(self) -> Sent | None:
        if not isinstance(net := self.sender, Network):
            return net
        longest = max(_longest(delay, self.t) for delay in net.delays.values())
        times = self.t - _AGES * (min(longest, self.t) or self.t)
        return Sent(times, self._signals(net, times))

    def require_same_signals(self, net: Network, t_end: float) -> None:
        """Raise ``ValueError`` if the delays of `net` would deliver what the earlier run did not send.

        Only states are kept, so the run to `t_end` applies its own activation to them.
        """
        if not net.delays or self.sender is net or not (sent := self._sent()):
            return
        for name, delay in net.delays.items():
            moments = np.linspace(self.t, t_end, 200).tolist() if callable(delay) else [self.t]
            earliest = min(t - _longest(delay, t) for t in moments)
            if earliest >= self.t or name not in sent.signals or not net.weights[name].values.any():
                continue
            count = max(1, np.count_nonzero(sent.times > earliest))
            theirs, ours = sent.signals[name][:count], self._signals(net, sent.times[:count])[name]
            rounding = 1e-9 * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            if not np.allclose(ours, theirs, 1e-9, rounding, equal_nan=True):
                raise ValueError(
                    f"history: what the earlier run sent through {name} is still on its way, and this "
                    "network would have sent something else; keep the activation and its parameters, or "
                    f"give the change as a value that varies, such as Frames([0, {self.t:g}], [old, new])"
                )

    def rearranged(self, change: Callable[[Array], Array]) -> "Past":
        """The past with `change` applied to each array whose last axis is that of the cells."""
        states = self.states._replace(values=change(self.states.values))
        inputs = self.inputs and self.inputs._replace(values=change(self.inputs.values))
        rest = change(self.rest) if self.rest.shape[-1] > 1 else self.rest
        if sent := self._sent():
            sent = Sent(sent.times, {name: change(signals) for name, signals in sent.signals.items()})
        return replace(self, states=states, rest=rest, inputs=inputs, sender=sent)

    def arrays(self) -> dict[str, Array]:
        """What a result file stores."""
        found = {"past_names": np.array(self.names), "past_rest": self.rest, "past_breaks": self.breaks}
        for name, nodes in (("states", self.states), ("inputs", self.inputs)):
            if nodes:
                found |= {f"past_{name}": nodes.values[nodes.slots], f"past_{name}_t": nodes.times}
        if sent := self._sent():
            found |= {f"past_sent_{name}": signals for name, signals in sent.signals.items()}
            found["past_sending_t"] = sent.times
        return found

    @classmethod
    def take(cls, stored: dict[str, Any]) -> "Past":
        """The past whose `arrays` are among those `stored`, from which they are removed."""

        def nodes(name: str) -> Nodes:
            times, values = stored.pop(f"past_{name}_t"), stored.pop(f"past_{name}")
            if times.ndim != 1 or not times.size or values.ndim != 4 or values.shape[:2] != (len(times), 3):
                raise ValueError(f"its past {name} have the shape {values.shape}, for {times.size} times")
            return Nodes(times, np.arange(len(times)), values)

        names, inputs = tuple(stored.pop("past_names").tolist()), "past_inputs" in stored
        rest, breaks = stored.pop("past_rest"), stored.pop("past_breaks").reshape(-1, 3)
        keys = [key for key in stored if key.startswith("past_sent_")]
        signals = {key.removeprefix("past_sent_"): stored.pop(key) for key in keys}
        sent = Sent(stored.pop("past_sending_t"), signals) if signals else None
        return cls(nodes("states"), names, rest, breaks, nodes("inputs") if inputs else None, sent)


def _longest(delay: Any, t: float) -> float:
    """The longest value of `delay` at `t`. A distributed one reads its own filters, and counts as zero."""
    return 0.0 if isinstance(delay, Distribution) else float(np.max(delay(t) if callable(delay) else delay))
