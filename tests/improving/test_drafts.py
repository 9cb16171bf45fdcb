import csv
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
from corral_nb.models.completion import Completion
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


def many(name, count):
    description = "Spin it. " + " ".join(f"It cannot spin tube {number}." for number in range(count))
    return cn.Tool.from_schema({"name": name, "description": description})


def sorts_rightly(request):
    lines = re.findall(r"(?m)^\d+\. It cannot spin.*", request["messages"][-1]["content"])
    return "\n".join(f"{line} -> limitations" for line in lines)


def test_sentences_past_a_cut_off_are_asked_for_again(monkeypatch):
    def ask(writer, prompt):
        text = sorts_rightly({"messages": [{"content": prompt}]})
        return Completion({"content": text[:limit]}, cut_off=len(text) > limit)

    monkeypatch.setattr("corral_nb.improving.draft_tags.Writer.ask", ask)
    limit = 300
    (tool,) = draft_tags(many("spin", 40), Scripted())
    assert "cannot" not in tool.render("syntactical") and tool.render("comprehensive").count("cannot") == 40
    limit = 20
    with pytest.warns(UserWarning, match="spin has no tags.*cut off.*max_tokens"):
        assert "[" not in draft_tags(many("spin", 40), Scripted())[0].docstring


def test_sentences_that_the_model_will_not_sort_are_counted():
    def model(request):
        return "1: limitations" if "1. It cannot spin tube 0" in request["messages"][0]["content"] else "No."

    with pytest.warns(UserWarning, match="would not sort 2 sentences of spin"):
        (tool,) = draft_tags(many("spin", 3), model)
    assert tool.render("detailed").count("cannot") == 2


def test_a_failed_request_keeps_the_drafts_before_it_and_names_its_tool():
    def model(request):
        if "The tool is third" in request["messages"][0]["content"]:
            raise RuntimeError("Down.")
        return sorts_rightly(request)

    tools = [many(name, 2) for name in ("first", "second", "third", "fourth")]
    with pytest.warns(UserWarning, match="tags of third failed.*Down"):
        drafted = draft_tags(tools, model)
    assert all("[LIMITATIONS]" in tool.docstring for tool in drafted[:2]) and drafted[2:] == tools[2:]
    with pytest.raises(RuntimeError, match="tags of third failed"):
        draft_tags(tools[2:], model)


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(["One.", "Two more.", "\n", "\n\n", "\n- item", "\n## Use\n", "\nArgs:\n  x: It. Is.", "\n```\na = 1\n```\n", "\nNote: so."]), max_size=9),
    st.lists(st.sampled_from(SECTIONS), min_size=12, max_size=12),
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:.*would change the words", "ignore:.*called all of")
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


def test_useless_replies_end_drafting_soon_and_hard_tools_do_not():
    model, hard = Scripted("1. Please do it."), [many(f"tool{number}", 0) for number in range(200)]
    with pytest.raises(ValueError, match="drafted no task"):
        draft_tasks(hard, model, count=12)
    assert len(model.requests) == 10
    write = author()
    with pytest.warns(UserWarning, match="No task was drafted for tool0, tool1, tool2, tool3"):
        assert len(draft_tasks([*hard[:4], ship], write, count=12)) == 12


def test_a_full_disk_leaves_no_file_and_loses_no_task(monkeypatch):
    def write_one_row(table, rows):
        table.writerow(next(rows))
        raise OSError("No space left on device")

    monkeypatch.setattr(csv.DictWriter, "writerows", write_one_row)
    with pytest.warns(UserWarning, match="could not be written.*No space"):
        assert len(draft_tasks(ship, author(), count=6, path="tasks.csv")) == 6
    assert not list(Path().iterdir())
