"""Serves an explorer as a web page through Voilà, to this user on this computer only.

Each visit starts a kernel, which reads the study from a private folder. The page cannot send code to it.
By default Voilà has no token, answers to any host name, serves pictures from its folder, and runs a file
``voila.py`` in the current folder. `_settings` turns each of these off.
"""

import html
import json
import os
import pickle
import secrets
import signal
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnnsim.interactive.explore import explore
from cnnsim.io.atomic import temporary_prefix
from cnnsim.study.study import Study

if TYPE_CHECKING:
    from cnnsim.interactive.widget import Explorer

# Voilà takes the page's title from this name.
_NOTEBOOK = "cnnsim explorer.ipynb"
# The path of a socket may have about 100 bytes.
_LONGEST_FOLDER = 90
_STUDY_VARIABLE = "CNNSIM_EXPLORED"
# No other page may frame this one, and it loads nothing from the internet.
_POLICY = "frame-ancestors 'none'; default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


def resume() -> "Explorer":
    """Called in the kernel: load the study that `serve` saved, and return its explorer."""
    study, folder = pickle.loads(Path(os.environ[_STUDY_VARIABLE]).read_bytes())
    os.chdir(folder)
    return explore(study.network, study.input, study.x0, t_end=study.t_end)


def serve(study: Study, port: int | None, browser: bool, announce: Callable[[str], None]) -> None:
    """Run the server until Ctrl-C, and call `announce` with its address. The process should then exit."""
    with tempfile.TemporaryDirectory(prefix=temporary_prefix(Path(tempfile.gettempdir()))) as name:
        folder = Path(name)
        _prepare(folder, study)
        # Ignore the user's Jupyter configuration, which could open the server to others or drop the token.
        os.environ.update(JUPYTER_NO_CONFIG="1", JUPYTER_PATH=name)
        # Jupyter leaves its own temporary folders behind.
        tempfile.tempdir = name
        from jupyter_core.utils import run_sync
        from tornado.ioloop import IOLoop
        from traitlets.config import Config
        from voila.app import Voila

        class Server(Voila):  # type: ignore[misc]
            def launch_browser(self) -> None:
                """Voilà calls this once it has a port. Its own version would leave out the token."""
                address = f"{self.connection_url}?token={self.token}"
                loop: Any = IOLoop.current()
                for ending in ("SIGINT", "SIGTERM", "SIGHUP"):
                    if (number := getattr(signal, ending, None)) and signal.getsignal(
                        number
                    ) != signal.SIG_IGN:
                        signal.signal(number, lambda *_: loop.asyncio_loop.call_soon_threadsafe(loop.stop))
                announce(address)
                if browser:
                    _open(address, folder)

            def stop(self) -> None:
                """A kernel has nothing to save, so do not wait for its work to end."""
                run_sync(self.kernel_manager.shutdown_all)(now=True)

        server = Server(config=Config(_settings(folder, port)))
        server.initialize([])
        server.start()


def _open(address: str, folder: Path) -> None:
    """Open a browser through a private file, since all users can read a process's arguments."""
    link = folder / "open.html"
    link.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">', encoding="utf-8")
    threading.Thread(target=webbrowser.open, args=(link.as_uri(),), daemon=True).start()


def _settings(folder: Path, port: int | None) -> dict[str, Any]:
    # If a kernel dies, the page says so. A new one would not have its widgets.
    kernels: dict[str, Any] = {"autorestart": False}
    if os.name == "posix" and len(bytes(folder)) <= _LONGEST_FOLDER:
        # Other users of the computer can listen to a kernel's TCP ports, but not to sockets in this folder.
        kernels |= {"transport": "ipc", "ip": str(folder / "kernel")}
    return {
        "Voila": {
            "ip": "127.0.0.1",
            "port": 8888 if port is None else port,
            "port_retries": 50 if port is None else 0,
            "token": secrets.token_hex(24),
            # A browser sends its login cookie to every port of 127.0.0.1, but only under this path.
            "base_url": f"/{secrets.token_hex(8)}/",
            "tornado_settings": {
                "allow_remote_access": False,
                "headers": {"Content-Security-Policy": _POLICY, "Referrer-Policy": "same-origin"},
                "ws_ping_interval": 0,
                "log_function": lambda request: None,
            },
            "config_file_paths": [str(folder / "page")],
            "notebook_path": str(folder / "page" / _NOTEBOOK),
            "log_level": "ERROR",
        },
        "VoilaConfiguration": {
            "template": "cnnsim",
            "allow_template_override": "NO",
            "allow_theme_override": "NO",
            "file_allowlist": [],
            "show_tracebacks": True,
            "prelaunch_hook": _set_xsrf_cookie,
        },
        "MappingKernelManager": {"kernel_info_timeout": 600},
        "VoilaExecutor": {"startup_timeout": 600},
        "KernelManager": kernels,
    }


def _set_xsrf_cookie(request: Any, **_: Any) -> None:
    """Without this cookie, the server refuses a closing page's request to end its kernel."""
    _ = request.xsrf_token


def _prepare(folder: Path, study: Study) -> None:
    kernel = {"display_name": "cnnsim", "language": "python"}
    launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    places = {"TMPDIR": folder, "IPYTHONDIR": folder, _STUDY_VARIABLE: folder / "study"}
    variables = {name: str(place) for name, place in places.items()} | {"MPLBACKEND": "Agg"}
    source = f"import {__name__}\nexplorer = {__name__}.resume()\nexplorer"
    cell: dict[str, Any] = {
        "cell_type": "code",
        "source": source,
        "execution_count": None,
        "outputs": [],
        "metadata": {},
    }
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {"kernelspec": kernel | {"name": "cnnsim"}}}
    files = {
        "kernels/cnnsim/kernel.json": json.dumps(kernel | {"argv": launch, "env": variables}),
        f"page/{_NOTEBOOK}": json.dumps(notebook | {"cells": [cell]}),
        "voila/templates/cnnsim/conf.json": json.dumps({"base_template": "lab"}),
        "voila/templates/cnnsim/index.html.j2": Path(__file__).with_name("page.html.j2").read_text("utf-8"),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    (folder / "study").write_bytes(pickle.dumps((study, Path.cwd())))
