"""The one door from Python into the compiled engine."""

from typing import Any

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.control import RUNNING, judge, propose
from cnnsim.backends.cpu.pipeline import accept, collect
from cnnsim.backends.cpu.sharing import assist, dismiss, lead
from cnnsim.jit.primitives import splice

# What to do, as flags that may be combined; they are done in this order.
PROPOSE, SWEEP, JUDGE, ACCEPT = 1, 2, 4, 8


@splice
def enter(
    tasks: int, plan_address: int, clock_address: int, thread: int, shift: int, repeat: int, real: Any
) -> None:
    """Thread 0 does `tasks`, `repeat` times or until the clock stops. The others help, with that patience."""
    plan, clock = p.plan_at(plan_address, 0), p.clock_at(clock_address, 0)
    if thread:
        assist(plan, thread, shift, repeat, real)
        return
    for _ in range(repeat):
        if tasks & PROPOSE:
            propose(plan, clock)
        if tasks & SWEEP:
            lead(plan, real)
            collect(plan)
        if tasks & JUDGE:
            judge(plan, clock)
            if clock.status != RUNNING:
                break
        if tasks & ACCEPT:
            accept(plan)
    dismiss(plan, shift)
