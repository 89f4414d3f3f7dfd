"""Runs independent tasks in order: on the cores at hand, on the user's executor or on a Dask cluster."""

import collections
import contextlib
import functools
import pickle
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from typing import Any, TypeAlias, TypeVar

import cloudpickle
import threadpoolctl

from cnnsim.parallel.threads import available_threads, pool, threads

Task = TypeVar("Task")
Result = TypeVar("Result")
#: A `concurrent.futures` executor, a ``dask.distributed.Client``, or ``None`` for this machine's cores.
Workers: TypeAlias = Any
#: The most items in one span, which is a range of items that runs as one task.
MAX_SPAN = 4096
#: How many tasks may be submitted and unread, for each core.
_TASKS_PER_CORE = 4
# The target duration of a task grows with the number of cores, so that the scheduler is not the bottleneck.
_SECONDS_PER_CORE, _MIN_SECONDS = 0.02, 0.2


class _SerialBlas:
    """A context that limits BLAS to one thread, because its rounding depends on the number of threads."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> Any:
        # SciPy has its own BLAS, which threadpoolctl finds only after it is loaded.
        import scipy.linalg  # noqa: F401

        return threadpoolctl.ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


serial_blas = _SerialBlas()


class _PickledFunction:
    """Wraps a function so that cloudpickle pickles it at most once, and only a worker unpickles it."""

    def __init__(self, function: Any, pickled: bytes = b"") -> None:
        self._function, self._pickled = function, pickled

    def __reduce__(self) -> tuple[Any, ...]:
        self._pickled = self._pickled or cloudpickle.dumps(self._function)
        return _PickledFunction, (None, self._pickled)

    def run(self, task: Any) -> Any:
        self._function = self._function or pickle.loads(self._pickled)
        with threads(1), serial_blas:
            return self._function(task)


class _DaskSubmitter:
    """Submits the tasks of one function to a Dask client."""

    def __init__(self, client: Any, function: Any) -> None:
        self._client, self._name, self._submitted = client, f"cnnsim-{secrets.token_hex(8)}", 0
        self._worker_per_core: list[str] = []
        self._last_count = -float("inf")
        # Scattered data is lost if its worker dies, whereas the scheduler can run a task again.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            pickled = cloudpickle.dumps(function)
            self.function = client.submit(_PickledFunction, None, pickled, key=f"study-{self._name}")

    def cores(self) -> int:
        """The cluster's number of cores. It is read again each second, because workers can join and leave."""
        if time.monotonic() > self._last_count + 1:
            self._worker_per_core = [name for name, n in self._client.nthreads().items() for _ in range(n)]
            self._last_count = time.monotonic()
        return max(len(self._worker_per_core), 1)

    def submit(self, task: Any) -> Any:
        # Spread the first tasks by hand. Until a group has twice as many tasks as there are cores, Dask
        # sends them all to the worker that holds the function.
        cores, place = self.cores(), {}
        if self._worker_per_core and self._submitted <= 2 * cores:
            place = {"workers": [self._worker_per_core[self._submitted % cores]], "allow_other_workers": True}
        self._submitted += 1
        return self._client.submit(
            _PickledFunction.run, self.function, task, key=(self._name, self._submitted), **place
        )


def check_executor(executor: Workers) -> None:
    """Raise ``ValueError`` unless `executor` is an executor, a Dask client or ``None``."""
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise ValueError(
            f"executor: expected a concurrent.futures executor or a distributed.Client, got {executor!r:.60}"
        )


def _run(
    function: Callable[[Task], Result],
    make_tasks: Callable[[Callable[[], int]], Iterable[Task]],
    executor: Workers,
    large: bool,
) -> Generator[Result, None, None]:
    """Yield `function` of each task, in order. `make_tasks` gets a function that returns the core count."""
    check_executor(executor)
    with contextlib.ExitStack() as stack:
        # threadpoolctl lets only the thread that first limited OpenBLAS change it, so enter it here first.
        stack.enter_context(serial_blas)
        if executor is None and (large or available_threads() == 1):
            yield from map(function, make_tasks(lambda: 1))
            return
        if hasattr(executor, "nthreads"):
            cluster = _DaskSubmitter(executor, function)
            stack.callback(cluster.function.release)
            submit, cores = cluster.submit, cluster.cores
        else:
            workers: Any = executor or pool()
            submit = functools.partial(workers.submit, _PickledFunction.run, _PickledFunction(function))
            cores = functools.partial(getattr, workers, "_max_workers", available_threads())
        pending: collections.deque[Any] = collections.deque()
        if executor is None:
            stack.callback(lambda: futures.wait([future for future in pending if future.running()]))
        stack.callback(lambda: [getattr(future, "release", future.cancel)() for future in pending])
        for task in make_tasks(cores):
            pending.append(submit(task))
            while len(pending) >= _TASKS_PER_CORE * cores():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_order(
    function: Callable[[Task], Result], tasks: Iterable[Task], executor: Workers
) -> Generator[Result, None, None]:
    """Yield `function` of each task, in order. Only a few results for each core are in memory at once."""
    return _run(function, lambda _: tasks, executor, large=False)


def in_spans(
    function: Callable[[range], Result], items: range, executor: Workers, large: bool
) -> Generator[tuple[range, Result], None, None]:
    """Split `items` into consecutive ranges, and yield each range with `function` of it, in order.

    The lengths adapt to the measured time per item. Each is a power of two that divides the range's start.
    Set `large` if one item can use all cores: without an executor, the ranges then run in this thread.
    """
    seconds_per_item = float("inf")

    def make_tasks(cores: Callable[[], int]) -> Iterator[range]:
        start = items.start
        while start < items.stop:
            seconds = max(_MIN_SECONDS, _SECONDS_PER_CORE * cores())
            # Spans shorten towards the end, so that all cores finish together.
            most = min(2 * seconds / seconds_per_item, (items.stop - start) / (2 * cores()), MAX_SPAN)
            length = min(1 << (max(int(most), 1).bit_length() - 1), start & -start or MAX_SPAN)
            yield range(start, start + length)
            start += length

    def timed(span: range) -> tuple[range, Result, float]:
        start = time.perf_counter()
        return span, function(span), time.perf_counter() - start

    with contextlib.closing(_run(timed, make_tasks, executor, large)) as results:
        for span, result, seconds in results:
            seconds_per_item = max(seconds / len(span), 1e-9)
            yield span, result
