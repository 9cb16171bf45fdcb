"""In each bundled suite, a scripted right answer scores 1 and a plausible wrong one 0."""

import json
import re
import sys
from pathlib import Path

import pytest

import corral_nb as cn
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.integrations.bfcl import suite as bfcl
from corral_nb.suites.task import Attempt, Call

from benchmarks.bfcl_agreement import gold_calls
from helpers import call, make_study


def scores(suite, reply, **options):
    """`reply` gets the task and the observations so far."""
    tasks = {task.prompt: task for task in suite.tasks}

    def model(request):
        prompt, *observed = [each["content"] for each in request["messages"] if each["role"] == "user"]
        return reply(tasks[prompt], [each.removeprefix("Observation: ").rpartition("\n\n")[0] for each in observed])

    return set(make_study(model, suite, **options).run().trials["score"])


@pytest.mark.parametrize(("name", "tasks"), {"instruments": 24, "search": 20, "chemistry": 50, "files": 30}.items())
def test_it_is_large_enough_and_lints_clean(name, tasks):
    suite = cn.load_suite(name)
    assert len(suite.tasks) >= tasks and cn.lint(suite) == []


def test_instruments():
    def wrong(task, seen):
        return call(task.target["name"], **{name: value * 2 for name, value in task.target["arguments"].items()})

    suite = cn.load_suite("instruments")
    assert (scores(suite, lambda task, seen: json.dumps(task.target)), scores(suite, wrong)) == ({1}, {0})
    assert all(len({tool.render(level) for level in cn.ToolVerbosity}) == 9 for tool in suite.tools)


def test_search():
    def searcher(task, seen):
        if not seen:
            return call("web_search", keyword=task.prompt)
        return (
            seen[-1] if task.target in seen[-1] else call("web_search", keyword=seen[-1].split()[-1] + " " + seen[-1])
        )

    suite = cn.load_suite("search")
    assert (scores(suite, searcher), scores(suite, lambda task, seen: f"{task.prompt} About 100.")) == ({1}, {0})


def test_chemistrys_tools_agree_with_its_independent_targets():
    def chemist(task, seen):
        kind, code = task.id.split("-")
        smiles = re.search(r"(?:of|^Is) (\S+?)(?:\?|,| a valid)", task.prompt)
        if task.metadata["steps"] == 1:
            tool = {"formula": "get_formula_from_smiles", "mass": "molar_mass", "valid": "validate_smiles"}[kind]
            return seen[0] if seen else call(tool, smiles=smiles[1])
        if len(seen) in (0, task.metadata["steps"]):
            return seen[-1] if seen else call("look_up_stock", code=code)
        if len(seen) == 2:
            return call("grams_needed", molar_mass=seen[1], amount=re.search(r"(\d+) mmol", task.prompt)[1])
        if kind == "hydroxyls":
            return call("count_groups", smiles=seen[0], pattern="[OH]")
        return call("count_rings" if kind == "rings" else "molar_mass", smiles=seen[0])

    def wrong(task, seen):
        opposite = {"valid": "It is not valid.", "invalid": "valid"}
        return opposite.get(task.target, f"{task.target}N") if isinstance(task.target, str) else str(task.target + 1)

    suite = cn.load_suite("chemistry")
    assert (scores(suite, chemist), scores(suite, wrong)) == ({1}, {0})


def test_chemistry_without_rdkit_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(ImportError, match=r"pip install.*\[chem\]"):
        cn.load_suite("chemistry")


@pytest.mark.parametrize("format", FORMATS)
def test_files(format):
    suite = cn.load_suite("files")

    def writer(change):
        def reply(task, seen):
            calls = [Call("write_file", {"path": task.id, "content": change(task.target)})]
            return FORMATS[format].write(calls, {"write_file": suite.tools[0]})

        return scores(suite, reply, formats=[format], max_steps=1)

    assert (writer(lambda text: text + "\n"), writer(lambda text: json.dumps(text))) == ({1}, {0})


@pytest.mark.parametrize("category", bfcl.CATEGORIES)
def test_bfcl_gold_scores_1_in_every_format_and_a_spoiled_call_0(category, unavailable):
    try:
        suite = cn.load_suite(f"bfcl/{category}")
    except OSError as error:
        unavailable(str(error))
    failed = set()
    for task in suite.tasks:
        tools, calls = {tool.name: tool for tool in task.tools}, gold_calls(task)
        assert all(re.fullmatch(r"[\w-]+", name) for name in tools)
        for format in FORMATS.values() if calls else ():
            read = format.read(format.write(calls[::-1], tools), tools).calls
            failed |= set() if suite.scorer(Attempt(task, "", read, {}, task.tools)) else {(task.id, format.name)}
        assert suite.scorer(Attempt(task, "", suite.right_calls(task), {}, task.tools)) == 1
        spoiled = [*calls[1:], Call(task.tools[0].name, {"no_such_argument": 1})]
        assert suite.scorer(Attempt(task, "", spoiled, {}, task.tools)) == 0
    assert failed == set()
    sample = suite.sample(3)
    assert make_study(lambda request: "No tool fits.", sample).run().trials["score"].mean() == (
        category == "irrelevance"
    )
    assert make_study(lambda request: '{"name": "', sample).run().trials["score"].sum() == 0


def test_bfcl_from_a_folder_keeps_a_numbers_sign_and_point():
    Path("data/possible_answer").mkdir(parents=True)
    function = {"name": "a.b", "parameters": {"type": "dict", "properties": {"x": {"type": "any"}}, "required": ["x"]}}
    row = {
        "id": "0",
        "question": [[{"role": "user", "content": "?"}]],
        "function": [function, {**function, "name": "a_b"}],
    }
    Path("data/BFCL_v4_multiple.json").write_text(json.dumps(row))
    gold = {"id": "0", "ground_truth": [{"a.b": {"x": ["15", "New York, NY"]}}]}
    Path("data/possible_answer/BFCL_v4_multiple.json").write_text(json.dumps(gold))
    suite = cn.load_suite("bfcl/multiple", folder="data")
    (task,) = suite.tasks

    def score(name, x):
        return suite.scorer(Attempt(task, "", [Call(name, {"x": x})], {}, task.tools))

    assert [score("a_b", x) for x in ("15", "new-york NY.", "-1.5", "1.5", "-15")] == [1, 1, 0, 0, 0]
    assert score("a_b_", "15") == 0
    assert suite.right_calls(task, [Call("a_b", {"x": "new york ny"})]) == [Call("a_b", {"x": "new york ny"})]
    assert suite.right_calls(task, [Call("a_b", {"x": "Boston"})]) == [Call("a_b", {"x": "15"})]
