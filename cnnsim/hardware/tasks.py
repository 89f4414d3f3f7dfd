"""Runs independent tasks in order, on the cores at hand or on the user's executor."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

from cnnsim.solvers.compiled import crew

Task = TypeVar("Task")
Result = TypeVar("Result")
_AHEAD = 4


def _alone(function: Callable[[Task], Result], task: Task) -> Result:
    with crew.threads(1):
        return function(task)


def in_order(
    function: Callable[[Task], Result], tasks: Iterable[Task], executor: Executor | None, large: bool
) -> Iterator[Result]:
    """The results of `tasks`, with only a few in memory at once.

    A `large` task fills the cores by itself, so without an executor such tasks take turns in this thread.
    """
    if executor is None and (large or crew.available() == 1):
        yield from map(function, tasks)
        return
    with contextlib.ExitStack() as stack:
        pool = executor or stack.enter_context(ThreadPoolExecutor(crew.available()))
        room = _AHEAD * max(crew.available(), getattr(pool, "_max_workers", 1))
        pending: collections.deque[Future[Result]] = collections.deque()
        stack.callback(lambda: [future.cancel() for future in pending])
        for task in tasks:
            pending.append(pool.submit(functools.partial(_alone, function, task)))
            if len(pending) >= room:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
