"""The rules of a run with delays: where each stage reads the past, and where a step must end.

As in `step_control`, these functions run as they are in Python, and Numba compiles them into the CPU back
end's own loop, where each table is a pointer.

The past is a list of *nodes*. Each has a time, the state and its slope, and the state halfway from the node
before. Two nodes share a time where the state or its slope jumps. A *breakpoint* is a time at which the
derivative of some *order* jumps, in the state or in the input; order 0 is the value itself. When it
*arrives* through a delay it causes another in the state, whose order is one higher.
"""

import math
from typing import Any, NamedTuple

from cnnsim.jit.primitives import shared

#: The entries of `Tables.counts`. Breakpoints above the `TOP_ORDER` are left to the error control.
NODES, MOST_NODES, BREAKS, MOST_BREAKS, LAGS, TOP_ORDER = range(6)
#: The entries of a breakpoint: its time, and its order in the state and in the input.
TIME, STATE, INPUT, BREAK_SIZE = range(4)
#: The entries of a lag: how many breakpoints have arrived, and whether it carries the state and the input;
#: the range of the states that it carries; and the node that it read last, from which the next is sought.
ARRIVED, CARRIES_STATE, CARRIES_INPUT, FIRST_STATE, END_STATE, LAST_READ, LAG_SIZE = range(7)
#: What to do after a sweep of a step that reads its own result.
DONE, REPEAT, GIVE_UP = range(3)

# A step longer than a delay reads its own result, and must be repeated. That pays only beyond a few delays.
_LEAST_OVERLAP, _REPEATS = 3.0, 8
#: A step reads at most this many past ones, so that a cell at rest cannot step over a spike that is due.
MOST_READ = 12
#: Times that differ by less than this share count as the same.
ROUNDING = 1e-14


class Tables(NamedTuple):
    """The flat tables of the past. A *lag* is one delay, whose breakpoints are followed."""

    counts: Any
    #: The time of each node.
    times: Any
    breaks: Any
    lags: Any
    #: One entry: a time at which a delay was negative or reached beyond the first node; otherwise infinite.
    fault: Any
    #: Whatever `delay_at` needs.
    delays: Any


def delay_at(past: Tables, lag: int, t: float) -> float:
    """The delay at the time `t`. A back end that compiles this module supplies its own version."""
    delay: float = past.delays(lag, t)
    return delay


@shared
def is_full(past: Tables) -> bool:
    """Whether the tables may be too small for one more step."""
    counts = past.counts
    return bool(counts[NODES] + 2 > counts[MOST_NODES] or counts[BREAKS] + 2 > counts[MOST_BREAKS])


@shared
def find(times: Any, count: int, t: float) -> int:
    """The last of `count` nodes that is not after `t`, or else the first."""
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        if times[middle] <= t:
            low = middle
        else:
            high = middle
    return low


@shared
def follow(times: Any, count: int, t: float, last: Any, entry: int) -> int:
    """`find`, by a walk from the node ``last[entry]``, which is then set to the result."""
    k: int = min(last[entry], count - 1)
    while k > 0 and times[k] > t:
        k -= 1
    while k + 1 < count and times[k + 1] <= t:
        k += 1
    last[entry] = k
    return k


@shared
def locate(times: Any, count: int, t: float, found: int) -> tuple[int, int, tuple[float, ...]]:
    """The nodes on either side of `t`, and the weights for `between`, given the node `found` for it.

    They give Hermite's cubic, plus a multiple of what it misses in the middle. The last step is extrapolated
    for up to its own length.
    """
    after = min(found + 1, count - 1)
    before = max(after - 1, 0)
    h = times[after] - times[before]
    s = min((t - times[before]) / h, 2.0) if h else 1.0
    rise, early, late = s * s * (3 - 2 * s), h * s * (1 - s) ** 2, h * s * s * (s - 1)
    lift = (4 * s * (1 - s)) ** 2
    return before, after, (rise - lift / 2, early - lift * h / 8, late + lift * h / 8, lift)


@shared
def between(start: float, first: float, end: float, last: float, middle: float, weights: Any) -> Any:
    """A value within a step, from its `start`, `middle` and `end`, and its `first` and `last` slopes."""
    rise, early, late, lift = weights
    return start + (rise * (end - start) + early * first + late * last + lift * (middle - start))


@shared
def interpolate(out: Any, start: Any, first: Any, end: Any, last: Any, middle: Any, n: int, w: Any) -> None:
    """`between` for `n` values."""
    for i in range(n):
        out[i] = between(start[i], first[i], end[i], last[i], middle[i], w)


@shared
def read_time(past: Tables, lag: int, t: float) -> float:
    """The time that a stage at `t` reads. At a breakpoint it lies on the side that the present step reads."""
    delay, arrived = delay_at(past, lag, t), past.lags[LAG_SIZE * lag + ARRIVED]
    # A step may pass an arrival by 1e-9 of its length.
    time, slack = t - max(delay, 0.0), 2e-9 * t
    low = past.breaks[BREAK_SIZE * (arrived - 1)] if arrived else -math.inf
    high = past.breaks[BREAK_SIZE * arrived] if arrived < past.counts[BREAKS] else math.inf
    if 0 < low - time <= slack:
        time = low
    if 0 <= time - high <= slack:
        time = high - (3e-16 * abs(high) + 1e-300)
    missing = past.lags[LAG_SIZE * lag + CARRIES_STATE] != 0 and time < past.times[0] - slack
    if missing or not -ROUNDING * t <= delay < math.inf:
        past.fault[0] = min(past.fault[0], t)
    return time


@shared
def add_break(past: Tables, t: float, state: float, input: float) -> None:
    """Record a breakpoint of these orders at the present time `t`."""
    breaks, at = past.breaks, BREAK_SIZE * past.counts[BREAKS]
    if at > 0 and t - breaks[at - BREAK_SIZE] <= ROUNDING * t:
        at -= BREAK_SIZE
        state, input = min(state, breaks[at + STATE]), min(input, breaks[at + INPUT])
    else:
        past.counts[BREAKS] += 1
        breaks[at] = t
    breaks[at + STATE], breaks[at + INPUT] = state, input


@shared
def _next_crossed(past: Tables, lag: int, end: float, last: float, side: int) -> int:
    """The next breakpoint on this `side` (1 or -1) if the time `last`, read at `end`, is past it; or -1."""
    k: int = past.lags[LAG_SIZE * lag + ARRIVED] + min(side, 0)
    if 0 <= k < past.counts[BREAKS]:
        time = past.breaks[BREAK_SIZE * k]
        if side * (last - time) > ROUNDING * (end + abs(time)):
            return k
    return -1


@shared
def _arrive(past: Tables, lag: int, t: float, end: float) -> float:
    """Count the breakpoints that arrive at the start of the step from `t` to `end`; return the lowest order.

    A delay that grows faster than the time passes them again, backwards.
    """
    first, last, order = t - delay_at(past, lag, t), end - delay_at(past, lag, end), math.inf
    for side in (1, -1):
        while True:
            k = _next_crossed(past, lag, end, side * max(side * first, side * last), side)
            time = past.breaks[BREAK_SIZE * max(k, 0)]
            if k < 0 or side * (time - first) > ROUNDING * (end + abs(time)):
                break
            past.lags[LAG_SIZE * lag + ARRIVED] += side
            for kind in (STATE, INPUT):
                if past.lags[LAG_SIZE * lag + kind]:
                    order = min(order, past.breaks[BREAK_SIZE * k + kind] + 1)
    return order


@shared
def _next_arrival(past: Tables, lag: int, t: float, end: float) -> float:
    """When the next breakpoint arrives, or `end` if that is earlier. Secants alternate with bisections."""
    last = end - delay_at(past, lag, end)
    k, side = _next_crossed(past, lag, end, last, 1), 1
    if k < 0:
        k, side = _next_crossed(past, lag, end, last, -1), -1
    if k < 0:
        return end
    time, low, high = past.breaks[BREAK_SIZE * k], t, end
    below, above = side * (t - delay_at(past, lag, t) - time), side * (last - time)
    if not below < -ROUNDING * (end + abs(time)):
        return end
    for attempt in range(200):
        guess = low + (high - low) * (below / (below - above) if attempt % 4 < 3 else 0.5)
        miss = side * (guess - delay_at(past, lag, guess) - time)
        if abs(miss) <= ROUNDING / 4 * (guess + abs(time)):
            return float(guess)
        if miss < 0:
            low, below = guess, miss
        else:
            high, above = guess, miss
        if not high - low > ROUNDING / 4 * high:
            break
    return high


@shared
def longest_step(past: Tables, control: Any, longest: float) -> float:
    """The limit on the next step. If the rate jumps now, ``control.end`` is set to the present instead."""
    t, count, shortest = control.t, past.counts[NODES], math.inf
    h = min(control.h, control.max_step, control.end - t, longest)
    for lag in range(past.counts[LAGS]):
        if past.lags[LAG_SIZE * lag + CARRIES_STATE]:
            delay = delay_at(past, lag, t)
            k = follow(past.times, count, t - delay, past.lags, LAG_SIZE * lag + LAST_READ) + 1 + MOST_READ
            read = h + delay - delay_at(past, lag, t + h)
            if k < count and read > past.times[k] - (t - delay):
                h = min(h, max((past.times[k] - (t - delay)) * max(h / read, 1.0), 1e-9 * t))
            shortest = min(shortest, delay, delay_at(past, lag, t + h))
    if shortest < h < _LEAST_OVERLAP * shortest:
        h = shortest
    end, order = t + h, math.inf
    for lag in range(past.counts[LAGS]):
        order = min(order, _arrive(past, lag, t, end))
    if order <= past.counts[TOP_ORDER]:
        add_break(past, t, order, math.inf)
    if order <= 1:
        control.end = t
    for lag in range(past.counts[LAGS]):
        end = _next_arrival(past, lag, t, end)
    return float(end - t if end < t + h else h)


@shared
def overlaps(t: float, h: float, latest: float) -> bool:
    """Whether the step of `h` from `t` reads its own result, if it reads up to the time `latest`."""
    return latest - t > 1e-8 * h + ROUNDING * t


@shared
def largest_change(new: Any, old: Any, start: Any, n: int, floor: float, cap: float) -> float:
    """How far a repeat has moved `n` values at the end of a step from `start`, over their `error_scale`."""
    change = 0.0
    for i in range(n):
        share = abs(new[i] - old[i]) / (abs(new[i]) + min(abs(start[i]), cap) + floor + 1e-290)
        change = max(change, share) if share < math.inf else math.inf
    return change


@shared
def judge_repeat(control: Any, repeats: int, change: float, before: float, epsilon: float) -> int:
    """What to do when the last of so many `repeats` made this `change`, and the one `before` that one."""
    if change <= max(control.rtol / 30, 2 * epsilon):
        return DONE
    return REPEAT if change < before and repeats < _REPEATS else GIVE_UP
