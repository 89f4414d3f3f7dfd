"""Serves an explorer in a JupyterLab of its own, with no cell for the user to run.

The notebook is saved with a view of a widget as its output, and the kernel makes that widget as it starts.
Both are the same for every study, which reaches the kernel as a file in a folder that only its owner can read.
"""

import json
import os
import pickle
import secrets
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cnnsim.interactive.controls import ACTIVATIONS
from cnnsim.interactive.widget import Explorer
from cnnsim.io.study import Study

_WIDGET = "cnnsim-explorer"
_NOTEBOOK = "explore.ipynb"
_HANDOVER = "CNNSIM_EXPLORED"
_STARTUP = f"import cnnsim, {__name__}; explorer = {__name__}.resume()"
_ADVICE = (
    "`explorer.network` is the network on show, and `explorer.run` its transient. "
    "This notebook is deleted when `cnnsim explore` ends; files that its cells write are kept."
)


def explorer_of(study: Study) -> Explorer:
    """The widget that the notebook shows."""
    return Explorer(study.network, study.input, study.x0, study.t_end, ACTIVATIONS, _WIDGET)  # type: ignore[arg-type]


def resume() -> Explorer:
    """In the kernel: the explorer of the study that `serve` left, in the folder where it was called."""
    study, folder = pickle.loads(Path(os.environ[_HANDOVER]).read_bytes())
    os.chdir(folder)
    return explorer_of(study)


def serve(study: Study, port: int | None, browser: bool, announce: Callable[[str], None]) -> None:
    """Run the server until Ctrl-C, and tell `announce` its address. It takes over the process's environment."""
    with tempfile.TemporaryDirectory(prefix="cnnsim-explore-") as name:
        folder = Path(name)
        _prepare(folder, study)
        # Jupyter reads no configuration but this folder's, so none can widen the address or drop the token.
        os.environ.update(JUPYTER_NO_CONFIG="1", JUPYTER_PATH=name, JUPYTER_TOKEN=secrets.token_hex(24))
        os.environ.update({_HANDOVER: str(folder / "study"), "JUPYTERLAB_WORKSPACES_DIR": name})
        from jupyterlab.labapp import LabApp

        server: Any = LabApp.initialize_server(_arguments(folder, port, browser))
        if not server.http_server:
            raise OSError("JupyterLab did not start")
        server.contents_manager.notary.sign(
            server.contents_manager._read_notebook(folder / "lab" / _NOTEBOOK)
        )
        for ending in ("SIGINT", "SIGHUP"):
            if hasattr(signal, ending):
                signal.signal(getattr(signal, ending), signal.getsignal(signal.SIGTERM))
        announce(f"http://127.0.0.1:{server.port}/doc/tree/{_NOTEBOOK}?token={os.environ['JUPYTER_TOKEN']}")
        server.start()


def _arguments(folder: Path, port: int | None, browser: bool) -> list[str]:
    settings = {
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.port": 8888 if port is None else port,
        "ServerApp.port_retries": 50 if port is None else 0,
        "ServerApp.root_dir": folder / "lab",
        # Containers have no other user.
        "ServerApp.allow_root": True,
        "ServerApp.log_level": "ERROR",
        "ServerApp.open_browser": browser,
        "LabApp.open_browser": browser,
        "LabApp.default_url": f"/doc/tree/{_NOTEBOOK}",
        "MappingKernelManager.kernel_info_timeout": 600,
        # These three would reach out to the internet.
        "LabApp.news_url": None,
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.extension_manager": "readonly",
    }
    return [f"--{name}={value}" for name, value in settings.items()]


def _prepare(folder: Path, study: Study) -> None:
    kernel = {"display_name": "cnnsim", "language": "python"}
    launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "-c", _STARTUP]
    view = {"application/vnd.jupyter.widget-view+json": {"model_id": _WIDGET, "version_major": 2}}
    output = {"output_type": "display_data", "metadata": {}, "data": view}
    cells = [
        {"cell_type": "code", "source": "explorer", "execution_count": None, "outputs": [output]},
        {"cell_type": "markdown", "source": _ADVICE},
    ]
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {"kernelspec": kernel | {"name": "cnnsim"}}}
    files = {
        "kernels/cnnsim/kernel.json": kernel | {"argv": launch},
        f"lab/{_NOTEBOOK}": notebook | {"cells": [cell | {"metadata": {}} for cell in cells]},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
    (folder / "study").write_bytes(pickle.dumps((study, Path.cwd())))
