"""Logs become tasks."""

import gzip
import json
import random
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn

from helpers import make_study

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}, "note": {"type": "string"}}, "required": ["order", "note"]}  # fmt: skip
TOOLS = [{"type": "function", "function": {"name": "find", "description": "Find an order.", "parameters": SCHEMA}}]


def calling(order, arguments=None):
    function = {"name": "find", "arguments": arguments or json.dumps({"order": order, "note": "Hm."})}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": f"id-{order}", "type": "function", "function": function}]}  # fmt: skip


def conversation(name, turns):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": f"Where are the orders of {name}?"}]
    for turn in range(turns):
        order = f"{name}{turn}"
        messages += [calling(order), {"role": "tool", "tool_call_id": f"id-{order}", "content": f"{order} is sent."}]
    return [*messages, {"role": "assistant", "content": "All are sent."}]


def requests(messages):
    """As a proxy logs them."""
    return [
        {"request": {"messages": messages[:position], "tools": TOOLS}, "response": {"choices": [{"message": message}]}}
        for position, message in enumerate(messages)
        if message["role"] == "assistant"
    ]


def read(rows, **options):
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return cn.read_traces("log.jsonl", **options)


def content(tasks):
    return [(task.prompt, task.target) for task in tasks]


def orders_by_group(tasks):
    groups = {}
    for task in tasks:
        groups.setdefault(task.group, []).append(task.target[0]["arguments"]["order"])
    return sorted(map(sorted, groups.values()))


def test_each_reply_that_calls_is_a_task_with_the_messages_before_it():
    messages = conversation("A", 2)
    first, second = read([{"messages": messages, "tools": TOOLS, "reward": 1}])
    assert (first.prompt, second.messages) == (messages[:2], messages[:4])
    assert second.target == [{"name": "find", "arguments": {"order": "A1", "note": "Hm."}}]
    assert (second.id, second.group) == ("conversation 1, turn 2", first.group)
    assert second.metadata == {"reward": 1, "turn": 2, "labelled_by": "log"}


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.integers(), st.booleans())
def test_a_log_of_requests_in_any_order_gives_each_turn_and_tool_once(lengths, seed, has_dates):
    names = "ABCD"[: len(lengths)]
    rows = [row for name, turns in zip(names, lengths, strict=True) for row in requests(conversation(name, turns))]
    random.Random(seed).shuffle(rows)
    for number, row in enumerate(rows if has_dates else ()):
        row["request"]["messages"][0] = {"role": "system", "content": f"It is 12:{number}."}
    tasks = read(rows)
    expected = [[f"{name}{turn}" for turn in range(turns)] for name, turns in zip(names, lengths, strict=True)]
    assert orders_by_group(tasks) == expected
    assert len({tool for task in tasks for tool in task.tools}) == len(cn.read_tools("log.jsonl")) == 1


def test_rows_that_drop_their_oldest_messages_stay_one_conversation():
    rows = requests(conversation("A", 5))
    for row in rows:
        row["request"]["messages"][2:-4] = []
    assert orders_by_group(read(rows)) == [["A0", "A1", "A2", "A3", "A4"]]


def test_two_conversations_that_make_the_same_call_with_the_same_id_stay_apart():
    other = conversation("A", 2)
    other[1] = {"role": "user", "content": "Has A's post gone out?"}
    assert orders_by_group(read([conversation("A", 2), other])) == [["A0", "A1"]] * 2


def test_a_logged_call_may_have_an_inner_field_that_the_schema_does_not_list():
    tool = cn.Tool.from_schema({"name": "find", "properties": {"order": {"properties": {"id": {}}}}})
    messages = [{"role": "user", "content": "Go."}, calling("A", '{"order": {"id": 1, "town": "Ys"}}')]
    (task,) = read([messages], tools=tool)
    cn.scorers.expected_calls.check_task(task, [tool])
    with pytest.raises(ValueError, match="town"):
        cn.scorers.expected_calls.check_task(cn.Task(1, "Go.", target=task.target), [tool])


def test_a_copy_of_a_conversation_adds_no_task_and_a_logs_own_id_is_the_group():
    copy = json.loads(json.dumps(conversation("A", 2)).replace("id-", "other-"))
    rows = [{"messages": messages, "session_id": 7} for messages in (conversation("A", 2), conversation("B", 1))]
    tasks = read([*rows, {"messages": copy}])
    assert orders_by_group(tasks) == [["A0", "A1", "B0"]] and tasks[0].group == "7"


def test_anthropics_shape_reads_as_openais():
    def using(order):
        return {"type": "tool_use", "id": f"id-{order}", "name": "find", "input": {"order": order, "note": "Hm."}}

    result = {"type": "tool_result", "tool_use_id": "id-A0", "content": [{"type": "text", "text": "A0 is sent."}]}
    request = {
        "system": [{"type": "text", "text": "Help.", "cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": "find", "input_schema": SCHEMA}, {"type": "web_search_20250305", "name": "web_search"}],
        "messages": [
            {"role": "user", "content": "Where are the orders of A?"},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "So.", "signature": "x"}, using("A0")]},
            {"role": "user", "content": [result]},
        ],
    }
    tasks = read([{"request": request, "response": {"type": "message", "role": "assistant", "content": [using("A1")]}}])
    assert content(tasks) == content(read([conversation("A", 2)])) and len(tasks[0].tools) == 1


@pytest.mark.parametrize(
    "save",
    [
        lambda messages: json.dumps(messages, indent=1),
        lambda messages: "\r\n".join(map(json.dumps, messages)),
        lambda messages: json.dumps({"data": [{"traj": messages}]}),
        lambda messages: "\n\n".join(json.dumps({key: json.dumps(value) for key, value in row.items()}) for row in requests(messages)),
    ],
)  # fmt: skip
def test_files_as_loggers_write_them(save):
    Path("log.json").write_bytes(save(conversation("Ä", 2)).encode("utf-16"))
    assert content(cn.read_traces("log.json")) == content(read([conversation("Ä", 2)]))


def test_an_older_logs_calls_and_results_get_matching_ids():
    call = {"role": "assistant", "function_call": {"name": "find", "arguments": "{}"}}
    messages = [{"role": "user", "content": "Go."}, call, {"role": "function", "name": "find", "content": "No."}, call]
    _, asked, answered = read([messages])[1].prompt
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"] == "call_1_0"


def test_a_logged_mistake_is_no_task_and_is_named():
    messages = conversation("A", 3)
    messages[2], messages[4] = calling("A0", '{"order": '), calling("A1", '{"order": 5, "note": ""}')
    with pytest.warns(UserWarning, match=r"In 2 of.*row 1.*no JSON object.*5 is not of type 'string'"):
        assert orders_by_group(read([{"messages": messages, "tools": TOOLS}])) == [["A2"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "no valid JSON"),
        ('{"contents": []}', "no list of messages.*contents"),
        ('{"input": [{"type": "item_reference"}]}', "'item_reference'"),
        ('{"messages": [{"role": "user", "parts": [{"text": "Hi"}]}]}', "role, parts"),
        ('{"messages": [{"role": "assistant", "content": [{"type": "tool-call"}]}]}', "'tool-call'"),
        ('{"messages": [{"role": "assistant", "content": [{"toolUse": {}}]}]}', "toolUse"),
        ('{"messages": [{"role": "assistant", "content": "", "toolCalls": [{}]}]}', "toolCalls"),
        ('{"messages": [], "response": "data: {}"}', "stream"),
        ('{"context": {}, "attributes": {"gen_ai.operation.name": "chat"}}', "no gen_ai.input.messages"),
        ('{"context": {}, "attributes": {"llm.model_name": "m"}}', "OpenInference"),
        ('{"context": {}, "attributes": {"gen_ai.operation.name": "chat", "gen_ai.input.messages": "[{"}}', "cut off"),
        ('{"eval": {}}', "no samples"),
        ('{"messages": [{"role": "human", "content": "Hi"}]}', "the role 'human'"),
        ('{"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "values": {}}]}]}', "none is its arguments"),
        ('{"messages": [], "response": [{"choices": []}]}', "stream"),
    ],
)
def test_a_row_that_cannot_be_read_is_named_with_the_cause(line, message):
    Path("log.jsonl").write_text(f"{json.dumps(conversation('A', 1))}\n\n{line}\n")
    with pytest.raises(ValueError, match=f"log.jsonl, line 3: .*{message}"):
        cn.read_traces("log.jsonl")


def test_a_long_conversations_tasks_share_its_messages():
    def kept(turns):
        tracemalloc.start()
        tasks = read([conversation("A", turns)])
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size / len(tasks)

    read([conversation("A", 1)])
    assert kept(800) < 1.5 * kept(100)


@pytest.mark.parametrize(("ignore", "score"), [((), 0), ("note", 1), (["find.note"], 1), ("order", 0)])
def test_a_model_that_repeats_the_log_but_for_free_text(ignore, score):
    def model(request):
        order = f"A{sum(message['role'] == 'assistant' for message in request['messages'])}"
        return calling(order, json.dumps({"order": order, "note": "In my own words."}))

    tasks = read([{"messages": conversation("A", 3), "model": "gpt"}], tools=[cn.Tool.from_schema(TOOLS[0])])
    suite = cn.Suite("log", tasks=tasks, scorer=cn.scorers.calls(ignore=ignore), mode="first_reply")
    assert make_study(model, suite, formats=["native"]).run().trials["score"].tolist() == [score] * 3


def test_a_target_may_lack_an_ignored_argument_and_a_mistyped_name_is_refused():
    tools, task = [cn.Tool.from_schema(TOOLS[0])], cn.Task(1, "?", target='find(order="A")')
    cn.scorers.calls(ignore="note").check_task(task, tools)
    with pytest.raises(ValueError, match="'note' is a required"):
        cn.scorers.calls().check_task(task, tools)
    with pytest.raises(ValueError, match=r"'find\.notes'.*find\.note"):
        cn.scorers.calls(ignore="find.notes").check_tools(tools)


def chained(name, turns, instructions=lambda turn: "Help."):
    """Each request holds only what is new."""
    _, *messages = conversation(name, turns)
    return [
        {
            "request": {"instructions": instructions(turn), "tools": TOOLS, "input": [messages[2 * turn]], "previous_response_id": f"{name}{turn - 1}" if turn else None},
            "response": {"id": f"{name}{turn}", "output": [messages[2 * turn + 1]]},
        }
        for turn in range(turns + 1)
    ]  # fmt: skip


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(), st.booleans())
def test_chained_requests_in_any_order_are_their_conversations(lengths, seed, has_dates):
    turns = dict(zip("ABC", lengths, strict=False))
    rows = [row for name in turns for row in chained(name, turns[name], lambda turn: f"Day {turn * has_dates}.")]
    random.Random(seed).shuffle(rows)
    tasks = cn.read_traces(rows)
    assert orders_by_group(tasks) == [[f"{name}{turn}" for turn in range(turns[name])] for name in turns]
    for task in tasks:
        name, turn = task.target[0]["arguments"]["order"]
        system = {"role": "system", "content": f"Day {int(turn) * has_dates}."}
        assert task.prompt == [system, *conversation(name, int(turn))[1:-1]]


def test_requests_in_a_conversation_that_the_server_keeps_are_joined():
    rows = chained("A", 2)
    for row in rows:
        row["request"] |= {"previous_response_id": None, "conversation": {"id": "conv_1"}}
    assert content(cn.read_traces(rows)) == content(read([conversation("A", 2)]))


@pytest.mark.parametrize("says_so", [True, False])
def test_a_chain_with_no_start_gives_no_task_and_is_named(says_so):
    _, *rest = chained("A", 3)
    rest[0]["request"]["previous_response_id"] = "A0" if says_so else None
    with pytest.warns(UserWarning, match="For 3 of its requests the start .* is missing, as in row 1"):
        assert orders_by_group(cn.read_traces([*rest, *chained("B", 1)])) == [["B0"]]


def test_a_call_that_is_logged_as_a_block_too_is_one_call():
    reply = {**calling("A"), "content": [{"type": "tool_use", "id": "id-A", "name": "find", "input": {}}]}
    (task,) = cn.read_traces([[{"role": "user", "content": "Go."}, reply]])
    assert task.target == [{"name": "find", "arguments": {"order": "A", "note": "Hm."}}]


def test_what_is_no_log_is_refused_with_its_own_cure():
    Path("log.gz").write_bytes(gzip.compress(json.dumps(conversation("A", 1)).encode()))
    with pytest.raises(ValueError, match="Unpack") as refusal:
        cn.read_traces("log.gz")
    assert "Excel" not in str(refusal.value)
    with pytest.raises(TypeError, match="Put one row in a list"):
        cn.read_traces({"messages": conversation("A", 1)})
    with pytest.raises(ValueError, match="no span of a model's call"):
        cn.read_traces([{"context": {}, "attributes": {"http.method": "GET"}}])
