"""The command, the notebooks, and the rules of the package as a whole."""

import ast
import graphlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import corral_nb as cn
from corral_nb.cli import main

from execute_notebook import execute
from helpers import ROOT

LAYERS = [
    "__main__", "cli", "__init__", "widgets", "checking", "improving", "ablating", "integrations", "study", "reporting",
    "results", "dialects", "agent", "models", "suites", "tools", "store",
]  # fmt: skip
OUTSIDE_THE_CORE = ["checking", "improving", "ablating", "integrations"]
PUBLIC_MODULES = {"plot": "reporting", "scorers": "suites", "designs": "tools"}
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def module_name(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@pytest.fixture(scope="module")
def modules():
    return {module_name(file): ast.parse(file.read_text()) for file in (ROOT / "corral_nb").rglob("*.py")}


def imports_of(tree, modules):
    """Wherever they stand: under TYPE_CHECKING and inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            yield from (
                name if (name := f"{node.module}.{each.name}") in modules else node.module for each in node.names
            )
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


@pytest.fixture(scope="module")
def graph(modules):
    return {name: set(imports_of(tree, modules)) & set(modules) for name, tree in modules.items()}


def edges_of(graph):
    return [(name.split("."), other.split(".")) for name, others in graph.items() for other in others]


def test_imports_form_no_circle(graph):
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_imports_point_down(graph):
    def layer(parts):
        """The helpers at the package's top are below all."""
        package = PUBLIC_MODULES.get(parts[1], parts[1]) if parts[1:] else "__init__"
        return LAYERS.index(package) if package in LAYERS else len(LAYERS)

    assert [(name, other) for name, other in edges_of(graph) if layer(other) < layer(name)] == []


def test_no_integration_imports_another(graph):
    inside = [(name, other) for name, other in edges_of(graph) if name[1:2] == other[1:2] == ["integrations"]]
    assert inside and [(name, other) for name, other in inside if name[2] != other[2]] == []


def test_the_core_runs_prints_plots_and_previews_alone():
    shutil.copytree(ROOT / "corral_nb", "corral_nb", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in OUTSIDE_THE_CORE:
        shutil.rmtree(Path("corral_nb", folder))
    code = """
import os, corral_nb as cn
from helpers import Scripted, call, make_study, make_suite

assert cn.__file__.startswith(os.getcwd())
study = make_study(Scripted(call("weigh", item="pear"), "42"), make_suite(4), levels=["minimal", "detailed"], path="s.db")
assert study.run().trials["score"].tolist() == [1] * 8
results = cn.load_results("s.db")
print(results)
cn.plot.curve(results).figure.savefig("curve.png")
preview = cn.preview(study.suite, level="detailed")
print(preview.text, cn.workbench(study).static_html())
"""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert "detailed" in done.stdout and "The scale reads whole grams." in done.stdout
    assert Path("curve.png").read_bytes()[1:4] == b"PNG"


def test_no_module_reads_anothers_private_names(modules):
    def private(name):
        return name.startswith("_") and not name.endswith("__") and name != "_"

    def defined(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                yield node.name
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                yield getattr(node, "attr", getattr(node, "id", ""))

    own = {name: set(filter(private, defined(tree))) for name, tree in modules.items()}
    ours = set().union(*own.values()) - {"_fields"}  # A named tuple's is public.
    for name, tree in modules.items():
        read = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        read |= {node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
        assert (read & ours) - own[name] == set(), name


def test_import_and_rendering_load_nothing_heavy_and_write_nothing():
    code = "import sys, corral_nb as cn; cn.tool(lambda x: 1, name='f').render('brief'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"litellm", "pandas", "matplotlib", "ipywidgets", "aiohttp", "numpy"} & set(loaded) == set()
    assert list(Path().iterdir()) == []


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
        ("lint bad.py instruments --ignore nonsense", 2, "nonsense"),
        ("lint instruments bad.py", 1, "bad.py:2: f:"),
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


def right_on_bfcl():
    suite = cn.load_suite("bfcl/live_multiple")
    right = {task.messages[-1]["content"]: suite.right_calls(task)[0] for task in suite.tasks}

    def reply(body):
        call = right[body["messages"][-1]["content"]]
        return {"tool_calls": [{"id": "1", "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}]}

    return reply


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_committed_executed_and_still_runs(path, llm, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")  # The kernel would inherit it, and show no plot.
    for recorded in path.parent.glob("*_recorded.db"):
        shutil.copy(recorded, tmp_path)
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells)
    cells[0].source += f"\nMODEL = cn.Model('endpoint/mock', api_base={llm.url!r})"
    if "mcp" in path.stem or "agent" in path.stem:  # Each trial starts a real server, or builds an agent.
        cells[0].source += "\nTASKS = 2"
    if "shortening" in path.stem:  # Nothing is cut unless some calls are right.
        llm.script = right_on_bfcl()
    execute(notebook, tmp_path)
    assert llm.requests and any("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)
