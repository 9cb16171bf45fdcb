"""Does `check` catch a harmful edit, and pass a harmless one? From tests/: python -m benchmarks.check [RUNS]

Each run is a whole check, of 30 tasks x 3 repeats on ten tools, with a noisy scripted model.
"""

import contextlib
import io
import json
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import corral_nb as cn
from corral_nb.checking.check import check

OLD = "Pay out. The amount is in cents."
HARMFUL, HARMLESS = "Pay out.", "Make a payment. The amount is in cents."


def tools(first):
    parameters = {"properties": {"amount": {"type": "integer"}}}
    return [
        {"name": f"pay{index}", "description": OLD if index else first, "parameters": parameters} for index in range(10)
    ]


def suite(first):
    tasks = [
        cn.Task(f"t{index}", f"Pay {index} by pay{index // 3}.", target=f"pay{index // 3}({index})")
        for index in range(30)
    ]
    offered = map(cn.Tool.from_schema, tools(first))
    return cn.Suite("pay", tools=offered, tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")


def noisy(right, broken, seed=0):
    """Right with the chance `right`; but on pay0 with the chance `broken`, once its unit is gone."""
    rng = random.Random(seed)

    def model(request):
        text = json.dumps(request)
        amount, name = re.search(r"Pay (\d+) by (pay\d)", text).groups()
        chance = broken if name == "pay0" and text.count("cents") < 10 else right
        is_right = rng.random() < chance
        return json.dumps({"name": name, "arguments": {"amount": int(amount) if is_right else -1}})

    return model


def share_called_worse(edit, right, broken, runs):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        (old := Path(folder, "old.json")).write_text(json.dumps(tools(OLD)))
        models = [noisy(right, broken, seed) for seed in range(runs)]
        statuses = [check(suite(edit), old, [model], formats=["json"], path=None)[1] for model in models]
        return statuses.count(1) / runs


def main(runs):
    print("| Right before | Right on the broken tool | Harmful edit caught | Harmless edit called worse |")
    for right, broken in [(0.9, 0.1), (0.8, 0.1)]:
        caught, false = (share_called_worse(edit, right, broken, runs) for edit in (HARMFUL, HARMLESS))
        print(f"| {right} | {broken} | {caught:.1%} | {false:.1%} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 150)
