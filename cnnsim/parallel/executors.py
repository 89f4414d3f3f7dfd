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
#: The most items in one span.
LONGEST = 4096
_AHEAD = 4
# A span lasts this long for each core, and never less, so that one client and scheduler keep up with all.
_SECONDS_PER_CORE, _LEAST_SECONDS = 0.02, 0.2


class _SerialBlas:
    """Holds BLAS to one thread while any thread is inside. Its sums depend on the number of its threads."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> Any:
        # SciPy has a BLAS of its own, which is found only once it is loaded.
        import scipy.linalg  # noqa: F401

        return threadpoolctl.ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


serial_blas = _SerialBlas()


class _Parcel:
    """A function that is pickled once at most, lambdas and all, and unpickled only where it is called."""

    def __init__(self, function: Any, pickled: bytes = b"") -> None:
        self._function, self._pickled = function, pickled

    def __reduce__(self) -> tuple[Any, ...]:
        self._pickled = self._pickled or cloudpickle.dumps(self._function)
        return _Parcel, (None, self._pickled)

    def run(self, task: Any) -> Any:
        self._function = self._function or pickle.loads(self._pickled)
        with threads(1), serial_blas:
            return self._function(task)


class _Cluster:
    """Submits the tasks of one function to a Dask client."""

    def __init__(self, client: Any, function: Any) -> None:
        self._client, self._name, self._sent = client, f"cnnsim-{secrets.token_hex(8)}", 0
        self._seats: list[str] = []
        self._counted = -float("inf")
        # Scattered data would die with its worker, whereas the scheduler can run this task again.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            pickled = cloudpickle.dumps(function)
            self.parcel = client.submit(_Parcel, None, pickled, key=f"study-{self._name}")

    def cores(self) -> int:
        """Workers may come and go, so they are counted anew each second."""
        if time.monotonic() > self._counted + 1:
            self._seats = [name for name, n in self._client.nthreads().items() for _ in range(n)]
            self._counted = time.monotonic()
        return max(len(self._seats), 1)

    def submit(self, task: Any) -> Any:
        # Until a group has twice as many tasks as there are cores, Dask sends all to where the parcel is.
        cores, place = self.cores(), {}
        if self._seats and self._sent <= 2 * cores:
            place = {"workers": [self._seats[self._sent % cores]], "allow_other_workers": True}
        self._sent += 1
        return self._client.submit(_Parcel.run, self.parcel, task, key=(self._name, self._sent), **place)


def check(executor: Workers) -> None:
    """Refuse what cannot run tasks."""
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise ValueError(
            f"executor: expected a concurrent.futures executor or a distributed.Client, got {executor!r:.60}"
        )


def _run(
    function: Callable[[Task], Result],
    plan: Callable[[Callable[[], int]], Iterable[Task]],
    executor: Workers,
    large: bool,
) -> Generator[Result, None, None]:
    """`plan` makes the tasks as they are needed, and may ask how many cores there are."""
    check(executor)
    with contextlib.ExitStack() as stack:
        # threadpoolctl lets only the thread that first limited OpenBLAS change it, so this one goes first.
        stack.enter_context(serial_blas)
        if executor is None and (large or available_threads() == 1):
            yield from map(function, plan(lambda: 1))
            return
        if hasattr(executor, "nthreads"):
            cluster = _Cluster(executor, function)
            stack.callback(cluster.parcel.release)
            submit, cores = cluster.submit, cluster.cores
        else:
            workers: Any = executor or pool()
            submit = functools.partial(workers.submit, _Parcel.run, _Parcel(function))
            cores = functools.partial(getattr, workers, "_max_workers", available_threads())
        pending: collections.deque[Any] = collections.deque()
        if executor is None:
            stack.callback(lambda: futures.wait([future for future in pending if future.running()]))
        stack.callback(lambda: [getattr(future, "release", future.cancel)() for future in pending])
        for task in plan(cores):
            pending.append(submit(task))
            while len(pending) >= _AHEAD * cores():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_order(
    function: Callable[[Task], Result], tasks: Iterable[Task], executor: Workers
) -> Generator[Result, None, None]:
    """The results of `tasks`, with only a few for each core in memory at once."""
    return _run(function, lambda _: tasks, executor, large=False)


def _timed(function: Callable[[range], Result], span: range) -> tuple[range, Result, float]:
    start = time.perf_counter()
    return span, function(span), time.perf_counter() - start


def in_spans(
    function: Callable[[range], Result], items: range, executor: Workers, large: bool
) -> Generator[tuple[range, Result], None, None]:
    """Spans that cover `items` in order, each with its result. They are as long as the workers need.

    A span's length is a power of two that divides its start. A `large` item fills the cores by itself, so
    without an executor such items take turns in this thread.
    """
    pace = float("inf")

    def plan(cores: Callable[[], int]) -> Iterator[range]:
        start = items.start
        while start < items.stop:
            seconds = max(_LEAST_SECONDS, _SECONDS_PER_CORE * cores())
            # Spans shorten towards the end, so that all cores finish together.
            most = min(2 * seconds / pace, (items.stop - start) / (2 * cores()), LONGEST)
            length = min(1 << (max(int(most), 1).bit_length() - 1), start & -start or LONGEST)
            yield range(start, start + length)
            start += length

    with contextlib.closing(_run(functools.partial(_timed, function), plan, executor, large)) as results:
        for span, result, seconds in results:
            pace = max(seconds / len(span), 1e-9)
            yield span, result
