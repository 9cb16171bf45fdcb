"""The manual's walkthroughs run, with a scripted model in place of the real ones, and its API reference is whole."""

import importlib
import inspect
import json
import re
import shutil
import sys
from datetime import datetime
from pathlib import Path

import nbformat
import pytest

import corral_nb as cn
from corral_nb.cli import main
from corral_nb.tools.prose import sentences

from helpers import ROOT

CODES = {"Germany": "DE", "Japan": "JP", "Mexico": "MX", "Spain": "ES"}


def native_call(name, /, **arguments):
    return {"tool_calls": [{"id": "1", "function": {"name": name, "arguments": json.dumps(arguments)}}]}


def run_page(page, model, swaps=None):
    """Run a page's code from top to bottom, and give the names that it defines."""
    names, text = {"scripted": model}, (ROOT / "docs" / page).read_text()
    for old, new in (swaps or {}).items():
        text = text.replace(old, new)
    for example in re.findall(r"(?s)```python\n(.*?)```", text):
        if file := re.match(r"# (\w+\.py)\n", example):
            Path(file[1]).write_text(example)
        else:
            exec(re.sub(r'"(local|openai)/[^"]*"', "scripted, price=(0, 0), reuse=True", example), names)
    return names


def tutorial_model(request):
    prompt, documentation = request["messages"][-1]["content"], json.dumps(request["tools"])
    if country := re.search(r"parcel 7 to (\w+)", prompt):
        code = CODES.get(country[1], country[1][:2].upper())
        return native_call("ship", parcel=7, country=code if "ISO" in documentation else country[1])
    room, day = re.fullmatch(r"Book room (\d+) for (.*)\.", prompt).groups()
    if "DD.MM.YYYY" in documentation:
        day = f"{datetime.strptime(day, '%B %d, %Y'):%d.%m.%Y}"
    return native_call("book", room=int(room), day=day)


@pytest.mark.parametrize("page", ["tutorial.md", "../README.md"])
def test_the_first_example_leads_to_a_shorter_docstring_that_keeps_the_fact_and_the_warning(page):
    names = run_page(page, tutorial_model)
    assert [rung.score for rung in names["found"].ladder.rungs] == [0, 1, 1, 1, 1, 1]
    shortened = Path("rooms.py").read_text()
    assert "DD.MM.YYYY" in shortened and "Never book" in shortened and "whiteboard" not in shortened
    if page == "tutorial.md":
        assert list(names["results"].summary()["score"]) == [0, 1, 1]


def test_the_tutorials_table_is_what_the_real_model_gave_in_the_quickstart():
    cells = nbformat.read(ROOT / "notebooks/01_quickstart.ipynb", 4).cells
    outputs = [output.get("data", {}).get("text/plain", "") for cell in cells for output in cell.get("outputs", [])]
    table = re.search(r"(?s)\n(Level +Score.*?)\n```", (ROOT / "docs/tutorial.md").read_text())[1]
    assert any(table in output for output in outputs)


def git_model(request):
    """It drafts prompts that spell out their call. It gets a date right only if it reads which forms are taken."""
    prompt = request["messages"][-1]["content"]
    if "tools" not in request:
        tool, names = re.search(r"## (\w+)", prompt)[1], re.search(r"right values for (.*)\.$", prompt)[1].split(", ")
        special = {"files": ["a"], "context_lines": 1, "max_count": 1}
        calls = [{name: special.get(name, f"v{len(prompt)}x{n}") for name in names} for n in range(5)]
        return "\n".join(json.dumps({"prompt": f"{tool} {json.dumps(given)}", "arguments": given}) for given in calls)
    name, _, arguments = prompt.partition(" ")
    (tool,) = (tool["function"] for tool in request["tools"] if tool["function"]["name"] == name)
    dates = [node for argument, node in tool["parameters"]["properties"].items() if "timestamp" in argument]
    is_told = all("ISO 8601" in node.get("description", "") for node in dates)
    return native_call(name, **json.loads(arguments)) if is_told else "I cannot."


def test_the_mcp_walkthrough_ends_with_a_real_server_that_sends_the_tested_text(capsys):
    shutil.copytree(Path(importlib.util.find_spec("mcp_server_git").origin).parent, "mcp_server_git")
    source = Path("mcp_server_git/server.py")
    of_the_copy = {'["mcp-server-git"]': repr([sys.executable, "-B", "-m", "mcp_server_git"])}
    names = run_page("study-mcp-server.md", git_model, {**of_the_copy, "count=120": "count=60"})
    assert names["found"].decision == "adopt"
    confirm = re.search(r"```sh\ncorral-nb (check .*)", (ROOT / "docs/study-mcp-server.md").read_text())[1].split()
    assert main(confirm) == 2 and "Start timestamp for filtering" in capsys.readouterr().err

    for tool in names["suite"].tools:
        kept = {sentence.text for sentence in sentences(tool, names["found"].variant)}
        for cut in {sentence.text for sentence in sentences(tool)} - kept:
            source.write_text(re.sub(f"{re.escape(cut)} ?", "", source.read_text()))
    assert "ISO 8601" in source.read_text()
    assert main(confirm) == 0 and "nothing changed" in capsys.readouterr().out


def api_entries():
    """Each name in the reference, with the object that its link leads to and the members that it lists."""
    entries = re.findall(r"(?m)^- \[`(.+?)`\]\(\.\./(.+?)\.py\)(.*(?:\n  .+)*)", (ROOT / "docs/api.md").read_text())
    for name, file, members in entries:
        module = importlib.import_module(file.replace("/", "."))
        yield name, getattr(module, name.rpartition(".")[2]), re.findall(r"`(\w+)`", members)


def test_the_api_reference_has_every_export_and_no_other():
    exports = {}
    for name in cn.__all__:
        export = getattr(cn, name)
        if inspect.ismodule(export):
            exports |= {f"cn.{name}.{inner}": getattr(export, inner) for inner in export.__all__}
        else:
            exports[f"cn.{name}"] = export
    assert {name: value for name, value, _ in api_entries() if name.startswith("cn.")} == exports


def test_the_api_reference_has_every_class_that_it_says_is_returned():
    entries = list(api_entries())
    functions = [value for _, value, _ in entries]
    for _, value, members in entries:
        attributes = [getattr(value, member, None) for member in members]
        functions += [getattr(attribute, "fget", attribute) for attribute in attributes]
    annotations = [
        str(function.__annotations__.get("return")) for function in functions if inspect.isfunction(function)
    ]
    returned = set(re.findall(r"\w+", " ".join(annotations)))
    source = "".join(file.read_text() for file in (ROOT / "corral_nb").rglob("*.py"))
    our_classes = set(re.findall(r"(?m)^class ([A-Z]\w+)", source))
    listed = {name.removeprefix("cn.") for name, _, _ in entries}
    assert "Run" in returned and (returned & our_classes) - listed == set()
