"""A history that a provider refuses is mended on its way to the model."""

import json
import re

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.agent.mending import NO_RESULT, mended

from helpers import Scripted, make_study, make_suite, serving


def calling(*ids, name="weigh", arguments="{}"):
    calls = [{"id": id, "type": "function", "function": {"name": name, "arguments": arguments}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, content="42"):
    return {"role": "tool", "tool_call_id": id, "content": content}


USER = {"role": "user", "content": "Weigh it."}


def complaint(messages, demands=()):
    """What a strict server says."""
    waiting, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "A result answers no call."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return "A call has no result."
        for call in message.get("tool_calls", ()):
            if call["id"] in seen or "." in call["function"]["name"] or call["function"]["arguments"] == "{":
                return "A call is invalid."
            if "id" in demands and not re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]):
                return f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
            if "reasoning" in demands and not message.get("reasoning_content"):
                return "The reasoning_content in the thinking mode must be passed back to the API."
            if "signature" in demands and "extra_content" not in message["tool_calls"][0]:
                return "Function call is missing a thought_signature in functionCall parts."
            if "thinking" in demands:
                return "Expected `thinking` or `redacted_thinking`, but found `tool_use`."
            waiting.append(call["id"])
            seen.add(call["id"])
    return "A call has no result." if waiting else None


def run(history, *demands):
    received = []

    async def chat(request):
        received.append(messages := (await request.json())["messages"][1:])
        if said := complaint(messages, demands):
            return web.json_response({"error": {"message": said}}, status=400)
        return web.json_response({"choices": [{"message": {"content": "42"}}]})

    app = web.Application()
    app.router.add_post("/chat/completions", chat)
    with serving(app) as address:
        suite = cn.Suite("s", tools=make_suite().tools, tasks=[cn.Task(1, history, target="42")], scorer=cn.scorers.contains)  # fmt: skip
        study = make_study(cn.Model("endpoint/m", api_base=address), suite, formats="native", path="study.db")
        assert [study.run().trials["score"].tolist() for _ in range(2)] == [[1], [1]]
    return received


def test_a_history_that_is_taken_goes_out_as_it_is():
    history = [USER, calling("a"), result("a")]
    assert run(history) == [history]


def test_each_demand_is_met_in_turn_and_the_reply_is_found_again():
    *refused, taken = run([USER, calling("a", name="lab.weigh"), USER], "id", "reasoning", "signature")
    assert len(refused) == 4 and [message["content"] for message in taken] == ["Weigh it.", None, NO_RESULT, "Weigh it."]  # fmt: skip


def test_a_demand_that_cannot_be_met_stops_the_run_with_the_cure():
    with pytest.raises(RuntimeError, match=r'thinking off.*formats=\["json"\]'):
        run([USER, calling("a"), result("a")], "thinking")


IDS = st.sampled_from(["a", "b", None])
CALLS = st.builds(lambda ids, name, arguments: calling(*ids, name=name, arguments=arguments), st.lists(IDS, min_size=1, max_size=3), st.sampled_from(["f", "a.f"]), st.sampled_from(["{}", "{"]))  # fmt: skip


@given(st.lists(st.just(USER) | CALLS | st.builds(result, IDS), max_size=8))
def test_any_history_becomes_one_that_is_taken_and_loses_no_result(history):
    once = mended(history, "No.")
    assert complaint(once) is None and mended(once, "No.") == once
    assert json.dumps(once).count('"42"') == json.dumps(history).count('"42"')


def test_input_text_parts_reach_the_model_in_a_prompt_format():
    history = [USER, calling("a"), result("a", [{"type": "input_text", "text": "It weighs 42 g."}])]
    model = Scripted()
    make_study(model, cn.Suite("s", tools=make_suite().tools, tasks=[cn.Task(1, history, target="42")], scorer=cn.scorers.contains)).run()  # fmt: skip
    assert "It weighs 42 g." in model.requests[0]["messages"][-1]["content"]
