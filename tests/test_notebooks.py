"""The notebooks run as stored; their own assertions check the figures."""

from pathlib import Path

import nbformat
import pytest
from ipykernel.kernelspec import write_kernel_spec
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.extras
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_without_warnings_and_draws(path, tmp_path, monkeypatch, request):
    if "ngspice" in path.read_text(encoding="utf-8"):
        request.getfixturevalue("ngspice")
    if "spice.pdk(" in path.read_text(encoding="utf-8"):
        monkeypatch.setenv("PDK_ROOT", str(request.getfixturevalue("pdk_root")))
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "store it without outputs"

    write_kernel_spec(tmp_path / "kernels" / "current")
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, kernel_name="current", timeout=300).execute(cwd=tmp_path)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= 2
