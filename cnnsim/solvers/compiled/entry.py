"""The one door from Python into the compiled engine."""

from typing import Any

from cnnsim.solvers.compiled import plan as p
from cnnsim.solvers.compiled.control import RUNNING, judge, propose
from cnnsim.solvers.compiled.memory_access import inline
from cnnsim.solvers.compiled.pipeline import accept, collect, sweep

# What to do, as flags that may be combined; they are done in this order.
PROPOSE, SWEEP, COLLECT, JUDGE, ACCEPT = 1, 2, 4, 8, 16
ALL_PHASES = -1


@inline
def enter(
    tasks: int, plan_address: int, clock_address: int, worker: int, phase: int, repeat: int, real: Any
) -> None:
    """Do `tasks` as one of the workers, `repeat` times or until the clock stops."""
    plan, clock = p.plan_at(plan_address, 0), p.clock_at(clock_address, 0)
    for _ in range(repeat):
        if tasks & PROPOSE:
            propose(plan, clock)
        if tasks & SWEEP:
            first, last = (0, plan.stages) if phase == ALL_PHASES else (phase, phase)
            together = 1 if plan.boundary == p.GRAPH else p.STAGES + 1
            for start in range(first, last + 1, together):
                sweep(plan, p.worker_at(plan.crew, worker), start, min(start + together - 1, last), real)
        if tasks & COLLECT:
            collect(plan)
        if tasks & JUDGE:
            judge(plan, clock)
            if clock.status != RUNNING:
                break
        if tasks & ACCEPT:
            accept(plan)
