import http.client
import json
import os
import signal
import socket
import sys
import time
import urllib.parse

import browser
import numpy as np
import psutil
import pytest

from cnnsim.cli import main
from cnnsim.interactive import server

CARELESS = {"Voila": {"ip": "127.0.0.2", "token": ""}, "IdentityProvider": {"token": ""}}
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
# Opens the kernel's socket as the page does, and resolves once the kernel answers a later, harmless request.
ASK_TO_RUN = """([url, code]) => new Promise(resolve => {
    const socket = new WebSocket(url);
    const send = (msg_type, content) => socket.send(JSON.stringify({
        header: {msg_id: msg_type, msg_type, session: "test", username: "", version: "5.3"},
        parent_header: {}, metadata: {}, channel: "shell", content,
    }));
    socket.onopen = () => { send("execute_request", {code, silent: false}); send("comm_info_request", {}); };
    socket.onmessage = ({data}) => data.includes("comm_info_reply") && resolve(socket.close());
})"""


def status(address, path, **headers):
    """The HTTP status of `path` on the server that has this `address`."""
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(address).netloc, timeout=browser.PATIENCE)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as reply:
        connection.close()
        return reply.status


def wait_until(condition):
    end = time.monotonic() + browser.PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


@pytest.mark.skipif(os.name != "posix", reason="sends Ctrl-C as a signal")
def test_the_page_is_private_has_no_notebook_and_cleans_up(chromium, tmp_path, tmp_path_factory):
    scratch, name = tmp_path_factory.mktemp("t"), 'it\'s "a"); {file}.npy'
    np.save(tmp_path / name, np.ones(5))
    (tmp_path / "voila.json").write_text(json.dumps(CARELESS))
    (tmp_path / "voila.py").write_text("open('ran', 'w')")
    # This stands in for the user's browser, and records what other users could see of its arguments.
    (tmp_path / "opener").write_text('#!/bin/sh\necho "$@" > opening; mv opening opened')
    (tmp_path / "opener").chmod(0o700)
    places = {"JUPYTER_CONFIG_DIR": tmp_path, "TMPDIR": scratch, "BROWSER": tmp_path / "opener"}
    # With PYTHONSAFEPATH, `python -m cnnsim` leaves the current folder off the path, as `cnnsim` does.
    options = {"cwd": tmp_path, "env": os.environ | places | {"JUPYTER_TOKEN": "", "PYTHONSAFEPATH": "1"}}
    with browser.served(name, "--decay", "0.25", browser=True, **options) as (process, address):
        _, host, base, token, _ = urllib.parse.urlsplit(address)
        parent = psutil.Process(process.pid)
        wait_until((tmp_path / "opened").exists)
        link = (tmp_path / "opened").read_text().strip()
        assert token.removeprefix("token=") not in link
        assert status(address, "/") == 404
        assert status(address, base) == status(address, f"{base}?token=wrong") == 302
        assert status(address, f"{base}?{token}", Host="elsewhere.invalid") == 403
        assert status(address, f"{base}voila/files/cnnsim%20explorer.ipynb?{token}") == 403
        assert status(address, f"{base}api/contents?{token}") == 302

        with browser.visiting(chromium, link) as page:
            assert page.title() == "cnnsim explorer"
            assert browser.User(page).field("control-decay").input_value() == "0.25"
            assert page.locator(".lm-MenuBar, .cm-editor").count() == 0
            kernel = json.loads(page.locator("#jupyter-config-data").text_content())["kernelId"]
            channels = f"{base}api/kernels/{kernel}/channels"
            (login,) = (cookie for cookie in page.context.cookies() if cookie["name"] != "_xsrf")
            assert login["path"] == base
            cookie = f"{login['name']}={login['value']}"
            assert status(address, channels, **HANDSHAKE) == 403
            assert status(address, channels, **HANDSHAKE, Cookie=cookie, Origin="http://127.0.0.1:1") == 403
            assert status(address, channels, **HANDSHAKE, Cookie=cookie, Origin=f"http://{host}") == 101
            page.evaluate(ASK_TO_RUN, [f"ws://{host}{channels}", "open('ran', 'w')"])

            family = [parent, *parent.children(recursive=True)]
            listening = [c.laddr for p in family for c in p.net_connections() if c.status == "LISTEN"]
            assert f"{listening[0].ip}:{listening[0].port}" == host
            assert {end.ip for end in listening} == {"127.0.0.1"}

            (first,) = parent.children()
            page.reload()
            page.locator(".cnnsim-explorer").wait_for()
            wait_until(lambda: not first.is_running())
            family += parent.children(recursive=True)
            assert page.locator("#cnnsim-stopped").is_hidden()
            process.send_signal(signal.SIGINT)
            page.locator("#cnnsim-stopped").wait_for()
            assert process.wait(browser.PATIENCE) == 0
    assert not (tmp_path / "ran").exists()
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


def test_without_voila_the_error_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "voila", None)
    assert main(["explore"]) == 2
    assert "notebooks" in capsys.readouterr().err
