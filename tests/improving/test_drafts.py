import itertools
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.improving.draft_tags import draft_tags
from corral_nb.improving.draft_tasks import draft_tasks
from corral_nb.tools.levels import SECTIONS
from corral_nb.tools.prose import texts

from helpers import Scripted, call, weigh


def ship(parcel: str, grams: int = 0) -> str:
    """Ship a parcel. It goes by rail. Use it for gifts.

    Weigh the parcel first.
    It cannot cross water.

    Args:
        parcel: The label. Write it as P-7. It is printed on top.
        grams: The mass.

    Returns:
        A receipt.
    """


def words(tool):
    return {place: re.sub(r"\[/?[A-Z_]+\]|\s", "", text) for place, text in texts(tool).items()}


@pytest.mark.parametrize(
    "reply",
    [
        "1: contextual\n2: procedural\n3: workflow\n4: limitations\n5: syntactical\n6: contextual",
        "<think>1: brief</think>Sure!\n1. **Contextual**\n2. Use it for gifts. - Procedural\n3) workflow\n4 -> limitations\n5: syntactical",
        '{"1": "contextual", "2": "procedural", "3": "workflow", "4": "limitations", "5": "syntactical", "9": "brief"}',
        "1. Returns by rail. -> contextual\n2. Note: examples, 3 raises -> procedural\n3. a -> b → workflow\n4: limitations\n5: syntactical",
    ],
)
def test_sentences_appear_at_the_levels_that_the_model_named(reply):
    (tool,) = draft_tags(ship, Scripted(reply))
    expected = {"Ship a parcel.": "minimal", "The label.": "brief", "printed": "detailed", "gifts": "procedural"}
    expected |= {"rail": "contextual", "Weigh": "workflow", "P-7": "syntactical", "water": "comprehensive"}
    first = {text: next(level for level in cn.ToolVerbosity if text in tool.render(level)) for text in expected}
    assert first == expected and tool.function is ship and words(tool) == words(cn.tool(ship))
    assert not [each for each in cn.lint([tool]) if "tag" in each.code]


def test_descriptions_in_a_schema_are_tagged_too():
    parameters = {"properties": {"day": {"type": "string", "description": "The day. Such as MO."}}}
    given = cn.Tool.from_schema({"name": "book", "description": "Book it.", "parameters": parameters})
    (tool,) = draft_tags([given], Scripted("1: examples"))
    assert "MO" not in tool.render("syntactical") and "MO" in tool.render("comprehensive")
    with pytest.warns(UserWarning, match="called all of book brief"):
        assert draft_tags([given], Scripted("1: brief")) == [given]


def test_tagged_tools_cost_nothing_and_a_useless_reply_changes_nothing():
    model = Scripted("I rewrote it: Ships things fast!")
    assert draft_tags(weigh, model)[0].docstring == weigh.__doc__ and not model.requests
    with pytest.warns(UserWarning, match="named no section for ship"):
        assert draft_tags(ship, model)[0].docstring == ship.__doc__


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(["One.", "Two more.", "\n", "\n\n", "\n- item", "\n## Use\n", "\nArgs:\n  x: It. Is.", "\n```\na = 1\n```\n", "\nNote: so."]), max_size=9),
    st.lists(st.sampled_from(SECTIONS), min_size=12, max_size=12),
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:Tags would change", "ignore:.*called all of")
def test_no_word_is_added_or_lost(parts, sections):
    given = cn.Tool.from_schema({"name": "f", "description": " ".join(parts), "properties": {"x": {}}})
    (tool,) = draft_tags(given, Scripted("\n".join(f"{n}: {name}" for n, name in enumerate(sections, 1))))
    everything = cn.Variant("comprehensive", add="returns")
    assert words(tool) == words(given)
    assert sorted("".join(tool.render(everything).split())) == sorted("".join(given.render(everything).split()))


def author():
    numbers = itertools.count()

    def write(request):
        argument = "parcel" if "## ship" in request["messages"][0]["content"] else "item"
        names = [f'é "{next(numbers)}", x' for _ in range(5)]
        return "\n".join(
            json.dumps({"prompt": f"Handle {name}\nnow.", "arguments": {argument: name}}) for name in names
        )

    return write


@pytest.mark.parametrize("path", ["tasks.csv", "new/tasks.jsonl"])
def test_drafted_tasks_are_saved_read_back_and_named_in_the_verdict(path):
    drafted = draft_tasks([ship, weigh], author(), count=13, path=path)
    assert len(drafted) == 13 and sum(task.target["name"] == "ship" for task in drafted) in (6, 7)
    read = cn.read_tasks(path)
    assert [(task.id, task.prompt, task.metadata) for task in read] == [(t.id, t.prompt, t.metadata) for t in drafted]
    answers = {task.prompt: call(task.target["name"], **task.target["arguments"]) for task in drafted}
    suite = cn.Suite("s", tools=[ship, weigh], tasks=read, scorer=cn.scorers.expected_calls, mode="first_reply")
    results = cn.Study(
        suite, lambda r: answers[r["messages"][-1]["content"]], levels="brief", repeats=1, path=None
    ).run()
    assert results.trials["score"].min() == 1 and "cannot test a fact that the documentation omits" in repr(results)
    saved = Path(path).read_bytes()
    with pytest.raises(FileExistsError, match="read_tasks"):
        draft_tasks([ship], author(), path=path)
    assert Path(path).read_bytes() == saved


def test_duplicates_and_misfits_are_left_out_and_drafting_ends():
    rows = [
        ("Ship the big red box to Ann today.", {"parcel": "P-1"}),
        ("ship the big red box to ann today", {"parcel": "P-2"}),
        ("Please ship the big red box to Ann today.", {"parcel": "P-1"}),
        ("Ship it.", {"parcel": 5}),
        ("Ship that.", {"parcel": "P-3", "speed": 1}),
        ("Ship nothing.", {}),
        ("=SUM(A1)", {"parcel": "P-4"}),
        ("Send P-5.", {"parcel": "P-5", "grams": 3}),
    ]
    listed = json.dumps([{"prompt": prompt, "arguments": arguments} for prompt, arguments in rows], indent=1)
    model = Scripted(f'```json\n{listed}\n```\n{{"prompt": "Cut o')
    with pytest.warns(UserWarning, match="Only 2 of 20"):
        assert [task.prompt for task in draft_tasks(ship, model, count=20)] == [rows[0][0], rows[-1][0]]
    assert len(model.requests) == 4 == len({request["messages"][0]["content"] for request in model.requests})
    with pytest.raises(ValueError, match="drafted no task"):
        draft_tasks(ship, Scripted("No."))
