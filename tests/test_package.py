"""The command, the notebooks, and the rules of the package as a whole."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import corral_nb as cn
from corral_nb.cli import main

from execute_notebook import execute
from helpers import ROOT

LAYERS = ["cli", "widgets", "compat", "study", "analysis", "agent", "store", "suites", "tools"]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def test_imports_point_one_way():
    for file in (ROOT / "corral_nb").rglob("[!_]*.py"):
        layer = file.relative_to(ROOT / "corral_nb").parts[0].removesuffix(".py")
        above = LAYERS[: LAYERS.index(layer)] if layer in LAYERS else LAYERS
        modules = [node.module for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        assert [each for each in modules if each.startswith("corral_nb.") and each.split(".")[1] in above] == [], file


def test_import_and_rendering_load_nothing_heavy_and_write_nothing():
    code = "import sys, corral_nb as cn; cn.tool(lambda x: 1, name='f').render('brief'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"litellm", "pandas", "matplotlib", "ipywidgets", "aiohttp", "numpy"} & set(loaded) == set()
    assert list(Path().iterdir()) == []


def test_every_export_exists_and_is_documented():
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in cn.__all__ if not (getattr(cn, name) and re.search(rf"cn\.{name}\b", docs))] == []


def test_run_and_show(llm, capsys):
    options = (
        f"--model endpoint/mock --api-base {llm.url} --levels minimal,comprehensive --repeats 1 --tasks 8 --out s.db"
    )
    assert main(["run", "instruments", *options.split()]) == main(["show", "s.db", "--plot", "c.png"]) == 0
    assert len(llm.requests) == 16 and Path("c.png").read_bytes()[1:4] == b"PNG"
    assert "comprehensive" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("lint instruments", 0, "No findings"),
        ("lint bad.py", 1, "bad.py:2: f: [BRIEF] is never closed"),
        ("show bad.py", 2, "no study file"),
        ("run instruments --model local --levels loud", 2, "Choose from: minimal"),
    ],
)
def test_exit_status_and_message(command, status, words, capsys):
    Path("bad.py").write_text('def f():\n    """[BRIEF] Open."""')
    assert main(command.split()) == status
    assert words in "".join(capsys.readouterr())


def test_lab_copies_the_bundle_but_never_over_an_edit(monkeypatch):
    started = []
    monkeypatch.setattr("jupyterlab.labapp.main", started.append)
    main(["lab"])
    Path("tasks/instruments.py").write_text("mine")
    main(["lab", "--no-browser"])
    assert Path("tasks/instruments.py").read_text() == "mine" and Path("notebooks/01_quickstart.ipynb").is_file()
    assert "01_quickstart" in started[1][0] and started[1][-1] == "--no-browser"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_committed_executed_and_still_runs(path, llm, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")  # The kernel would inherit it, and show no plot.
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells)
    cells[0].source += f"\nMODEL = cn.Model('endpoint/mock', api_base={llm.url!r})"
    execute(notebook, tmp_path)
    assert llm.requests and any("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)
