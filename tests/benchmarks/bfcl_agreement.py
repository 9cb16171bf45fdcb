"""Our BFCL scorer against the official checker, on gold and spoiled calls. From tests/: python -m benchmarks.bfcl_agreement"""

import json
import random
import sys
import types
import zipfile
from collections import Counter, defaultdict

import corral_nb as cn
from corral_nb.integrations.bfcl import suite as bfcl
from corral_nb.suites.task import Attempt, Call


def _choose(option, pick):
    if isinstance(option, list):
        return [_choose(each, pick) for each in option]
    if not isinstance(option, dict):
        return option
    chosen = {name: pick(values) if isinstance(values, list) else values for name, values in option.items()}
    return {name: _choose(value, pick) for name, value in chosen.items() if value != ""}


def _first_given(values):
    return next((value for value in values if value != ""), "")


def gold_calls(task, pick=_first_given):
    names = {original: shown for shown, original in task.metadata["names"].items()}
    schemas = {tool.name: tool.parameters for tool in task.tools}
    calls = []
    for gold in task.target:
        ((name, accepted),) = gold.items()
        schema = schemas[names[name]]
        arguments = {key: value for key, value in _choose(accepted, pick).items() if key in schema["properties"]}
        required = {key: _first_given(accepted[key]) for key in schema["required"] if key in accepted}
        calls.append(Call(names[name], {**required, **arguments}))
    return calls


def _changed(calls, rng, kind, change):
    places = [
        (index, key) for index, call in enumerate(calls) for key, value in call.arguments.items() if type(value) in kind
    ]
    if not places:
        return None
    index, key = rng.choice(places)
    arguments = {**calls[index].arguments, key: change(calls[index].arguments[key])}
    arguments = {name: value for name, value in arguments.items() if value is not ...}
    return [*calls[:index], Call(calls[index].name, arguments), *calls[index + 1 :]]


def cases(task, rng):
    gold, everything = gold_calls(task), (str, int, float, bool, list, dict)
    return {
        "gold": gold,
        "gold, other accepted values": gold_calls(task, lambda values: rng.choice(values or [""])),
        "calls reversed": gold[::-1] if len(gold) > 1 else None,
        "call missing": gold[1:],
        "call repeated": [*gold, gold[0]],
        "wrong name": [Call("other", gold[0].arguments), *gold[1:]],
        "extra argument": [Call(gold[0].name, {**gold[0].arguments, "zzz": 1}), *gold[1:]],
        "argument missing": _changed(gold, rng, everything, lambda value: ...),
        "number changed": _changed(gold, rng, (int, float), lambda value: value + 1),
        "number as text": _changed(gold, rng, (int, float), str),
        "whole float as integer": _changed(
            gold, rng, (float,), lambda value: int(value) if value.is_integer() else value
        ),
        "boolean flipped": _changed(gold, rng, (bool,), lambda value: not value),
        "text changed": _changed(gold, rng, (str,), lambda value: value + "x"),
        "text in capitals": _changed(gold, rng, (str,), str.upper),
        "text with hyphens": _changed(gold, rng, (str,), lambda value: value.replace(" ", "-")),
        "text with a minus sign": _changed(gold, rng, (str,), lambda value: "-" + value),
        "list reversed": _changed(gold, rng, (list,), lambda value: value[::-1]),
        "list shortened": _changed(gold, rng, (list,), lambda value: value[1:]),
    }


def main():
    wheel = bfcl.fetch_wheel()
    sys.path.insert(0, str(wheel))
    stub = sys.modules["bfcl_eval.constants.model_config"] = types.ModuleType("model_config")
    stub.MODEL_CONFIG_MAPPING = {"m": types.SimpleNamespace(underscore_to_dot=False)}
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    rng, totals, differences = random.Random(0), Counter(), defaultdict(list)
    for category in [each for each in bfcl.CATEGORIES if each != "irrelevance"]:
        lines = zipfile.Path(wheel, f"bfcl_eval/data/BFCL_v4_{category}.json").read_text("utf-8").split("\n")
        functions = {row["id"]: row["function"] for row in map(json.loads, filter(None, lines))}
        suite = cn.load_suite(f"bfcl/{category}")
        for task in suite.tasks:
            for kind, calls in cases(task, rng).items():
                if calls is None:
                    continue
                output = [{task.metadata["names"].get(call.name, call.name): call.arguments} for call in calls]
                theirs = ast_checker(functions[task.id], output, task.target, Language.PYTHON, category, "m")
                totals[kind] += 1
                if bool(suite.scorer(Attempt(task, "", calls, {}, task.tools))) != theirs["valid"]:
                    differences[kind, "only theirs passes" if theirs["valid"] else theirs["error_type"]].append(task.id)
    differing = sum(map(len, differences.values()))
    print(f"agreement {1 - differing / totals.total():.2%}: {differing} of {totals.total()} cases differ")
    for (kind, reason), ids in sorted(differences.items()):
        print(f"{kind} ({totals[kind]}): {len(ids)}, {reason}, such as {', '.join(ids[:3])}")


if __name__ == "__main__":
    main()
