"""Suites and scripted models for the tests and the benchmark of `ablate`, where the true effects are known."""

import json
import random
import re

import corral_nb as cn

from helpers import call

RULE = "Write the code of {name} in capitals."
RULE_AGAIN = "Lower case is refused by {name}."


def make_tool(name, sentences=4, *, extra=()):
    """An untagged tool of `sentences` in all: its summary, its rule, any extra ones, and filler."""
    told = [RULE.format(name=name), *extra]
    filler = [f"Shelf {number} of {name} is grey." for number in range(sentences - 1 - len(told))]
    parameters = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
    schema = {"name": name, "description": f"Ask {name}.\n\n{' '.join([*told, *filler])}", "parameters": parameters}
    return cn.Tool.from_schema(schema, function=lambda code: "open" if code.isupper() else "shut")


def make_suite(tools, tasks=3, *, used=None, mode="first_reply"):
    """In agent mode the targets are answers, so that only the calls tell which tool a task uses."""
    names = used or [tool.name for tool in tools]

    def target(name):
        return {"name": name, "arguments": {"code": "AB"}} if mode == "first_reply" else "open"

    def exact_call(attempt):
        return float([vars(made) for made in attempt.calls] == [attempt.task.target])

    listed = [
        cn.Task(f"{name}-{number}", f"Send ab to {name}, for order {number}.", target=target(name))
        for name in names
        for number in range(tasks)
    ]
    scorer = exact_call if mode == "first_reply" else cn.scorers.contains
    return cn.Suite("doors", tools=tools, tasks=listed, scorer=scorer, mode=mode)


def knows_rule(name, documentation):
    return any(rule.format(name=name) in documentation for rule in (RULE, RULE_AGAIN))


def read(request):
    """The documentation, and the tool that the task is for."""
    system, task, *_ = (message["content"] for message in request["messages"])
    return system, re.search(r"to (\w+),", task)[1]


def reader(request):
    """A model that is right just when it has read its tool's rule."""
    if len(request["messages"]) > 2:
        return "open" if "open" in json.dumps(request["messages"][-1]) else "shut"
    documentation, name = read(request)
    return call(name, code="AB" if knows_rule(name, documentation) else "ab")


def make_study(suite, model=reader, **options):
    return cn.Study(suite, model, **{"levels": "comprehensive", "path": None, **options})


def noisy(model, right=0.9, wrong=0.2):
    """Like a real model at temperature 0, its luck is the same for the same request, and new for any other."""

    def reply(request):
        is_right = '"AB"' in model(request)
        is_lucky = random.Random(json.dumps(request["messages"])).random() < (right if is_right else wrong)
        return call(read(request)[1], code="AB" if is_lucky else "ab")

    return reply
