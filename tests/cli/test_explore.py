import json
import os
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import psutil
import pytest
from jupyter_client import BlockingKernelClient

from cnnsim.cli import main
from cnnsim.interactive import server

CARELESS = {"ServerApp": {"ip": "127.0.0.2"}, "IdentityProvider": {"token": ""}}


def ask(url, body=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return json.load(reply)


@pytest.mark.skipif(os.name != "posix", reason="sends Ctrl-C as a signal")
@pytest.mark.extras
def test_the_server_is_private_shows_the_study_and_cleans_up(tmp_path, tmp_path_factory):
    scratch, name = tmp_path_factory.mktemp("t"), 'it\'s "a"); {file}.npy'
    np.save(tmp_path / name, np.ones(5))
    (tmp_path / "jupyter_server_config.json").write_text(json.dumps(CARELESS))
    places = {"JUPYTER_CONFIG_DIR": tmp_path, "JUPYTER_RUNTIME_DIR": tmp_path, "TMPDIR": scratch}
    command = [sys.executable, "-m", "cnnsim", "explore", name, "--decay", "0.25", "--no-browser"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        command += ["--port", str(free.getsockname()[1])]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=os.environ | places | {"JUPYTER_TOKEN": ""},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            page, token = process.stdout.readline().split()[1].split("?")
            api = page.split("/doc/")[0] + "/api"
            notebook = ask(f"{api}/contents/explore.ipynb?{token}")["content"]
            with pytest.raises(urllib.error.HTTPError, match="403"):
                ask(f"{api}/contents")
            started = ask(f"{api}/kernels?{token}", {"name": notebook["metadata"]["kernelspec"]["name"]})
            client = BlockingKernelClient(connection_file=str(tmp_path / f"kernel-{started['id']}.json"))
            client.load_connection_file()
            # On a busy machine the kernel misses the first heartbeat, and the client would give up.
            client.start_channels(hb=False)
            client.wait_for_ready(120)
            asked = {"found": "[explorer.model_id, explorer.network.cell.decay]"}
            reply = client.execute("", user_expressions=asked, reply=True, timeout=60)
            client.stop_channels()
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
            addresses = {c.laddr.ip for member in family for c in member.net_connections()}
        finally:
            process.send_signal(signal.SIGINT)
    (view,) = notebook["cells"][0]["outputs"][0]["data"].values()
    assert reply["content"]["user_expressions"]["found"]["data"]["text/plain"] == str(
        [view["model_id"], 0.25]
    )
    assert notebook["cells"][0]["metadata"]["trusted"]
    assert addresses == {"127.0.0.1"}
    assert process.returncode == 0
    assert list(scratch.iterdir()) == []
    assert not any(member.is_running() for member in family)


def test_without_a_file_it_shows_a_part_of_the_sample(monkeypatch):
    served = []
    monkeypatch.setattr(server, "serve", lambda study, port, browser, _: served.append((study, browser)))
    assert main(["explore"]) == 0
    assert [(study.network.shape, browser) for study, browser in served] == [((64, 64), True)]


def test_a_busy_port_is_refused(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["explore", "--no-browser", "--port", str(taken.getsockname()[1])]) == 2
    assert "choose another" in capsys.readouterr().err


def test_without_jupyter_the_error_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    assert main(["explore"]) == 2
    assert "notebooks" in capsys.readouterr().err
