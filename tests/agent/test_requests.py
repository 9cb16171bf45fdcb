"""A reply is stored under its request, so a request that changes by a byte makes every user pay again.

data/requests.json holds digests of what study file format 2 was released with. Running this file prints today's.
"""

import hashlib
import json
import re
import warnings
from pathlib import Path

import pytest

import corral_nb as cn
from corral_nb.tools.prose import sentences

DATA = Path(__file__).parent.parent / "data"
FORMATS = ["native", "json", "react", "xml"]
SUITES = ["chemistry", "files", "instruments", "search"]


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def variants(tool):
    other = {"name": tool.name, "description": "Another.", "parameters": {"properties": {}}}
    argument = next(iter(tool.parameters["properties"]))
    rewrite = f"[BRIEF] New. [/BRIEF]\n[EXAMPLES] One. [/EXAMPLES]\n\nArgs:\n    {argument}: Its prose."
    return [
        cn.Variant("comprehensive", drop=["examples", "prerequisite"]),
        cn.Variant("full", drop=["brief", "args_detailed"]),
        cn.Variant("brief", drop="args", add=["returns", "args_examples"]),
        cn.Variant("brief", add="workflow", only=tool.name),
        cn.Variant("comprehensive", replace={tool.name: rewrite}),
        cn.Variant("full", replace=[cn.Tool.from_schema(other)]),
        cn.Variant("minimal", pad_to="comprehensive"),
    ]


def requests_of(suite, levels, format, replies=("Done.",)):
    """The digests of all requests. They are sorted, since trials run in any order."""
    requests = []

    def model(request):
        requests.append(digest(request))
        return replies[sum(message["role"] == "assistant" for message in request["messages"])]

    with warnings.catch_warnings(action="ignore"):
        cn.Study(suite, [model], levels=levels, formats=[format], repeats=1, path=None, max_steps=12).run()
    return digest(sorted(requests))


def first_requests(name):
    bundled = cn.load_suite(name)
    task = cn.Task("t", bundled.tasks[0].prompt, target="x")
    options = {"scorer": cn.scorers.exact, "mode": "first_reply", "system": bundled.system}
    suite = cn.Suite(name, tools=bundled.tools, tasks=[task], **options)
    levels = [*cn.ToolVerbosity, *variants(suite.tools[0])]
    prompts = digest([[task.id, task.messages] for task in bundled.tasks])
    return {"prompts": prompts, **{format: requests_of(suite, levels, format) for format in FORMATS}}


def divide(numerator: int, denominator: int = 1) -> dict:
    """Divide two numbers."""
    if not denominator:
        raise ValueError("Not by zero.")
    return {"quotient": numerator / denominator, "sign": "±"}


def written(format, name, arguments):
    if format == "native":
        function = {"name": name, "arguments": json.dumps(arguments, separators=(",", ":"))}
        return {"role": "assistant", "content": "So.", "tool_calls": [{"id": "c1", "function": function}]}
    if format == "react":
        return f"<thought>So.</thought><action>{name}</action><action_input>{json.dumps(arguments)}</action_input>"
    if format == "xml":
        fields = "".join(f"<{key}>{value}</{key}>" for key, value in arguments.items())
        return f"<tool><request>{name}</request>{fields}</tool>"
    return json.dumps({"name": name, "arguments": arguments})


def conversation(format):
    """Results, each kind of error, repairs, and replies that cannot be read."""
    as_text = written("json" if format == "native" else format, "divide", {"numerator": 1})
    replies = [
        written(format, "divide", {"numerator": 6, "denominator": 3}),
        written(format, "divide", {"numerator": "6", "denominator": 0}),
        written(format, "divide", {"numerator": "six"}),
        written(format, "divide", {"top": 6}),
        written(format, "multiply", {}),
        f"<think>Twice.</think>{as_text}\n{as_text}\nObservation: 1",
        as_text[:-5],
        "divide(numerator=6)",
        "",
        "<final_answer>2</final_answer>",
    ]
    task = cn.Task("t", "What is 6 over 3?", target="2")
    suite = cn.Suite("sums", tools=[divide], tasks=[task], scorer=cn.scorers.contains, system="Be exact.")
    return requests_of(suite, ["brief"], format, replies)


def with_bare_numbers(tool):
    """`by_sentence` as it was released, when a number before an item's tag was a sentence of its own."""
    text, shown = tool.doc.text, sentences(tool, "comprehensive")
    numbers = [match.span() for match in re.finditer(r"\d\.(?= \[)", text)]
    by_span = dict(zip([(each.start, each.end) for each in shown], cn.designs.by_sentence([tool])[1:], strict=True))
    for start, end in [*numbers, *(span for span in by_span if re.search(r"\d\. \[\w+\] $", text[: span[0]]))]:
        by_span[start, end] = cn.Variant("comprehensive", replace={tool.name: text[:start] + text[end:].lstrip(" ")})
    return ["comprehensive", *(by_span[span] for span in sorted(by_span))]


def odd_docstrings():
    rendered = []
    for case in json.loads((DATA / "docstrings.json").read_text(encoding="utf-8")):
        namespace = {}
        exec(case["python_source"], namespace)
        tool = cn.tool(list(namespace.values())[-1])
        levels = [*cn.ToolVerbosity, *(variants(tool) if tool.parameters["properties"] else [])]
        levels += with_bare_numbers(tool) if tool.name == "bake_loaf" else cn.designs.by_sentence([tool])
        rendered += [[tool.schema(level), tool.render(level)] for level in levels]
    return digest(rendered)


def bfcl():
    suite = cn.load_suite("bfcl/live_simple")
    levels = ["minimal", "brief", "full"]
    tools = [[tool.schema(level), tool.render(level)] for tool in suite.all_tools for level in levels]
    return digest([tools, [task.messages for task in suite.tasks]])


def recorded():
    return json.loads((DATA / "requests.json").read_text())


@pytest.mark.parametrize("name", SUITES)
def test_first_requests_are_as_released(name):
    assert first_requests(name) == recorded()[name]


@pytest.mark.parametrize("format", FORMATS)
def test_later_requests_are_as_released(format):
    assert conversation(format) == recorded()["conversation"][format]


def test_odd_docstrings_render_as_released():
    assert odd_docstrings() == recorded()["odd docstrings"]


def test_bfcl_renders_as_released(unavailable):
    try:
        rendered = bfcl()
    except OSError as error:
        unavailable(str(error))
    assert rendered == recorded()["bfcl"]


if __name__ == "__main__":
    digests = {name: first_requests(name) for name in SUITES}
    digests["conversation"] = {format: conversation(format) for format in FORMATS}
    print(json.dumps({**digests, "odd docstrings": odd_docstrings(), "bfcl": bfcl()}, indent=1))
