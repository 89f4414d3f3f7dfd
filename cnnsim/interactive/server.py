"""Starts a private JupyterLab that shows an explorer without the user running a cell.

The notebook is saved with a reference to a widget as its output, and the kernel creates that widget when it
starts. The kernel reads the study from a file in a private folder.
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

from cnnsim.interactive.explore import ACTIVATIONS
from cnnsim.interactive.widget import Explorer
from cnnsim.io.atomic import temporary_prefix
from cnnsim.study.study import Study

_WIDGET = "cnnsim-explorer"
_NOTEBOOK = "explore.ipynb"
# The path of a socket may have about 100 bytes.
_LONGEST_FOLDER = 90
_STUDY_VARIABLE = "CNNSIM_EXPLORED"
_STARTUP = f"import cnnsim, {__name__}; explorer = {__name__}.resume()"
_ADVICE = (
    "`explorer.network` is the displayed network, and `explorer.run` its transient. "
    "This notebook is deleted when `cnnsim explore` ends; files that its cells write are kept."
)


def explorer_of(study: Study) -> Explorer:
    """The widget that the notebook shows."""
    return Explorer(study.network, study.input, study.x0, study.t_end, ACTIVATIONS, _WIDGET)  # type: ignore[arg-type]


def resume() -> Explorer:
    """Called in the kernel: load the study that `serve` saved, and return its explorer."""
    study, folder = pickle.loads(Path(os.environ[_STUDY_VARIABLE]).read_bytes())
    os.chdir(folder)
    return explorer_of(study)


def serve(study: Study, port: int | None, browser: bool, announce: Callable[[str], None]) -> None:
    """Run the server until Ctrl-C, and call `announce` with its address. The process should then exit."""
    with tempfile.TemporaryDirectory(prefix=temporary_prefix(Path(tempfile.gettempdir()))) as name:
        folder = Path(name)
        _prepare(folder, study)
        # Ignore the user's Jupyter configuration, which could open the server to others or drop the token.
        os.environ.update(JUPYTER_NO_CONFIG="1", JUPYTER_PATH=name, JUPYTER_TOKEN=secrets.token_hex(24))
        os.environ.update({_STUDY_VARIABLE: str(folder / "study"), "JUPYTERLAB_WORKSPACES_DIR": name})
        # Jupyter leaves its own temporary folders behind.
        tempfile.tempdir = os.environ["TMPDIR"] = name
        import nbformat
        from jupyterlab.labapp import LabApp

        server = LabApp.initialize_server(_arguments(folder, port, browser))  # type: ignore[no-untyped-call]
        # JupyterLab shows a stored widget only in a notebook that it trusts.
        notebook = nbformat.read(folder / "lab" / _NOTEBOOK, 4)  # type: ignore[no-untyped-call]
        server.contents_manager.notary.sign(notebook)
        for ending in ("SIGINT", "SIGHUP"):
            if hasattr(signal, ending):
                signal.signal(getattr(signal, ending), signal.getsignal(signal.SIGTERM))
        # The port opens when the loop starts.
        address = (
            f"http://127.0.0.1:{server.port}/doc/tree/{_NOTEBOOK}?token={server.identity_provider.token}"
        )
        server.io_loop.add_callback(announce, address)
        server.start()


def _arguments(folder: Path, port: int | None, browser: bool) -> list[str]:
    settings = {
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.port": 8888 if port is None else port,
        "ServerApp.port_retries": 50 if port is None else 0,
        "ServerApp.root_dir": folder / "lab",
        # In a container, root is often the only user.
        "ServerApp.allow_root": True,
        "ServerApp.log_level": "ERROR",
        "ServerApp.open_browser": browser,
        "LabApp.open_browser": browser,
        "LabApp.default_url": f"/doc/tree/{_NOTEBOOK}",
        "MappingKernelManager.kernel_info_timeout": 600,
        "LabApp.log_level": "ERROR",
        # The default one would look up extensions on the internet.
        "LabApp.extension_manager": "readonly",
        "LabApp.app_settings_dir": folder,
    }
    if os.name == "posix" and len(bytes(folder)) <= _LONGEST_FOLDER:
        # Other users of the computer can listen to a kernel's TCP ports, but not to sockets in this folder.
        settings |= {"KernelManager.transport": "ipc", "KernelManager.ip": folder / "kernel"}
    return [f"--{name}={value}" for name, value in settings.items()]


def _prepare(folder: Path, study: Study) -> None:
    kernel = {"display_name": "cnnsim", "language": "python"}
    launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "-c", _STARTUP]
    view = {"application/vnd.jupyter.widget-view+json": {"model_id": _WIDGET, "version_major": 2}}
    output = {"output_type": "display_data", "metadata": {}, "data": view}
    cells: list[dict[str, Any]] = [
        {"cell_type": "code", "source": "explorer", "execution_count": None, "outputs": [output]},
        {"cell_type": "markdown", "source": _ADVICE},
    ]
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {"kernelspec": kernel | {"name": "cnnsim"}}}
    files = {
        "page_config.json": {"disabledExtensions": {"@jupyterlab/apputils-extension:announcements": True}},
        "kernels/cnnsim/kernel.json": kernel | {"argv": launch},
        f"lab/{_NOTEBOOK}": notebook | {"cells": [cell | {"metadata": {}} for cell in cells]},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
    (folder / "study").write_bytes(pickle.dumps((study, Path.cwd())))
