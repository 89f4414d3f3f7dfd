"""``cnnsim explore``."""

import socket
from typing import TYPE_CHECKING, Annotated

import typer

from cnnsim.cli.options import takes_study
from cnnsim.cli.output import progress

if TYPE_CHECKING:
    from cnnsim.study.study import Study

_LIVE_CELLS = 128 * 128
# The photographer's face and camera.
_SAMPLE_WINDOW = (slice(120, 184), slice(220, 284))


@takes_study("t_end", sample=True)
def explore(
    study: "Study",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port (default: the first free from 8888).")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser.")] = True,
) -> None:
    """Move sliders over a network in JupyterLab, on this computer only."""
    from cnnsim.interactive.explore import require
    from cnnsim.io.images import sample_image, sample_path

    try:
        require("ipywidgets", "jupyterlab")
    except ImportError as error:
        raise ValueError(str(error)) from None
    from cnnsim.interactive import server

    if port:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise ValueError(f"--port {port} cannot be used ({error.strerror}); choose another") from None
    if sample_path().absolute() in study.files and study.network.shape == sample_image().shape:
        study = study.crop(_SAMPLE_WINDOW)
    if study.network.size > _LIVE_CELLS:
        print(
            f"With {study.network.size:,} cells the picture lags behind the sliders; --crop 64 keeps it live."
        )
    with progress("Compiling"):
        # Done here first, so that bad input is reported in the terminal and the kernel finds compiled code.
        server.explorer_of(study).close()
    server.serve(study, port, browser, lambda url: print(f"Open {url}\nPress Ctrl-C to stop.", flush=True))
