"""Many decks at once."""

import collections
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.typing import ArrayLike

from cnnsim.parallel.executors import Workers, in_order
from cnnsim.solvers.results import Run
from cnnsim.spice.deck import TIMEOUT, Deck


def run_all(
    decks: Iterable[Deck],
    t_eval: ArrayLike | None = None,
    *,
    timeout: float | None = TIMEOUT,
    executor: Workers = None,
) -> list[Run]:
    """`Deck.run` of each deck, in order, with one ngspice on each core. The first failure raises.

    Parameters
    ----------
    executor
        A `concurrent.futures` executor or a ``dask.distributed.Client``; by default this machine's cores.
    """
    readers: collections.deque[Callable[[Any], Run]] = collections.deque()

    def jobs() -> Iterator[Any]:
        for deck in decks:
            if not isinstance(deck, Deck):
                raise ValueError(f"decks: expected what spice.netlist returns, got {deck!r:.60}")
            job, read = deck.job(t_eval, timeout)
            readers.append(read)
            yield job

    return [readers.popleft()(result) for result in in_order(operator.call, jobs(), executor)]
