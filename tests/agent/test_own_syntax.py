"""Replies as open models write them when a server passes their text on: reasoning, own calls, talk of tags."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.agent.formats.native import native_name
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.suites.task import Call

from helpers import Scripted, call, make_study, make_suite, weigh


def tide(port: str): ...


TOOLS = [cn.tool(tide)]
BREST, VIGO = Call("tide", {"port": "Brest"}), Call("tide", {"port": "Vigo"})
ARGUMENTS = json.dumps(BREST.arguments)
BAR, GAP = "\uff5c", "\u2581"
OWN_CALLS = {
    "llama": f'<|python_tag|>{{"name": "tide", "parameters": {ARGUMENTS}}}',
    "llama bare": f'{{"type": "function", "name": "tide", "parameters": {ARGUMENTS}}}',
    "llama function": f"<function=tide>{ARGUMENTS}</function>",
    "llama python": '[tide(port="Brest")]',
    "qwen": f"<tool_call>\n{call('tide', port='Brest')}\n</tool_call>",
    "qwen coder": "<tool_call>\n<function=tide>\n<parameter=port>\nBrest\n</parameter>\n</function>\n</tool_call>",
    "glm": "<tool_call>tide\n<arg_key>port</arg_key><arg_value>Brest</arg_value></tool_call>",
    "mistral": f"[TOOL_CALLS]tide[ARGS]{ARGUMENTS}",
    "mistral list": f"[TOOL_CALLS][{call('tide', port='Brest')}]",
    "deepseek": f"<{BAR}tool{GAP}call{GAP}begin{BAR}>tide<{BAR}tool{GAP}sep{BAR}>{ARGUMENTS}",
    "deepseek dsml": f'<{BAR}DSML{BAR}invoke name="tide">',
    "gemma code": '```tool_code\nprint(default_api.tide(port="Brest"))\n```',
    "gemma": '<|tool_call>call:tide{port:<|"|>Brest<|"|>}<tool_call|>',
    "functiongemma": "<start_function_call>call:tide{port:<escape>Brest<escape>}<end_function_call>",
    "gpt-oss": f"<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    "olmo": '<function_calls>tide(port="Brest")</function_calls>',
    "olmo, another tool": "<function_calls>\nweather.now()\n</function_calls>",
    "any wrapper": 'So: <TOOLCALL>[tide(port="Brest")]</TOOLCALL>',
    "cohere": f'<|START_ACTION|>[{{"tool_name": "tide", "parameters": {ARGUMENTS}}}]<|END_ACTION|>',
    "python": '```python\ntide("Brest")\n```',
    "python in a sentence": 'tide("Brest").',
    "langchain": f"Action: tide\nAction Input: {ARGUMENTS}",
}
REASONING = [
    "<think>@</think>",
    "<THINKING>@</THINKING>",
    "[THINK]@[/THINK]",
    "<mm:think>@</mm:think>\n",
    "@\n</seed:think>\n",
    "\n<reasoning>@</reasoning>",
    "\u25c1think\u25b7@\u25c1/think\u25b7",
    "<|START_THINKING|>@<|END_THINKING|><|START_RESPONSE|>",
    "@\n</think>\n",
    "<|channel>thought\n@<channel|>",
    "<|channel|>analysis<|message|>@<|end|><|start|>assistant<|channel|>final<|message|>",
]


def written(format, made):
    return call(made.name, **made.arguments) if format == "native" else FORMATS[format].write([made], {})["content"]


@pytest.mark.parametrize("syntax", OWN_CALLS)
def test_a_call_in_a_models_own_syntax_is_never_the_answer(syntax):
    for format in FORMATS:
        for before in ("", "One moment.\n", "<think>Hm.</think>"):
            reply = cn.parse_reply(before + OWN_CALLS[syntax], TOOLS, format)
            assert reply.final is None and (reply.error or reply.calls == [BREST]), (format, before)


@given(st.sampled_from(list(FORMATS)), st.sampled_from(REASONING), st.data())
def test_reasoning_is_neither_run_nor_scored(format, block, data):
    draft = written(format, VIGO)
    pieces = ["Maybe 3.", draft, draft[: len(draft) // 2], "\nObservation: 3", "<tool>", "<final_answer>3", "\n"]
    thought = block.replace("@", "".join(data.draw(st.lists(st.sampled_from(pieces), max_size=4))))
    assert cn.parse_reply(thought + written(format, BREST), TOOLS, format).calls == [BREST]
    answer = "<final_answer>4</final_answer>" if format == "react" else "4"
    assert cn.parse_reply(thought + answer, TOOLS, format).final == "4"


@pytest.mark.parametrize("format", ["native", "json", "xml"])
def test_a_thought_is_reasoning_at_the_start_of_a_line_and_text_inside_one(format):
    thought = f"<thought>Was it 7? {written(format, VIGO)}</thought>"
    assert cn.parse_reply(f"{thought}4", TOOLS, format).final == "4"
    assert cn.parse_reply(thought + written(format, BREST), TOOLS, format).calls == [BREST]
    for answer in ("The tags are <thought> and <reasoning>.", "Olmo writes <function_calls> first."):
        assert cn.parse_reply(answer, TOOLS, format).final == answer


@pytest.mark.parametrize("format", FORMATS)
def test_reasoning_that_never_ends_is_no_answer(format):
    assert "never closed" in cn.parse_reply("[THINK]It may be 4", TOOLS, format).error


def test_a_call_before_an_invented_result_stands_though_reasoning_follows():
    text = f"{written('json', BREST)}\nObservation: 9\n<think>\nGood.\n</think>\n9"
    assert cn.parse_reply(text, TOOLS, "json").calls == [BREST]


def test_content_parts_give_their_text_without_their_reasoning():
    parts = [{"type": "reasoning", "text": "3?"}, {"type": "thinking", "thinking": []}, {"type": "text", "text": "4"}]
    assert cn.parse_reply({"content": parts}, TOOLS, "json").final == "4"


@pytest.mark.parametrize(
    ("format", "prose"),
    [
        ("xml", "I will use a <tool> element."),
        ("xml", "It goes in `<tool></tool>`, with the name in <request>:"),
        ("xml", "Between <tool> and </tool>:"),
        ("react", "I need an <action> with its <action_input> now."),
        ("react", "First a call, and then the <final_answer>."),
    ],
)
def test_prose_that_mentions_a_tag_does_not_hide_the_call(format, prose):
    reply = cn.parse_reply(f"{prose}\n{written(format, BREST)}", TOOLS, format)
    assert (reply.calls, reply.repairs) == ([BREST], [])
    assert cn.parse_reply(prose, TOOLS, format).error


@pytest.mark.parametrize("broken", ["<tool>tide Vigo</tool>", "So: <request>tide</request><port>Vigo</port></tool>"])
def test_a_broken_call_is_not_passed_over_as_prose(broken):
    assert cn.parse_reply(f"{broken}\n{written('xml', BREST)}", TOOLS, "xml").error


@given(st.text(min_size=1, max_size=100))
def test_any_name_becomes_one_that_providers_take(name):
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", sent := native_name(name))
    assert native_name(sent) == sent


def test_a_mapped_name_reaches_its_tool_and_goes_back_mapped():
    model = Scripted({"tool_calls": [{"function": {"name": "lab_weigh", "arguments": '{"item": "pear"}'}}]}, "42")
    results = make_study(model, make_suite(1, tools=[cn.tool(weigh, name="lab.weigh")]), formats=["native"]).run()
    *_, asked, answered = model.requests[-1]["messages"]
    assert (
        model.requests[0]["tools"][0]["function"]["name"] == asked["tool_calls"][0]["function"]["name"] == "lab_weigh"
    )
    assert answered["content"] == "42" and results.trials["errors"][0] == 0


def test_names_that_would_be_sent_alike_are_refused():
    tools = [cn.tool(weigh, name=name) for name in ("lab.weigh", "lab_weigh")]
    with pytest.raises(ValueError, match="Rename one"):
        FORMATS["native"].preamble(tools, "brief")


def test_a_native_call_that_came_as_text_goes_back_as_a_call():
    model = Scripted(call("weigh", item="pear"), "42")
    assert make_study(model, make_suite(1), formats=["native"]).run().trials["score"][0] == 1
    *_, asked, answered = model.requests[-1]["messages"]
    assert (asked["content"], asked["tool_calls"][0]["id"]) == (None, answered["tool_call_id"])
