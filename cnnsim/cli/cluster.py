"""Connect to the Dask scheduler that ``--scheduler`` names, and turn its failures into short errors."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

from cnnsim.errors import SimulationError

_CONNECT_SECONDS = 3


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at `address`, or ``None`` if there is no address.

    Dask arrays that are computed in the block use that scheduler.
    """
    if address is None:
        yield None
        return
    try:
        import dask.config
        import distributed
    except ImportError:
        raise ValueError("--scheduler: needs Dask; install it with: pip install 'cnnsim[dask]'") from None
    if not address.strip():
        raise ValueError("--scheduler: expected an address such as tcp://HOST:8786, got none")
    connect: Any = distributed.Client
    try:
        client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"--scheduler: no Dask scheduler answers at {address} ({error}); start one with `dask scheduler`"
        ) from None
    with contextlib.ExitStack() as stack, client, dask.config.set(scheduler=client):
        # Dask's client logs a traceback when it is closed while it tries to reconnect.
        logger = logging.getLogger("distributed.client")
        stack.callback(setattr, logger, "disabled", logger.disabled)
        logger.disabled = True
        try:
            if not client.nthreads():
                print(f"cnnsim: waiting for a worker; start one with: dask worker {address}", file=sys.stderr)
            yield client
        except distributed.KilledWorker:
            raise SimulationError(
                "every worker that tried one of the tasks died; see the workers' logs, and give them more "
                "memory if they ran out of it"
            ) from None
        except Exception as error:
            # What Dask raises depends on which call it was in when the connection closed.
            lost = isinstance(error, CancelledError | distributed.comm.core.CommClosedError)
            if not lost and client.status == "running":
                raise
            raise SimulationError(
                f"lost the Dask scheduler at {address}; start it again, and repeat the command"
            ) from None
